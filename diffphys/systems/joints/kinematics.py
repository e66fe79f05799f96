"""Joint kinematics: each joint's six coordinates, their directions in the world, and their rates.

The linear coordinates are b's anchor in a's frame, or for a rod its length. The angular ones are a
swing-twist decomposition: a twist about one axis of a's frame, and then a swing given as a rotation
vector. Unlike Euler angles, that has no singularity until the swing reaches 180 degrees. A joint
with no twist axis is all swing, and its rates are the plain angular velocity, which is never
singular.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.closest_point import contact_axes
from diffphys.math import safe_math
from diffphys.math.vectors import Mat3, Quat, Vec3, angle_over_sine, select, stack
from diffphys.rigid.bodies import (
    Bodies,
    Motion,
    SpatialVector,
    at_bodies,
    drift_rotation,
    lever_arm,
    rotations_at_bodies,
)

REVOLUTION = 2 * math.pi
MAX_SWING = 3.0
"""The Jacobian of a larger swing, in rad, is evaluated at this angle, to keep it invertible."""
X = np.array([1.0, 0.0, 0.0])


class JointEnd(NamedTuple):
    """One side of every joint."""

    body: np.ndarray
    anchor: Vec3
    frame: Quat

    def in_world(self, motion: Motion) -> tuple[Quat, Vec3]:
        """The frame, and the vector from the body's origin to the anchor, in the world's axes."""
        orientation = rotations_at_bodies(motion.orientation, self.body)
        return orientation * self.frame, orientation.rotate(self.anchor)


class JointFrames(NamedTuple):
    a: JointEnd
    b: JointEnd
    twist: Vec3
    """The twist axis in a's frame, or zero."""
    radial: np.ndarray
    """Marks the rods and ropes."""
    cone: Vec3 | None
    """The inverse half angles about y and z of each cone, and zero for other joints."""
    large_swing: bool
    """Whether any joint with a twist axis can swing far. If not, a's axes serve for all six."""
    any_swing: bool
    """Whether any joint can swing, with a twist axis or without."""
    slides: bool
    """Whether any joint has a linear axis that can move."""


class JointKinematics(NamedTuple):
    position: Array
    """The six coordinates of each joint, `(joints, 6, worlds)`, in m and rad."""
    winding: Vec3
    """The whole revolutions that the angles include, in rad."""
    limit_position: Array
    """The coordinates that limits act on. They equal `position`, except that axis 4 of a cone is
    how far the swing is outside it."""
    basis: Mat3
    """The linear and the angular velocity that each axis's unit rate causes, `(joints, 2, ...)`.
    The second dimension is 1 if the two are the same."""
    dual: Mat3
    """The dual basis: the force and the torque that each axis's unit effort causes."""
    cone_axes: Mat3 | None
    """Near the edge of a cone, this rotates axes 4 and 5 to point outward and along the edge."""
    arm_a: Vec3
    """From a's centre of mass to b's anchor."""
    arm_b: Vec3

    def rates(self, relative: SpatialVector) -> Array:
        """The rates of the six axes, from b's velocity relative to a at the anchor."""
        return join_six(self.dual.apply_transposed(stack(*relative, axis=1)))

    def relative(self, rates: Array) -> SpatialVector:
        """The velocity of b relative to a at the anchor, from the rates of the six axes."""
        return _unstack_spatial(self.basis.apply(split_six(rates)))

    def load(self, efforts: Array) -> SpatialVector:
        """The force and torque on b at its anchor."""
        return _unstack_spatial(self.dual.apply(split_six(efforts)))

    def to_solver_axes(self, six: Array) -> Array:
        """Convert from the joint's own axes to the solver's, which differ by `cone_axes`."""
        return join_six(self.cone_axes.apply_transposed(split_six(six))) if self.cone_axes else six

    def to_joint_axes(self, six: Array) -> Array:
        return join_six(self.cone_axes.apply(split_six(six))) if self.cone_axes else six


def split_six(six: Array) -> Vec3:
    return Vec3(six.reshape(len(six), 2, 3, -1))


