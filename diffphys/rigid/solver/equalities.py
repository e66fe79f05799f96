"""The solver for rows outside the trees: loop closures, gears, and users' own constraints.

The responses to a unit impulse on each row form the diagonal blocks of the Delassus matrix
J H^-1 J^T, which is the Schur complement left by eliminating the trees and their contacts. Each
block is solved exactly, with block Gauss-Seidel sweeps between them. So a few loops close at once,
and many stay affordable.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import product, remat

BLOCK_SIZE, SWEEPS = 24, 16
REDUNDANCY_THRESHOLD = 3e-5
"""A row counts as redundant, and fades out, if the trees and the rows before it leave it only this
fraction of its inverse effective mass. Three of the six rows that close a planar linkage do so."""


class Equalities(NamedTuple):
    """Rows whose change of velocity, plus `softness` times their impulse, must equal `target`."""

    on_links: Array
    """The Jacobian for the links' twists, `(rows, links, 6, worlds)`."""
    on_axes: Array
    """The Jacobian for the axes' rates, `(rows, axes, worlds)`."""
    target: Array
    softness: Array
    inverse_effective_mass: Array
    """Each row's inverse effective mass if all bodies were free."""


def solve(rows: Equalities, jacobian: Array, responses: Array, error: Array) -> tuple[Array, Array]:
    """The change of the generalised velocity, and the impulses, that remove each row's `error`.

    `jacobian` and `responses` have a generalised vector for each row.
    """
    count = len(error)
    jacobian, responses, softness, error = (
        _in_blocks(x, 0.0) for x in (jacobian, responses, rows.softness, error)
    )
    delassus = product(jacobian[:, :, None], responses[:, None], summed=-2)
    delassus += product(softness[:, :, None], np.eye(softness.shape[1])[..., None])
    floor = REDUNDANCY_THRESHOLD * (_in_blocks(rows.inverse_effective_mass, 1.0) + softness)
    inverse = _regularised_inverse(delassus, jax.lax.stop_gradient(floor))

    def relax(change: Array, block: tuple[Array, ...]) -> tuple[Array, Array]:
        jacobian, responses, softness, inverse, error, impulse = block
        left = error - product(jacobian, change, summed=1) - softness * impulse
        added = product(inverse, left, summed=1)
        return change + product(responses, added[:, None], summed=0), impulse + added

    @remat
    def sweep(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        blocks = jacobian, responses, softness, inverse, error, carry[1]
        return jax.lax.scan(relax, carry[0], blocks), None

    start = jnp.zeros_like(responses[0, 0]), jnp.zeros_like(inverse[:, 0])
    (change, impulse), _ = jax.lax.scan(sweep, start, length=1 if len(error) == 1 else SWEEPS)
    return change, impulse.reshape(-1, impulse.shape[-1])[:count]


def _in_blocks(rows: Array, filler: float) -> Array:
    size = min(len(rows), BLOCK_SIZE)
    spare = [(0, -len(rows) % size), *[(0, 0)] * (rows.ndim - 1)]
    return jnp.pad(rows, spare, constant_values=filler).reshape(-1, size, *rows.shape[1:])


def _regularised_inverse(matrix: Array, floor: Array) -> Array:
    """Invert each block by Gaussian elimination with diagonal pivoting.

    A pivot p, in units of its `floor`, is inverted as p / (p^2 + 1), so redundant rows fade out.
    """
    eye = np.eye(matrix.shape[1])[..., None]
    zero = jnp.zeros_like(matrix)

    @remat
    def eliminate(carry: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
        matrix, left, right, inverse, done = carry
        pivots = product(matrix, eye, summed=1) / floor
        best = jnp.where(done, -jnp.inf, jnp.abs(pivots)).argmax(1, keepdims=True)
        pick = best == np.arange(len(eye))[:, None]
        row, left_row = (product(m, pick[:, :, None], summed=1) for m in (matrix, left))
        column, right_column = (product(m, pick[:, None], summed=2) for m in (matrix, right))
        weight = product(pivots / (pivots**2 + 1) / floor, pick, summed=1)[:, None]

        def outer(first: Array, second: Array) -> Array:
            return product(product(first, weight)[:, :, None], second[:, None])

        rest = matrix - outer(column, row), left - outer(column, left_row)
        others = right - outer(right_column, row), inverse + outer(right_column, left_row)
        return (*rest, *others, done | pick), None

    start: tuple[Array, ...] = (matrix, zero + eye, zero + eye, zero, zero[:, 0] > 0)
    return jax.lax.scan(eliminate, start, length=len(eye))[0][3]
