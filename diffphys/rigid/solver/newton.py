"""Solving all constraints together, by a semismooth Newton method in joint coordinates.

The unknowns are the change of the generalised velocity and the impulses. An iteration takes each
constraint to be in one mode, such as open, sticking or sliding, and solves the linear system that
results. This is the primal-dual active set method (Alart and Curnier 1991; Hüeber, Stadler and
Wohlmuth 2008). Its derivative is one more linear solve, at the solution.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world
from diffphys.math.implicit import implicit_root
from diffphys.rigid.bodies import Bodies, Motion
from diffphys.rigid.solver.constraints import (
    PointConstraints,
    RowSolution,
    Solution,
    TreeSolution,
)
from diffphys.rigid.solver.iterations import AllPoints, Iteration, OnlyActivePoints, StepRule
from diffphys.rigid.solver.links import to_spatial
from diffphys.rigid.solver.newton_problem import Iterate, NewtonProblem

TOLERANCE = 1e-4
"""A solve has converged if no law is violated by more than this, in m/s or rad/s, times one plus
the largest change of speed in m/s. In float64 the tolerance is 1e-6 times as large."""
GUESS_TOLERANCE = 0.1
"""A warm start is taken as it is within this fraction of the tolerance, so that nothing creeps."""
SCHEDULE = (
    (8, 1.0, False, True),
    (8, 0.5, False, False),
    (2, 1.0, False, False),
    (12, 0.25, False, False),
    (2, 1.0, False, False),
    (1, 1.0, True, False),
    (7, 0.5, True, False),
)
"""The iterations: how many, and the fields of their `StepRule`. Nearly all solves end in the first
group. Short steps break the cycles of modes that full ones can fall into, and the viscous steps
leave a solve that has failed with impulses that add no energy."""


def tolerance(dtype: Any) -> float:
    return TOLERANCE * (1e-6 if dtype == jnp.float64 else 1.0)


def solve(
    bodies: Bodies, dynamic: np.ndarray, motion: Motion, constraints: Mapping[str, Any]
) -> Solution:
    """Solve any `PointConstraints`, and at most one `TreeConstraints` and one `CoupledRows`."""
    points = {n: own for n, own in constraints.items() if isinstance(own, PointConstraints)}
    rows = {name: own for name, own in constraints.items() if name not in points}
    problem = NewtonProblem(bodies, dynamic, motion, rows, list(points.values()))
    (found, wrenches), residual = implicit_root(
        lambda: _search(problem),
        problem.modes,
        problem.residual,
        lambda modes, change: problem.step(modes, change)[0],
        lambda x: problem.wrenches(x.at_points),
    )
    equations, trees = problem.equations, problem.trees
    twists = equations.twists(found.trees)
    impulses: dict[str, Any] = dict(zip(points, found.at_points, strict=True))
    for name, rate in equations.rates(found.trees).items():
        own = found.trees.rows.get(name)
        impulses[name] = own and RowSolution(rate, own.impulses)
        if (joints := problem.joints) and rows[name] is joints:
            transmitted = equations.transmitted(found.trees, wrenches - trees.momenta(twists))
            impulses[name] = TreeSolution(
                rate, own and own.impulses, transmitted[: len(joints.links.body)]
            )
    if not rows:  # rounding in the linear solve must not change the bodies' total momentum
        twists += jax.lax.stop_gradient(problem.free_correction(twists, found.at_points))
    return Solution(to_spatial(trees.links.mean(twists, len(dynamic))), impulses, residual)


def _search(problem: NewtonProblem) -> tuple[tuple[Iterate, Array], Array]:
    """Iterate from the guess. Returns `Iteration.result` of the last iterate, and its residual."""
    few = problem.joints and problem.laws and problem.trees.links.size
    iteration: Iteration[Any] = OnlyActivePoints(problem) if few else AllPoints(problem)
    (start, residual), zero = iteration.start(), problem.zero
    counts, *columns = zip(*SCHEDULE, strict=True)
    rules = StepRule(*(jnp.asarray(np.repeat(column, counts)) for column in columns))

    def improve(x: Any, count: Array | int, going: Array) -> tuple[Any, Array]:
        length, *flags = (column[count] for column in rules)
        return iteration.improve(x, StepRule(length.astype(zero.dtype) * going, *flags))

    if problem.is_linear:
        return iteration.result(improve(start, 0, zero == 0)[0]), zero

    def iterate(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        x, residual, going, count = carry
        x, new = improve(x, count, going)
        residual = jnp.where(going, new, residual)
        going &= ~(residual <= tolerance(zero.dtype)) & (count + 1 < sum(counts))
        return x, residual, going, count + 1

    first = start, residual, ~(residual <= GUESS_TOLERANCE * tolerance(zero.dtype)), 0
    x, residual, *_ = jax.lax.while_loop(lambda carry: any_world(carry[2]), iterate, first)
    return iteration.result(x), residual
