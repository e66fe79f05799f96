"""Arrays as nodes: which axes become loops, and elementwise operations and reductions on them.

Short axes, such as the components of a vector, are unrolled, so that their zeros fold and their
values stay in registers. Long axes are the items of a node, so that code does not grow with them.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from diffphys.backend.compiler.graph import ITEM, SCALAR, Extent, Graph, Node, Refs

Shape = tuple[int, ...]
FEWEST_ITEMS = 4
"""A shorter loop is not worth keeping."""
LEADING_ITEMS = 7
"""The engine's arrays have their items first. A first axis of this length is taken for them."""
SMALL_ARRAY, LARGE_ARRAY = 18, 100
"""In an array of the first size a shorter axis is, too. In one of the second size, two axes are."""
LONGEST_UNROLLED = 12
LONG_ROW = 48
"""Rows of at least this length lie end to end, if it is a multiple of 8. Others are padded."""
MOST_UNROLLED = 150
"""The most nodes that one array is unrolled into."""
MOST_TERMS = 12
"""A longer reduction is taken in stages of `RADIX` terms."""
RADIX = 8


class Layout(NamedTuple):
    shape: Shape
    looped: Shape
    """The axes that make up the items, the outermost first."""
    extent: Extent

    @property
    def order(self) -> Shape:
        return (*(axis for axis in range(len(self.shape)) if axis not in self.looped), *self.looped)

    @property
    def items(self) -> int:
        return self.extent[0] * self.extent[1]


