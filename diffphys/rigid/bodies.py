"""Newton-Euler dynamics of free rigid bodies, as the kick and drift operators of a splitting
method.

A kick changes velocities at a fixed pose, and a drift changes poses with no force acting.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffphys.backend.operations import any_world, product, remat
from diffphys.math import safe_math
from diffphys.math.indexing import Index, concatenate, gather_or_zero, scatter_add_or_drop
from diffphys.math.vectors import Mat3, Quat, Tree, Vec3, select

MAX_PHASE = 0.25
"""The most that a Runge-Kutta step of the drift advances a body's nutation, in rad."""
SUBDIVISIONS = 16
"""The Runge-Kutta steps in the drift of a body that is too fast for one."""
MIN_ANISOTROPY = MAX_PHASE**2
"""With this, even a sphere counts as fast if it turns by more than 1 rad."""
EYE = np.eye(3, dtype=np.float32)[..., None]


class Bodies(NamedTuple):
    """The mass properties of all bodies. The inverses are zero for a body that is not dynamic."""

    mass: Array
    inverse_mass: Array
    inverse_root_mass: Array
    center_of_mass: Vec3 | None
    """The offset from the body's origin, in the body's axes, in m. None if no body has one."""
    inertia: Mat3
    """The inertia tensor about the centre of mass, in the body's axes, in kg m^2."""
    inverse_inertia: Mat3
    inverse_root: Mat3
    """A square root U of the inverse inertia, such that U U^T is `inverse_inertia`."""
    drag: Array | None
    """The coefficient c of the drag force -c |v| v, in kg/m. None if no body has drag."""
    thickness: Array
    """The radius of a ball that fits in the body's thinnest piece, in m. It has no gradient."""
    bounding_radius: Array
    """The radius of a bounding sphere about the centre of mass, in m. It has no gradient."""

    @property
    def dynamic(self) -> Array:
        return self.inverse_mass > 0


class SpatialVector(NamedTuple):
    """A spatial vector, taken at the centre of mass and expressed in the world's axes.

    It is a twist (linear and angular velocity), an acceleration, or a wrench (force and torque). A
    wrench is also called a load.
    """

    linear: Vec3
    angular: Vec3

    def plus(self, other: "SpatialVector", scale: ArrayLike = 1.0) -> "SpatialVector":
        return SpatialVector(
            self.linear + other.linear * scale, self.angular + other.angular * scale
        )

    def times(self, scale: ArrayLike) -> "SpatialVector":
        return SpatialVector(self.linear * scale, self.angular * scale)

    def at(self, arm: Vec3) -> Vec3:
        """The velocity of the point at `arm` from the centre of mass, if this is a twist."""
        return self.linear + self.angular.cross(arm)


class Motion(NamedTuple):
    """The poses and twists of all bodies."""

    position: Vec3
    """The position of each body's origin, in m."""
    compensation: Vec3
    """The Kahan compensation of `position`: the displacement lost to rounding so far, in m."""
    orientation: Quat
    axes: Mat3
    """The orientation as a rotation matrix, from the body's axes to the world's."""
    velocity: SpatialVector

    def offset(self, bodies: Bodies) -> Vec3 | None:
        """The vector from the origin to the centre of mass in the world's axes, or None if zero."""
        return bodies.center_of_mass and self.axes.apply(bodies.center_of_mass)


def with_world(tree: Tree) -> Tree:
    """The bodies' values, followed by zeros for the world, which is the body at index -1."""
    return concatenate([tree, jax.tree.map(lambda x: jnp.zeros((1, *x.shape[1:]), x.dtype), tree)])


def at_bodies(tree: Tree, index: Index) -> Tree:
    """The values of the bodies at `index`, with zeros for the world."""
    return gather_or_zero(tree, index)


def rotations_at_bodies(rotations: Quat, index: np.ndarray) -> Quat:
    """The rotations of the bodies at `index`, with the identity for the world."""
    w, v = at_bodies((rotations.w, rotations.v), index)
    return Quat(w + (index < 0)[:, None], v)


def gather_sides(sides: tuple[Index, ...], tree: Tree) -> list[Tree]:
    """Gather the bodies' values for each side of each item, such as a contact pair or a joint.

    Each result has the shape `(items, 1, ...)`, so that it broadcasts over the points of an item.
    """
    return jax.tree.map(lambda leaf: leaf[:, None], [at_bodies(tree, side) for side in sides])


