"""The protocol for constraints on particles, and the records that those constraints share."""

from typing import NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.math.indexing import Index
from diffphys.math.vectors import Mat3, Tree, Vec3
from diffphys.rigid.bodies import SpatialVector

DEPENETRATION_SPEED, CORRECTION_SPEED = 0.1, 2.0
"""The speeds in m/s at which an initial overlap, and any other initial error, are corrected."""

Memory = TypeVar("Memory")


class RigidBodies(NamedTuple):
    """The bodies during one rigid-body substep. The last axis lists them, and then the world."""

    origin: Vec3
    axes: Mat3
    center: Vec3
    velocity: SpatialVector
    """The velocity at the start of the substep."""
    acceleration: SpatialVector
    """The acceleration if the particles apply the same load as in the last substep."""
    particle_acceleration: SpatialVector
    """The part of `acceleration` that is due to that load."""
    inverse_mass: Array
    inverse_inertia: Mat3
    """The inverse inertia about the centre of mass, in the world's axes."""

    def response(self, load: SpatialVector) -> SpatialVector:
        """The change of the bodies' velocities that an impulse causes."""
        return SpatialVector(
            load.linear * self.inverse_mass, self.inverse_inertia.apply(load.angular)
        )


class SubstepState(NamedTuple):
    """The particles at the midpoint of a particle substep, where their velocities are updated."""

    time: Array
    """The time since the rigid-body substep began, in s."""
    displacement: Vec3
    """The displacement since then, in m."""
    old_velocity: Vec3
    """The velocity before this substep's kick."""
    velocity: Vec3
    body_deviation: SpatialVector | None
    """The bodies' velocities minus the prediction of `RigidBodies`. None if no body is dynamic."""
    old_body_deviation: SpatialVector | None = None
    """The same, before this substep's impulses."""


class ParticleConstraint(Protocol[Memory]):
    """A constraint that corrects velocities so that the next substep's midpoint is feasible."""

    def start(self) -> Memory:
        """The initial value of what it carries from one particle substep to the next."""

    def apply(self, state: SubstepState, memory: Memory) -> tuple[SubstepState, Memory]:
        """Correct the velocities once, and update the memory."""


def gather_last(tree: Tree, index: Index) -> Tree:
    """Index the last axis of every leaf. All axes of `index` but its last go to the front."""
    front = range(index.ndim - 1)
    index = jnp.asarray(index, int)  # JAX caches the integer width that a NumPy index first had

    def pick(leaf: Array) -> Array:
        taken = jnp.asarray(leaf).at[..., index].get(mode="promise_in_bounds")
        return jnp.moveaxis(taken, [leaf.ndim - 1 + axis for axis in front], front)

    return jax.tree.map(pick, tree)


def scatter_add_last(vectors: Vec3, index: Index, count: int) -> Vec3:
    """Sum the vectors into `count` bins by `index`. This is the transpose of `gather_last`."""
    entries = vectors.array.swapaxes(-1, -2)
    start = jnp.zeros((count, 3), entries.dtype)
    return Vec3(start.at[index].add(entries, mode="promise_in_bounds").T)
