"""The derivative of a root by the implicit function theorem, in place of that of its iterations."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from diffphys.backend.closure_convert import closure_convert
from diffphys.backend.operations import saved

Root = TypeVar("Root")
Point = TypeVar("Point")
Residual = TypeVar("Residual")
Derived = TypeVar("Derived")
Extra = TypeVar("Extra")


def implicit_root(
    search: Callable[[], tuple[tuple[Root, Derived], Extra]],
    linearise: Callable[[Root], Point],
    residual: Callable[[Root, Point], Residual],
    newton_step: Callable[[Point, Residual], Root],
    derive: Callable[[Root], Derived],
) -> tuple[tuple[Root, Derived], Extra]:
    """The root that `search` finds, `derive` of it, and a further result that has no derivative.

    `search` may have a quicker way to the value of `derive`, which only derivatives call.

    `newton_step` must be linear in the residual. Applied to the residual's derivative at a fixed
    root, it then gives the derivative of the root. Reverse mode stores only the root.
    """
    find, of_search = closure_convert(search)
    root = jax.eval_shape(find, of_search)[0][0]
    derived, of_derived = closure_convert(derive, root)
    at, of_point = closure_convert(linearise, root)
    point = jax.eval_shape(at, of_point, root)
    evaluate, of_residual = closure_convert(residual, root, point)
    step, of_step = closure_convert(
        newton_step, point, jax.eval_shape(evaluate, of_residual, root, point)
    )

    @jax.custom_jvp
    def solve(fixed: list[list[Any]], varying: list[list[Any]]) -> Any:
        return find(jax.lax.stop_gradient(fixed[0]))

    @solve.defjvp
    def _(given: Any, changes: Any) -> Any:
        (_, of_point, of_step), (of_residual, of_derived) = given
        (root, value), extra = saved(solve(*given))
        point = at(of_point, root)
        _, change = jax.jvp(lambda own: evaluate(own, root, point), [of_residual], changes[1][:1])
        of_root = step(of_step, point, change)
        _, of_value = jax.jvp(derived, [of_derived, root], [changes[1][1], of_root])
        return ((root, value), extra), ((of_root, of_value), jax.tree.map(jnp.zeros_like, extra))

    return solve([of_search, of_point, of_step], [of_residual, of_derived])
