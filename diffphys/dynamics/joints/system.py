"""Joints as a system of the substep: which rows act in each pass, and in an impact."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.core.indexing import gather
from diffphys.dynamics.bodies import Motion, Spatial
from diffphys.dynamics.impacts import Blow, Gaps, Rigid
from diffphys.dynamics.joints import laws
from diffphys.dynamics.joints.linkage import in_joints, on_axes
from diffphys.dynamics.joints.mechanism import Exerted, Mechanism, Memory, Solution, Touch
from diffphys.dynamics.joints.placement import Placement, mean_rates, rates
from diffphys.dynamics.joints.rows import FIRM, Row, stacked
from diffphys.dynamics.joints.solver import IMPACT, POSITION, VELOCITY, Solver, Stage
from diffphys.dynamics.system import Block, Pass

NEWTON_ROUNDS = 2
"""The turns of the position pass, in which joints are not linear."""
BOUNDED_ROUNDS = 4
"""The turns in which limits, friction and motors settle which of them give way."""


class Struck(NamedTuple):
    """An impact in progress."""

    solution: Solution
    least: Array
    """The impulse that each limit must give: zero until the expansion."""


@dataclass(frozen=True)
class Joints(Rigid):
    joints: Mechanism
    efforts: Callable[[Motion], Array | None]
    """Those that act within the rows, and not as loads."""

    def sides(self, touch: Touch) -> tuple[np.ndarray, ...]:
        return (self.joints.owners,) if self.joints.limited else ()

    def touch(self, motion: Motion, memory: Memory) -> Touch:
        return self.joints.touch(motion, memory)

    def position_pass(self, motion: Motion, touch: Touch, left: Array) -> Pass:
        joints = self.joints
        now, early, last = touch.memory

        def block() -> Block:
            guess = Solution(self._times(last, left / 2), early.stop)
            return self._lasting(motion, touch, left, guess, POSITION)

        def remember(motion: Motion, found: Solution) -> Memory:
            if not joints.laws.passive:
                return Memory(now, found, last)
            # An armature's momentum goes with the rate of the drift, and so does a damper's force.
            mean = mean_rates(joints.frames, touch.at, joints.bodies, motion, joints.h)
            return Memory(now._replace(rate=touch.at.unswivelled(mean)), found, last)

        return Pass(left.any(), block, remember, lambda: touch.memory)

    def velocity_pass(self, motion: Motion, touch: Touch, left: Array) -> Pass:
        now, early, last = touch.memory

        def block() -> Block:
            expected = jax.tree.map(jnp.subtract, self._times(last, left), early.exerted)
            return self._lasting(motion, touch, left, Solution(expected, early.stop), VELOCITY)

        def remember(_: Motion, found: Solution) -> Memory:
            parts = early.exerted, found.exerted, self._times(last, 1 - left)
            whole = jax.tree.map(lambda *each: sum(each), *parts)  # topped up after an impact
            half = early.exerted._replace(change=early.exerted.change.plus(parts[2].change, 0.5))
            broken = self.joints.strained(now, whole.reaction)
            return Memory(broken, early._replace(exerted=half), whole)

        return Pass(left.any(), block, remember, lambda: touch.memory)

    def settle(self, motion: Motion, touch: Touch, left: Array) -> Touch:
        now = touch.memory.coordinates._replace(rate=self.joints.rates(touch.at, motion))
        return touch._replace(memory=touch.memory._replace(coordinates=now))

    def support(self, touch: Touch) -> tuple[Spatial, Spatial]:
        """A joint's force turns with it. Taken as steady, it would bias a bounce's gradient."""
        _, early, last = touch.memory
        return last.change, last.change.plus(early.exerted.change, -2.0).times(2.0)

    def gaps(self, motion: Motion, touch: Touch, moved: bool) -> Gaps:
        now, early, _ = touch.memory
        at = self.joints.measure(motion, now)[0] if moved else touch.at
        stop = self.joints.stop(at, now)
        gap = jnp.where(stop.hard, stop.gap, laws.FAR)
        closing = stop.side * self._axis_rates(at, motion)
        return Gaps(gap[:, None], closing[:, None], (stop.hard & (early.stop != 0))[:, None])

    def blow(self, motion: Motion, touch: Touch, gaps: Gaps | None, active: Array | None) -> Blow:
        """Only locks, limits, armatures and motors without a cap are stiff enough to take part."""
        joints = self.joints
        whole = jnp.ones_like(motion.position.x)
        touch = joints.touch(motion, touch.memory)
        limits, _, motors, _, armature, _ = joints.laws
        now = touch.memory.coordinates
        before = self._axis_rates(touch.at, motion)
        intact = joints.intact(now)
        stop = joints.stop(touch.at, now) if limits else None

        def improve(found: Struck, others: Spatial | None) -> Struck:
            rows = [Row(0.0 if armature is None else armature * intact, before)]
            if motors:
                uncapped = motors.exact & (motors.max_effort >= laws.FAR) & intact
                rows.append(Row(jnp.where(uncapped, FIRM, 0.0), motors.target_rate))
            if limits and stop:
                struck = stop.pressed if active is None else active[:, 0]
                there = stop._replace(error=0 * stop.error, present=stop.pressed | stop.hard)
                row = laws.stop_row(limits, there, struck, touch.mobility, joints.h, 1.0, False)
                rows.insert(0, laws.shifted(row, stop, found.least))
            solver = Solver(joints, touch, motion, whole, IMPACT)
            rows_or_none = stacked(rows, before) if joints.has_rows else None
            return found._replace(solution=solver.improve(rows_or_none, found.solution, others))

        def expand(found: Struck, expands: Array) -> Struck:
            bounce = (1 + limits.restitution) * expands if limits else 0.0
            return found._replace(least=found.solution.stop * bounce)

        def energy(found: Struck) -> tuple[Array, Array]:
            (change, *_), impulse = found.solution
            released = jnp.where(stop.hard, -impulse * before, 0.0) if stop else 0 * before
            gained = self._axis_rates(touch.at, motion._replace(velocity=change))
            spent = 0 * gained if armature is None else armature * intact * gained**2 / 2
            return released.sum(0), spent.sum(0)

        def outcome(found: Struck) -> Touch:
            broken = joints.strained(now, found.solution.exerted.reaction)
            return touch._replace(memory=touch.memory._replace(coordinates=broken))

        nothing = jax.tree.map(jnp.zeros_like, Struck(touch.memory.early, before))
        rounds = BOUNDED_ROUNDS if joints.bounded else 1
        block = Block(nothing, improve, lambda f: f.solution.exerted.change, rounds)
        return Blow(block, expand, energy, outcome)

    def unstruck(self, touch: Touch) -> Touch:
        return touch

    def resume(
        self, before: Motion, after: Motion, touch: Touch, outcome: Touch, left: Array
    ) -> Touch:
        return self.settle(after, outcome, left)

    def _lasting(
        self, motion: Motion, touch: Touch, left: Array, guess: Solution, stage: Stage
    ) -> Block:
        joints, left = self.joints, jnp.where(left > 0, left, 1.0)
        rows = None
        if joints.has_rows:
            rows = self._rows(touch, gather(left, joints.owners), stage, self.efforts(motion))
        rounds = BOUNDED_ROUNDS if joints.bounded else NEWTON_ROUNDS if stage.drifts else 1
        improve = partial(Solver(joints, touch, motion, left, stage).improve, rows)
        return Block(guess, improve, lambda found: found.exerted.change, rounds)

    def _rows(self, touch: Touch, left: Array, stage: Stage, effort: Array | None) -> Row:
        joints = self.joints
        now, early, _ = touch.memory
        at = touch.at
        mobility = touch.mobility
        limits, friction, motors, damping, armature, springs = joints.laws
        h = joints.h
        intact, rows = joints.intact(now), []
        span = left * intact * (h / 2)
        if limits:
            stop, struck = joints.stop(at, now), early.stop != 0
            if stage.drifts:  # as with contact, a limit farther off is left to the coming impact
                struck |= stop.gap < joints.threshold * h
            row = laws.stop_row(limits, stop, struck, mobility, h, left, stage.drifts)
            # The velocity pass may take a limit's push back, so that push-out leaves no speed.
            rows.append(row if stage.drifts else laws.shifted(row, stop, -early.stop))
        if friction is not None:
            rows.append(laws.friction_row(friction, span))
        if motors:
            short = motors.target - on_axes(joints.forest, at.position)
            short, rate = (self._swivelled(at, v) for v in (short, motors.target_rate))
            rows.append(laws.motor_row(motors._replace(target_rate=rate), short, mobility, h, span))
        if joints.laws.passive:
            resists: Any = 0.0 if damping is None else damping
            push: Any = 0.0 if effort is None else on_axes(joints.forest, at.swivelled(effort))
            if springs:
                short = self._swivelled(at, springs.rest - on_axes(joints.forest, at.position))
                push += springs.stiffness * short
                resists += laws.steadying(springs.stiffness, mobility, h)
            before = on_axes(joints.forest, at.swivelled(now.rate))
            late = 1.0 if stage.drifts else laws.lateness(resists * span, mobility)
            inertia = 0.0 if armature is None else armature * intact
            rows.append(laws.passive_row(before, resists * span, late, inertia, push * span))
        return stacked(rows, left)

    def _swivelled(self, at: Placement, of_axes: Array) -> Array:
        forest = self.joints.forest
        return on_axes(forest, at.swivelled(in_joints(forest, of_axes))) if at.swivel else of_axes

    def _axis_rates(self, at: Placement, motion: Motion) -> Array:
        return on_axes(self.joints.forest, rates(self.joints.frames, at, motion.velocity))

    def _times(self, exerted: Exerted, scale: Array) -> Exerted:
        """Scaled by a number for each body."""
        of_joints, of_axes = (
            gather(scale, i) for i in (self.joints.forest.child, self.joints.owners)
        )
        change, reaction, impulse = exerted
        return Exerted(change.times(scale), reaction.times(of_joints), impulse * of_axes)
