"""The time-of-impact (TOI) solver, for collisions of shapes and against joint limits.

The gradient through an impact is correct only if the time of impact is a differentiable function of
the state (Hu et al. 2020, DiffTaichi). Everything must also be evaluated at that time: the
geometry, the approach velocity, and the switch from the forces before to the forces after. So a
body is advanced to its time of impact, bounces, and then takes a shorter substep. Bodies that touch
or are joined do this together, as one island.

Newton's method on the gaps finds the time, and `impact_law.py` the impulses.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world, remat, total
from diffphys.math import safe_math
from diffphys.math.indexing import Index
from diffphys.math.vectors import select
from diffphys.rigid.bodies import (
    Bodies,
    Motion,
    SpatialVector,
    coast,
    fastest_speed,
    gather_sides,
    kick,
    kinetic_energy,
    work,
)
from diffphys.rigid.impact_law import solve_impact
from diffphys.rigid.impact_participant import Approach, Gaps, ImpactParticipant
from diffphys.rigid.islands import Islands
from diffphys.rigid.solver.constraints import Solution

NEVER = 1e6
"""The time of impact, in s, that stands for no impact."""
SIMULTANEOUS = 0.5
"""Gaps that close within this many substeps after an impact take part in it."""
MIN_NEWTON_STEPS, MAX_NEWTON_STEPS = 2, 8
"""The Newton iterations for a time of impact. Only a body that moves about its own thickness in a
substep needs more than the minimum."""
MAX_GAIN = 1e-4
"""The fraction of the kinetic energy that such supports may add on the way to an impact."""
OLD_OVERLAP = 2.0
"""A gap that closed more than this many substeps ago is an overlap, and is not rewound to."""
LARGE_ISLAND, EARLIEST_FRACTION = 12, 1e-3
"""An island of more bodies than the first number, in which a mechanism counts as one, is not
rewound to before the substep. Its earliest time of impact is the second, in substeps.
A heap has a late impact in every substep, and rewinding would keep it shaking."""


class AfterImpacts(NamedTuple):
    motion: Motion
    data: dict[str, Any]
    """The systems' new data."""
    time_fraction: Array
    """The fraction of the substep that each body has left."""
    residual: Array
    supplied: Array
    """The work of the loads on each body on its way to the impact, in J."""


