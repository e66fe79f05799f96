"""The recursions of `backend/linear_algebra.py`, written out for a known tree or sparsity."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from diffphys.backend.compiler.algebra import Algebra
from diffphys.backend.compiler.arrays import elementwise
from diffphys.backend.compiler.graph import ITEM, SCALAR, Node, Refs
from diffphys.backend.linear_algebra import ancestors, smallest_pivot
from diffphys.backend.static_array import StaticArray

Steps = list[tuple[int, np.ndarray]]
LOOPED_ROWS = 7
PANEL = 4
"""The most pivots that one pass over the remaining rows eliminates."""


def tree_sum(graph: Algebra, values: Refs, *, parents: StaticArray, inward: bool, **_: Any) -> Refs:
    """Nodes of one depth that have different parents are taken together."""
    values, above = values.copy(), parents.array
    depths = ancestors(above).sum(1) - 1
    levels = range(1, depths.max() + 1)
    for depth in reversed(levels) if inward else levels:
        waiting = np.flatnonzero(depths == depth)
        while len(waiting):
            own = waiting[np.unique(above[waiting], return_index=True)[1]] if inward else waiting
            sums = elementwise(graph, graph.add, values[own], values[above[own]])
            values[above[own] if inward else own] = sums
            waiting = np.setdiff1d(waiting, own)
    return values


def matmul(graph: Algebra, left: Refs, right: Refs, **_: Any) -> Refs:
    result = np.empty((left.shape[1], *right.shape[1:]), np.int64)
    for world in range(left.shape[2]):
        for rows in _row_groups(np.arange(len(result))):
            factors = [graph.collect(own[rows, world], (1, len(rows))) for own in left]
            for column, terms in enumerate(right[..., world].T):
                products = map(graph.mul, factors, (_scalar(graph, ref) for ref in terms))
                result[rows, column, world] = graph.refs(reduce(graph.add, products), len(rows))
    return result


def solve_sparse(
    graph: Algebra, matrix: Refs, added: Refs, right: Refs, *, pattern: StaticArray, result: str
) -> Refs:
    augmented = np.concatenate([matrix, right], 1)
    each = zip(np.moveaxis(augmented, -1, 0), added[:, 0].T, strict=True)
    return np.stack([_solve(graph, *own, pattern.array, result) for own in each], -1)


def determinant_sign(
    graph: Algebra, matrix: Refs, added: Refs, *, pattern: StaticArray, result: str
) -> Refs:
    steps, signs = elimination_order(pattern.array), []
    for world in range(matrix.shape[-1]):
        inverses = _eliminate(graph, matrix[..., world].copy(), added[:, 0, world], steps, result)
        odd = reduce(graph.xor, (graph.lt(own, graph.like(own, 0)) for own in inverses.values()))
        signs.append(graph.select(odd, graph.constant(-1, result), graph.constant(1, result)).id)
    return np.array([[signs]])


def elimination_order(pattern: np.ndarray) -> Steps:
    """Each pivot by minimum degree, with the later ones that it is coupled to, fill-in included."""
    coupled, left, steps = pattern.copy(), np.ones(len(pattern), bool), []
    for _ in pattern:
        pivot = int(np.where(left, (coupled & left).sum(1), len(left) + 1).argmin())
        left[pivot] = False
        others = np.flatnonzero(coupled[pivot] & left)
        coupled[np.ix_(others, others)] = True
        steps.append((pivot, others))
    return steps


def _scalar(graph: Algebra, ref: int) -> Node:
    return graph.nodes[ref] if ref < ITEM else graph.collect(np.array([ref]), SCALAR)


def _row_groups(rows: np.ndarray) -> list[np.ndarray]:
    """Many rows are one loop, so that the code grows with the columns alone."""
    return [rows] if len(rows) >= LOOPED_ROWS else list(rows[:, None])


def _panels(steps: Steps) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each step, with the rows that it shares with the next few. One loop takes all these steps."""
    first = 0
    while first < len(steps):
        end = first + 1
        while end < min(first + PANEL, len(steps)):
            if set(steps[end - 1][1]) != {steps[end][0], *steps[end][1]}:
                break
            end += 1
        for pivot, others in steps[first:end]:
            yield pivot, others, steps[end - 1][1]
        first = end


def _eliminate(
    graph: Algebra, rows: Refs, added: Refs, steps: Steps, dtype: str
) -> dict[int, Node]:
    """Make an augmented matrix triangular, in place. Returns the inverse of each pivot."""
    scalar, inverses = partial(_scalar, graph), {}
    diagonal, columns = rows.diagonal().copy(), np.arange(len(rows), rows.shape[1])
    for pivot, others, shared in _panels(steps):
        value = graph.add(scalar(rows[pivot, pivot]), scalar(added[pivot]))
        floor = graph.constant(smallest_pivot(dtype), dtype)
        floor = graph.mul(floor, graph.absolute(scalar(diagonal[pivot])))
        value = graph.select(graph.lt(floor, graph.absolute(value)), value, floor)
        inverses[pivot] = graph.div(graph.like(value, 1), value)
        for own in (*np.setdiff1d(others, shared)[:, None], *_row_groups(shared)):
            extent = 1, len(own)
            factor = graph.mul(graph.collect(rows[own, pivot], extent), inverses[pivot])
            for column in (*others, *columns):
                old = graph.collect(rows[own, column], extent)
                new = graph.sub(old, graph.mul(factor, scalar(rows[pivot, column])))
                rows[own, column] = graph.refs(new, len(own))
    return inverses


def _solve(graph: Algebra, rows: Refs, added: Refs, pattern: np.ndarray, dtype: str) -> Refs:
    """Solve one system, given as its augmented matrix."""
    scalar, count, steps = partial(_scalar, graph), len(rows), elimination_order(pattern)
    inverses = _eliminate(graph, rows, added, steps, dtype)
    for pivot, others in reversed(steps):
        for column in range(count, rows.shape[1]):
            value = scalar(rows[pivot, column])
            for other in others[::-1]:
                known = graph.mul(scalar(rows[pivot, other]), scalar(rows[other, column]))
                value = graph.sub(value, known)
            rows[pivot, column] = graph.refs(graph.mul(value, inverses[pivot]), 1)[0]
    return rows[:, count:]
