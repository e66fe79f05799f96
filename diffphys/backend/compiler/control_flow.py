"""Loops and branches.

Worlds that share a SIMD register can take different branches and leave a loop at different times.
A region runs if any of them needs it, and its results are kept only for those that do.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from diffphys.backend.compiler.algebra import Algebra
from diffphys.backend.compiler.arrays import Layout, choose_layout, join, split
from diffphys.backend.compiler.graph import INDEX, ITEM, SCALAR, Extent, Node, Refs, Region

Body = Callable[[list[Refs]], list[Refs]]


class Loop(NamedTuple):
    """The attribute of a loop statement. The body repeats while `going` holds in any world."""

    body: Region
    going: Node
    starts: list[Node]
    """The statements that give the carried variables their first values."""
    length: int | None
    """The number of iterations, if it is known."""


class _LoopBuilder:
    def __init__(self, graph: Algebra, length: int | None = None) -> None:
        self.graph, self.body, self.length = graph, Region(graph.region, loop=True), length
        self.starts: list[Node] = []

    def carry(self, first: Node, extent: Extent = SCALAR, uniform: bool = False) -> Node:
        graph = self.graph
        variable = graph.variable(first.dtype, extent)
        variable.region, variable.uniform = self.body, uniform
        self.starts.append(graph.statement("assign", (first,), variable, extent))
        graph.needs[variable] = self.starts[-1:]
        return variable

    def carry_all(self, arrays: Sequence[Refs]) -> list[tuple[Layout, list[Node]]]:
        carried = []
        for refs in arrays:
            layout = _layout(self.graph, [refs])
            firsts = split(self.graph, refs, layout)
            carried.append((layout, [self.carry(first, layout.extent) for first in firsts]))
        return carried

    def update(self, variable: Node, value: Node) -> None:
        """The new value takes effect when the iteration ends."""
        if value is not variable:
            statement = self.graph.statement("update", (value,), variable, variable.extent)
            self.graph.needs[variable] = [*self.graph.needs[variable], statement]

    def close(
        self, going: Node, carried: list[tuple[Layout, list[Node]]]
    ) -> tuple[Node, list[Refs]]:
        """The loop's statement, and the carried arrays as they are after it."""
        graph = self.graph
        loop = graph.statement("loop", (), Loop(self.body, going, self.starts, self.length))
        graph.needs[loop] = [going]

        def last(variable: Node) -> Node:
            start, *updates = graph.needs[variable]
            return _after(graph, loop, variable, [variable]) if updates else start.args[0]

        return loop, [join(graph, list(map(last, own)), layout) for layout, own in carried]


def while_loop(graph: Algebra, condition: Body, body: Body, start: list[Refs]) -> list[Refs]:
    def holds(carry: list[Refs]) -> Node:
        return graph.and_(graph.active, graph.collect(condition(carry)[0].ravel(), SCALAR))

    loop = _LoopBuilder(graph)
    going, carried = loop.carry(holds(start)), loop.carry_all(start)
    with graph.inside(loop.body, going):
        results = body([join(graph, own, layout) for layout, own in carried])
        for (layout, own), refs in zip(carried, results, strict=True):
            for variable, new in zip(own, split(graph, refs, layout), strict=True):
                loop.update(variable, graph.select(going, new, variable))
        loop.update(going, holds(results))
    return loop.close(going, carried)[1]


def scan(
    graph: Algebra,
    body: Body,
    start: list[Refs],
    xs: list[Refs],
    length: int,
    reverse: bool,
    count: Refs | None = None,
) -> list[Refs]:
    """The last carry and the stacked outputs, for a length of at least 1.

    With a `count`, the loop ends once every world has had that many iterations.
    """
    if length == 1:
        results = body(start + [rows[0, ...] for rows in xs])
        return results[: len(start)] + [refs[None] for refs in results[len(start) :]]
    loop = _LoopBuilder(graph, length if count is None else None)
    first, step, end = (length - 1, -1, -1) if reverse else (0, 1, length)
    counter = loop.carry(graph.constant(first, INDEX), uniform=True)

    def continues(number: Node) -> Node:
        if count is None:
            return graph.ne(number, graph.like(number, end))
        return graph.and_(outer, reduce(graph.or_, (graph.lt(number, own) for own in counts)))

    outer = graph.active
    counts = [] if count is None else split(graph, count, Layout(count.shape, (), SCALAR))
    going = loop.carry(continues(graph.constant(first, INDEX)), uniform=count is None)
    carried = loop.carry_all(start)
    with graph.inside(loop.body, graph.active):
        carry = [join(graph, own, layout) for layout, own in carried]
        results = body(carry + [_row(graph, rows, counter) for rows in xs])
        for (layout, own), refs in zip(carried, results, strict=False):
            for variable, new in zip(own, split(graph, refs, layout), strict=True):
                loop.update(variable, new)
        layouts = [_layout(graph, [refs]) for refs in results[len(start) :]]
        ys = [split(graph, *pair) for pair in zip(results[len(start) :], layouts, strict=True)]
        writes = {}
        for node in dict.fromkeys(node for nodes in ys for node in nodes):
            if node.region is loop.body:
                stack = graph.variable(node.dtype, _stacked(node.extent, length))
                writes[node] = graph.statement("assign_row", (node, counter), stack, node.extent)
        following = graph.add(counter, graph.like(counter, step))
        loop.update(counter, following)
        loop.update(going, continues(following))
    statement, final = loop.close(going, carried)
    stacks = {n: _after(graph, statement, w.attribute, [w]) for n, w in writes.items()}

    def stacked(nodes: list[Node], layout: Layout) -> Refs:
        rows = np.empty((length, len(nodes), layout.items), np.int64)
        for place, node in enumerate(nodes):
            if node in stacks:
                rows[:, place] = graph.refs(stacks[node], length * node.size).reshape(length, -1)
            else:
                rows[:, place] = graph.refs(node, layout.items)
        rows = rows.reshape(length, *(layout.shape[axis] for axis in layout.order))
        return rows.transpose(0, *(1 + np.argsort(layout.order)))

    return final + list(map(stacked, ys, layouts))


