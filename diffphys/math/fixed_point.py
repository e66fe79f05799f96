"""Fixed-point iteration with an early exit, differentiated as if all iterations had run.

After a warm start the value can converge in one iteration, while its derivative still needs them
all. So the derivative is that of the unrolled loop.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.backend.closure_convert import closure_convert
from diffphys.backend.operations import any_world, remat
from diffphys.math.indexing import select_worlds
from diffphys.math.vectors import Tree

MAX_UNCHECKED_ITERATIONS = 5
"""Up to this many iterations are cheaper to run than to check for convergence."""


def fixed_point(
    improve: Callable[[Tree], Tree],
    start: Tree,
    iterations: int,
    not_converged: Callable[[Tree, Tree], Array],
    max_unchecked: int = MAX_UNCHECKED_ITERATIONS,
) -> Tree:
    """Apply `improve` at most `iterations` times. Each world stops once it has converged.

    Every leaf has its worlds last, as has the flag that `not_converged(old, new)` gives. If
    `iterations` is at most `max_unchecked`, all are run without a check.
    """
    if iterations == 1:
        return improve(start)
    if iterations <= max_unchecked:
        return _run_all_iterations(improve, start, iterations)

    def checked_update(old: Tree) -> tuple[Tree, Array]:
        new = improve(old)
        return new, not_converged(*jax.lax.stop_gradient((old, new)))

    update, closure = closure_convert(checked_update, start)
    flag = jax.eval_shape(not_converged, start, start)

    @jax.custom_jvp
    def early_exit(known: list[Any], first: Tree) -> Tree:
        def iterate(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            old, active, count = carry
            new, unconverged = update(known, old)
            return select_worlds(active, new, old), active & unconverged, count + 1

        def unfinished(carry: tuple[Any, ...]) -> Array:
            return any_world(carry[1]) & (carry[2] < iterations)

        return jax.lax.while_loop(unfinished, iterate, (first, jnp.ones(flag.shape, bool), 0))[0]

    @early_exit.defjvp
    def _(given: Any, changes: Any) -> tuple[Tree, Tree]:
        def unrolled(known: list[Any], first: Tree) -> Tree:
            return _run_all_iterations(lambda old: update(known, old)[0], first, iterations)

        # The value is that of the early exit. A second derivative goes through the unrolled loop,
        # because JAX can drop this rule from a linearised program.
        full, tangent = jax.jvp(unrolled, given, changes)
        value = early_exit(*jax.lax.stop_gradient(given))
        return jax.tree.map(_with_derivative_of, value, full), tangent

    return early_exit(closure, start)


def _with_derivative_of(value: Array, other: Array) -> Array:
    if not jnp.issubdtype(value.dtype, jnp.inexact):
        return value
    return value + (other - jax.lax.stop_gradient(other))


def _run_all_iterations(improve: Callable[[Tree], Tree], start: Tree, iterations: int) -> Tree:
    body = remat(lambda old, _: (improve(old), None))
    return jax.lax.scan(body, start, length=iterations)[0]