def join_six(vector: Vec3) -> Array:
    return vector.array.reshape(len(vector.array), 6, -1)


def joint_kinematics(
    frames: JointFrames, bodies: Bodies, motion: Motion, last: Vec3, winding: Vec3
) -> JointKinematics:
    """The kinematics at this pose. `last` has the previous angles, which include `winding`."""
    frame_a, reach_a = frames.a.in_world(motion)
    frame_b, reach_b = frames.b.in_world(motion)
    known = (motion.position, motion.compensation, motion.offset(bodies))
    origin_a, compensation_a, offset_a = at_bodies(known, frames.a.body)
    origin_b, compensation_b, offset_b = at_bodies(known, frames.b.body)
    apart = (origin_b - origin_a) + (reach_b - reach_a) + (compensation_b - compensation_a)
    axes = frame_a.matrix()
    offset, linear = axes.apply_transposed(apart), axes
    if frames.radial.any():
        radial, length = frames.radial[:, None], apart.length()
        along = select(length > 0, apart.unit(), Vec3.constant(X))
        offset = select(radial, Vec3.constant(X) * length, offset)
        linear = select(radial, contact_axes(along), axes)

    angle, winding, angular = _swing_twist_angles(
        frames, frame_a.inverse() * frame_b, last, winding
    )
    position = limit_position = join_six(stack(offset, angle, axis=1))
    if angular:
        angular = axes @ angular
        basis, dual = (stack(linear, m, axis=1) for m in (angular, angular.dual()))
    else:
        basis = dual = stack(linear, *[axes] * int(frames.radial.any()), axis=1)
    cone_axes = None
    if frames.cone:
        outside, cone_axes = _cone_limit(frames.cone, angle)
        on_cone = (frames.cone.y > 0)[:, None] & (np.arange(6) == 4)[:, None]
        limit_position = jnp.where(on_cone, outside[:, None], position)
        basis, dual = basis @ cone_axes, dual @ cone_axes
    arms = lever_arm(reach_a, offset_a) + apart, lever_arm(reach_b, offset_b)
    return JointKinematics(position, winding, limit_position, basis, dual, cone_axes, *arms)


def rates(frames: JointFrames, kinematics: JointKinematics, velocity: SpatialVector) -> Array:
    """The rate along each axis, `(joints, 6, worlds)`."""
    a, b = at_bodies(velocity, frames.a.body), at_bodies(velocity, frames.b.body)
    return kinematics.rates(
        SpatialVector(b.at(kinematics.arm_b) - a.at(kinematics.arm_a), b.angular - a.angular)
    )


def mean_rates(
    frames: JointFrames,
    kinematics: JointKinematics,
    bodies: Bodies,
    motion: Motion,
    durations: Array,
    h: Array,
) -> Array:
    """The mean rates over a drift that has these durations for the bodies, and `h` for the joints.

    They are computed from displacements, not by subtracting poses, and so have no rounding noise.
    """
    rotations = drift_rotation(bodies, motion, durations)
    rotation_a, rotation_b = (
        rotations_at_bodies(rotations, frames.a.body),
        rotations_at_bodies(rotations, frames.b.body),
    )
    a, b = (at_bodies(motion.velocity.linear, end.body) for end in (frames.a, frames.b))
    displacement = rotation_b.displace(kinematics.arm_b) - rotation_a.displace(kinematics.arm_a)
    linear = b - a + displacement * (1 / h)
    if frames.slides:
        linear = rotation_a.inverse().rotate(linear)
    relative = (rotation_a.inverse() * rotation_b).v
    mean = kinematics.rates(
        SpatialVector(linear, relative * ((2 + relative.dot(relative) / 3) / h))
    )
    if not frames.radial.any():
        return mean
    length = kinematics.position[:, 0]
    rate = mean[:, 0]
    square = linear.dot(linear)
    lengths = length + safe_math.sqrt(length**2 + h * (2 * length * rate + h * square))
    stretch = safe_math.divide(2 * length * rate + h * square, lengths, lengths > 1e-9, 0.0)
    return jnp.where(
        frames.radial[:, None, None] & (np.arange(6) == 0)[:, None], stretch[:, None], mean
    )


