"""Sums along a tree, matrix products, and small sparse linear systems, as JAX primitives.

Each is one equation, however long its recursion. The kernel compiler writes the recursion out
(`compiler/linear_algebra.py`), and XLA gets a form whose size does not grow with it.
"""

from functools import partial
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


def matmul(left: Array, right: Array) -> Array:
    """`left^T right` for `(terms, rows, worlds)` and `(terms, columns, worlds)`.

    A kernel loops over the rows alone, so its code grows with the terms and the columns.
    """
    return _matmul.bind(*_in_same_worlds(left, right))


def solve_sparse(matrix: Array, added: Array, right: Array, pattern: np.ndarray) -> Array:
    """Solve `(matrix + diag(added)) x = right`, for `(n, n, worlds)` and `(n, columns, worlds)`.

    It is Gaussian elimination without pivoting, so the matrix should be close to positive definite.
    `pattern` is symmetric, and marks the entries that can be other than zero.
    """
    operands = _in_same_worlds(matrix, added[:, None], right)
    return _solve.bind(*operands, pattern=StaticArray(pattern, bool))


def determinant_sign(matrix: Array, added: Array, pattern: np.ndarray) -> Array:
    """1 or -1 for each world. A kernel shares the elimination with `solve_sparse`."""
    operands = jax.lax.stop_gradient(_in_same_worlds(matrix, added[:, None]))
    return _sign.bind(*operands, pattern=StaticArray(pattern, bool))[0, 0]


def smallest_pivot(dtype: Any) -> float:
    """A pivot below this fraction of its diagonal entry is only rounding, and is raised to it."""
    return float(np.finfo(dtype).eps)


def _in_same_worlds(*matrices: Array) -> list[Array]:
    worlds = max(x.shape[-1] for x in matrices)
    return varying_alike(*(spread_to(x, (*x.shape[:2], worlds)) for x in matrices))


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


def _batched(primitive: Primitive, operands: Any, axes: Any, **params: Any) -> tuple[Array, int]:
    """The axis of a `vmap` becomes columns if only the last operand has it, and else worlds."""
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    shared = primitive is not _sign and all(axis is None for axis in axes[:-1])
    place = 1 if shared else 2

    def merged(x: Array, axis: int | None) -> Array:
        x = x[:, :, None].repeat(size, 2) if axis is None else jnp.moveaxis(x, axis, place)
        return x.reshape(*x.shape[:place], -1, *x.shape[place + 2 :])

    first = operands[:-1] if shared else map(merged, operands[:-1], axes)
    result = primitive.bind(*first, merged(operands[-1], axes[-1]), **params)
    return result.reshape(*result.shape[:place], size, -1, *result.shape[place + 1 :]), place


def _matmul_plain(left: Array, right: Array) -> Array:
    return product(left[:, :, None], right[:, None], summed=0)


_matmul = Primitive("matmul")
_matmul.def_impl(_matmul_plain)
_matmul.def_abstract_eval(
    lambda left, right: right.update(shape=(left.shape[1], *right.shape[1:]), weak_type=False)
)
mlir.register_lowering(_matmul, mlir.lower_fun(_matmul_plain, multiple_results=False))
ad.defbilinear(
    _matmul,
    lambda cotangent, _, right: _matmul.bind(
        cotangent.swapaxes(0, 1), right.swapaxes(0, 1)
    ).swapaxes(0, 1),
    lambda cotangent, left, _: _matmul.bind(left.swapaxes(0, 1), cotangent),
)
batching.primitive_batchers[_matmul] = partial(_batched, _matmul)


def _gauss_jordan(matrix: Array, added: Array, right: Array) -> tuple[Array, Array]:
    """The solution, and the sign of the determinant."""
    count = len(matrix)
    floors = smallest_pivot(matrix.dtype) * jnp.abs(matrix[np.arange(count), np.arange(count)])
    matrix = jnp.where(np.eye(count, dtype=bool)[..., None], matrix + added, matrix)

    def eliminate(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, sign = carry
        pivot = jnp.where(jnp.abs(rows[k, k]) > floors[k], rows[k, k], floors[k])
        row = rows[k] / pivot
        return (rows - rows[:, k, None] * row).at[k].set(row), jnp.where(pivot < 0, -sign, sign)

    start = jnp.concatenate([matrix, right], 1), jnp.ones_like(matrix[:1, :1])
    rows, sign = jax.lax.fori_loop(0, count, eliminate, start)
    return rows[:, count:], sign


def _solve_plain(matrix: Array, added: Array, right: Array, pattern: StaticArray) -> Array:
    return _gauss_jordan(matrix, added, right)[0]


def _sign_plain(matrix: Array, added: Array, pattern: StaticArray) -> Array:
    return _gauss_jordan(matrix, added, added[:, :0])[1]


def _solve_by_matrix(change: Array, x: Array, *operands: Array, **params: Any) -> Array:
    return -_solve.bind(*operands[:2], product(change[:, :, None], x, summed=1), **params)


def _solve_by_added(change: Array, x: Array, *operands: Array, **params: Any) -> Array:
    return -_solve.bind(*operands[:2], product(change, x), **params)


def _solve_by_right(change: Array, _: Array, *operands: Array, **params: Any) -> Array:
    return _solve.bind(*operands[:2], change, **params)


def _solve_transposed(cotangent: Any, matrix: Array, added: Array, _: Any, **params: Any) -> Any:
    right = ad.instantiate_zeros(cotangent)
    return None, None, _solve.bind(matrix.swapaxes(0, 1), added, right, **params)


_solve = Primitive("solve_sparse")
_solve.def_impl(_solve_plain)
_solve.def_abstract_eval(lambda *operands, **_: operands[-1].update(weak_type=False))
mlir.register_lowering(_solve, mlir.lower_fun(_solve_plain, multiple_results=False))
ad.defjvp2(_solve, _solve_by_matrix, _solve_by_added, _solve_by_right)
ad.primitive_transposes[_solve] = _solve_transposed
batching.primitive_batchers[_solve] = partial(_batched, _solve)

_sign = Primitive("determinant_sign")
_sign.def_impl(_sign_plain)
_sign.def_abstract_eval(lambda _, added, **params: added.update(shape=(1, *added.shape[1:])))
mlir.register_lowering(_sign, mlir.lower_fun(_sign_plain, multiple_results=False))
batching.primitive_batchers[_sign] = partial(_batched, _sign)
