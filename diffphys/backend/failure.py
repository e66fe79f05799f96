"""Reverse mode through a function that can fail in some of its worlds.

A failed world has the derivative zero. Discarding its result does not achieve that, because its
zero cotangent meets NaN or infinity on the way back.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import any_world

PullBack = Callable[[Sequence[Any], Sequence[Any]], tuple[list[Any], list[Any]]]
"""From a program's inputs and cotangents, to the varying inputs' cotangents and all outputs."""


class Failure(NamedTuple):
    """How to tell in which worlds a program has failed. Every output has its worlds last."""

    test: Callable[[Any], Array]
    """From the function's result to a flag for each world."""
    structure: Any
    """The pytree structure of the result."""
    per_world: tuple[bool, ...]
    """For each input, whether its last axis has several worlds."""

    @property
    def key(self) -> str:
        return f"{self.test.__module__}.{self.test.__qualname__} {self.per_world}"

    def cotangents(
        self,
        pull_back: PullBack,
        inputs: Sequence[Any],
        varies: Sequence[bool],
        given: Sequence[Any],
    ) -> list[Any]:
        """The cotangents of the varying inputs, to which failed worlds contribute zero."""
        own = list(compress(self.per_world, varies))

        def attempt(inputs: Sequence[Any], given: Sequence[Any]) -> tuple[list[Any], Array]:
            results, outputs = pull_back(inputs, given)
            return results, self.test(self.structure.unflatten(outputs))

        if any(self.per_world) and not all(own):
            results, failed = self._with_retry(attempt, inputs, given)
        else:
            results, failed = attempt(inputs, given)
        each = zip(results, own, strict=True)
        return [jnp.where(failed if flag else failed.all(), 0, result) for result, flag in each]

    def _with_retry(
        self, attempt: Callable[..., Any], inputs: Sequence[Any], given: Sequence[Any]
    ) -> tuple[list[Any], Array]:
        """If a world fails, try again with a sound world's inputs and no cotangent in its place.

        The cotangent of a shared input is a sum over the worlds, so it cannot be masked afterwards.
        Both attempts are one loop, so that the program holds one copy of the derivative.
        """
        attempt = jax.jit(attempt)  # so that it is traced once

        def replacing(failed: Array) -> tuple[list[Any], Array]:
            sound = jnp.argmin(failed)
            replaced = [
                jnp.where(failed, jax.lax.dynamic_index_in_dim(x, sound, -1), x) if own else x
                for x, own in zip(inputs, self.per_world, strict=True)
            ]
            results, now = attempt(replaced, [jnp.where(failed, 0, x) for x in given])
            return results, failed | now

        def iterate(last: tuple[list[Any], Array], first: Array) -> tuple[Any, None]:
            needed = first | any_world(last[1])
            return jax.lax.cond(needed, lambda: replacing(last[1]), lambda: last), None

        start = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, list(inputs), list(given)))
        return jax.lax.scan(iterate, start, jnp.array([True, False]))[0]