def sum_on_bodies(loads: SpatialVector, owners: Index, count: int) -> SpatialVector:
    """The total wrench on each of `count` bodies. Wrenches on the world are dropped."""
    return scatter_add_or_drop(loads, owners, count)


def perturb_pose(bodies: Bodies, motion: Motion, displacement: SpatialVector) -> Motion:
    """The pose after a small translation and rotation, correct to first order."""
    offset = motion.offset(bodies)
    rotation = Quat(jnp.ones_like(motion.orientation.w), displacement.angular * 0.5)
    orientation = rotation * motion.orientation
    position = motion.position + (displacement.at(-offset) if offset else displacement.linear)
    return motion._replace(position=position, orientation=orientation, axes=orientation.matrix())


def lever_arm(point: Vec3, offset: Vec3 | None) -> Vec3:
    """The lever arm from the centre of mass to `point`. Both arguments are from the origin."""
    return point - offset if offset else point


def acceleration(
    bodies: Bodies, motion: Motion, loads: list[SpatialVector], gravity: Vec3
) -> SpatialVector:
    """The acceleration due to gravity, drag and wrenches. The gyroscopic term is in `drift`."""
    velocity = motion.velocity.linear
    linear = gravity * bodies.dynamic
    angular = velocity.map(jnp.zeros_like)
    if bodies.drag is not None:
        linear -= velocity * (bodies.drag * bodies.inverse_mass * velocity.length())
    if loads:
        linear_response, angular = response(bodies, motion, reduce(SpatialVector.plus, loads))
        linear += linear_response
    return SpatialVector(linear, angular)


def response(bodies: Bodies, motion: Motion, load: SpatialVector) -> SpatialVector:
    """The acceleration due to a wrench alone, or the change of twist due to an impulse."""
    angular = bodies.inverse_inertia.apply(motion.axes.apply_transposed(load.angular))
    return SpatialVector(load.linear * bodies.inverse_mass, motion.axes.apply(angular))


def kick(motion: Motion, change: SpatialVector, duration: ArrayLike = 1.0) -> Motion:
    """Add `change` to the velocity, as an acceleration over `duration` seconds if that is given."""
    return motion._replace(velocity=motion.velocity.plus(change, duration))


@jax.jit
def drift(bodies: Bodies, motion: Motion, duration: ArrayLike) -> Motion:
    """Move for `duration` seconds with no force or torque.

    Euler's equations take one Runge-Kutta step, or `_fast_rotation` if the body spins too fast for
    that. The angular velocity is then scaled to the old energy. Every quantity changes by a small
    increment, so that rounding errors do not accumulate.
    """
    linear, angular = motion.velocity
    spin = motion.axes.apply_transposed(angular)
    fast = _phase_squared(bodies, spin, duration) > MAX_PHASE**2
    mean, change = _runge_kutta(bodies, spin, jnp.where(fast, 0.0, duration))
    slow = _exp(mean * duration), change
    either = remat(lambda: select(fast, _fast_rotation(bodies, spin, duration), slow))
    rotation, change = jax.lax.cond(any_world(fast), either, lambda: slow)

    # Both are twice an energy. The factor 1 / (1 + gain / (2 energy)) never leaves a gain.
    momentum = bodies.inertia.apply(spin)
    energy, gain = spin.dot(momentum), change.dot(momentum * 2.0 + bodies.inertia.apply(change))
    excess = safe_math.divide(gain, 2 * energy + gain, energy > safe_math.negligible(energy), 0.0)
    change -= (spin + change) * excess
    angular += motion.axes.apply(change + rotation.displace(spin + change))
    return displace(bodies, motion, linear * duration, rotation)._replace(
        velocity=SpatialVector(linear, angular)
    )


def _runge_kutta(bodies: Bodies, spin: Vec3, duration: ArrayLike) -> tuple[Vec3, Vec3]:
    """The rotation vector per second, and the change of spin, in one classic Runge-Kutta step.

    The stages advance the angular momentum beside the spin, which saves a product with the inertia.
    """
    momentum = bodies.inertia.apply(spin) * duration
    impulse = momentum.cross(spin)
    slopes = [bodies.inverse_inertia.apply(impulse)]
    for node in (0.5, 0.5, 1.0):
        impulse = (momentum + impulse * (node * duration)).cross(spin + slopes[-1] * node)
        slopes.append(bodies.inverse_inertia.apply(impulse))
    first, second, third, fourth = slopes
    change = (first + (second + third) * 2.0 + fourth) * (1 / 6)
    return _magnus(spin, slopes[:3], duration), change


