"""The joints in the position pass and in the velocity pass."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import total
from diffphys.math.indexing import gather
from diffphys.rigid.bodies import Motion, SpatialVector, kick
from diffphys.rigid.solver.constraints import TreeSolution
from diffphys.systems.joints import limits_motors
from diffphys.systems.joints.constraints import (
    POSITION,
    VELOCITY,
    JointConstraints,
    JointProblem,
    SolverPhase,
)
from diffphys.systems.joints.energy import Mechanisms
from diffphys.systems.joints.kinematics import JointKinematics, rates
from diffphys.systems.joints.model import (
    JointImpulses,
    JointModel,
    JointPoseData,
    JointSolution,
    JointWarmStart,
)
from diffphys.systems.joints.rows import JointRow, stack_rows
from diffphys.systems.joints.tree_mapping import on_axes, on_joints, reactions


@dataclass(frozen=True)
class JointPass:
    """The base of the two passes."""

    joints: JointModel
    mechanisms: Mechanisms
    motion: Motion
    data: JointPoseData
    time_fraction: Array

    @property
    def needed(self) -> Array:
        return self.time_fraction.any()

    def skipped(self) -> JointWarmStart:
        return self.data.memory

    def _problem(self, phase: SolverPhase, expected: SpatialVector) -> JointProblem:
        joints, data = self.joints, self.data
        fraction = jnp.where(self.time_fraction > 0, self.time_fraction, 1.0)
        rows = None
        if joints.has_rows or data.effort is not None or data.damper is not None:
            rows = _axis_rows(joints, data, gather(fraction, joints.owners), phase)
        predicted = kick(self.motion, expected)
        return JointProblem(joints, data, self.motion, fraction, phase, rows, predicted)

    def _solution(self, change: SpatialVector, found: TreeSolution) -> JointSolution:
        joints, kinematics, effort = self.joints, self.data.kinematics, self.data.effort
        reaction = reactions(joints.forest, kinematics, found.transmitted)
        if effort is not None:  # a reaction does not include the user's efforts
            span = gather(self.time_fraction, joints.forest.child) * (joints.h / 2)
            reaction = reaction.plus(kinematics.load(kinematics.to_solver_axes(effort)), -span)
        impulses = jnp.zeros_like(found.rate)[None] if found.impulses is None else found.impulses
        limit_impulse = impulses[0] if joints.properties.limits else jnp.zeros_like(found.rate)
        return JointSolution(JointImpulses(change, reaction, total(impulses, 0)), limit_impulse)

    def _with_work(
        self, solution: JointSolution, found: TreeSolution, drift: Array, other: Array
    ) -> JointWarmStart:
        """The memory with the work of this pass.

        `drift` has the rates of all six axes in the drift, and `other` those of the axes that move
        at the other end of the pass. Any rate of a lock there is the user's, and stopping it is a
        true loss.
        """
        joints, data, memory = self.joints, self.data, self.data.memory
        of_locks = joints.lock_work(data, solution.impulses.reaction, drift) / 2
        mean = (on_axes(joints.forest, drift) + other) / 2
        if data.damper is not None and found.impulses is not None:
            of_locks += total(on_joints(joints.forest, found.impulses[-1] * mean), 1)
        return memory._replace(
            energy_error=memory.energy_error + self.mechanisms.sum_joints(of_locks),
            supplied=memory.supplied + self._driving_impulse(found) * mean,
        )

    def _driving_impulse(self, found: TreeSolution) -> Array | float:
        """The impulse on each axis from efforts, springs, soft limits and motors."""
        joints, (limits, friction, motors, *_) = self.joints, self.joints.properties
        if found.impulses is None:
            return 0.0
        intact = joints.intact(self.data.memory.coordinates)
        span = gather(self.time_fraction, joints.owners) * intact * (joints.h / 2)
        impulse = known_force(joints, self.data) * span
        if limits:
            locked = limits.lower == limits.upper
            compliance = jnp.where(locked, limits.lock_compliance, limits.limit_compliance)
            soft = compliance > 0
            if limits.time_constant is not None:
                soft |= ~locked & (limits.time_constant > 0)
            impulse += jnp.where(soft, found.impulses[0], 0.0)
        if motors:
            impulse += found.impulses[bool(limits) + (friction is not None)]
        return impulse

    def _scaled_previous(self, scale: Array) -> JointImpulses:
        return scaled_impulses(self.joints, self.data.memory.total, scale)


class JointPositionPass(JointPass):
    def constraints(self) -> JointConstraints:
        change, _, impulse = self._scaled_previous(self.time_fraction / 2)
        return self._problem(POSITION, change).constraints(impulse, change)

    def solved(self, change: SpatialVector, found: TreeSolution) -> JointWarmStart:
        joints, kinematics, memory = self.joints, self.data.kinematics, self.data.memory
        solution = self._solution(change, found)
        rate = rates(joints.frames, kinematics, self.motion.velocity.plus(change))
        # An armature's momentum and a damper's force both depend on the mean rate of the drift.
        mean = kinematics.to_joint_axes(on_joints(joints.forest, found.rate))
        before = on_axes(joints.forest, kinematics.to_solver_axes(memory.coordinates.rate))
        return self._with_work(solution, found, rate, before)._replace(
            coordinates=memory.coordinates._replace(rate=mean), position_pass=solution
        )


class JointVelocityPass(JointPass):
    def constraints(self) -> JointConstraints:
        change, _, impulse = self.data.memory.position_pass.impulses
        return self._problem(VELOCITY, change).constraints(impulse, change)

    def solved(self, change: SpatialVector, found: TreeSolution) -> JointWarmStart:
        """After an impact, the last substep's impulses stand in for the time before it."""
        memory, second = self.data.memory, self._solution(change, found)
        first, before_impact = memory.position_pass, self._scaled_previous(1 - self.time_fraction)
        total = jax.tree.map(
            lambda *each: sum(each), first.impulses, second.impulses, before_impact
        )
        half = first.impulses._replace(change=first.impulses.change.plus(before_impact.change, 0.5))
        return self._with_work(second, found, self.data.arrival_rate, found.rate)._replace(
            coordinates=self.joints.break_overloaded(memory.coordinates, total.reaction),
            position_pass=first._replace(impulses=half),
            total=total,
        )


