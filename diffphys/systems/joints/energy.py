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

from diffphys.backend.operations import any_world
from diffphys.math import safe_math
from diffphys.math.indexing import gather, scatter_add
from diffphys.math.vectors import Tree, Vec3
from diffphys.rigid.bodies import Motion, SpatialVector, at_bodies, kinetic_energy, lever_arm
from diffphys.systems.joints.model import JointModel, JointPoseData

FLOOR, LOSS = 1e-4, 2e-3
"""The error that is left alone, in J/kg. A loss may also be that fraction of the kinetic energy."""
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

    @property
    def first_bodies(self) -> np.ndarray:
        return self.bodies[np.unique(self.of_bodies, return_index=True)[1]]

    def sum_joints(self, values: Array) -> Array:
        return scatter_add(values, self.of_joints, len(self.base))

    def sum_bodies(self, values: Tree) -> Tree:
        return scatter_add(gather(values, self.bodies), self.of_bodies, len(self.base))

    def at_bodies(self, values: Tree, count: int) -> Tree:
        """The value of each body's mechanism, or zero."""
        return scatter_add(gather(values, self.of_bodies), self.bodies, count)


def project_energy(
    joints: JointModel, mechanisms: Mechanisms, motion: Motion, data: JointPoseData
) -> tuple[Motion, JointPoseData]:
    """Scale each mechanism's velocities, relative to its base or to its centre of mass."""
    bodies, error = joints.bodies, data.memory.energy_error
    mass = mechanisms.sum_bodies(bodies.mass)

    def projected() -> tuple[SpatialVector, Array]:
        momentum = mechanisms.sum_bodies(motion.velocity.linear * bodies.mass)
        travel = momentum * (mechanisms.floats[:, None] / mass)
        relative = motion.velocity.plus(_frame(joints, mechanisms, motion, travel), -1.0)
        energy = mechanisms.sum_bodies(kinetic_energy(bodies, motion._replace(velocity=relative)))
        if (armature := joints.properties.armature) is not None:
            rotors = armature * joints.axis_rates(data.kinematics, motion) ** 2 / 2
            energy += scatter_add(rotors, mechanisms.of_joints[joints.forest.axes // 6], len(mass))
        kept = safe_math.clamp(error, -LOSS * energy - FLOOR * mass, FLOOR * mass)
        factor = 1 - safe_math.divide(error - kept, energy, energy > FLOOR * mass, 0.0)
        scale = jnp.sqrt(safe_math.clamp(factor, SMALLEST_FACTOR, LARGEST_FACTOR))
        growth = mechanisms.at_bodies(scale - 1, len(bodies.mass))
        return motion.velocity.plus(relative, growth), kept

    needed = any_world(jnp.abs(error) > FLOOR * mass)
    velocity, error = jax.lax.cond(needed, projected, lambda: (motion.velocity, error))
    memory = data.memory._replace(energy_error=error)
    return motion._replace(velocity=velocity), data._replace(memory=memory)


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
