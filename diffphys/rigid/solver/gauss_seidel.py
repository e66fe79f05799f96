"""Block Gauss-Seidel iteration, for contacts that are solved by sweeps.

Such contacts see free bodies. If the scene has joints, each sweep is followed by an exact solve of
the joints.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import total
from diffphys.math.fixed_point import fixed_point
from diffphys.rigid.bodies import Bodies, Motion
from diffphys.rigid.solver import newton
from diffphys.rigid.solver.constraints import (
    Constraints,
    PointConstraints,
    RowConstraints,
    Solution,
    TreeConstraints,
)
from diffphys.rigid.solver.links import to_six_vector

TOLERANCE = 1e-5
"""Sweeps stop once one changes no velocity by more than this, in m/s or rad/s. In float64 the
tolerance is 1e-7 times as large."""


def solve(
    bodies: Bodies, dynamic: np.ndarray, motion: Motion, constraints: Mapping[str, Constraints]
) -> Solution:
    """Solve the constraints of all systems together. `dynamic` marks the bodies that can move."""
    exact = PointConstraints, RowConstraints
    blocks = {name: own for name, own in constraints.items() if not isinstance(own, exact)}
    if not blocks:
        return newton.solve(bodies, dynamic, motion, constraints)
    ((name, block),) = blocks.items()
    if len(constraints) == 1:
        found = block.improve(block.start(), None)
        return Solution(block.change(found), {name: block.result(found)}, None)
    rows = {n: own for n, own in constraints.items() if isinstance(own, RowConstraints)}
    (joints,) = (own for own in rows.values() if isinstance(own, TreeConstraints))

    def iteration(last: tuple[Any, Solution]) -> tuple[Any, Solution]:
        found = block.improve(last[0], last[1].change)
        change, old = block.change(found), last[1].impulses
        after = {n: own.after(change, old[n].impulses) for n, own in rows.items()}
        new = newton.solve(bodies, dynamic, motion, after)
        moved = jnp.abs(to_six_vector(new.change.plus(last[1].change, -1.0))).max((0, 1))
        return found, new._replace(residual=jax.lax.stop_gradient(moved))

    def not_converged(_: Any, new: tuple[Any, Solution]) -> Array:
        assert new[1].residual is not None
        return exceeds_tolerance(new[1].residual[None, None])

    found = block.start()
    first = jax.tree.map(
        jnp.zeros_like, jax.eval_shape(lambda: newton.solve(bodies, dynamic, motion, rows))
    )
    if joints.expected:
        first = first._replace(change=joints.expected.plus(block.change(found), -1.0))
    for other, own in rows.items():
        first.impulses[other] = first.impulses[other]._replace(impulses=own.guess)
    found, last = fixed_point(iteration, (found, first), block.iterations, not_converged)
    impulses = last.impulses | {name: block.result(found)}
    return Solution(last.change.plus(block.change(found)), impulses, last.residual)


def exceeds_tolerance(changes: Array) -> Array:
    """For each world, whether any of these changes of velocity calls for another iteration."""
    tolerance = TOLERANCE * (1e-7 if changes.dtype == jnp.float64 else 1.0)
    return total(jnp.where(jnp.abs(changes) > tolerance, 1.0, 0.0), (0, 1)) > 0
