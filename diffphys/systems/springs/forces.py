"""The forces of linear springs with parallel dampers (Kelvin-Voigt) between points on bodies."""

from typing import NamedTuple

import numpy as np
from jax import Array

from diffphys.math.indexing import gather
from diffphys.math.vectors import Vec3, select
from diffphys.rigid.bodies import (
    Bodies,
    Motion,
    SpatialVector,
    lever_arm,
    sum_on_bodies,
    with_world,
)


class SpringModel(NamedTuple):
    """The parameters of all springs, with a row for each."""

    a: np.ndarray
    """The body at one end, or -1 for the world."""
    b: np.ndarray
    anchor_a: Vec3
    anchor_b: Vec3
    stiffness: Array
    damping: Array
    rest_length: Array


class SpringState(NamedTuple):
    """The current length, in m, and tension, in N, of each spring."""

    length: Array
    tension: Array
    force: Vec3
    """The force on a, in N. That on b is its opposite."""
    arm_a: Vec3
    """From a's centre of mass to its anchor, in the world's axes."""
    arm_b: Vec3


def spring_state(springs: SpringModel, bodies: Bodies, motion: Motion) -> SpringState:
    # The world's orientation is all zeros, which `rotate` treats as the identity.
    motions = with_world((motion, motion.offset(bodies)))
    a, offset_a = gather(motions, springs.a)
    b, offset_b = gather(motions, springs.b)
    reach_a = a.orientation.rotate(springs.anchor_a)
    reach_b = b.orientation.rotate(springs.anchor_b)
    arm_a, arm_b = lever_arm(reach_a, offset_a), lever_arm(reach_b, offset_b)

    span = (b.position - a.position) + (reach_b - reach_a)
    relative = b.velocity.at(arm_b) - a.velocity.at(arm_a)
    length, direction = span.length(), span.unit()
    # This form gives the right force and gradient when length and rest length are both zero.
    damped_velocity = select(length > 0, direction * relative.dot(direction), relative)
    force = (
        span - direction * springs.rest_length
    ) * springs.stiffness + damped_velocity * springs.damping
    return SpringState(length, force.dot(direction), force, arm_a, arm_b)


def spring_load(springs: SpringModel, bodies: Bodies, motion: Motion) -> SpatialVector:
    """The force and torque of all springs on each body."""
    current = spring_state(springs, bodies, motion)

    def load_on(ends: np.ndarray, arm: Vec3) -> SpatialVector:
        return sum_on_bodies(
            SpatialVector(current.force, arm.cross(current.force)), ends, len(bodies.mass)
        )

    return load_on(springs.a, current.arm_a).plus(load_on(springs.b, current.arm_b), -1.0)
