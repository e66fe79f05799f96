"""The particles of a scene and their environment at the start of a rigid-body substep."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.manifold import Collider
from diffphys.collision.signed_distance import Distances
from diffphys.math import safe_math
from diffphys.math.vectors import Vec3
from diffphys.systems.cloth.constraint import RigidBodies
from diffphys.systems.cloth.model import Fabric, inverse_mass
from diffphys.systems.cloth.self_collision_pairs import SelfCollisionPairs, refresh_pairs
from diffphys.systems.cloth.structure import ClothEntry, ClothStructure


class ParticleState(NamedTuple):
    position: Vec3
    compensation: Vec3
    """The Kahan compensation: the part of the position that was lost to rounding, in m."""
    velocity: Vec3
    pin_forces: Vec3
    """The mean force on each pin over the last rigid-body substep, in N."""
    pairs: SelfCollisionPairs | None
    """The candidate pairs for self-collision, which are cached within one step."""


class ParticleEnvironment(NamedTuple):
    time: Array
    gravity: Vec3
    winds: dict[str, Array]
    """The winds that controls set, by the name of the cloth."""
    rigid: RigidBodies
    dynamic: bool
    """Whether any body is dynamic."""
    moving: bool
    """Whether any body is dynamic or kinematic."""
    distances: Callable[[Vec3, Array], Distances]
    """Gives the signed distances from points to all shapes, searching terrain within a radius."""
    pieces: Collider | None
    """The convex pieces, which are the first of those shapes."""
    parts: np.ndarray
    """The index of the rigid part that owns each of those shapes."""
    friction: Array
    """`(rigid parts, entries)`: the coefficient of friction of each pair."""


@dataclass(frozen=True)
class ParticleSystem:
    """All that stays constant for the particles of one world during a rigid-body substep."""

    structure: ClothStructure
    fabrics: list[Fabric]
    environment: ParticleEnvironment
    start: ParticleState
    body_h: float
    """The length of the rigid-body substep, in s."""
    mass: Array
    """The mass in kg, raised to allow for the velocity that `air_damping` removes during a kick."""
    inverse_mass: Array
    rest: Vec3
    """The rest positions, with the parts moved far apart so that none is adjacent to another."""

    @staticmethod
    def of(
        structure: ClothStructure,
        fabrics: list[Fabric],
        environment: ParticleEnvironment,
        start: ParticleState,
        body_h: float,
    ) -> "ParticleSystem":
        shapes = [fabric.rest - fabric.rest[:, :1] for fabric in fabrics]
        width = 4 * sum(jnp.abs(shape.array).max() for shape in jax.lax.stop_gradient(shapes))
        rest = concatenate_vectors(
            [Vec3(shape.array + number * width) for number, shape in enumerate(shapes)]
        )
        pairs = start.pairs
        if structure.surfaces and pairs:
            given = pairs, _per_particle(fabrics, "thickness", 0.0), rest, start.position
            pairs = refresh_pairs(structure.surfaces, *jax.lax.stop_gradient(given))
        start = start._replace(velocity=start.velocity * structure.free, pairs=pairs)
        mass = jnp.concatenate([fabric.mass for fabric in fabrics])
        decay = _per_particle(fabrics, "air_damping", 0.0) * body_h / structure.substeps
        mass *= safe_math.divide(decay, -jnp.expm1(-decay), decay > 1e-3, 1 + decay / 2)
        inverse_masses = inverse_mass(mass, structure.free)
        return ParticleSystem(
            structure, fabrics, environment, start, body_h, mass, inverse_masses, rest
        )

    @property
    def h(self) -> float:
        """The length of a particle substep, in s."""
        return self.body_h / self.structure.substeps

    def deformables(self) -> Iterator[tuple[ClothEntry, Fabric, slice]]:
        """The entry, the fabric and the particle indices of each cloth and soft body."""
        return zip(self.structure.entries, self.fabrics, self.structure.slices, strict=True)

    def per_particle(self, field: str, default: float = 0.0) -> Array:
        """The value of a parameter at every particle, with `default` for parts that lack it."""
        return _per_particle(self.fabrics, field, default)


def _per_particle(fabrics: list[Fabric], field: str, default: float) -> Array:
    values = [fabric.values.get(field, default) + jnp.zeros_like(fabric.mass) for fabric in fabrics]
    return jnp.concatenate(values)


def concatenate_vectors(pieces: list[Vec3]) -> Vec3:
    return Vec3(jnp.concatenate([piece.array for piece in pieces], axis=-1))
