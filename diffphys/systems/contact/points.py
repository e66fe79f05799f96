"""The contact points at one pose, and contact matching to carry the warm start between poses."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import first_largest, product, total
from diffphys.collision.closest_point import TOLERANCE
from diffphys.collision.colliders import Poses
from diffphys.collision.manifold import FAR, Contact
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import (
    Bodies,
    Motion,
    SpatialVector,
    gather_sides,
    lever_arm,
    sum_on_bodies,
)
from diffphys.systems.contact.contact_cache import ContactRows, ContactSlots, ContactWarmStart

MATCH_RADIUS = 0.2
"""A point that moves less than this fraction of its shorter arm in a substep is the same point."""


class ManifoldPoints(NamedTuple):
    """The contact points of every slot, as `(slots, points, ...)`."""

    gap: Array
    normal: Vec3
    arms: tuple[Vec3, ...]
    """From the centre of mass of each side's body to the point."""


def find_points(
    slots: ContactSlots, bodies: Bodies, motion: Motion, known: Contact | None = None
) -> ManifoldPoints:
    """`known` is the narrow phase's result at this motion, if that is at hand."""
    contact = known or slots.collide(Poses(motion.position, motion.axes))
    (origin, offset), *others = gather_sides(slots.sides, (motion.position, motion.offset(bodies)))
    arms = [lever_arm(contact.point + (origin - other), own) for other, own in others]
    return ManifoldPoints(contact.gap, contact.normal, (lever_arm(contact.point, offset), *arms))


def relative_velocity(
    slots: ContactSlots, points: ManifoldPoints, velocity: SpatialVector
) -> SpatialVector:
    """The linear and angular velocity of side a relative to side b, at each point."""
    sides = zip(gather_sides(slots.sides, velocity), points.arms, strict=True)
    a, *b = (SpatialVector(own.at(arm), own.angular) for own, arm in sides)
    return SpatialVector(a.linear - b[0].linear, a.angular - b[0].angular) if b else a


def closing_speed(slots: ContactSlots, points: ManifoldPoints, motion: Motion) -> Array:
    return -relative_velocity(slots, points, motion.velocity).linear.dot(points.normal)


def side_loads(points: ManifoldPoints, force: Vec3, torque: Vec3 | None) -> list[SpatialVector]:
    """The total load on each side of each slot, given the force and torque on side a."""
    moments = (arm.cross(force) + torque if torque else arm.cross(force) for arm in points.arms)
    a, *b = (total(SpatialVector(force, moment), 1) for moment in moments)
    return [a, *(load.times(-1.0) for load in b)]


def contact_load(slots: ContactSlots, loads: list[SpatialVector], count: int) -> SpatialVector:
    """The sum of the slots' loads on each of `count` bodies."""
    a, *b = (
        sum_on_bodies(load, side, count) for load, side in zip(loads, slots.sides, strict=True)
    )
    return a.plus(b[0]) if b else a


def match_contacts(
    slots: ContactSlots, memory: ContactWarmStart, points: ManifoldPoints, keep_arms: bool = False
) -> ContactWarmStart:
    """Give each cached impulse to the nearest new point of its pair.

    Matching by feature IDs would flicker where faces line up exactly, as in a stack. A point that
    is neither touching nor near the old one gets no impulse, or it would stop the body in mid-air.
    Steady points need no matching, and so record their arms only with `keep_arms`.
    """
    if slots.steady:
        return memory._replace(arm=jax.lax.stop_gradient(points.arms[0])) if keep_arms else memory
    gap, _, arms = jax.lax.stop_gradient(points)
    arm, size_squared = arms[0], reduce(jnp.minimum, (own.dot(own) for own in arms))
    touching = gap < TOLERANCE * jnp.sqrt(size_squared)
    limit = jnp.where(touching, jnp.inf, jnp.where(gap < FAR, MATCH_RADIUS**2 * size_squared, 0.0))
    moved = arm[:, :, None] - memory.arm[:, None]
    squares = moved.dot(moved)
    eligible = squares < limit[:, :, None]
    nearest = first_largest(jnp.where(eligible, -squares, -jnp.inf).swapaxes(0, 1))
    inherits = eligible & (nearest[:, None] == np.arange(eligible.shape[1])[:, None, None])

    def inherited(impulse: ContactRows) -> ContactRows:
        return ContactRows(product(impulse.array[:, None], inherits[:, :, :, None], summed=2))

    return memory._replace(
        position_impulse=inherited(memory.position_impulse),
        total_impulse=inherited(memory.total_impulse),
        arm=arm,
    )
