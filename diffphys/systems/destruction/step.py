"""One step of a scene that has destructibles. Arrays have their worlds last.

An impact acts on a whole piece, which may be an entire wall. If it breaks bonds, the step is
repeated with the new pieces, so that a ball passes through and carries chunks along.
"""

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import any_world, remat
from diffphys.math import safe_math
from diffphys.math.indexing import gather, scatter_add
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Motion, SpatialVector, kick, response
from diffphys.rigid.clusters import IMPACTS
from diffphys.rigid.model import Model
from diffphys.rigid.stage import Integrator
from diffphys.rigid.state import unpack_motion
from diffphys.scene.controls import Control
from diffphys.scene.named_pytree import fields_of
from diffphys.scene.state import State
from diffphys.systems.destruction import damage
from diffphys.systems.destruction.clusters import align_chunks, cluster_model, limit_debris
from diffphys.systems.destruction.overload import break_overloaded
from diffphys.systems.destruction.setup import DestructibleEntries, DestructibleEntry
from diffphys.systems.destruction.state import BondState, pack_bonds, unpack_bonds

MAX_ATTEMPTS = 3
"""The most attempts at one step. What breaks in the last attempt separates a step later."""

Attempt = tuple[State, list[Array], Array]
"""The state after an attempt, each destructible's impact damage, and whether more bonds broke."""


def integrate_with_breaks(
    entries: DestructibleEntries,
    integrate: Integrator,
    model: Model,
    state: State,
    control: Control,
    motion: Motion,
) -> State:
    """Take a step, repeating it while bonds break. A bond takes the largest damage of any attempt.

    Each attempt unpacks the motion from the state again, because the centres of mass change.
    """
    start = align_chunks(entries, model, state)
    start_motion = unpack_motion(start, model.bodies)
    positions = [damage.bond_positions(entry, start_motion) for entry in entries]
    blast_damage = [
        _blast_impulse(model, entry, control, position) * entry.bond_areas.array[:, None]
        for entry, position in zip(entries, positions, strict=True)
    ]

    def bond_tables(impact_damage: list[Array]) -> dict[str, Array]:
        each = zip(entries, positions, blast_damage, impact_damage, strict=True)
        tables = (
            pack_bonds(e, _apply_damage(model, start, e, position, a + b))
            for e, position, a, b in each
        )
        return {key: table for own in tables for key, table in own.items()}

    def attempt(impact_damage: list[Array]) -> Attempt:
        before = limit_debris(entries, model, start._with(bond_tables(impact_damage)))
        joined = cluster_model(entries, model, before)
        motion = _apply_blast(entries, model, joined, control, unpack_motion(before, joined.bodies))
        moved = integrate(joined, before, control, motion)
        impact_damage = [
            safe_math.at_least(_impact_damage(joined, entry, start_motion, moved, position), old)
            for entry, position, old in zip(entries, positions, impact_damage, strict=True)
        ]
        moved = moved._with(bond_tables(impact_damage))
        keys = [f"{entry.name}.broken" for entry in entries]
        changes = [(moved._tables[key] != before._tables[key]).any() for key in keys]
        return moved, impact_damage, any_world(jnp.array(changes))

    @remat
    def repeat_if_broken(last: Attempt, _: None) -> tuple[Attempt, None]:
        return jax.lax.cond(last[2], lambda: attempt(last[1]), lambda: last), None

    first = start, [jnp.zeros_like(position.x) for position in positions], jnp.array(True)
    moved = jax.lax.scan(repeat_if_broken, first, length=MAX_ATTEMPTS)[0][0]
    return break_overloaded(entries, model, moved, control)


def _apply_damage(
    model: Model, start: State, entry: DestructibleEntry, positions: Vec3, dealt: Array
) -> BondState:
    """The bonds at the end of the step, after the damage `dealt` is added to those at its start."""
    old = unpack_bonds(entry, start)
    total = old.damage + jnp.where(old.broken > 0, 0.0, dealt)
    breaks = (old.broken == 0) & (total > damage.bond_strength(entry, model.params))
    return damage.with_breaks(old._replace(damage=total), breaks, start, positions, dealt)


def _impact_damage(
    joined: Model, entry: DestructibleEntry, start: Motion, moved: State, positions: Vec3
) -> Array:
    """The damage from the step's impacts, which are located by the chunks' poses at its start."""
    if IMPACTS not in moved._tables:
        return jnp.zeros_like(positions.x)
    rows = joined.bodies.center_of_mass, start.position, start.axes, moved._tables[IMPACTS]
    center, origin, axes, impacts = gather(rows, entry.rows)
    assert center
    impulse = impacts[:, 0]
    arm = Vec3(impacts[:, 1:]) * safe_math.divide(1.0, impulse, impulse > 1e-9, 0.0)
    radius = fields_of(joined.params, entry.name)["damage_radius"]
    return damage.impact_damage(positions, origin + axes.apply(center + arm), impulse, radius)


def _blast_impulse(
    model: Model, entry: DestructibleEntry, control: Control, positions: Vec3
) -> Array:
    """The blast's impulse per unit area at these positions, in N s/m^2."""
    if (size := control.get(f"{entry.name}.blast")) is None:
        return jnp.zeros_like(positions.x)
    default = fields_of(model.params, entry.name)["damage_radius"]
    radius = control.get(f"{entry.name}.blast_radius", default)
    offset = _offset_from_blast(entry, control, positions)
    return safe_math.at_least(size, 0.0) * damage.falloff(
        offset, jnp.where(radius > 0, radius, default)
    )


def _offset_from_blast(entry: DestructibleEntry, control: Control, positions: Vec3) -> Vec3:
    center = control.get(f"{entry.name}.blast_position")
    return positions if center is None else positions - Vec3(center)


def _apply_blast(
    entries: DestructibleEntries, model: Model, joined: Model, control: Control, motion: Motion
) -> Motion:
    """Push each chunk away from a blast, which acts on one face of a cube of the chunk's volume."""
    for entry in entries:
        if f"{entry.name}.blast" in control:
            assert joined.clusters
            position, offset = gather((motion.position, motion.offset(joined.bodies)), entry.rows)
            assert offset
            area = entry.volumes.array[:, None] ** (2 / 3)
            size = _blast_impulse(model, entry, control, position) * area
            push = _offset_from_blast(entry, control, position).unit() * size
            load = scatter_add(
                SpatialVector(push, push.cross(offset)), entry.rows, len(motion.position.x)
            )
            motion = kick(
                motion, response(joined.bodies, motion, joined.clusters.sum_per_cluster(load))
            )
    return motion
