"""Sums along a tree, and small sparse linear systems, as JAX primitives.

Each is one equation, however long its recursion. The kernel compiler writes the recursion out
(`compiler/linear_algebra.py`), and XLA gets a form whose size does not grow with it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from diffphys.backend.operations import product, spread_to
from diffphys.backend.sharding import varying_alike
from diffphys.backend.static_array import StaticArray
from diffphys.backend.static_scatter import route


def ancestors(parents: np.ndarray) -> np.ndarray:
    """`[i, j]` tells whether node j is node i or one of its ancestors. Parents come first."""
    above = np.eye(len(parents), dtype=bool)
    for node in np.flatnonzero(parents >= 0):
        above[node] |= above[parents[node]]
    return above


def subtree_sums(values: Array, parents: np.ndarray) -> Array:
    """For each node, the sum of its value and those of its descendants. A root's parent is -1."""
    return _bind_tree_sum(values, parents, inward=True)


def path_sums(values: Array, parents: np.ndarray) -> Array:
    """For each node, the sum of its value and those of its ancestors."""
    return _bind_tree_sum(values, parents, inward=False)


def solve_sparse(matrix: Array, right: Array, pattern: np.ndarray) -> Array:
    """Solve `matrix x = right` for `(n, n, worlds)` and `(n, columns, worlds)`.

    It is Gaussian elimination without pivoting, so the matrix should be close to positive definite.
    `pattern` is symmetric, and marks the entries that can be other than zero.
    """
    worlds = max(matrix.shape[-1], right.shape[-1])
    operands = (spread_to(x, (*x.shape[:2], worlds)) for x in (matrix, right))
    return _solve.bind(*varying_alike(*operands), pattern=StaticArray(pattern, bool))


def smallest_pivot(dtype: Any) -> float:
    """A pivot below this fraction of its diagonal entry is only rounding, and is raised to it."""
    return float(np.finfo(dtype).eps)


def _bind_tree_sum(values: Array, parents: np.ndarray, inward: bool) -> Array:
    if (parents < 0).all():
        return values
    return _tree_sum.bind(values, parents=StaticArray(parents), inward=inward)


def _tree_sum_plain(values: Array, parents: StaticArray, inward: bool) -> Array:
    below, above = np.nonzero(ancestors(parents.array))
    return route(values, *((below, above) if inward else (above, below)), len(values))


def _tree_sum_transposed(cotangent: Array, _: Any, parents: StaticArray, inward: bool) -> list[Any]:
    return [_tree_sum.bind(cotangent, parents=parents, inward=not inward)]


def _tree_sum_batched(operands: Any, axes: Any, **params: Any) -> tuple[Array, int]:
    return _tree_sum.bind(jnp.moveaxis(operands[0], axes[0], 1), **params), 1


_tree_sum = Primitive("tree_sum")
_tree_sum.def_impl(_tree_sum_plain)
_tree_sum.def_abstract_eval(lambda values, **_: values.update(weak_type=False))
mlir.register_lowering(_tree_sum, mlir.lower_fun(_tree_sum_plain, multiple_results=False))
ad.deflinear2(_tree_sum, _tree_sum_transposed)
batching.primitive_batchers[_tree_sum] = _tree_sum_batched


def _gauss_jordan(matrix: Array, right: Array, pattern: StaticArray) -> Array:
    count = len(matrix)
    floors = smallest_pivot(matrix.dtype) * jnp.abs(matrix[np.arange(count), np.arange(count)])

    def eliminate(k: Array, rows: Array) -> Array:
        pivot = rows[k, k]
        row = rows[k] / jnp.where(jnp.abs(pivot) > floors[k], pivot, floors[k])
        return (rows - rows[:, k, None] * row).at[k].set(row)

    return jax.lax.fori_loop(0, count, eliminate, jnp.concatenate([matrix, right], 1))[:, count:]


def _solve_by_matrix(change: Array, x: Array, matrix: Array, _: Array, **params: Any) -> Array:
    return -_solve.bind(matrix, product(change[:, :, None], x, summed=1), **params)


def _solve_by_right(change: Array, _: Array, matrix: Array, right: Array, **params: Any) -> Array:
    return _solve.bind(matrix, change, **params)


def _solve_transposed(cotangent: Any, matrix: Array, _: Any, **params: Any) -> list[Any]:
    return [None, _solve.bind(matrix.swapaxes(0, 1), ad.instantiate_zeros(cotangent), **params)]


def _solve_batched(operands: Any, axes: Any, **params: Any) -> tuple[Array, int]:
    """The axis of a `vmap` becomes more columns if the matrix is shared, and else more worlds."""
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    place = 1 if axes[0] is None else 2

    def moved(x: Array, axis: int | None) -> Array:
        return x[:, :, None].repeat(size, 2) if axis is None else jnp.moveaxis(x, axis, place)

    def merged(x: Array) -> Array:
        return x.reshape(*x.shape[:place], -1, *x.shape[place + 2 :])

    right = moved(operands[1], axes[1])
    matrix = operands[0] if axes[0] is None else merged(moved(operands[0], axes[0]))
    return _solve.bind(matrix, merged(right), **params).reshape(right.shape), place


_solve = Primitive("solve_sparse")
_solve.def_impl(_gauss_jordan)
_solve.def_abstract_eval(lambda _, right, **params: right.update(weak_type=False))
mlir.register_lowering(_solve, mlir.lower_fun(_gauss_jordan, multiple_results=False))
ad.defjvp2(_solve, _solve_by_matrix, _solve_by_right)
ad.primitive_transposes[_solve] = _solve_transposed
batching.primitive_batchers[_solve] = _solve_batched
