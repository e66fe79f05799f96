"""The joints as `TreeConstraints`, for a pass or an impact."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import total
from diffphys.math.indexing import gather
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Motion, SpatialVector, kick
from diffphys.rigid.solver.constraints import AxisLaw, LinearSolver, TreeConstraints
from diffphys.rigid.solver.equalities import Equalities
from diffphys.rigid.solver.links import Articulations, Links
from diffphys.systems.joints import aba, tree_mapping
from diffphys.systems.joints.kinematics import mean_rates, rates
from diffphys.systems.joints.model import JointModel, JointPoseData
from diffphys.systems.joints.rows import (
    MAX_CORRECTION_SPEED,
    ActiveSet,
    JointRow,
    correctable_error,
    linear_law,
    row_mode,
    xpbd_row,
)


class SolverPhase(NamedTuple):
    before_drift: bool
    """Whether a drift follows, so that the rows correct positions."""
    has_duration: bool
    """False in an impact, which is instantaneous, so that springs give no impulse."""


POSITION = SolverPhase(before_drift=True, has_duration=True)
VELOCITY = SolverPhase(before_drift=False, has_duration=True)
IMPACT = SolverPhase(before_drift=False, has_duration=False)


class JointProblem(NamedTuple):
    joints: JointModel
    data: JointPoseData
    motion: Motion
    """The motion before the solve."""
    time_fraction: Array
    phase: SolverPhase
    rows: JointRow | None
    """The stacked rows of the axes, with any limit row first."""
    predicted: Motion
    """A prediction of the motion after it, about which the drift is linearised."""

    def constraints(self, impulse: Array, expected: SpatialVector | None) -> "JointConstraints":
        """`impulse` is a guess of the sum of each axis's rows."""
        joints, data, forest = self.joints, self.data, self.joints.forest
        rate, excess = self._rates()
        needed = jnp.where(forest.moves[:, :, None], 0.0, -excess)
        rate = tree_mapping.on_axes(forest, rate)
        guess = self.rows and jnp.zeros_like(self.rows.gain).at[0].set(impulse)
        offset = tree_mapping.offsets(forest, data.kinematics, needed)
        arrays = data.axis, data.arm, offset, data.inverse_effective_mass, rate, guess
        return JointConstraints(
            self, forest.links, *arrays, joints.bounded, self._equalities(rate), expected
        )

    def curvature(self) -> Array:
        """How far the mean rates over the drift are from those at its start, `(joints, 6, ...)`."""
        joints, kinematics = self.joints, self.data.kinematics
        durations = joints.h * self.time_fraction
        own = gather(durations, joints.forest.child)
        mean = mean_rates(joints.frames, kinematics, joints.bodies, self.predicted, durations, own)
        return mean - rates(joints.frames, kinematics, self.predicted.velocity)

    def correction(self, curvature: Array) -> Array:
        """The rate at which each axis's error is removed, if it is locked."""
        h = self.joints.h
        speed = MAX_CORRECTION_SPEED + 2 * total(jnp.abs(curvature), 1)[:, None]
        return correctable_error(self.data.kinematics.position, 0.0, h, True, speed) * (1 / h)

    def _rates(self) -> tuple[Array, Array]:
        """The rate of each of the six axes, and by how much it exceeds that of a lock."""
        rate = rates(self.joints.frames, self.data.kinematics, self.motion.velocity)
        if not self.phase.before_drift:
            return rate, rate
        curvature = self.curvature()
        return rate + curvature, rate + curvature + self.correction(curvature)

    def _equalities(self, rate: Array) -> Equalities | None:
        if (rows := self.data.equality_rows) is None:
            return None
        (before_drift, has_duration), equalities, h = (
            self.phase,
            self.joints.equalities,
            self.joints.h,
        )
        error = correctable_error(rows.error, rows.compliance, h, before_drift) * has_duration
        time_fraction = gather(self.time_fraction, equalities.owners(rows))
        row = xpbd_row(error, rows.compliance, rows.inverse_effective_mass, h, time_fraction)
        speed = equalities.speeds(
            rows, self.motion, self.predicted, rate, h if before_drift else None
        )
        target = row.target + row.force / row.gain - speed
        return Equalities(*rows[:2], target, 1 / row.gain, rows.inverse_effective_mass)


@dataclass(frozen=True)
class JointConstraints(TreeConstraints[ActiveSet]):
    problem: JointProblem
    links: Links
    axis: Array
    arm: Vec3
    offset: Array
    inverse_mass: Array
    rate: Array
    guess: Array | None
    bounded: bool
    equalities: Equalities | None
    expected: SpatialVector | None

    def rates(self, velocity: SpatialVector) -> Array:
        joints, data, motion, *_ = self.problem
        return joints.axis_rates(data.kinematics, motion._replace(velocity=velocity))

    def after(self, change: SpatialVector, guess: Array | None) -> Self:
        moved = self.problem._replace(motion=kick(self.problem.motion, change))
        new = moved.constraints(jnp.zeros_like(self.rate), None)
        return replace(
            self,
            offset=new.offset,
            rate=new.rate,
            equalities=new.equalities,
            guess=guess,
            expected=None,
        )

    def mode(self, impulses: Array, rate: Array) -> tuple[ActiveSet, Array]:
        assert self.problem.rows
        return row_mode(self.problem.rows, impulses, rate, self.inverse_mass, self.bounded)

    def law(self, mode: ActiveSet, rate: Array) -> AxisLaw:
        assert self.problem.rows
        return linear_law(self.problem.rows, mode, rate)

    def factor_trees(self, trees: Articulations, gain: Array | None) -> LinearSolver:
        joints, forest = self.problem.joints, self.problem.joints.forest
        nodes = tree_mapping.aba_nodes(forest, trees)
        factors = self.problem.data.factors if self.problem.phase.has_duration else None
        factors = factors or joints.factor(trees, gain)

        def solve(force: Array, shift: Array | None) -> Array:
            impulse = tree_mapping.on_nodes(forest, force)
            shift = (
                jnp.zeros_like(impulse) if shift is None else tree_mapping.on_nodes(forest, shift)
            )
            change = aba.solve(forest.parents, nodes, factors, impulse, shift)
            return gather(change, forest.node_of_coordinate)

        return solve