def choose_layout(graph: Graph, shape: Shape, operands: Sequence[Refs]) -> Layout:
    """Keep the loop that computes the largest operand, so that the two can fuse."""
    if math.prod(shape) < FEWEST_ITEMS:
        return Layout(shape, (), SCALAR)
    looped, items, source = [], FEWEST_ITEMS - 1, SCALAR
    for refs in operands:
        axes, extent = looped_axes(graph, refs)
        if (count := math.prod(shape[axis] for axis in axes)) > items:
            looped, items, source = axes, count, extent
    rest = [axis for axis, size in enumerate(shape) if size > 1 and axis not in looped]
    added = [axis for axis in rest if shape[axis] > LONGEST_UNROLLED]
    if not looped and not added:
        added = _item_axes(shape, rest)
    elif not looped and 0 not in added and shape[0] >= LEADING_ITEMS:
        added.insert(0, 0)
    rest = [axis for axis in rest if axis not in added]
    while math.prod(shape[axis] for axis in rest) > MOST_UNROLLED:
        added.append(rest.pop(0))
    if not added and (not looped or items == source[0] * source[1]):
        return Layout(shape, tuple(looped), source)
    added.sort(key=shape.__getitem__)
    looped = looped + added if added and shape[added[-1]] > items else added + looped
    items, columns = math.prod(shape[axis] for axis in looped), shape[looped[-1]]
    is_padded = columns > LONGEST_UNROLLED and (columns % 8 or columns < LONG_ROW)
    extent = (items // columns, columns) if is_padded else (1, items)
    return Layout(shape, tuple(looped), extent)


def _item_axes(shape: Shape, axes: list[int]) -> list[int]:
    """The leading axes that are taken for items, in an array that no loop has computed."""
    size = math.prod(shape)
    if shape[axes[0]] >= LEADING_ITEMS or (shape[0] >= FEWEST_ITEMS and size >= SMALL_ARRAY):
        return axes[:1]
    two = axes[:2] if size > LARGE_ARRAY else []
    return two if math.prod(shape[axis] for axis in two) >= FEWEST_ITEMS else []


def looped_axes(graph: Graph, refs: Refs) -> tuple[list[int], Extent]:
    """The axes along which an array runs through the items of one node, and that node's extent."""
    first = refs.item(0)
    node = graph.nodes[first % ITEM]
    if first < ITEM or node.id in graph.flat or node.op == "constant":
        return [], SCALAR
    strides, step = {}, 1
    for axis in reversed(range(refs.ndim)):
        if refs.shape[axis] > 1:
            stride = refs.item(step) - first
            if stride and stride % ITEM == 0:
                strides[axis] = abs(stride)
        step *= refs.shape[axis]
    axes = sorted(strides, key=strides.__getitem__, reverse=True)
    if len(axes) == 2 and refs.shape[axes[1]] == 6 and node.extent[0] == 1:
        return axes[:1], SCALAR  # twists that were cut from a flat vector
    return axes, node.extent


def split(graph: Graph, refs: Refs, layout: Layout) -> list[Node]:
    """A node for each place along the unrolled axes."""
    nodes = graph.nodes
    if refs.shape != layout.shape:
        refs = np.broadcast_to(refs, layout.shape)
    if not layout.looped:
        return [
            nodes[ref] if ref < ITEM else graph.collect(np.array([ref]), SCALAR)
            for ref in refs.ravel().tolist()
        ]
    rows = refs.transpose(layout.order).reshape(-1, layout.items)
    whole = (rows - rows[:, :1] == ITEM * np.arange(layout.items)).all(1).tolist()
    found: list[Node] = []
    for place, first in enumerate(rows[:, 0].tolist()):
        node = nodes[first % ITEM]
        direct = whole[place] and node.extent == layout.extent
        found.append(node if direct else graph.collect(rows[place], layout.extent))
    return found


def join(graph: Graph, nodes: Sequence[Node], layout: Layout) -> Refs:
    """The inverse of `split`."""
    if not layout.looped:
        refs = [graph.refs(node, 1)[0] if node.op == "view" else node.id for node in nodes]
        return np.array(refs, np.int64).reshape(layout.shape)
    ids = np.array([node.id for node in nodes], np.int64)
    rows = ids[:, None] + ITEM * np.arange(1, layout.items + 1)
    for place, node in enumerate(nodes):
        if node.op == "view" or node.extent == SCALAR:
            rows[place] = graph.refs(node, layout.items)
    order = layout.order
    return rows.reshape([layout.shape[axis] for axis in order]).transpose(np.argsort(order))


def elementwise(graph: Graph, function: Callable[..., Node], *operands: Refs) -> Refs:
    """Apply a function of nodes to arrays of one rank, or of rank 0, with broadcasting."""
    shape = operands[0].shape
    if any(refs.shape != shape for refs in operands):
        shape = np.broadcast_shapes(*(refs.shape for refs in operands))
    if 0 in shape:
        return np.zeros(shape, np.int64)
    layout = choose_layout(graph, shape, operands)
    columns = [split(graph, refs, layout) for refs in operands]
    return join(graph, list(map(function, *columns)), layout)


def terms_of(refs: Refs, axes: Sequence[int]) -> Refs:
    """The array with these axes merged into a new first one."""
    kept = [axis for axis in range(refs.ndim) if axis not in axes]
    count = math.prod(refs.shape[axis] for axis in axes)
    return refs.transpose(*axes, *kept).reshape(count, *(refs.shape[axis] for axis in kept))


def unstack(refs: Refs) -> list[Refs]:
    return [refs[row, ...] for row in range(len(refs))]


def reduce_terms(graph: Graph, combine: Callable[[Node, Node], Node], terms: Refs) -> Refs:
    """Reduce a non-empty first axis, in an order that does not depend on the SIMD width."""

    def all_of(*nodes: Node) -> Node:
        return reduce(combine, nodes)

    leftovers = []
    while len(terms) > MOST_TERMS:
        radix = min(RADIX, len(terms) // FEWEST_ITEMS)
        whole = len(terms) - len(terms) % radix
        leftovers += unstack(terms[whole:])
        terms = elementwise(graph, all_of, *np.split(terms[:whole], radix))
    return elementwise(graph, all_of, *unstack(terms), *leftovers)
