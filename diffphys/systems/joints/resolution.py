"""How long a drift the joints can follow.

Bodies drift in straight lines, and the position pass aims them so that their anchors meet again at
the end. It linearises the anchors' arcs, which fails once a link swings through about a radian. The
joints would then open by the length of a link. So a mechanism that fast takes a shorter substep,
and falls behind in time.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world
from diffphys.math import safe_math
from diffphys.math.indexing import gather, scatter_min
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Motion, at_bodies
from diffphys.systems.joints.energy import Mechanisms
from diffphys.systems.joints.kinematics import JointKinematics
from diffphys.systems.joints.model import JointModel

MAX_SWING, MAX_OPEN_SWING = 1.0, 0.5
"""The farthest that an anchor may swing about its body's centre of mass in one drift, in rad. The
second is for a mechanism whose joints have opened, as a whip's do and a steady rotor's do not."""
OPEN = 0.1
"""A joint counts as open once its anchors are this fraction of their levers apart."""
LONGEST = 2.0
"""The longest drift, in substeps, which follows a rewind to an earlier impact."""
MIN_LEVER = 1e-3
"""A lever counts as at least this long, in m, and as long as its body is thick. A wheel whose
anchor is nearly on its axis can then spin at any rate."""


def resolved_time(
    joints: JointModel, mechanisms: Mechanisms, motion: Motion, kinematics: JointKinematics
) -> Array:
    """For each body, the time in substeps in which no anchor of its mechanism swings too far."""
    spin, count = motion.velocity.angular, len(motion.position.x)
    locked = ~joints.forest.moves[:, :3, None]

    def swing_and_lever(body: np.ndarray, arm: Vec3) -> tuple[Array, Array]:
        """The squares of each anchor's swing in the longest drift, and of its lever."""
        own, thickness = at_bodies((spin * (LONGEST * joints.h), joints.bodies.thickness), body)
        arc, lever = own.cross(arm), arm.dot(arm) + thickness**2 + MIN_LEVER**2
        return jnp.where(locked.any(1), arc.dot(arc) / lever, 0.0), lever

    def largest(of_joints: Array) -> Array:
        least = scatter_min(-of_joints, mechanisms.of_joints, len(mechanisms.base), 0.0)
        return mechanisms.at_bodies(-least, count)

    def shortened() -> Array:
        swing_a, lever_a = swing_and_lever(joints.frames.a.body, kinematics.arm_a)
        swing_b, lever_b = swing_and_lever(joints.frames.b.body, kinematics.arm_b)
        apart = Vec3(kinematics.position[:, :3] * locked)
        opened = largest(apart.dot(apart) / (OPEN**2 * (lever_a + lever_b)))
        limit = MAX_SWING + (MAX_OPEN_SWING - MAX_SWING) * safe_math.clamp(opened, 0.0, 1.0)
        excess = largest(jnp.maximum(swing_a, swing_b)) / limit**2
        return LONGEST * jax.lax.rsqrt(safe_math.at_least(excess, 1.0))

    slowest = (MAX_OPEN_SWING / (LONGEST * joints.h)) ** 2
    needed = any_world(gather(spin.dot(spin), mechanisms.bodies) > slowest)
    return jax.lax.cond(needed, shortened, lambda: jnp.full_like(motion.position.x, LONGEST))