def switch(
    graph: Algebra, index: Refs, branches: Sequence[Body], operands: list[Refs]
) -> list[Refs]:
    which = graph.collect(index.ravel(), SCALAR)
    which = graph.clamp(graph.like(which, 0), which, graph.like(which, len(branches) - 1))
    if which.value is not None:
        return branches[which.value](operands)
    chosen = [graph.eq(which, graph.like(which, number)) for number in range(len(branches))]
    masks = [graph.stored(graph.and_(graph.active, flag), SCALAR) for flag in chosen]
    regions, results = [Region(graph.region) for _ in branches], []
    for branch, region, mask in zip(branches, regions, masks, strict=True):
        with graph.inside(region, mask):
            results.append(branch(operands))

    layouts = [_layout(graph, options) for options in zip(*results, strict=True)]
    values = []
    for arrays, region, mask in zip(results, regions, masks, strict=True):
        with graph.inside(region, mask):
            values.append([split(graph, *pair) for pair in zip(arrays, layouts, strict=True)])
    statement = graph.statement("switch", tuple(masks), regions)
    variables: dict[Any, Node] = {}

    def merged(options: tuple[Node, ...]) -> Node:
        each = zip(options, regions, masks, strict=True)
        defined = [own for own in each if not graph.is_undefined(own[0])]
        first = defined[0][0] if defined else options[0]
        if all(option is first for option, *_ in defined) and first.region.encloses(graph.region):
            return first
        if options not in variables:
            extent = max(option.extent for option in options)
            variable = variables[options] = graph.variable(first.dtype, extent, statement)
            writes = graph.needs[variable] = []
            for option, region, mask in defined:
                with graph.inside(region, mask):
                    args = (option, mask) if writes and not which.uniform else (option,)
                    writes.append(graph.statement("assign", args, variable, extent))
        return variables[options]

    return [
        join(graph, [merged(options) for options in zip(*arrays, strict=True)], layout)
        for layout, *arrays in zip(layouts, *values, strict=True)
    ]


def _layout(graph: Algebra, arrays: Sequence[Refs]) -> Layout:
    return choose_layout(graph, arrays[0].shape, arrays)


def _after(graph: Algebra, statement: Node, variable: Node, needs: list[Node]) -> Node:
    node = graph.variable(variable.dtype, variable.extent, statement, variable)
    graph.needs[node] = needs
    return node


def _stacked(extent: Extent, length: int) -> Extent:
    return (1, length) if extent == SCALAR else (length * extent[0], extent[1])


def _row(graph: Algebra, rows: Refs, counter: Node) -> Refs:
    """`rows[counter]`. A part that is the same in all rows stays as it is."""
    if not rows.size:
        return rows[0, ...]
    length, layout = len(rows), _layout(graph, [rows[0, ...]])
    if layout.looped and rows.item(0) % ITEM not in graph.flat:
        columns = graph.nodes[rows.item(0) % ITEM].extent[1]
        if columns > 1 and layout.items % columns == 0:
            layout = layout._replace(extent=(layout.items // columns, columns))
    series = rows.transpose(0, *(1 + axis for axis in layout.order)).reshape(
        length, -1, layout.items
    )
    nodes = []
    for own in series.swapaxes(0, 1):
        if (own == own[0]).all():
            nodes.append(graph.collect(own[0], layout.extent))
            continue
        extent = layout.extent
        if (own == own[:, :1]).all():
            own, extent = own[:, :1], SCALAR
        whole = _stacked(extent, length)
        source = graph.nodes[own.item(0) % ITEM]
        if extent[0] == 1 and source.extent == (1, own.size):  # rows can lie end to end
            whole = source.extent
        source = graph.stored(graph.collect(own.ravel(), whole), whole)
        nodes.append(graph.pure("row", source.dtype, (source, counter), None, extent))
    return join(graph, nodes, layout)
