"""The recursions of `backend/linear_algebra.py`, written out for a known tree or sparsity."""

from typing import Any

import numpy as np

from diffphys.backend.compiler.algebra import Algebra
from diffphys.backend.compiler.arrays import LEADING_ITEMS, elementwise
from diffphys.backend.compiler.graph import ITEM, SCALAR, Node, Refs
from diffphys.backend.linear_algebra import ancestors, smallest_pivot
from diffphys.backend.static_array import StaticArray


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


def solve_sparse(
    graph: Algebra, matrix: Refs, right: Refs, *, pattern: StaticArray, result: str
) -> Refs:
    each = (np.hstack([matrix[..., w], right[..., w]]) for w in range(matrix.shape[-1]))
    return np.stack([_solve(graph, rows, pattern.array, result) for rows in each], -1)


def elimination_order(pattern: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each pivot by minimum degree, with the later ones that it is coupled to, fill-in included."""
    coupled, left, steps = pattern.copy(), np.ones(len(pattern), bool), []
    for _ in pattern:
        pivot = int(np.where(left, (coupled & left).sum(1), len(left) + 1).argmin())
        left[pivot] = False
        others = np.flatnonzero(coupled[pivot] & left)
        coupled[np.ix_(others, others)] = True
        steps.append((pivot, others))
    return steps


def _solve(graph: Algebra, rows: Refs, pattern: np.ndarray, dtype: str) -> Refs:
    """Solve one system, given as its augmented matrix."""

    def scalar(ref: int) -> Node:
        return graph.nodes[ref] if ref < ITEM else graph.collect(np.array([ref]), SCALAR)

    count, steps, inverses = len(rows), elimination_order(pattern), {}
    diagonal, columns = rows.diagonal().copy(), np.arange(count, rows.shape[1])
    for pivot, others in steps:
        value, floor = scalar(rows[pivot, pivot]), graph.constant(smallest_pivot(dtype), dtype)
        floor = graph.mul(floor, graph.absolute(scalar(diagonal[pivot])))
        value = graph.select(graph.lt(floor, graph.absolute(value)), value, floor)
        inverses[pivot] = graph.div(graph.like(value, 1), value)
        # Many rows are one loop, so that the code grows with the columns alone.
        for own in [others] if len(others) >= LEADING_ITEMS else others[:, None]:
            extent = 1, len(own)
            factor = graph.mul(graph.collect(rows[own, pivot], extent), inverses[pivot])
            for column in (*others, *columns):
                old = graph.collect(rows[own, column], extent)
                new = graph.sub(old, graph.mul(factor, scalar(rows[pivot, column])))
                rows[own, column] = graph.refs(new, len(own))
    for pivot, others in reversed(steps):
        for column in columns:
            value = scalar(rows[pivot, column])
            for other in others[::-1]:
                known = graph.mul(scalar(rows[pivot, other]), scalar(rows[other, column]))
                value = graph.sub(value, known)
            rows[pivot, column] = graph.refs(graph.mul(value, inverses[pivot]), 1)[0]
    return rows[:, count:]
