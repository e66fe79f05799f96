"""The forces of a character on dynamic bodies: its push and its weight. All is for one world."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from diffphys.math import safe_math
from diffphys.rigid.bodies import Bodies, Motion

PUSH_GAIN = 0.5
"""Each step, the push grows by the force that removes this fraction of a body's speed deficit."""


class BodyTable(NamedTuple):
    """One row for each body, and a last row of zeros that stands for a plane or for no body."""

    center: Array
    velocity: Array
    angular_velocity: Array
    mass: Array
    """The mass of a dynamic body, and zero for any other."""
    inverse_mass: Array
    inverse_inertia: Array
    """In the world's axes."""

    @classmethod
    def of(cls, bodies: Bodies, motion: Motion) -> "BodyTable":
        """The table of all worlds, which are last."""
        offset, axes = motion.offset(bodies), motion.axes
        arrays = (
            (motion.position + offset if offset else motion.position).array,
            *(v.array for v in motion.velocity),
            bodies.mass * bodies.dynamic,
            bodies.inverse_mass,
            (axes @ bodies.inverse_inertia @ axes.transposed()).array,
        )
        return cls(*(jnp.concatenate([rows, 0 * rows[:1]]) for rows in arrays))

    def at(self, row: Array, point: Array) -> tuple[Array, Array]:
        """A point's offset from a body's centre of mass, and the body's velocity at that point."""
        arm = point - self.center[row]
        return arm, self.velocity[row] + jnp.cross(self.angular_velocity[row], arm)


def push_force(last: Array, mass: Array, deficit: Array, limit: Array, dt: float) -> Array:
    """The push in N on a body of this mass, which is slower than the character by `deficit`."""
    return safe_math.clamp(last + PUSH_GAIN * mass * deficit / dt, 0.0, limit) * (mass > 0)


def support_impulse(
    bodies: BodyTable, row: Array, lever: Array, mass: Array, closing_speed: Array
) -> Array:
    """The vertical impulse in N s of an inelastic impact between a character and its ground.

    `lever` is the moment of a unit vertical force about the ground's centre of mass. The ground
    counts as a free body. One that is held gives way less, so the impulse is never too large, and
    the following steps supply the rest.
    """
    turning = (lever[:, None] * bodies.inverse_inertia[row] * lever).sum()
    return safe_math.at_least(closing_speed, 0.0) / (1 / mass + bodies.inverse_mass[row] + turning)