@dataclass(frozen=True)
class ImpactSolver:
    bodies: Bodies
    dynamic: np.ndarray
    islands: Islands
    threshold: float
    """The lowest closing speed that counts as an impact, in m/s."""
    h: float
    systems: Mapping[str, ImpactParticipant[Any, Any, Any]]
    """The participants by name."""
    data: Mapping[str, Any]
    passive_supports: bool
    """Whether only contacts between free and static bodies support them, and so do no work."""

    def resolve_impacts(
        self, motion: Motion, acceleration: Callable[[], SpatialVector]
    ) -> AfterImpacts:
        """Take each body to the end of its impact, if it has one in this substep."""
        systems, data = self.systems, self.data
        gaps = {
            name: s.gaps(motion, data[name], False)
            for name, s in systems.items()
            if s.sides(data[name])
        }
        zero = jnp.zeros_like(motion.position.x)
        if not gaps:
            return AfterImpacts(motion, {}, zero + 1, total(zero, 0), zero)

        @remat
        def resolve() -> tuple[Motion, Array, dict[str, Any], Array, Array]:
            supports = [
                own for name, s in systems.items() if (own := s.support(motion, data[name]))
            ]
            support = reduce(SpatialVector.plus, (own for own, _ in supports)).times(1 / self.h)
            external = acceleration()

            def mean_support(duration: Array) -> SpatialVector:
                ahead = (self.h + duration) / (2 * self.h**2)
                trends = (growth.times(ahead) for _, growth in supports if growth)
                return reduce(SpatialVector.plus, trends, support)

            start = Approach(zero, motion, gaps)
            at_impact = self._find_time_of_impact(start, lambda t: external.plus(mean_support(t)))
            has_impact = at_impact.time < self.h
            duration = jnp.where(has_impact, at_impact.time, 0.0)
            mean = motion.velocity.plus(at_impact.motion.velocity).times(0.5)
            supplied = work(self.bodies, motion, external.times(duration), mean)
            if self.passive_supports:
                budget = kinetic_energy(self.bodies, motion) + supplied
                at_impact = self._without_gain(at_impact, budget, support.times(duration))
            change, outcomes, residual = self._solve_impulses(at_impact, duration)
            after = select(has_impact, kick(at_impact.motion, change), motion)
            residual = zero[0] if residual is None else jnp.where(has_impact.any(0), residual, 0.0)
            return after, duration, outcomes, residual, supplied

        def skip() -> tuple[Motion, Array, dict[str, Any], Array, Array]:
            outcomes = {name: system.no_impact(data[name]) for name, system in systems.items()}
            return motion, zero, outcomes, zero[0], zero

        due = reduce(
            jnp.logical_or,
            (jnp.any(self._estimate_impact_times(g) < self.h) for g in gaps.values()),
        )
        after, elapsed, outcomes, residual, supplied = jax.lax.cond(any_world(due), resolve, skip)
        time_fraction = 1 - elapsed / self.h
        resumed = {
            name: system.resume(motion, after, data[name], outcomes[name], time_fraction)
            for name, system in systems.items()
        }
        return AfterImpacts(after, resumed, time_fraction, residual, supplied)

    def resolved_time(self, motion: Motion, data: Mapping[str, Any], longest: Array) -> Array:
        """Shorten a time, in substeps, to the longest drift that all constraints can follow."""
        for name, system in self.systems.items():
            if (own := system.resolved_time(motion, data[name])) is not None:
                longest = jnp.where(own < longest, own, longest)
        return longest

    def _without_gain(self, at_impact: Approach, budget: Array, support: SpatialVector) -> Approach:
        """Take the support back if it has added energy, as that from a sudden event can."""
        motion = at_impact.motion
        gained = (1 - MAX_GAIN) * total(kinetic_energy(self.bodies, motion), 0) > total(budget, 0)
        return at_impact._replace(motion=kick(motion, support, -1.0 * gained[None]))

    def _estimate_impact_times(self, gaps: Gaps) -> Array:
        """The time of impact of each gap in s, extrapolated linearly from the substep's start."""
        gap, closing, loaded, _ = gaps
        incoming = ~loaded & (closing > self.threshold) & (gap < closing * self.h)
        return safe_math.divide(gap, closing, incoming, NEVER)

    def _find_time_of_impact(
        self,
        start: Approach,
        constant: Callable[[Array], SpatialVector],
    ) -> Approach:
        """Find the first impact of each island by Newton's method on the gaps.

        The time can be negative. An island has at most one impact in a substep, so a second one in
        the last substep was let through, and the island is rewound to it.
        """
        systems, data = self.systems, self.data
        sides = {name: systems[name].sides(data[name]) for name in start.gaps}
        links = [
            (
                sides[name],
                (loaded | (gap < self.h * (2 * jnp.abs(closing) + self.threshold))).any(1),
            )
            for name, (gap, closing, loaded, _) in start.gaps.items()
        ]
        labels = self.islands.labels(links, start.time.shape[-1])

        is_large = (
            self.islands.sizes(labels) > LARGE_ISLAND
            if self.islands.count > LARGE_ISLAND
            else False
        )
        horizon = self.resolved_time(start.motion, data, jnp.ones_like(start.time))
        horizon = self.islands.min_per_island(horizon, labels) * self.h
        lower_bound = jnp.where(is_large, EARLIEST_FRACTION * self.h, -horizon)

        def earliest(impact_times: dict[str, Array]) -> Array:
            recent = {
                name: jnp.where(own < -OLD_OVERLAP * self.h, EARLIEST_FRACTION * self.h, own)
                for name, own in impact_times.items()
            }
            each = (self.islands.min_per_body(sides[n], recent[n].min(1), NEVER) for n in sides)
            time = self.islands.min_per_island(reduce(jnp.minimum, each), labels)
            return jnp.where(time < horizon, safe_math.at_least(time, lower_bound), NEVER)

        def impact_times(name: str, gaps: Gaps, time: Array) -> Array:
            now = self._shared_time(sides[name], time)
            incoming = (now < self.h) & ~gaps.loaded & (gaps.closing > self.threshold / 2)
            return now + safe_math.divide(gaps.gap, gaps.closing, incoming, NEVER)

        def refine(time: Array) -> tuple[Array, Approach]:
            """The next estimate of the time, and the approach at this one."""
            duration = jnp.where(time < self.h, time, 0.0)
            predicted = coast(self.bodies, start.motion, constant(duration), duration)
            gaps = {name: systems[name].gaps(predicted, data[name], moved=True) for name in sides}
            following = earliest({name: impact_times(name, gaps[name], time) for name in gaps})
            return following, Approach(time, predicted, gaps)

        can_miss = any(systems[name].hit_distance(data[name]) is not None for name in sides)

        @remat
        def newton_step(carry: tuple[Array, Approach], count: Array) -> tuple[Any, None]:
            time, old = carry[0], carry[1].time
            if not can_miss:
                return refine(time), None
            unfinished = (count < MIN_NEWTON_STEPS) | self._not_converged(start.motion, old, time)
            # Rewinding to a time at which nothing is hit would undo the last drift again and again.
            fails = unfinished & (count == MAX_NEWTON_STEPS - 1) & (time < 0)
            time = jnp.where(fails, EARLIEST_FRACTION * self.h, jnp.where(unfinished, time, old))
            return jax.lax.cond(any_world(unfinished), lambda: refine(time), lambda: carry), None

        first = earliest({n: self._estimate_impact_times(gaps) for n, gaps in start.gaps.items()})
        counts = jnp.arange(MAX_NEWTON_STEPS if can_miss else MIN_NEWTON_STEPS)
        return jax.lax.scan(newton_step, (first, start), counts)[0][1]

    def _not_converged(self, motion: Motion, old: Array, new: Array) -> Array:
        """For each world, whether a fast body's point of impact is still changing."""
        speed = fastest_speed(self.bodies, motion)
        thickness = self.bodies.thickness
        moving = (old < self.h) & (jnp.abs(new - old) * speed > 0.01 * thickness)
        return (moving & (thickness > 0) & (speed * self.h > thickness / 2)).any(0)

    def _shared_time(self, sides: tuple[Index, ...], time: Array) -> Array:
        """For each item, the time of impact of its moving bodies, or `NEVER` if they differ."""
        a, *others = gather_sides(sides, time)
        if not others:
            return a
        a_moves, b_moves = (self.islands.moves(side)[:, None] for side in sides)
        shared = jnp.where(~b_moves | (a == others[0]), a, NEVER)
        return jnp.where(a_moves, shared, others[0])

    def _solve_impulses(self, at_impact: Approach, duration: Array) -> Solution:
        systems, data, active = self.systems, self.data, {}
        for name, (gap, closing, loaded, _) in at_impact.gaps.items():
            margin = SIMULTANEOUS * self.h * closing
            widest = systems[name].hit_distance(data[name])
            margin = margin if widest is None else jnp.minimum(margin, widest)
            has_impact = self._shared_time(systems[name].sides(data[name]), at_impact.time) < self.h
            active[name] = has_impact & (
                loaded | (gap < jnp.maximum(margin, self.h * self.threshold))
            )
        motion = at_impact.motion
        impacts = {
            name: s.impact(motion, data[name], duration, at_impact.gaps.get(name), active.get(name))
            for name, s in systems.items()
        }
        bounces = any(system.bounces for system in systems.values())
        return solve_impact(self.bodies, self.dynamic, motion, impacts, bounces)
