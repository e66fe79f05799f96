"""Gathers and scatters, all reduced to taking and putting rows of a table.

Every index that reaches memory is clamped here, whatever the jaxpr promised about it.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from jax.lax import GatherScatterMode

from diffphys.backend.compiler.algebra import Algebra
from diffphys.backend.compiler.arrays import (
    MOST_TERMS,
    Shape,
    choose_layout,
    elementwise,
    join,
    reduce_terms,
    split,
    unstack,
)
from diffphys.backend.compiler.graph import BOOL, INDEX, ITEM, Node, Refs
from diffphys.backend.static_scatter import by_target

Combine = Callable[[Node, Node], Node]
FEW_ROWS = 4
"""A table of up to so many rows is indexed by selects, which are quicker than memory."""
MOST_COLUMNS = 48
"""A wider table is flattened, and not indexed column by column."""


def take(graph: Algebra, table: Refs, index: Refs) -> Refs:
    """`table[index]` for a table of two axes."""
    rows, columns = table.shape
    if (known := graph.values(index)) is not None:
        return table[known.clip(0, rows - 1)]
    if rows <= FEW_ROWS:

        def choose(at: Node, *options: Node) -> Node:
            chosen = options[0]
            for row, option in enumerate(options[1:], 1):
                chosen = graph.select(graph.le(graph.like(at, row), at), option, chosen)
            return chosen

        options = unstack(table.reshape(rows, *[1] * index.ndim, columns))
        return elementwise(graph, choose, index[..., None], *options)
    if columns > MOST_COLUMNS:
        return take(graph, table.reshape(-1, 1), _flattened(graph, index, columns))[..., 0]

    layout = choose_layout(graph, index.shape, [index])
    places = [_clamped(graph, at, rows - 1) for at in split(graph, index, layout)]
    taken = []
    for column in table.T:
        source = graph.collect(column, (1, rows))
        if source.size == 1:
            nodes = [source] * len(places)
        else:
            source = graph.stored(source, (1, rows))
            nodes = [
                graph.pure("gather", source.dtype, (source, i), None, i.extent) for i in places
            ]
        taken.append(join(graph, nodes, layout))
    return np.stack(taken, -1)


def put(graph: Algebra, table: Refs, index: Refs, updates: Refs, how: str, row: Shape = ()) -> Refs:
    """The table with each row of `updates` combined into the row that the flat `index` names.

    `how` is "set", "add", "mul", "minimum" or "maximum". An index past the end drops its update.
    `row` is the shape that a row had before it was flattened, whose short axes stay unrolled.
    """
    rows, columns = table.shape
    combine: Combine = (lambda _, new: new) if how == "set" else getattr(graph, how)
    if (known := graph.values(index)) is not None:
        kept = np.flatnonzero((known >= 0) & (known < rows))
        if how == "set":
            table = table.copy()
            table[known[kept]] = updates[kept]
            return table
        sources = by_target(kept, known[kept], rows)
        if len(sources) <= MOST_TERMS or sources.size <= 2 * len(kept):
            neutral = graph.constant(identity(how, dtype_of(graph, table)), dtype_of(graph, table))
            terms = np.where(sources[..., None] >= 0, updates[sources], neutral.id)
            terms = np.concatenate([table[None], terms]).reshape(-1, rows, *(row or (columns,)))
            return reduce_terms(graph, combine, terms).reshape(rows, columns)
    elif rows * len(index) <= FEW_ROWS**2:

        def update(old: Node, own: Node, at: Node, new: Node) -> Node:
            return graph.select(graph.eq(own, at), combine(old, new), old)

        numbers = graph.literal(np.arange(rows, dtype=INDEX)[:, None])
        for at, new in zip(unstack(index), updates, strict=True):
            table = elementwise(graph, update, table, numbers, at, new[None])
        return table
    elif rows <= FEW_ROWS and how != "set":  # a scatter would wait for each update of a row
        neutral = graph.constant(identity(how, dtype_of(graph, table)), dtype_of(graph, table))

        def own_update(own: Node, at: Node, new: Node) -> Node:
            return graph.select(graph.eq(own, at), new, neutral)

        numbers = graph.literal(np.arange(rows, dtype=INDEX)[None, :, None])
        terms = elementwise(graph, own_update, numbers, index[:, None, None], updates[:, None])
        return elementwise(graph, combine, table, reduce_terms(graph, combine, terms))
    if columns > MOST_COLUMNS:
        index = elementwise(graph, lambda at: _clamped(graph, at, rows), index)
        flat = _flattened(graph, index, columns).ravel()
        result = _scatter(graph, table.ravel(), flat, updates.ravel(), how)
        graph.flat.add(result[0] % ITEM)
        return result.reshape(table.shape)
    pairs = zip(table.T, updates.T, strict=True)
    return np.stack([_scatter(graph, old, index, new, how) for old, new in pairs], -1)


def identity(how: str, dtype: str) -> Any:
    """The number that changes nothing when it is combined with another."""
    if how in ("minimum", "maximum") and dtype != BOOL:
        low, high = (
            (-np.inf, np.inf) if dtype[0] == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        return high if how == "minimum" else low
    return np.array({"mul": 1, "minimum": 1, "and_": -1}.get(how, 0)).astype(dtype)


def _scatter(graph: Algebra, old: Refs, index: Refs, new: Refs, how: str) -> Refs:
    """Updates that are dropped go to a spare item after the last."""
    rows, extent = len(old), (1, len(index))
    target = graph.variable(dtype_of(graph, old), (1, rows + 1))
    start = graph.statement("assign", (graph.collect(old, (1, rows)),), target, (1, rows))
    at = _clamped(graph, graph.collect(index, extent), rows)
    done = graph.statement(
        "scatter", (at, graph.collect(new, extent), start), (target, how), extent
    )
    return graph.refs(graph.variable(target.dtype, target.extent, done, target), rows + 1)[:rows]


def dtype_of(graph: Algebra, refs: Refs) -> str:
    return graph.nodes[refs.item(0) % ITEM].dtype


def _clamped(graph: Algebra, index: Node, last: int) -> Node:
    """A negative index is taken as a very large one."""
    unsigned = graph.bitcast(index, "u4")
    return graph.bitcast(graph.minimum(unsigned, graph.like(unsigned, last)), INDEX)


def _flattened(graph: Algebra, index: Refs, columns: int) -> Refs:
    first = elementwise(graph, lambda at: graph.mul(at, graph.like(at, columns)), index)
    offsets = np.arange(columns, dtype=INDEX).reshape(*[1] * index.ndim, columns)
    return elementwise(graph, graph.add, first[..., None], graph.literal(offsets))


class Windows(NamedTuple):
    """Slices of an array that start at computed places, as rows of a table."""

    order: list[int]
    """The array's axes, with those that have a computed start first."""
    table: Refs
    rows: Refs
    """Those of the table. Their axes are the starts', and then the window's own along `order`."""
    inside: Refs
    """Whether each window lay within the array before it was moved there."""


