"""The impulses of an impact, by Poisson's hypothesis (Glocker and Pfeiffer 1995).

Compression stops all closing, with friction. Expansion then returns the fraction `restitution` of
each normal impulse, with friction of its own.
"""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world, total
from diffphys.math import safe_math
from diffphys.rigid.bodies import Bodies, Motion, kinetic_energy
from diffphys.rigid.impact_participant import Impact
from diffphys.rigid.solver import gauss_seidel
from diffphys.rigid.solver.constraints import Solution

COMPRESSIONS = 3
"""Compression has no warm start, so it is solved up to this many times, each from the last."""


def solve_impact(
    bodies: Bodies,
    dynamic: np.ndarray,
    motion: Motion,
    impacts: Mapping[str, Impact[Any, Any]],
    bounces: bool,
) -> Solution:
    """The change of velocity, and in place of each system's impulses, its outcome."""

    def solve_phase(last: Solution, expands: Array) -> tuple[Solution, Array]:
        change, so_far, residual = last
        constraints = {n: own.constraints(so_far[n], expands, change) for n, own in impacts.items()}
        found = gauss_seidel.solve(bodies, dynamic, motion, constraints)
        each = {n: own.solved(so_far[n], expands, found.impulses[n]) for n, own in impacts.items()}
        repeat = reduce(jnp.logical_or, (flag for _, flag in each.values()))
        impulses = {name: own for name, (own, _) in each.items()}
        if residual is not None and found.residual is not None:  # the last compression counts
            found = found._replace(residual=jnp.maximum(found.residual, residual * expands))
        return found._replace(impulses=impulses), repeat

    def phase(last: tuple[Solution, Array], expands: Array) -> tuple[tuple[Solution, Array], None]:
        needed = last[1] | expands

        def solve() -> tuple[Solution, Array]:
            new = solve_phase(last[0], expands)
            return jax.tree.map(lambda a, b: jnp.where(needed, a, b), new, last)

        if by_sweeps:
            return (solve_phase(last[0], expands)[0], last[1]), None
        return jax.lax.cond(any_world(needed), solve, lambda: last), None

    by_sweeps = any(own.by_sweeps for own in impacts.values())
    zero = jnp.zeros_like(motion.position.x[0])
    start = {name: own.start() for name, own in impacts.items()}
    no_change = jax.tree.map(jnp.zeros_like, motion.velocity)
    first = Solution(no_change, start, zero if len(impacts) > 1 or not by_sweeps else None)
    phases = jnp.array([False] * COMPRESSIONS + [True] * bounces)
    (change, impulses, residual), _ = jax.lax.scan(phase, (first, zero == 0), phases)[0]

    # Iterations that have not converged can overshoot and add energy. Scaling all impulses down by
    # one factor removes that gain, and still conserves momentum.
    energies = [own.energy(impulses[name]) for name, own in impacts.items()]
    released, spent = (reduce(jnp.add, parts) for parts in zip(*energies, strict=True))
    spent += total(kinetic_energy(bodies, motion._replace(velocity=change)), 0)
    gains = spent > safe_math.at_least(released, safe_math.negligible(spent)) * (1 + 1e-5)
    scale = safe_math.at_least(safe_math.divide(released, spent, gains, 1.0), 0.0)
    outcomes = {name: own.outcome(impulses[name]) for name, own in impacts.items()}
    return Solution(change.times(scale[None]), outcomes, residual)
