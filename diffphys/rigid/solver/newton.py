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
from diffphys.math.vectors import select
from diffphys.rigid.bodies import Bodies, Motion
from diffphys.rigid.solver.constraints import (
    PointConstraints,
    Solution,
    TreeSolution,
)
from diffphys.rigid.solver.links import to_spatial
from diffphys.rigid.solver.newton_problem import Iterate, Modes, NewtonProblem

TOLERANCE = 1e-4
"""A solve has converged if no law is violated by more than this, in m/s or rad/s, times one plus
the largest change of speed in m/s. In float64 the tolerance is 1e-6 times as large."""
GUESS_TOLERANCE = 0.1
"""A warm start is taken as it is within this fraction of the tolerance, so that nothing creeps."""
SCHEDULE = (
    (6, 1.0, False),
    (8, 0.5, False),
    (2, 1.0, False),
    (14, 0.25, False),
    (2, 1.0, False),
    (1, 1.0, True),
    (7, 0.5, True),
)
"""The iterations: how many, their step length, and whether friction is taken as viscous. Nearly all
solves end in the first group. Short steps break the cycles of modes that full ones can fall into,
and the viscous steps leave a solve that has failed with impulses that add no energy."""


def tolerance(dtype: Any) -> float:
    return TOLERANCE * (1e-6 if dtype == jnp.float64 else 1.0)


def solve(
    bodies: Bodies, dynamic: np.ndarray, motion: Motion, constraints: Mapping[str, Any]
) -> Solution:
    """Solve any `PointConstraints`, and at most one `TreeConstraints`."""
    points = {n: own for n, own in constraints.items() if isinstance(own, PointConstraints)}
    joints = next((own for name, own in constraints.items() if name not in points), None)
    problem = NewtonProblem(bodies, dynamic, motion, joints, list(points.values()))
    found, residual = implicit_root(
        lambda: _search(problem),
        lambda x: problem.modes(x)[0],
        problem.residual,
        lambda modes, change: problem.step(modes, change)[0],
    )
    twists = problem.twists(found)
    impulses: dict[str, Any] = dict(zip(points, found.at_points, strict=True))
    if joints:
        unbalanced = problem.unbalanced(twists, found.at_points, found.of_equalities)
        transmitted = -problem.trees.transmitted(unbalanced)[: len(joints.links.body)]
        name = next(name for name in constraints if name not in points)
        impulses[name] = TreeSolution(problem.rates(found), found.on_axes, transmitted)
    else:  # rounding in the linear solve must not change the bodies' total momentum
        twists += jax.lax.stop_gradient(problem.free_correction(twists, found.at_points))
    change = problem.trees.links.mean(twists, len(dynamic))
    return Solution(to_spatial(change), impulses, residual)


def _search(problem: NewtonProblem) -> tuple[Iterate, Array]:
    """Iterate from the guess. Returns the last iterate and its residual."""
    start, zero = problem.guess(), problem.zero[0]
    if problem.is_linear:
        return _improved(problem, start, problem.modes(start)[0], zero + 1)[0], zero
    counts, *columns = zip(*SCHEDULE, strict=True)
    lengths, viscous = (jnp.asarray(np.repeat(column, counts)) for column in columns)

    def iterate(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        x, error, _, _, count = carry
        modes, violation = problem.modes(x, viscous[count])
        residual = jnp.maximum(violation, error) / (1 + _fastest(problem.twists(x)))
        wanted = tolerance(zero.dtype) * jnp.where(count == 0, GUESS_TOLERANCE, 1.0)
        going = ~(residual <= wanted) & (count < sum(counts))

        def improve() -> tuple[Iterate, Array]:
            new, new_error = _improved(problem, x, modes, lengths[count].astype(zero.dtype) * going)
            return new, jnp.where(going, new_error, error)

        improved = jax.lax.cond(any_world(going), improve, lambda: (x, error))
        return *improved, residual, going, count + 1

    first = start, zero + (jnp.inf if problem.joints else 0.0), zero, zero == 0, 0
    x, _, residual, *_ = jax.lax.while_loop(lambda carry: any_world(carry[3]), iterate, first)
    return x, residual


def _improved(
    problem: NewtonProblem, x: Iterate, modes: Modes, length: Array
) -> tuple[Iterate, Array]:
    """The next iterate, and an estimate of how far its impulses are from balance, in m/s."""
    change, accuracy = problem.step(modes, problem.residual(x, modes))
    new = jax.tree.map(lambda old, own: old + length * own, x, change)
    error = (accuracy + (1 - length)) * _fastest(problem.trees.twists(change.velocity))
    return new._replace(deviation=select(length > 0, change.deviation, x.deviation)), error


def _fastest(twists: Array) -> Array:
    return jnp.abs(twists[:, :3]).max((0, 1))
