"""The arrays of all joints in a scene, their warm start, and what is computed from each pose."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.math import safe_math
from diffphys.math.indexing import gather
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Bodies, Motion, SpatialVector
from diffphys.rigid.solver.links import Articulations
from diffphys.systems.joints import aba, tree_mapping
from diffphys.systems.joints.equality import EqualityConstraints, EqualityRows
from diffphys.systems.joints.geometric_stiffness import damper_gains
from diffphys.systems.joints.kinematic_tree import KinematicForest
from diffphys.systems.joints.kinematics import JointFrames, JointKinematics, joint_kinematics, rates
from diffphys.systems.joints.limits_motors import AxisProperties, Limit, nearest_limit


class JointCoordinates(NamedTuple):
    position: Array
    """The six coordinates of each joint, `(joints, 6, worlds)`, in m and rad."""
    rate: Array
    winding: Vec3
    """The whole revolutions that the angles include, in rad."""
    broken: Array
    """1 for each joint that has broken, and 0 for the others."""


class JointImpulses(NamedTuple):
    """The impulses of the joints in a pass, or in a whole substep."""

    change: SpatialVector
    """The change of each body's velocity, from all constraints together."""
    reaction: SpatialVector
    """The impulse of each joint on b, at its anchor."""
    impulse: Array
    """The sum of the impulses of the rows on each axis, `(axes, worlds)`."""


class JointSolution(NamedTuple):
    impulses: JointImpulses
    limit_impulse: Array
    """The part of each axis's impulse that is due to its lock or limit."""


class JointWarmStart(NamedTuple):
    """What the joints carry between passes and substeps.

    The impulses are only an initial guess. They set the point of linearisation and the active set.
    """

    coordinates: JointCoordinates
    position_pass: JointSolution
    """The solution of the last position pass."""
    total: JointImpulses
    """The impulses of the whole of the last substep."""
    effort: Array
    """The efforts that the user's control had in the last substep, `(axes, worlds)`."""
    energy_error: Array
    """The work that locked axes have done on each mechanism, in J. See `energy.py`."""
    supplied: Array
    """The work of each axis's effort, springs and motor in this substep, in J."""


class JointPoseData(NamedTuple):
    kinematics: JointKinematics
    axis: Array
    arm: Vec3
    factors: aba.AbaFactors | None
    """Those of the trees, if no row or contact can change them."""
    inverse_effective_mass: Array
    damper: Array | None
    """The gain of each axis's damper against geometric stiffness, if any axis turns."""
    equality_rows: EqualityRows | None
    arrival_rate: Array
    """The rates of all six axes at the velocities with which the bodies reached this pose."""
    memory: JointWarmStart
    effort: Array | None = None
    """The efforts of the next pass, `(joints, 6, worlds)`."""


