"""The tendons' stage in a substep. A tendon has the same rows as the axis of a joint.

It takes no part in impacts. The position pass lets a tendon close the gap to its limit and no more.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import product, total
from diffphys.math.indexing import gather
from diffphys.rigid.bodies import Motion, SpatialVector, kick
from diffphys.rigid.solver.constraints import AxisLaw, CoupledRows, RowSolution
from diffphys.rigid.stage import Stage
from diffphys.scene.controls import Control
from diffphys.scene.state import State
from diffphys.systems.joints import limits_motors
from diffphys.systems.joints.kinematics import JointKinematics
from diffphys.systems.joints.model import JointCoordinates
from diffphys.systems.joints.rows import ActiveSet, JointRow, linear_law, row_mode, stack_rows
from diffphys.systems.joints.state import TENDON_IMPULSES, unpack_coordinates
from diffphys.systems.joints.tendons import TendonGeometry, Tendons
from diffphys.systems.joints.tree_mapping import inverse_effective_mass


class TendonMemory(NamedTuple):
    coordinates: JointCoordinates
    """Those of the joints, from which their angles are unwrapped."""
    rate: Array
    """The rate after the last pass, which an armature resists changing."""
    limit_impulse: Array
    """That of the last position pass."""
    first_impulse: Array
    """The sum of all rows in the last position pass."""
    impulse: Array
    """The sum of all rows in the last substep."""


class TendonData(NamedTuple):
    kinematics: JointKinematics
    geometry: TendonGeometry
    inverse_mass: Array
    memory: TendonMemory
    effort: Array | float = 0.0


@dataclass(frozen=True)
class TendonStage(Stage[TendonMemory, TendonData]):
    tendons: Tendons
    control: Control

    @property
    def is_balanced(self) -> bool:
        """The balance has no account of tendons, so none may store or supply energy."""
        tendons = self.tendons
        driven = any(f"{name}.force" in self.control for name in tendons.names)
        driven |= any(system.calls_user_code for system in tendons.model.topology.systems)
        return not (driven or tendons.has("stiffness", "target_rate", "armature"))

    def unpack(self, state: State, motion: Motion) -> TendonMemory:
        coordinates = unpack_coordinates(self.tendons.structure, state)
        _, rate = self.tendons.measure(motion, self.tendons.joints.measure(motion, coordinates)[0])
        zero = jnp.zeros_like(rate)
        return TendonMemory(coordinates, rate, zero, zero, state._tables[TENDON_IMPULSES])

    def at_pose(self, motion: Motion, memory: TendonMemory) -> TendonData:
        joints = self.tendons.joints
        kinematics, coordinates = joints.measure(motion, memory.coordinates)
        geometry = self.tendons.geometry(motion, kinematics)
        of_axes = inverse_effective_mass(
            joints.forest, joints.massive_bodies, kinematics, joints.bodies, motion
        )
        inverse_mass = self.tendons.inverse_mass(geometry, motion, of_axes)
        return TendonData(
            kinematics, geometry, inverse_mass, memory._replace(coordinates=coordinates)
        )

    def actuate(self, data: TendonData, control: Control) -> TendonData:
        return data._replace(effort=self.tendons.value("force", control=control))

    def position_pass(self, motion: Motion, data: TendonData, time_fraction: Array) -> "TendonPass":
        return TendonPass(self, motion, data, time_fraction, before_drift=True)

    def velocity_pass(self, motion: Motion, data: TendonData, time_fraction: Array) -> "TendonPass":
        return TendonPass(self, motion, data, time_fraction, before_drift=False)

    def pack(self, state: State, memory: TendonMemory) -> Mapping[str, Array]:
        return {TENDON_IMPULSES: memory.impulse}


@dataclass(frozen=True)
class TendonPass:
    stage: TendonStage
    motion: Motion
    data: TendonData
    time_fraction: Array
    before_drift: bool

    @property
    def needed(self) -> Array:
        return self.time_fraction.any()

    def skipped(self) -> TendonMemory:
        return self.data.memory

    def constraints(self) -> "TendonRows":
        _, geometry, inverse_mass, memory, _ = self.data
        rows, tendons = stack_rows(self._rows(), inverse_mass), self.stage.tendons
        first = memory.impulse * self._fraction / 2 if self.before_drift else memory.first_impulse
        guess = jnp.zeros_like(rows.gain).at[0].set(first)
        bounded = tendons.has("lower", "upper", "friction", "min_effort", "max_effort")
        rate = self.rate(self.motion)
        return TendonRows(self, rows, *geometry[1:], inverse_mass, rate, guess, bounded)

    def solved(self, change: SpatialVector, found: RowSolution) -> TendonMemory:
        memory, impulse = self.data.memory._replace(rate=found.rate), total(found.impulses, 0)
        if not self.before_drift:
            earlier = memory.impulse * (1 - self._fraction)
            return memory._replace(impulse=earlier + memory.first_impulse + impulse)
        limited = self.stage.tendons.has("lower", "upper")
        return memory._replace(first_impulse=impulse, limit_impulse=found.impulses[0] * limited)

    def rate(self, motion: Motion) -> Array:
        axis_rates = self.stage.tendons.joints.axis_rates(self.data.kinematics, motion)
        return self.data.geometry.rate(motion.velocity, axis_rates)

    @property
    def _fraction(self) -> Array:
        owners = [tendon.bodies[0] for tendon in self.stage.tendons.structure.tendons]
        return gather(self.time_fraction, np.array(owners))

    def _rows(self) -> list[JointRow]:
        tendons, (_, (length, *_), inverse_mass, memory, effort) = self.stage.tendons, self.data
        h = tendons.joints.h
        span, rows = self._fraction * (h / 2), []
        if tendons.has("lower", "upper"):
            rows.append(self._limit_row())
        if tendons.has("friction"):
            rows.append(limits_motors.friction_row(tendons.value("friction"), span))
        if tendons.has("target_rate"):
            motors = tendons.motors(self.stage.control)
            rows.append(
                limits_motors.motor_row(motors, motors.target - length, inverse_mass, h, span)
            )
        stretch, stiffness = tendons.stretch(length), tendons.value("stiffness")
        damping = limits_motors.implicit_damping(stiffness * (stretch != 0), inverse_mass, h)
        damper = (tendons.damping(memory.rate) + damping) * span
        implicit = (
            1.0 if self.before_drift else limits_motors.implicit_fraction(damper, inverse_mass)
        )
        impulse = effort * span - product(stiffness * stretch, span)
        armature = tendons.value("armature")
        return [*rows, limits_motors.passive_row(memory.rate, damper, implicit, armature, impulse)]

    def _limit_row(self) -> JointRow:
        tendons, (_, (length, *_), inverse_mass, memory, _) = self.stage.tendons, self.data
        limits, h = tendons.limits(), tendons.joints.h
        limit = limits_motors.nearest_limit(limits, length, jnp.array(True))
        active = (memory.limit_impulse != 0) | self.before_drift
        row = limits_motors.limit_row(
            limits, limit, active, inverse_mass, h, 1.0, self.before_drift
        )
        if self.before_drift:
            return row._replace(target=jnp.where(limit.gap > 0, -limit.error / h, row.target))
        return limits_motors.shift_bounds(row, limit, -memory.limit_impulse)


@dataclass(frozen=True)
class TendonRows(CoupledRows[ActiveSet]):
    posed_by: TendonPass
    rows: JointRow
    on_bodies: Array
    on_axes: Array
    inverse_mass: Array
    rate: Array
    guess: Array
    bounded: bool

    def after(self, change: SpatialVector, guess: Array | None) -> Self:
        assert guess is not None
        return replace(
            self, rate=self.posed_by.rate(kick(self.posed_by.motion, change)), guess=guess
        )

    def mode(self, impulses: Array, rate: Array) -> tuple[ActiveSet, Array]:
        return row_mode(self.rows, impulses, rate, self.inverse_mass, self.bounded)

    def law(self, mode: ActiveSet, rate: Array) -> AxisLaw:
        return linear_law(self.rows, mode, rate)