def scaled_impulses(joints: JointModel, impulses: JointImpulses, scale: Array) -> JointImpulses:
    """`scale` has a number for each body."""
    of_joints, of_axes = (gather(scale, rows) for rows in (joints.forest.child, joints.owners))
    change, reaction, impulse = impulses
    return JointImpulses(change.times(scale), reaction.times(of_joints), impulse * of_axes)


def known_force(joints: JointModel, data: JointPoseData) -> Array | float:
    """The force on each axis from its effort and its spring."""
    forest, kinematics = joints.forest, data.kinematics
    force = 0.0 if data.effort is None else on_axes(forest, kinematics.to_solver_axes(data.effort))
    if springs := joints.properties.springs:
        error = springs.rest - on_axes(forest, kinematics.position)
        force += springs.stiffness * _to_solver_axes(joints, kinematics, error)
    return force


def _axis_rows(
    joints: JointModel,
    data: JointPoseData,
    time_fraction: Array,
    phase: SolverPhase,
) -> JointRow:
    """The stacked rows of all axes in a pass: limit, friction, motor, passive, geometric damper."""
    coordinates, position_pass, *_ = data.memory
    kinematics, inverse_mass, effort = data.kinematics, data.inverse_effective_mass, data.effort
    limits, friction, motors, damping, armature, springs, exponent = joints.properties
    h = joints.h
    intact, rows = joints.intact(coordinates), []
    span = time_fraction * intact * (h / 2)
    before = on_axes(joints.forest, kinematics.to_solver_axes(coordinates.rate))
    if limits:
        limit = joints.nearest_limit(kinematics, coordinates)
        active = position_pass.limit_impulse != 0
        if phase.before_drift:  # as in contact, a distant limit stays inactive until its impact
            active |= limit.gap < joints.threshold * h
        row = limits_motors.limit_row(
            limits, limit, active, inverse_mass, h, time_fraction, phase.before_drift
        )
        if limits.time_constant is not None:
            mass = 1 / inverse_mass + (0.0 if armature is None else armature)
            row = limits_motors.with_gradual_limits(
                row, limit, limits.time_constant, before, mass, h, span
            )
        # The velocity pass may undo a limit's push, so that correcting an error adds no speed.
        if not phase.before_drift:
            row = limits_motors.shift_bounds(row, limit, -position_pass.limit_impulse)
        rows.append(row)
    if friction is not None:
        rows.append(limits_motors.friction_row(friction, span))
    if motors:
        error = motors.target - on_axes(joints.forest, kinematics.position)
        error, rate = (_to_solver_axes(joints, kinematics, v) for v in (error, motors.target_rate))
        rows.append(
            limits_motors.motor_row(motors._replace(target_rate=rate), error, inverse_mass, h, span)
        )
    if joints.properties.has_passive or effort is not None:
        total_damping: Array | float = 0.0
        if damping is not None:
            total_damping = limits_motors.damping_at(damping, exponent, before)
        if springs:
            total_damping += limits_motors.implicit_damping(springs.stiffness, inverse_mass, h)
        implicit = (
            1.0
            if phase.before_drift
            else limits_motors.implicit_fraction(total_damping * span, inverse_mass)
        )
        inertia = 0.0 if armature is None else armature * intact
        impulse = known_force(joints, data) * span
        rows.append(
            limits_motors.passive_row(before, total_damping * span, implicit, inertia, impulse)
        )
    if data.damper is not None:
        rows.append(JointRow(data.damper))
    return stack_rows(rows, time_fraction)


def _to_solver_axes(joints: JointModel, kinematics: JointKinematics, of_axes: Array) -> Array:
    forest = joints.forest
    return (
        on_axes(forest, kinematics.to_solver_axes(on_joints(forest, of_axes)))
        if kinematics.cone_axes
        else of_axes
    )