def swing_twist_rotation(twist: Vec3, angle: Vec3) -> Quat:
    """The rotation from a's frame to b's that has these angles."""
    about = twist * angle.dot(twist)
    return Quat.exp(about) * Quat.exp(angle - about)


def _swing_twist_angles(
    frames: JointFrames, relative: Quat, last: Vec3, winding: Vec3
) -> tuple[Vec3, Vec3, Mat3 | None]:
    """The unwrapped angles, their winding, and their directions in a's frame.

    The directions are None if they are the axes of that frame.
    """
    axis = frames.twist
    along, has_twist = relative.v.dot(axis), axis.dot(axis) > 0
    square = relative.w**2 + along**2
    regular = has_twist & (square > 1e-12)
    scale = safe_math.sign(relative.w) * jax.lax.rsqrt(jnp.where(regular, square, 1.0))
    cosine, sine = jnp.where(regular, relative.w * scale, 1.0), along * scale
    twist = Quat(cosine, axis * sine)
    # If a's axes serve as the basis, the swing is factored out on a's side, to be in those axes.
    rest = twist.inverse() * relative if frames.large_swing else relative * twist.inverse()
    swing = rest.log() if frames.any_swing else rest.v * (2 * safe_math.sign(rest.w))
    angle = swing + axis * (2 * sine * angle_over_sine(sine**2, cosine))

    jump = jax.lax.stop_gradient(last - angle)
    revolutions = axis * (REVOLUTION * jnp.round(jump.dot(axis) / REVOLUTION))
    if frames.any_swing:  # a rotation vector flips at an angle of pi
        jump -= winding
        winding += jump.unit() * (REVOLUTION * jnp.round(jump.length() / REVOLUTION))
        revolutions = select(has_twist, revolutions, winding)
    winding = jax.lax.stop_gradient(revolutions)
    directions = (
        twist.matrix() @ _swing_jacobian(axis, swing * has_twist) if frames.large_swing else None
    )
    return angle + winding, winding, directions


def _swing_jacobian(twist: Vec3, swing: Vec3) -> Mat3:
    """The angles' directions: the twist axis, and the exponential map's Jacobian across it."""
    square = swing.dot(swing)
    shrink = MAX_SWING**2 / safe_math.at_least(square, MAX_SWING**2)
    swing, square = swing * jnp.sqrt(shrink), square * shrink
    first = second = jnp.zeros_like(square)  # (1 - cos x) / x^2 and (x - sin x) / x^3
    for n in range(20, -1, -2):
        first = 1 / math.factorial(n + 2) - square * first
        second = 1 / math.factorial(n + 3) - square * second
    once = Mat3.diagonal(twist.map(lambda part: 1 - part)).crossed_by(swing)
    bent = (once * first).array + (once.crossed_by(swing) * second).array
    return Mat3(bent + np.eye(3, dtype=bent.dtype)[..., None])


def _cone_limit(inverse_spans: Vec3, angle: Vec3) -> tuple[Array, Mat3]:
    """How far each swing is outside its elliptic cone, to first order, and the `cone_axes`."""
    scaled = angle.times(inverse_spans)
    size, slope = scaled.length(), scaled.times(inverse_spans)
    near = size > 0.5
    outside = safe_math.divide((size - 1) * size, slope.length(), near, -1.0)
    x = Vec3.constant(X)
    outward = select(near, slope.unit(), Vec3.constant(np.roll(X, 1)))
    identity = Mat3(jnp.eye(3, dtype=size.dtype)[..., None])
    return outside, stack(identity, Mat3.of(x, outward, x.cross(outward)), axis=1)


def _unstack_spatial(vector: Vec3) -> SpatialVector:
    return SpatialVector(*map(Vec3, jnp.unstack(vector.array, axis=1)))
