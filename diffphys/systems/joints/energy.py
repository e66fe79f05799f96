"""Energy projection for mechanisms that move too fast for the substep (Hairer, Lubich and Wanner
2006, section IV.4).

An ideal joint does no work, but a discrete one does a little. While the substep resolves the
motion, that error only oscillates, and nothing is done about it. When a light chain snaps taut, or
links turn by a radian in a substep, it grows without bound. So the work of the locked axes is
summed for each mechanism, and any that is beyond a tolerance is taken out of the velocities.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world, product
from diffphys.math import safe_math
from diffphys.math.indexing import gather, scatter_add
from diffphys.math.vectors import Tree, Vec3
from diffphys.rigid.bodies import Motion, SpatialVector, at_bodies, kinetic_energy, lever_arm
from diffphys.systems.joints.model import JointModel, JointPoseData, JointWarmStart

FLOOR, LOSS = 1e-4, 2e-3
"""The error that is left alone, in J/kg. A loss may also be that fraction of the kinetic energy."""
GROSS = 10.0
"""A gross gain doubles the kinetic energy, and adds this many J/kg more."""
SMALLEST_FACTOR, LARGEST_FACTOR = 1e-8, 1.2
"""The bounds on the factor by which one substep may change the kinetic energy."""


@dataclass(frozen=True, eq=False)
class Mechanisms:
    """The sets of bodies that joints connect."""

    bodies: np.ndarray
    """The bodies that are in any."""
    of_bodies: np.ndarray
    """The mechanism of each of those."""
    of_joints: np.ndarray
    base: np.ndarray
    """For each mechanism, a body that is not dynamic and that it is joined to, or -1."""
    floats: np.ndarray
    """For each mechanism, whether it is joined neither to such a body nor to the world."""

    def sum_joints(self, values: Array) -> Array:
        return scatter_add(values, self.of_joints, len(self.base))

    def sum_bodies(self, values: Tree) -> Tree:
        return scatter_add(gather(values, self.bodies), self.of_bodies, len(self.base))

    def at_bodies(self, values: Tree, count: int) -> Tree:
        """The value of each body's mechanism, or zero."""
        return scatter_add(gather(values, self.of_bodies), self.bodies, count)


def project_energy(
    joints: JointModel,
    mechanisms: Mechanisms,
    motion: Motion,
    data: JointPoseData,
    before_drift: bool,
) -> tuple[Motion, JointPoseData]:
    """Scale each mechanism's velocities, relative to its base or to its centre of mass.

    Before the drift, only a gross gain is taken out, which would throw the bodies apart.
    """
    bodies, work = joints.bodies, data.memory.contact_work
    # Contact may pass energy from body to body, but must not add any to all of them together.
    of_contacts = safe_math.at_least(jnp.minimum(work[:-1], work[-1]), 0.0)
    error = data.memory.energy_error + of_contacts
    count, mass = len(bodies.mass), mechanisms.sum_bodies(bodies.mass)

    def projected() -> tuple[SpatialVector, Array, Array]:
        momentum = mechanisms.sum_bodies(motion.velocity.linear * bodies.mass)
        travel = momentum * (mechanisms.floats[:, None] / mass)
        relative = motion.velocity.plus(_frame(joints, mechanisms, motion, travel), -1.0)
        energy = mechanisms.sum_bodies(kinetic_energy(bodies, motion._replace(velocity=relative)))
        if (armature := joints.properties.armature) is not None:
            rotors = armature * joints.axis_rates(data.kinematics, motion) ** 2 / 2
            energy += scatter_add(rotors, mechanisms.of_joints[joints.forest.axes // 6], len(mass))
        kept = safe_math.clamp(error, -LOSS * energy - FLOOR * mass, FLOOR * mass)
        if before_drift:
            kept = jnp.minimum(error, jnp.maximum(energy - error, 0.0) + GROSS * mass)
        scale = _scale(error - kept, energy, mass)
        linear, angular = motion.velocity.plus(relative, mechanisms.at_bodies(scale - 1, count))
        rest = safe_math.at_least(error - kept - energy, 0.0)
        slowed = travel * (_scale(rest, momentum.dot(travel) / 2, mass) - 1)
        return SpatialVector(linear + mechanisms.at_bodies(slowed, count), angular), kept, scale

    needed = any_world(error > GROSS * mass if before_drift else jnp.abs(error) > FLOOR * mass)
    velocity, error, scale = jax.lax.cond(
        needed, projected, lambda: (motion.velocity, error, jnp.ones_like(error))
    )
    if before_drift:  # the velocity pass can still take the contacts' work back
        error -= of_contacts
    memory = data.memory._replace(energy_error=error, contact_work=work * before_drift)
    if before_drift:
        memory = _scaled_memory(mechanisms, memory, scale, count)
    return motion._replace(velocity=velocity), data._replace(memory=memory)


def _scaled_memory(
    mechanisms: Mechanisms, memory: JointWarmStart, scale: Array, count: int
) -> JointWarmStart:
    """Scale the armatures' rates, and the change that the next substep would expect again."""
    coordinates, first = memory.coordinates, memory.position_pass
    rate = product(coordinates.rate, gather(scale, mechanisms.of_joints)[:, None])
    change = first.impulses.change.times(1 + mechanisms.at_bodies(scale - 1, count))
    first = first._replace(impulses=first.impulses._replace(change=change))
    return memory._replace(coordinates=coordinates._replace(rate=rate), position_pass=first)


def _scale(excess: Array, energy: Array, mass: Array) -> Array:
    """The factor on the velocities that takes an excess out of this kinetic energy."""
    factor = 1 - safe_math.divide(excess, energy, energy > FLOOR * mass, 0.0)
    return jnp.sqrt(safe_math.clamp(factor, SMALLEST_FACTOR, LARGEST_FACTOR))


def _frame(
    joints: JointModel, mechanisms: Mechanisms, motion: Motion, travel: Vec3
) -> SpatialVector:
    """For each body, the twist that it would have at rest in its mechanism."""
    bodies, count = joints.bodies, len(joints.bodies.mass)
    base = np.full(count, -1)
    base[mechanisms.bodies] = mechanisms.base[mechanisms.of_bodies]
    centre = -lever_arm(-motion.position, motion.offset(bodies))
    twist, origin = at_bodies((motion.velocity, centre), base)
    return SpatialVector(
        twist.at(centre - origin) + mechanisms.at_bodies(travel, count), twist.angular
    )
