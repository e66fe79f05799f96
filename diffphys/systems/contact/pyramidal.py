"""MuJoCo's soft contact with pyramidal friction cones (Todorov 2014).

A point has four edges: the normal, plus or minus the friction coefficient times either tangent.
Each edge pushes with a quarter of `stiffness * depth - damping * speed - mass * acceleration`, and
never pulls. The mass is that which the spring and the damper would damp critically.

The derivative leaves out the time at which the damper sets in, so it is biased at an impact.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import product, total
from diffphys.math import safe_math
from diffphys.math.vectors import Mat3, Vec3, select
from diffphys.rigid.bodies import Motion
from diffphys.rigid.damper import damper_share
from diffphys.rigid.solver.constraints import Constraints, PointLaw
from diffphys.systems.contact.contact_cache import ContactRows, ContactWarmStart
from diffphys.systems.contact.methods import lighter_side, point_constraints
from diffphys.systems.contact.model import slot_time_fraction
from diffphys.systems.contact.rows import ContactPoseData
from diffphys.systems.contact.soft import SoftContact, SoftPass, Spring
from diffphys.systems.contact.solver import ContactProblem

GAIN_SHARE = 1e-2
"""This share of an edge's gain counts as mass in a violation, since the gain magnifies rounding."""
NORMAL = np.array([[1.0, 0, 0]] * 4)[..., None]
TANGENT = np.array([[0.0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]])[..., None]


def pyramid_axes(normal: Vec3) -> Mat3:
    """On a floor the tangents are the world's axes, so that planar motion stays in its plane."""
    x, z = Vec3.constant([1, 0, 0]), Vec3.constant([0, 0, 1])
    tangent = normal.cross(select(jnp.abs(normal.x) < 0.9, x, z)).unit()
    return Mat3.of(normal, tangent, normal.cross(tangent))


def edges(friction: Array) -> Array:
    """The direction of each edge in the contact's frame, `(slots, points, 4, 3, worlds)`."""
    return NORMAL + product(friction[:, :, None, None], TANGENT)


def along_edges(friction: Array, speed: Array) -> Array:
    return product(edges(friction), speed[:, :, None], summed=-2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PyramidLaw(PointLaw[Array]):
    """Its mode marks the edges that push."""

    speed: Array
    guess: Array
    applied: Array | None
    active: Array
    friction: Array
    spring: Spring
    """Each edge has an offset of its own."""
    mass: Array
    """An estimate of the point's effective mass, which scales the violation."""

    def violation(self, impulse: Array, speed: Array) -> Array:
        error = impulse - self.impulse(self._pushing(speed), speed)
        scale = self.mass + GAIN_SHARE * self.spring.gain + jnp.abs(ContactRows(impulse).normal)
        return jnp.abs(error).max(2) / scale

    def mode(self, impulse: Array, speed: Array, viscous: Array) -> Array:
        return self._pushing(speed)

    def impulse(self, mode: Array, speed: Array) -> Array:
        pushes = jnp.where(mode, self._unclamped(speed), 0.0)
        return product(edges(self.friction), pushes[:, :, :, None], summed=-3)

    def gain(self, mode: Array) -> Array:
        own, gains = edges(self.friction), jnp.where(mode, self.spring.gain[:, :, None], 0.0)
        outer = product(own[..., None, :], own[:, :, :, None])
        return total(product(outer, gains[:, :, :, None, None]), 2)

    def _unclamped(self, speed: Array) -> Array:
        offset, gain = self.spring
        return offset - gain[:, :, None] * along_edges(self.friction, speed)

    def _pushing(self, speed: Array) -> Array:
        return self.active[:, :, None] & (self._unclamped(speed) > 0)


@dataclass(frozen=True)
class PyramidalContact(SoftContact):
    def at_pose(self, motion: Motion, memory: ContactWarmStart) -> ContactPoseData:
        data = super().at_pose(motion, memory)
        contacts = data.contacts._replace(axes=pyramid_axes(data.contacts.points.normal))
        return self.begin_substep(motion, data._replace(contacts=contacts))

    def begin_substep(self, motion: Motion, data: ContactPoseData) -> ContactPoseData:
        before = data.contacts.speeds(data.slots, motion.velocity)
        return data._replace(contacts=data.contacts._replace(speed_before=before))

    def _pass(
        self, motion: Motion, data: ContactPoseData, time_fraction: Array, first: bool
    ) -> SoftPass:
        (slots, contacts, _), h = data, self.h
        friction, _, stiffness, damping, *_ = slots.material
        before, depth = contacts.speed_before, -contacts.points.gap
        assert stiffness is not None and damping is not None and before
        damping = jnp.maximum(damping, stiffness * h)  # so that any stiffness is stable
        mass = safe_math.divide(damping**2, 4 * stiffness, stiffness > 0, 0.0)
        # Under a sliding point, this share's derivative is so large that gradients would explode.
        share = jax.lax.stop_gradient(damper_share(depth, before.normal, h))
        fraction = slot_time_fraction(slots, time_fraction)
        active = slots.in_use((share > 0) & (fraction > 0))
        span = jnp.where(fraction > 0, fraction, 1.0) * h / 2
        # Against a large mass, only the damping over the mass tells. So that ratio fades in too.
        damper = damping * share * span
        explicit = jnp.minimum(damper / 2, mass)
        push = span * stiffness * jnp.where(active, depth, 0.0)
        momentum = (mass - explicit)[:, :, None] * along_edges(friction, before.array)
        spring = Spring(
            share[:, :, None] / 4 * (push[:, :, None] + momentum),
            share / 4 * (mass - explicit + damper),
        )
        speed = contacts.speeds(slots, motion.velocity)
        return PyramidalPass(self, data, ContactProblem(speed, active, spring), fraction, first)


class PyramidalPass(SoftPass):
    def constraints(self) -> Constraints:
        slots, (speed, active, spring) = self.data.slots, self.problem
        _, light = lighter_side(slots, self.model.bodies)
        guess, friction = jnp.zeros_like(speed.array), slots.material.friction
        law = PyramidLaw(speed.array, guess, None, active, friction, spring, light)
        return point_constraints(self.data, law)
