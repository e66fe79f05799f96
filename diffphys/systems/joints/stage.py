"""The joints' stage in a substep."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import product
from diffphys.math import safe_math
from diffphys.math.indexing import gather, scatter_add
from diffphys.rigid.bodies import Motion, SpatialVector, kinetic_energy
from diffphys.rigid.impact_participant import Gaps, ImpactParticipant
from diffphys.rigid.model import Model
from diffphys.rigid.push_out import MAX_ROTATION
from diffphys.rigid.stage import Energy
from diffphys.scene.controls import Control
from diffphys.scene.state import State
from diffphys.systems.joints import limits_motors
from diffphys.systems.joints.constraints import JointConstraints
from diffphys.systems.joints.derive import efforts
from diffphys.systems.joints.energy import Mechanisms, project_energy
from diffphys.systems.joints.impact import JointImpact
from diffphys.systems.joints.model import JointModel, JointPoseData, JointSolution, JointWarmStart
from diffphys.systems.joints.passes import (
    JointPositionPass,
    JointVelocityPass,
    known_force,
    scaled_impulses,
)
from diffphys.systems.joints.resolution import resolved_time
from diffphys.systems.joints.state import pack_joints, unpack_joints
from diffphys.systems.joints.structure import JointStructure
from diffphys.systems.joints.tree_mapping import on_axes
from diffphys.systems.joints.user_constraints import NamedConstraints, UserConstraints

MAX_TREND = 5.0
"""Constraint forces are taken to change by at most this many times their size in a radian."""


@dataclass(frozen=True)
class JointStage(ImpactParticipant[JointWarmStart, JointPoseData, JointPoseData]):
    structure: JointStructure
    joints: JointModel
    constraints: NamedConstraints
    model: Model
    control: Control

    def unpack(self, state: State, motion: Motion) -> JointWarmStart:
        return unpack_joints(self.structure, state)

    def at_time(self, now: State) -> Self:
        users = UserConstraints(self.constraints, self.model, now) if self.constraints else None
        equalities = self.joints.equalities._replace(users=users)
        return replace(self, joints=replace(self.joints, equalities=equalities))

    def at_pose(self, motion: Motion, memory: JointWarmStart) -> JointPoseData:
        return self.joints.at_pose(motion, memory)

    def begin_substep(self, motion: Motion, data: JointPoseData) -> JointPoseData:
        supplied = jnp.zeros_like(data.memory.supplied)
        return data._replace(memory=data.memory._replace(supplied=supplied))

    def actuate(self, data: JointPoseData, control: Control) -> JointPoseData:
        if (effort := efforts(self.structure, control)) is None:
            return data
        return data._replace(effort=product(effort, 1 - data.memory.coordinates.broken[:, None]))

    def position_pass(
        self, motion: Motion, data: JointPoseData, time_fraction: Array
    ) -> JointPositionPass:
        data = data._replace(memory=data.memory._replace(effort=self._own_efforts(data)))
        return JointPositionPass(self.joints, self._mechanisms, motion, data, time_fraction)

    def velocity_pass(
        self, motion: Motion, data: JointPoseData, time_fraction: Array
    ) -> JointVelocityPass:
        return JointVelocityPass(self.joints, self._mechanisms, motion, data, time_fraction)

    def project(self, motion: Motion, data: JointPoseData) -> tuple[Motion, JointPoseData]:
        return project_energy(self.joints, self._mechanisms, motion, data)

    def end_substep(
        self, motion: Motion, data: JointPoseData, time_fraction: Array
    ) -> JointPoseData:
        coordinates = data.memory.coordinates._replace(
            rate=self.joints.rates(data.kinematics, motion)
        )
        return data._replace(memory=data.memory._replace(coordinates=coordinates))

    @property
    def is_balanced(self) -> bool:
        """Without contacts or limits, the projection already accounts for all energy."""
        return self.joints.closed and (self.joints.limited or not self.joints.alone)

    def energy(self, data: JointPoseData) -> Energy:
        joints, coordinates = self.joints, data.memory.coordinates
        on_bodies = partial(scatter_add, index=joints.owners, count=len(joints.bodies.mass))
        if (armature := joints.properties.armature) is None:
            return Energy(0.0, on_bodies(data.memory.supplied))
        rate = on_axes(joints.forest, data.kinematics.to_solver_axes(coordinates.rate))
        kinetic = armature * joints.intact(coordinates) * rate**2 / 2
        return Energy(on_bodies(kinetic), on_bodies(data.memory.supplied))

    def scaled(self, data: JointPoseData, scale: Array) -> JointWarmStart:
        coordinates, (impulses, limit_impulse), whole, effort, error, supplied = data.memory
        joints, mechanisms = self.joints, self._mechanisms
        of_joints, of_axes = (gather(scale, rows) for rows in (joints.forest.child, joints.owners))
        return JointWarmStart(
            coordinates._replace(rate=product(coordinates.rate, of_joints[:, None])),
            JointSolution(scaled_impulses(joints, impulses, scale), limit_impulse * of_axes),
            scaled_impulses(joints, whole, scale),
            effort,
            error * gather(scale, mechanisms.first_bodies) ** 2,
            supplied * of_axes,
        )

    def pack(self, state: State, memory: JointWarmStart) -> Mapping[str, Array]:
        return pack_joints(self.structure, state, memory)

    def sides(self, data: JointPoseData) -> tuple[np.ndarray, ...]:
        return (self.joints.owners,) if self.joints.limited else ()

    @property
    def bounces(self) -> bool:
        return bool(self.structure.has("restitution").any())

    def support(self, motion: Motion, data: JointPoseData) -> tuple[SpatialVector, SpatialVector]:
        """The change of velocity by all constraints in the last substep, and its growth in one.

        A joint's force rotates with the joint. Taking it as constant would bias a bounce's
        gradient. A growth that rotation cannot explain is from a sudden event, and is cut down.
        """
        _, position_pass, last, *_ = data.memory
        bodies, mechanisms = self.joints.bodies, self._mechanisms
        growth = last.change.plus(position_pass.impulses.change, -2.0).times(2.0)

        def size(change: SpatialVector) -> Array:
            return kinetic_energy(bodies, motion._replace(velocity=change))

        spin = motion.velocity.angular
        turn = -safe_math.at_least(-((MAX_TREND * self.joints.h) ** 2) * spin.dot(spin), -1.0)
        found, largest = mechanisms.sum_bodies((size(growth), turn * size(last.change)))
        scale = safe_math.sqrt(safe_math.divide(largest, found, found > largest + 1e-12, 1.0))
        return last.change, growth.times(mechanisms.at_bodies(scale, len(bodies.mass)))

    def gaps(self, motion: Motion, data: JointPoseData, moved: bool) -> Gaps:
        coordinates, position_pass, *_ = data.memory
        kinematics = self.joints.measure(motion, coordinates)[0] if moved else data.kinematics
        limit = self.joints.nearest_limit(kinematics, coordinates)
        gap = jnp.where(limit.hard, limit.gap, limits_motors.FAR)
        closing = limit.side * self.joints.axis_rates(kinematics, motion)
        return Gaps(
            gap[:, None],
            closing[:, None],
            (limit.hard & (position_pass.limit_impulse != 0))[:, None],
        )

    def resolved_time(self, motion: Motion, data: JointPoseData) -> Array:
        return resolved_time(self.joints, self._mechanisms, motion, data.kinematics)

    def impact(
        self,
        motion: Motion,
        data: JointPoseData,
        duration: Array,
        gaps: Gaps | None,
        active: Array | None,
    ) -> JointImpact:
        joints, memory, late = self.joints, data.memory, None
        duration = gather(duration, joints.owners)
        if efforts(self.structure, self.control) is not None:
            late = (self._own_efforts(data) - memory.effort) * safe_math.at_least(duration, 0.0)
        at_impact = joints.at_pose(motion, memory)._replace(effort=data.effort)
        start = on_axes(joints.forest, data.kinematics.to_solver_axes(memory.coordinates.rate))
        mean = (start + on_axes(joints.forest, at_impact.arrival_rate)) / 2
        supplied = self._coasting_force(motion, data) * duration * mean
        at_impact = at_impact._replace(memory=at_impact.memory._replace(supplied=supplied))
        return JointImpact(joints, motion, at_impact, active, late)

    def push_out(self, at_rest: Motion, data: JointPoseData) -> JointConstraints:
        """Motors hold still, and so do limits that are near."""
        joints, active = self.joints, None
        if motors := joints.properties.motors:
            motors = motors._replace(target_rate=0 * motors.target_rate)
            joints = replace(joints, properties=joints.properties._replace(motors=motors))
        if joints.limited:
            active = self.gaps(at_rest, data, moved=False).gap < 2 * MAX_ROTATION
        impact = JointImpact(joints, at_rest, data, active)
        return impact.constraints(impact.start(), jnp.array(False), None)

    def no_impact(self, data: JointPoseData) -> JointPoseData:
        return data

    def resume(
        self,
        before: Motion,
        after: Motion,
        data: JointPoseData,
        outcome: JointPoseData,
        time_fraction: Array,
    ) -> JointPoseData:
        return self.end_substep(after, outcome, time_fraction)

    @property
    def _mechanisms(self) -> Mechanisms:
        return self.structure.mechanism_table

    def _coasting_force(self, motion: Motion, data: JointPoseData) -> Array:
        """The force on each axis on the way to an impact, when the last control still acts."""
        joints, (_, position_pass, last, last_efforts, *_) = self.joints, data.memory
        if not joints.properties.motors:
            return known_force(joints, data) + last_efforts - self._own_efforts(data)
        impulse = last.impulse - 2 * position_pass.limit_impulse
        if (armature := joints.properties.armature) is not None:
            gained = joints.axis_rates(data.kinematics, motion._replace(velocity=last.change))
            impulse += armature * gained
        return impulse / joints.h

    def _own_efforts(self, data: JointPoseData) -> Array:
        """The effort on each axis from the step's control, without the force laws."""
        none = jnp.zeros_like(data.memory.effort)
        if (effort := efforts(self.structure, self.control)) is None:
            return none
        return none + on_axes(self.joints.forest, data.kinematics.to_solver_axes(effort))
