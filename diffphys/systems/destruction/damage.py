"""The damage that impacts and blasts do to bonds. Impulses are in N s, and worlds are last."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from diffphys.backend.operations import any_world, remat
from diffphys.math import safe_math
from diffphys.math.indexing import gather
from diffphys.math.vectors import Vec3, select
from diffphys.rigid.bodies import Motion
from diffphys.scene.named_pytree import fields_of
from diffphys.scene.state import Params, State
from diffphys.systems.destruction.setup import DestructibleEntry
from diffphys.systems.destruction.state import BondState


def bond_strength(entry: DestructibleEntry, params: Params) -> Array:
    """The damage at which each bond breaks."""
    fields = fields_of(params, entry.name)
    hardness = fields["hardness"] * fields["hardening"] ** entry.bond_levels.array[:, None]
    if "pin_hardness" in fields:
        hardness = jnp.where(entry.is_pin[:, None], fields["pin_hardness"], hardness)
    return entry.bond_areas.array[:, None] * hardness


def bond_positions(entry: DestructibleEntry, motion: Motion) -> Vec3:
    """The position of each bond in the world frame."""
    arms = entry.bond_positions.array - entry.origins.array[entry.bond_chunks]
    origin, axes = gather((motion.position, motion.axes), entry.rows[entry.bond_chunks])
    return origin + axes.apply(Vec3(arms[..., None]))


def with_breaks(
    bonds: BondState, breaks: Array, state: State, positions: Vec3, impulse: ArrayLike
) -> BondState:
    """Record that these bonds break at the end of the step that starts at the state's time."""
    end = state._tables["time"] + (state._tables["steps"] + 1) * state._static.dt
    return bonds._replace(
        broken=jnp.where(breaks, 1.0, bonds.broken),
        break_time=jnp.where(breaks, end, bonds.break_time),
        break_impulse=jnp.where(breaks, impulse, bonds.break_impulse),
        break_position=select(breaks, positions, Vec3(bonds.break_position)).array,
    )


def falloff(offset: Vec3, radius: Array) -> Array:
    """(1 - d^2 / r^2)^2, which falls smoothly from 1 at the centre to 0 at the radius."""
    return safe_math.at_least(1 - offset.dot(offset) / radius**2, 0.0) ** 2


def impact_damage(bonds: Vec3, points: Vec3, impulses: Array, radius: Array) -> Array:
    """The damage to each bond, summed over the impulses at `points`.

    A scan over the points keeps the memory linear in the numbers of bonds and of points.
    """

    @remat
    def add(damage: Array, impact: tuple[Vec3, Array]) -> tuple[Array, None]:
        point, impulse = impact
        return damage + impulse * falloff(bonds - point, radius), None

    none = jnp.zeros_like(bonds.x)
    return jax.lax.cond(
        any_world(impulses > 0),
        lambda: jax.lax.scan(add, none, (points, impulses))[0],
        lambda: none,
    )
