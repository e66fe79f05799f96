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

MAX_SWING = 1.0
"""The farthest that an anchor may swing about its body's centre of mass in one drift, in rad."""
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
    slowest = (MAX_SWING / (LONGEST * joints.h)) ** 2
    pinned = ~joints.forest.moves[:, :3].all(1)[:, None]

    def swing_squared(body: np.ndarray, arm: Vec3) -> Array:
        own, thickness = at_bodies((spin, joints.bodies.thickness), body)
        speed = own.cross(arm)
        return pinned * speed.dot(speed) / (arm.dot(arm) + thickness**2 + MIN_LEVER**2)

    def shortened() -> Array:
        a, b = joints.frames.a.body, joints.frames.b.body
        each = jnp.maximum(swing_squared(a, kinematics.arm_a), swing_squared(b, kinematics.arm_b))
        fastest = -scatter_min(-each, mechanisms.of_joints, len(mechanisms.base), 0.0)
        excess = safe_math.at_least(mechanisms.at_bodies(fastest, count) / slowest, 1.0)
        return LONGEST * jax.lax.rsqrt(excess)

    needed = any_world(gather(spin.dot(spin), mechanisms.bodies) > slowest)
    return jax.lax.cond(needed, shortened, lambda: jnp.full_like(motion.position.x, LONGEST))
