"""Two-way contact between particles and rigid shapes, with Coulomb friction.

The contacts are speculative. Once per rigid-body substep, the shapes nearest to a particle are
replaced by their tangent planes, and each particle substep removes only the velocity that would
carry the particle through a plane.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world, first_largest, total
from diffphys.collision.manifold import FAR
from diffphys.collision.signed_distance import Distances
from diffphys.math import safe_math
from diffphys.math.vectors import Tree, Vec3, stack
from diffphys.systems.cloth.body_points import BodyPoints, CouplingMemory
from diffphys.systems.cloth.constraint import DEPENETRATION_SPEED, RigidBodies, SubstepState
from diffphys.systems.cloth.two_sided_contact import TwoSidedContacts, facing

SLOTS = 2
"""The number of shapes that one particle can touch at a time."""
FEW_SHAPES = 8
"""Among up to so many shapes, selecting a point's values is quicker than gathering them."""
MIN_PUSH = 1e-12
"""A normal change of velocity below this counts as zero, in m/s."""


class Proximity(NamedTuple):
    """How the particles stand to all shapes. Arrays of two axes are `(shapes, particles)`."""

    distances: Distances
    """Those of the particles' centres."""
    allowed: np.ndarray
    """Whether the two collide."""
    friction: Array
    bodies: np.ndarray
    """The body of each shape."""
    radius: Array
    """Half of each particle's thickness, in m."""
    margin: Array
    """A shape gets a contact if its gap to a particle is below this, in m."""
    reach: Array
    """The distance from each particle within which terrain is searched, in m."""


class ContactGeometry(NamedTuple):
    """Contacts as `(slots, particles)`, and then the particles that have them."""

    body: Array
    used: Array
    gap: Array
    normal: Vec3
    friction: Array
    position: Vec3
    velocity: Vec3
    inverse_mass: Array


@dataclass(frozen=True)
class RigidContacts:
    """The contacts of each particle with its nearest shapes, as a `ParticleConstraint`."""

    points: BodyPoints
    gap: Array
    """`(slots, particles)`: the separation at the start in m, which is negative in an overlap."""
    normal: Vec3
    friction: Array
    inverse_mass: Array
    velocity: Vec3
    h: float
    facing: Array | None
    """How directly a particle's two contacts oppose each other, from 0 to 1. None for one slot."""
    two_sided: TwoSidedContacts | None

    def start(self) -> CouplingMemory[Array]:
        normal_velocity = (self.velocity - self.points.velocity).dot(self.normal)
        return CouplingMemory(self.gap - normal_velocity * self.h / 2, self.normal * 0.0)

    def apply(
        self, state: SubstepState, memory: CouplingMemory[Array]
    ) -> tuple[SubstepState, CouplingMemory[Array]]:
        h, normal = self.h, self.normal
        before, after = self.points.velocities(state, h)
        gap = memory.error + (state.old_velocity - before).dot(normal) * h
        relative = state.velocity - after
        normal_velocity = relative.dot(normal)
        allowed_overlap = safe_math.at_least(
            -self.gap - DEPENETRATION_SPEED * (state.time + h), 0.0
        )
        deficit = -normal_velocity - (gap + allowed_overlap) / h
        squeeze = (
            0 if self.facing is None else self.facing * safe_math.at_least(total(deficit, 0), 0.0)
        )
        push = safe_math.at_least(deficit - squeeze / 2, 0.0) * (self.points.mass > 0)
        slip = relative - normal * normal_velocity
        change = with_coulomb_friction(normal, push, slip, self.friction)
        share = self.points.mass * safe_math.divide(push, total(push, 0), push > MIN_PUSH, 0.0)
        impulse = change * share
        if two_sided := self.two_sided:

            def with_two_sided() -> Vec3:
                closing = total(deficit - self.points.assumed_acceleration.dot(normal) * h, 0)
                slips = relative + total(impulse, 0) * self.inverse_mass
                return impulse + two_sided.impulses(closing, slips)

            impulse = jax.lax.cond(any_world(two_sided.mass > 0), with_two_sided, lambda: impulse)
        state = self.points.apply_impulse(state, total(impulse, 0) * self.inverse_mass, impulse)
        return state, CouplingMemory(gap, memory.impulse + impulse)


def with_coulomb_friction(normal: Vec3, push: Array, slip: Vec3, friction: Array) -> Vec3:
    """`push` along the normal, plus as much against `slip` as the friction cone allows."""
    size, limit = slip.length(), friction * push
    return normal * push - slip * safe_math.divide(limit, size, size > limit, push > 0)


def nearest_shape(gaps: Array) -> Array:
    """The index of the least gap along the first axis."""
    return first_largest(-gaps) if len(gaps) < 16 else gaps.argmin(0)


def at_shape(tree: Tree, shape: Array) -> Tree:
    """Each point's values for its own shape. The shapes are on the first axis."""

    def pick(leaf: Array) -> Array:
        if len(leaf) > FEW_SHAPES:
            return jnp.take_along_axis(leaf, jnp.expand_dims(shape, range(leaf.ndim - 1)), 0)[0]
        chosen = leaf[0]
        for number in range(1, len(leaf)):
            chosen = jnp.where(shape == number, leaf[number], chosen)
        return chosen

    return jax.tree.map(pick, tree)


def vertex_contacts(
    near: Proximity, position: Vec3, velocity: Vec3, inverse_mass: Array
) -> ContactGeometry:
    """Select the nearest shapes of each particle, and use those within the margin."""
    every = jnp.where(near.allowed, near.distances.gap - near.radius, FAR)
    shapes, gaps = [], every
    for _ in range(min(SLOTS, len(every))):
        shapes.append(nearest_shape(gaps))
        gaps = jnp.where(jnp.arange(len(every))[:, None] == shapes[-1], jnp.inf, gaps)
    shape = jnp.stack(shapes)
    of_shapes = every, near.friction, near.distances.normal
    gap, friction, normal = stack(*(at_shape(of_shapes, own) for own in shapes))
    body, used = jnp.asarray(near.bodies)[shape], (gap < near.margin) & (inverse_mass > 0)
    return ContactGeometry(body, used, gap, normal, friction, position, velocity, inverse_mass)


def build_rigid_contacts(
    rigid: RigidBodies, geometry: ContactGeometry, count: Array, h: float, moving: bool
) -> RigidContacts:
    """`count` is the number of all contacts on each body.

    Two-sided contacts are built only if some body is `moving`, since static shapes cannot squeeze a
    particle.
    """
    body, used, gap, normal, friction, position, velocity, inverse_mass = geometry
    points = BodyPoints.of(rigid, body, position, inverse_mass, used, count)
    gap = gap * used
    share = facing(normal, used) if len(body) > 1 else None
    two_sided = None
    if moving and share is not None:
        masses = points.split_inverse_mass, inverse_mass
        two_sided = TwoSidedContacts.of(rigid, points.body, normal, share, *masses, friction)
    return RigidContacts(points, gap, normal, friction, inverse_mass, velocity, h, share, two_sided)