def _magnus(spin: Vec3, slopes: list[Vec3], duration: ArrayLike) -> Vec3:
    """The rotation vector per second, by the Magnus expansion to fourth order.

    `slopes` are the changes of `spin` in the first three stages of a classic Runge-Kutta step.
    """
    first, second, third = slopes
    return spin + (first + (second + third) + spin.cross(third) * (duration / 2)) * (1 / 6)


def _fast_rotation(bodies: Bodies, spin: Vec3, duration: ArrayLike) -> tuple[Quat, Vec3]:
    """The rotation and the change of spin of a torque-free body at any spin, in its own axes.

    For any moment of inertia I_0, the motion is a steady precession at L / I_0 about the angular
    momentum L, followed by a rotation relative to that. Each conserves energy and momentum. With
    the middle principal moment, a symmetric top's relative rotation is steady too, and so exact.

    The relative rotation takes `SUBDIVISIONS` Runge-Kutta steps, and is cut short if they cannot
    resolve it. The spin follows from the rotation and L.
    """
    moment = _middle_moment(bodies.inertia)
    deficit = Mat3((Mat3(EYE) * moment).array - bodies.inertia.array)
    precession = select(bodies.dynamic, bodies.inertia.apply(spin) * (1 / moment), spin)
    each = _shortened(bodies, spin, duration / SUBDIVISIONS, MAX_PHASE)

    def relative_spin(precession: Vec3) -> Vec3:
        """The matrices are applied in turn, because their product loses a thin rod's symmetry."""
        return bodies.inverse_inertia.apply(deficit.apply(precession))

    @remat
    def advance(rotation: Quat, _: None) -> tuple[Quat, None]:
        start = rotation.inverse().rotate(precession)
        relative = relative_spin(start)
        now, slopes = (start, relative), []
        for _stage in range(3):
            slope = now[0].cross(now[1]) * each
            slopes.append(relative_spin(slope))
            now = start + slope * 0.5, relative + slopes[-1] * 0.5
        return _renormalized(rotation * _exp(_magnus(relative, slopes, each) * each)), None

    identity = Quat(jnp.ones_like(each), Vec3.of(*[jnp.zeros_like(each)] * 3))
    rotation, _ = jax.lax.scan(advance, identity, length=SUBDIVISIONS)
    change = rotation.inverse().displace(precession)
    return _renormalized(_exp(precession * duration) * rotation), change + relative_spin(change)


def _middle_moment(inertia: Mat3) -> Array:
    """An estimate of the middle principal moment, which unlike an eigenvalue is smooth.

    It is exact if two moments are equal. The deviator D then has the eigenvalues (d, d, -2 d), so
    d = -3 det(D) / |D|^2.
    """
    trace = _inner(inertia.array, EYE)
    deviator = (inertia * (3 / trace)).array - EYE
    x, y, z = Mat3(deviator)
    square = _inner(deviator, deviator) + 1e-10  # a sphere's is zero
    return trace * safe_math.at_least(1 / 3 - x.dot(y.cross(z)) / square, 1e-6)


def _phase_squared(bodies: Bodies, spin: Vec3, duration: ArrayLike) -> Array:
    """An upper estimate of the squared angle by which a body's nutation advances, in rad^2.

    The rate of nutation is at most the spin, and less in a nearly isotropic body. It is greater
    only if the moments of inertia break the triangle inequality, as those of some robot files do.
    """
    inertia = bodies.inertia.array
    trace, inverse_trace = _inner(inertia, EYE), _inner(bodies.inverse_inertia.array, EYE)
    anisotropy = safe_math.clamp(trace * inverse_trace - 9, MIN_ANISOTROPY, 1.0)
    scaled = (bodies.inertia * inverse_trace).array
    violation = _inner(scaled, scaled) / 2 - (trace * inverse_trace / 2) ** 2
    return spin.dot(spin) * duration**2 * safe_math.at_least(violation, anisotropy)


