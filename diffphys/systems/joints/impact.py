"""Joint impulses in an impact, with Poisson's law of restitution at the limits.

Only locks, limits, armatures and velocity motors without an effort limit take part.
"""

import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import total
from diffphys.rigid.bodies import Motion, SpatialVector
from diffphys.rigid.solver.constraints import TreeSolution
from diffphys.systems.joints import limits_motors
from diffphys.systems.joints.constraints import IMPACT, JointConstraints, JointProblem
from diffphys.systems.joints.model import JointModel, JointPoseData
from diffphys.systems.joints.rows import STICKING_GAIN, JointRow, stack_rows
from diffphys.systems.joints.tree_mapping import reactions


class JointImpact:
    """The joints' `Impact`. `active` marks the limits that are hit, if any axis has one.

    The bodies have coasted to it with the last substep's efforts. `late` is the impulse on each
    axis that a change of the control has added since.
    """

    by_sweeps = False

    def __init__(
        self,
        joints: JointModel,
        motion: Motion,
        data: JointPoseData,
        active: Array | None,
        late: Array | None = None,
    ) -> None:
        self.joints, self.motion, self.data = joints, motion, data
        self.active, self.late = active, late
        self.coordinates = data.memory.coordinates
        self.initial_rate = joints.axis_rates(data.kinematics, motion)
        self.intact = joints.intact(self.coordinates)
        limits = joints.properties.limits
        self.limit = limits and joints.nearest_limit(data.kinematics, self.coordinates)

    def start(self) -> TreeSolution:
        rows, links = self._rows(0.0), len(self.joints.forest.link_nodes)
        transmitted = jnp.zeros((links, 6, self.motion.position.x.shape[-1]), self.data.axis.dtype)
        return TreeSolution(self.initial_rate, rows and jnp.zeros_like(rows.gain), transmitted)

    def constraints(
        self, so_far: TreeSolution, expands: Array, change: SpatialVector | None
    ) -> JointConstraints:
        joints, motion, limits = self.joints, self.motion, self.joints.properties.limits
        impulses = jnp.zeros_like(so_far.rate)[None] if so_far.impulses is None else so_far.impulses
        rows = self._rows(impulses[0] * (1 + limits.restitution) * expands if limits else 0.0)
        whole_substep = jnp.ones_like(motion.position.x)
        problem = JointProblem(joints, self.data, motion, whole_substep, IMPACT, rows, motion)
        return problem.constraints(total(impulses, 0), change)

    def solved(self, _: TreeSolution, __: Array, found: TreeSolution) -> tuple[TreeSolution, Array]:
        return found, jnp.array(False)

    def energy(self, found: TreeSolution) -> tuple[Array, Array]:
        joints, gained = self.joints, found.rate - self.initial_rate
        released = -total(
            joints.lock_work(self.data, self._reaction(found), self.data.arrival_rate), 0
        )
        if found.impulses is None:
            return released, 0 * released
        driving = total(found.impulses, 0)
        if limit := self.limit:
            driving -= found.impulses[0]
            released -= total(jnp.where(limit.hard, found.impulses[0] * self.initial_rate, 0.0), 0)
        # The other rows are the armature, which stores energy, and motors, which supply it.
        return released, -total(driving * gained, 0) / 2

    def outcome(self, found: TreeSolution) -> JointPoseData:
        memory, driving = self.data.memory, 0.0 if self.late is None else self.late
        if self.joints.properties.motors and found.impulses is not None:
            driving += found.impulses[-1]
        memory = memory._replace(
            coordinates=self.joints.break_overloaded(self.coordinates, self._reaction(found)),
            supplied=memory.supplied + driving * (self.initial_rate + found.rate) / 2,
        )
        return self.data._replace(memory=memory)

    def _reaction(self, found: TreeSolution) -> SpatialVector:
        return reactions(self.joints.forest, self.data.kinematics, found.transmitted)

    def _rows(self, min_impulse: Array | float) -> JointRow | None:
        joints, (limits, _, motors, _, armature, *_) = self.joints, self.joints.properties
        rows = []
        if limits and (limit := self.limit):
            hit = limit.reached if self.active is None else self.active[:, 0]
            at_impact = limit._replace(error=0 * limit.error, present=limit.reached | limit.hard)
            row = limits_motors.limit_row(
                limits, at_impact, hit, self.data.inverse_effective_mass, joints.h, 1.0, False
            )
            rows.append(limits_motors.shift_bounds(row, limit, min_impulse))
        if armature is not None or self.late is not None:
            gain = 0.0 if armature is None else armature * self.intact
            late = 0.0 if self.late is None else self.late * self.intact
            rows.append(JointRow(gain, self.initial_rate, late))
        if motors:
            uncapped = motors.exact & (motors.max_effort >= limits_motors.FAR) & self.intact
            rows.append(JointRow(jnp.where(uncapped, STICKING_GAIN, 0.0), motors.target_rate))
        return stack_rows(rows, self.initial_rate) if rows else None
