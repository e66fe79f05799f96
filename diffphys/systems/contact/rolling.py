"""The velocity that a point which rolls must have in the drift.

When a disc rolls on its rim, the point of contact runs around it. The material point that touches
at the start of a drift is then not at rest in it. Holding it still would lose energy in every
substep. The substep is symmetric in time, and keeps the energy, if the point leaves each pose with
minus the velocity with which it arrived (Ferraro, Iglesias and Martín de Diego 2008).
"""

from functools import reduce

import jax.numpy as jnp
import numpy as np

from diffphys.math import safe_math
from diffphys.rigid.bodies import Bodies, Motion, gather_sides
from diffphys.systems.contact import solver
from diffphys.systems.contact.contact_cache import ContactRows
from diffphys.systems.contact.rows import ContactPoseData, free_response

NORMAL_SHARE = 0.95
"""Along the normal, only this share of the velocity is mirrored, and only in overlap. All of it
would make the correction of the gap unstable."""
FASTEST_PRECESSION = 200.0
"""The point of contact is taken to run around a body at most this many times faster than the body
turns. That bounds the velocity, so that it is zero at rest."""


def rolling_slip(data: ContactPoseData, bodies: Bodies, motion: Motion, h: float) -> ContactRows:
    """The velocities that repeating the last velocity pass would give, at the points that stick."""
    slots, contacts, memory = data
    total = memory.total_impulse
    change = free_response(data, total - memory.position_impulse, bodies, motion)
    speed = contacts.speeds(slots, motion.velocity.plus(change))
    each = zip(
        gather_sides(slots.sides, motion.velocity.angular), contacts.points.arms, strict=True
    )
    largest = reduce(jnp.add, (spin.dot(spin) * arm.length() for spin, arm in each))
    largest *= FASTEST_PRECESSION * h / 2
    load, *friction = total.linear
    sticks = friction[0] ** 2 + friction[1] ** 2 < 0.99 * (slots.material.friction * load) ** 2
    size = speed.linear.length()
    scale = safe_math.divide(largest, size, size > largest, 1.0) * (sticks & memory.loaded)
    normal = speed.normal * jnp.where(contacts.points.gap < 0, NORMAL_SHARE, 0.0)
    tangents = np.isin(np.arange(speed.array.shape[-2]), (1, 2))[:, None]
    return (speed.times(ContactRows(tangents)) + solver.along_normal(normal, speed)) * scale