@dataclass(frozen=True)
class JointModel:
    """The parameters of all joints, as the arrays that the solver works on."""

    forest: KinematicForest
    bodies: Bodies
    frames: JointFrames
    massive_bodies: np.ndarray
    """On each side of each joint, the nearest body that has mass, `(2, joints)`."""
    properties: AxisProperties
    equalities: EqualityConstraints
    break_load: Array | None
    """The force and the torque that break each joint, `(joints, 2, worlds)`, if any can break."""
    limited: bool
    """Whether any axis can have a limit, and not only a lock."""
    bounded: bool
    """Whether any row has a bound on its impulse, so that the solver needs an active set."""
    closed: bool
    """Whether only loads and the rows of axes can supply energy to the bodies."""
    alone: bool
    """Whether no shapes can touch."""
    threshold: float
    """The restitution threshold, in m/s or rad/s."""
    h: float

    @property
    def has_rows(self) -> bool:
        return any(value is not None for value in self.properties)

    @property
    def owners(self) -> np.ndarray:
        """For each axis, a body in its island."""
        return self.forest.child[self.forest.axes // 6]

    def measure(
        self, motion: Motion, previous: JointCoordinates
    ) -> tuple[JointKinematics, JointCoordinates]:
        """The kinematics and coordinates at this pose, with angles unwrapped from `previous`."""
        frames = self.frames
        if self.break_load is not None:  # a broken joint rotates freely
            frames = frames._replace(twist=frames.twist * (1 - previous.broken))
        kinematics = joint_kinematics(
            frames, self.bodies, motion, Vec3(previous.position[:, 3:]), previous.winding
        )
        return kinematics, JointCoordinates(
            kinematics.position, self.rates(kinematics, motion), kinematics.winding, previous.broken
        )

    def rates(self, kinematics: JointKinematics, motion: Motion) -> Array:
        """The rates of the joints' coordinates, `(joints, 6, worlds)`."""
        return kinematics.to_joint_axes(rates(self.frames, kinematics, motion.velocity))

    def axis_rates(self, kinematics: JointKinematics, motion: Motion) -> Array:
        """The rate of each axis that can move, `(axes, worlds)`, in the solver's axes."""
        return tree_mapping.on_axes(self.forest, rates(self.frames, kinematics, motion.velocity))

    def at_pose(self, motion: Motion, memory: JointWarmStart) -> JointPoseData:
        forest = self.forest
        kinematics, current = self.measure(motion, memory.coordinates)
        position = tree_mapping.on_axes(forest, kinematics.position)
        inverse_mass = tree_mapping.inverse_effective_mass(
            forest, self.massive_bodies, kinematics, self.bodies, motion
        )
        axis = tree_mapping.motion_subspace(forest, kinematics)
        arm, factors = tree_mapping.link_arms(forest, kinematics), None
        damper = self._damper(motion, memory, axis, inverse_mass)
        if self.alone and not self.has_rows:
            trees = Articulations.at(forest.links, axis, arm, self.bodies, motion)
            factors = self.factor(trees, damper)
        return JointPoseData(
            kinematics,
            axis,
            arm,
            factors,
            inverse_mass,
            damper,
            self.equalities.rows(motion, position, inverse_mass),
            kinematics.to_solver_axes(current.rate),
            memory._replace(coordinates=current._replace(rate=memory.coordinates.rate)),
        )

    def _damper(
        self, motion: Motion, memory: JointWarmStart, axis: Array, inverse_mass: Array
    ) -> Array | None:
        forest, armature = self.forest, self.properties.armature
        if not (forest.axes % 6 >= 3).any():
            return None
        axis, bodies, spin, reaction, armature = jax.lax.stop_gradient(
            (axis, self.bodies, motion.velocity.angular, memory.total.reaction.linear, armature)
        )
        child = np.where(forest.sign > 0, self.massive_bodies[1], self.massive_bodies[0])
        lever, mass = Vec3(axis[:, :3]), gather(bodies.mass, child[forest.axes // 6])
        inertia = (
            mass * lever.dot(lever) + 1 / inverse_mass + (0.0 if armature is None else armature)
        )
        return damper_gains(forest, lever, inertia, spin, reaction, self.h)

    def factor(self, trees: Articulations, gains: Array | None = None) -> aba.AbaFactors:
        """Factor the trees, with the rows' gains added to the inertia of their axes."""
        forest = self.forest
        idle = jnp.asarray(forest.axis[:, None] < 0, trees.mass.dtype)
        added = idle if gains is None else idle + tree_mapping.on_nodes(forest, gains)
        return aba.factor(forest.parents, tree_mapping.aba_nodes(forest, trees), added)

    def energy(self, motion: Motion, previous: JointCoordinates) -> Array:
        """The energy in armatures, springs, and compliant locks and limits, in J."""
        kinematics, coordinates = self.measure(motion, previous)
        energy = jnp.zeros((1, 1))
        if self.properties.armature is not None:
            rate = tree_mapping.on_axes(self.forest, kinematics.to_solver_axes(coordinates.rate))
            energy += self.properties.armature * self.intact(coordinates) * rate**2 / 2
        if springs := self.properties.springs:
            stretch = tree_mapping.on_axes(self.forest, kinematics.position) - springs.rest
            energy += springs.stiffness * self.intact(coordinates) * stretch**2 / 2
        if self.properties.limits:
            limit = self.nearest_limit(kinematics, coordinates)
            soft = limit.reached & (limit.compliance > 0)
            energy += safe_math.divide(limit.error**2 / 2, limit.compliance, soft, 0.0)
        return energy.sum(0)

    def lock_work(self, data: JointPoseData, reaction: SpatialVector, rate: Array) -> Array:
        """For each joint, the work of a reaction impulse at these rates of its rigid locks."""
        locked = jnp.asarray(~self.forest.moves[:, :, None])
        if limits := self.properties.limits:
            rigid = (limits.lower == limits.upper) & (limits.lock_compliance <= 0)
            locked |= tree_mapping.on_joints(self.forest, 1.0 * rigid) > 0
        linear, angular = data.kinematics.relative(jnp.where(locked, rate, 0.0))
        return reaction.linear.dot(linear) + reaction.angular.dot(angular)

    def intact(self, coordinates: JointCoordinates) -> Array:
        """For each axis, whether its joint is unbroken."""
        return gather(coordinates.broken, self.forest.axes // 6) == 0

    def nearest_limit(self, kinematics: JointKinematics, coordinates: JointCoordinates) -> Limit:
        assert self.properties.limits
        reach = tree_mapping.on_axes(self.forest, kinematics.limit_position)
        return nearest_limit(self.properties.limits, reach, self.intact(coordinates))

    def break_overloaded(
        self, coordinates: JointCoordinates, reaction: SpatialVector
    ) -> JointCoordinates:
        """Break the joints whose reaction impulse in a substep reaches their break load."""
        if self.break_load is None:
            return coordinates
        squares = jnp.stack([part.dot(part) for part in reaction], axis=1)
        breaks = (squares > 0.9999 * (self.break_load * self.h) ** 2).any(1)
        return coordinates._replace(broken=jnp.where(breaks, 1.0, coordinates.broken))
