"""Iterations that stop once they have settled, and are differentiated as if they had not.

A warm start can settle the value in one round, while its derivative still needs them all.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.core.kernels import anywhere, fence, recomputed
from diffphys.core.vectors import Tree

FEW = 5
"""So few rounds are cheaper to take than to check."""


def settle(
    improve: Callable[[Tree], Tree],
    start: Tree,
    rounds: int,
    restless: Callable[[Tree, Tree], Array],
) -> Tree:
    """Improve `rounds` times, or in each world until a round leaves it no longer `restless`.

    Every leaf has its worlds last, as has the flag that `restless(old, new)` gives.
    """
    if rounds == 1:
        return improve(start)
    if rounds <= FEW:
        return _every_round(improve, start, rounds)
    leaves, structure = jax.tree.flatten(start)

    def flat(own: list[Array]) -> tuple[list[Array], Array]:
        old = jax.tree.unflatten(structure, own)
        new = improve(old)
        return jax.tree.leaves(new), restless(*jax.lax.stop_gradient((old, new)))

    traced = jax.make_jaxpr(flat)(leaves)  # so that all it closes over becomes an argument

    def once(known: list[Any], own: list[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, known, *own)

    @jax.custom_jvp
    def quick(known: list[Any], first: list[Array]) -> list[Array]:
        def turn(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            old, going, count = fence(carry)
            *new, still = once(known, old)
            kept = [jnp.where(_over(going, a), a, b) for a, b in zip(new, old, strict=True)]
            return kept, going & still, count + 1

        carry = first, jnp.ones(traced.out_avals[-1].shape, bool), 0
        return jax.lax.while_loop(lambda c: anywhere(c[1]) & (c[2] < rounds), turn, carry)[0]

    @quick.defjvp
    def _(given: Any, changes: Any) -> tuple[list[Array], list[Array]]:
        def thorough(known: list[Any], first: list[Array]) -> list[Array]:
            return _every_round(lambda own: once(known, own)[:-1], first, rounds)

        return quick(*given), jax.jvp(thorough, given, changes)[1]

    return jax.tree.unflatten(structure, quick(list(traced.consts), leaves))


def _every_round(improve: Callable[[Tree], Tree], start: Tree, rounds: int) -> Tree:
    body = recomputed(lambda old, _: (improve(fence(old)), None))
    return jax.lax.scan(body, start, length=rounds)[0]


def _over(flags: Array, leaf: Array) -> Array:
    """For a leaf whose last axis can have several lanes of worlds."""
    return jnp.tile(flags, leaf.shape[-1] // len(flags))