def _windows(graph: Algebra, operand: Refs, starts: dict[int, Refs], sizes: Shape) -> Windows:
    moving = sorted(starts)
    order = moving + [axis for axis in range(operand.ndim) if axis not in starts]
    lengths = [operand.shape[axis] for axis in moving]
    strides = [math.prod(lengths[place + 1 :]) for place in range(len(moving))]
    lasts = [operand.shape[axis] - sizes[axis] for axis in moving]

    def moved(start: Node, last: int) -> Node:
        return graph.clamp(graph.like(start, 0), start, graph.like(start, last))

    def first_row(*each: Node) -> Node:
        row = graph.constant(0, INDEX)
        for start, last, stride in zip(each, lasts, strides, strict=True):
            start = graph.convert(moved(start, last), INDEX)
            row = graph.add(row, graph.mul(start, graph.like(row, stride)))
        return row

    def inside(*each: Node) -> Node:
        pairs = zip(each, lasts, strict=True)
        return reduce(graph.and_, (graph.eq(start, moved(start, last)) for start, last in pairs))

    given = [starts[axis] for axis in moving]
    window = np.tensordot(strides, np.indices([sizes[axis] for axis in moving]), 1).astype(INDEX)
    first = elementwise(graph, first_row, *given)
    offsets = graph.literal(window).reshape((1,) * first.ndim + window.shape)
    index = elementwise(graph, graph.add, first.reshape(first.shape + (1,) * window.ndim), offsets)
    table = operand.transpose(order).reshape(math.prod(lengths), -1)
    return Windows(order, table, index, elementwise(graph, inside, *given))