def _shortened(bodies: Bodies, spin: Vec3, duration: ArrayLike, phase: float) -> Array:
    """The duration, or the part of it in which the nutation advances by `phase`."""
    excess = _phase_squared(bodies, spin, duration / phase)
    return jax.lax.rsqrt(safe_math.at_least(excess, 1.0)) * duration


def _inner(a: ArrayLike, b: ArrayLike) -> Array:
    """The Frobenius inner product of two matrices."""
    return product(a, b, summed=(-3, -2))


def _exp(rotation: Vec3) -> Quat:
    """The exponential map by its (4, 4) Pade approximant, which needs no sine and no guard at zero.

    The angle's error is below angle^9 / 2e7. The result is a unit quaternion at any angle.
    """
    square = rotation.dot(rotation)
    bounded = jnp.where(square < 1e4, square, 1e4)  # so that its fourth power cannot overflow
    w, scale = 1 + bounded * (bounded * (1 / 1680) - 3 / 28), 0.5 - bounded * (1 / 84)
    norm = jax.lax.rsqrt(w**2 + scale**2 * square)
    return Quat(w * norm, rotation * (scale * norm))


def _renormalized(rotation: Quat) -> Quat:
    """Remove the rounding error from the length of a unit quaternion, by one Newton step.

    Dividing by a square root would leave it too long on average, which adds energy at a high spin.
    """
    correction = (1 - rotation.w**2 - rotation.v.dot(rotation.v)) / 2
    return Quat(rotation.w + rotation.w * correction, rotation.v + rotation.v * correction)


def displace(bodies: Bodies, motion: Motion, shift: Vec3, rotation: Quat) -> Motion:
    """Translate the centre of mass by `shift`, and rotate about it by `rotation` in the body's
    axes.

    The position is accumulated by compensated summation (Kahan 1965).
    """
    shift += motion.compensation
    if bodies.center_of_mass:
        shift -= motion.axes.apply(rotation.displace(bodies.center_of_mass))
    position = motion.position + shift
    compensation = shift - (position - motion.position)
    orientation = _renormalized(motion.orientation * rotation)
    return Motion(position, compensation, orientation, orientation.matrix(), motion.velocity)


@jax.jit
def drift_rotation(bodies: Bodies, motion: Motion, duration: ArrayLike) -> Quat:
    """The rotation that `drift` would make, in the world's axes.

    It always takes one Runge-Kutta step, so it is only approximate for a body that `drift` finds
    too fast for that. It then takes the mean spin over at most 1 rad of nutation.
    """
    spin = motion.axes.apply_transposed(motion.velocity.angular)
    mean, _ = _runge_kutta(bodies, spin, _shortened(bodies, spin, duration, 1.0))
    return _exp(motion.axes.apply(mean) * duration)


def gyroscopic_acceleration(bodies: Bodies, spin: Vec3) -> Vec3:
    """The angular acceleration of a torque-free body, in its own axes (Euler's equations)."""
    return bodies.inverse_inertia.apply(bodies.inertia.apply(spin).cross(spin))


def coast(bodies: Bodies, motion: Motion, constant: SpatialVector, duration: Array) -> Motion:
    """Move for `duration` seconds at a constant acceleration, by kick, drift and kick."""
    return kick(
        drift(bodies, kick(motion, constant, duration / 2), duration), constant, duration / 2
    )


def fastest_speed(bodies: Bodies, motion: Motion) -> Array:
    """An upper bound on the speed of any point of each body, in m/s. It has no gradient."""
    linear, angular = jax.lax.stop_gradient(motion.velocity)
    return linear.length() + angular.length() * bodies.bounding_radius


def angular_momentum(bodies: Bodies, motion: Motion) -> Vec3:
    """The angular momentum of each body about its centre of mass, in the world's axes."""
    axes = motion.axes
    return axes.apply(bodies.inertia.apply(axes.apply_transposed(motion.velocity.angular)))


def kinetic_energy(bodies: Bodies, motion: Motion) -> Array:
    linear, angular = motion.velocity
    return (bodies.mass * linear.dot(linear) + angular.dot(angular_momentum(bodies, motion))) / 2


def work(bodies: Bodies, motion: Motion, change: SpatialVector, velocity: SpatialVector) -> Array:
    """For each body, the work at this velocity of the impulse that causes this change, in J."""
    spin = angular_momentum(bodies, motion._replace(velocity=change))
    return bodies.mass * change.linear.dot(velocity.linear) + spin.dot(velocity.angular)