def _starts(
    graph: Algebra, indices: Refs, axes: Sequence[int], batching: Sequence[tuple[int, int]]
) -> dict[int, Refs]:
    """For each axis of the operand that has one, where each window starts."""
    batch = indices.shape[:-1]
    starts = {axis: indices[..., place] for place, axis in enumerate(axes)}
    for axis, own in batching:
        starts[axis] = graph.literal(np.indices(batch, INDEX)[own])
    return starts or {0: graph.literal(np.zeros(batch, INDEX))}


def _read(
    graph: Algebra, operand: Refs, starts: dict[int, Refs], sizes: Shape
) -> tuple[Refs, Refs]:
    """The windows, with the axes of the starts and then the operand's, and which were inside."""
    cut = tuple(slice(None if axis in starts else size) for axis, size in enumerate(sizes))
    order, table, index, inside = _windows(graph, operand[cut], starts, sizes)
    taken = take(graph, table, index).reshape(inside.shape + tuple(sizes[a] for a in order))
    return taken.transpose(*range(inside.ndim), *(inside.ndim + np.argsort(order))), inside


def _write(
    graph: Algebra, operand: Refs, starts: dict[int, Refs], updates: Refs, how: str, drop: bool
) -> Refs:
    """`updates` has the axes of the starts, and then the operand's."""
    rank = updates.ndim - operand.ndim
    sizes = updates.shape[rank:]
    cut = tuple(slice(None if axis in starts else size) for axis, size in enumerate(sizes))
    order, table, index, inside = _windows(graph, operand[cut], starts, sizes)
    if drop:
        past = graph.constant(len(table), INDEX)
        inside = inside.reshape(inside.shape + (1,) * len(starts))
        index = elementwise(graph, partial(graph.select, no=past), inside, index)
    rows = updates.transpose(*range(rank), *(rank + axis for axis in order))
    table = put(graph, table, index.ravel(), rows.reshape(index.size, -1), how)
    result = operand.copy()
    result[cut] = table.reshape(operand[cut].transpose(order).shape).transpose(np.argsort(order))
    return result


def gather(
    graph: Algebra,
    operand: Refs,
    indices: Refs,
    *,
    dimension_numbers: Any,
    slice_sizes: Shape,
    mode: GatherScatterMode,
    fill_value: Any,
    **_: Any,
) -> Refs:
    numbers = dimension_numbers
    batching = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    starts = _starts(graph, indices, numbers.start_index_map, list(batching))
    taken, inside = _read(graph, operand, starts, slice_sizes)
    if mode == GatherScatterMode.FILL_OR_DROP:
        filler = graph.constant(fill_value, dtype_of(graph, operand))
        flags = inside.reshape(inside.shape + (1,) * operand.ndim)
        taken = elementwise(graph, partial(graph.select, no=filler), flags, taken)
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    taken = taken.squeeze(tuple(inside.ndim + axis for axis in dropped))
    return np.moveaxis(taken, range(inside.ndim, taken.ndim), numbers.offset_dims)


def scatter(
    how: str,
    graph: Algebra,
    operand: Refs,
    indices: Refs,
    updates: Refs,
    *,
    dimension_numbers: Any,
    mode: GatherScatterMode,
    **_: Any,
) -> Refs:
    if not updates.size:
        return operand
    numbers, rank = dimension_numbers, indices.ndim - 1
    batching = zip(
        numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True
    )
    starts = _starts(graph, indices, numbers.scatter_dims_to_operand_dims, list(batching))
    updates = np.moveaxis(updates, numbers.update_window_dims, range(rank, updates.ndim))
    inserted = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    updates = np.expand_dims(updates, tuple(rank + axis for axis in inserted))
    return _write(graph, operand, starts, updates, how, drop=mode != GatherScatterMode.CLIP)


def dynamic_slice(
    graph: Algebra, operand: Refs, *starts: Refs, slice_sizes: Shape, **_: Any
) -> Refs:
    moving = _moving(operand, starts, slice_sizes)
    return _read(graph, operand, moving, slice_sizes)[0] if moving else operand


def dynamic_update_slice(
    graph: Algebra, operand: Refs, update: Refs, *starts: Refs, **_: Any
) -> Refs:
    if not update.size:
        return operand
    moving = _moving(operand, starts, update.shape)
    return _write(graph, operand, moving, update, "set", drop=False) if moving else update


def _moving(operand: Refs, starts: Sequence[Refs], sizes: Shape) -> dict[int, Refs]:
    return {axis: start for axis, start in enumerate(starts) if sizes[axis] < operand.shape[axis]}
