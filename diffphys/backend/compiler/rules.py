"""How each primitive without a jaxpr of its own becomes nodes.

A rule takes the graph, the arrays of references, and the primitive's parameters.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from diffphys.backend.compiler import elementary, indexing, linear_algebra
from diffphys.backend.compiler.algebra import Algebra
from diffphys.backend.compiler.arrays import (
    MOST_TERMS,
    Shape,
    elementwise,
    looped_axes,
    reduce_terms,
    terms_of,
    unstack,
)
from diffphys.backend.compiler.graph import BOOL, INDEX, SCALAR, Node, Refs

Rule = Callable[..., Any]
"""It also gets `result`, the type code of its first result."""


def _on_nodes(function: Callable[..., Node]) -> Rule:
    def rule(graph: Algebra, *operands: Refs, **_: Any) -> Refs:
        return elementwise(graph, partial(function, graph), *operands)

    return rule


def _on_refs(function: Callable[..., Any], *names: str) -> Rule:
    """A rule that only moves references, given the parameters of these names."""

    def rule(_: Algebra, *operands: Refs, **params: Any) -> Any:
        return function(*operands, *(params[name] for name in names))

    return rule


def _float_function(op: str, graph: Algebra, a: Node) -> Node:
    return graph.apply(op, a.dtype, a)


def _mul(graph: Algebra, a: Refs, b: Refs, *, result: str, **_: Any) -> Refs:
    def multiply(x: Node, y: Node) -> Node:
        return graph.mul(graph.convert(x, result), graph.convert(y, result))

    return elementwise(graph, multiply, a, b)


def _integer_pow(graph: Algebra, a: Refs, *, y: int, **_: Any) -> Refs:
    def power(x: Node) -> Node:
        result = one = graph.like(x, 1)
        for bit in f"{abs(y):b}"[::-1]:
            result, x = graph.mul(result, x) if bit == "1" else result, graph.mul(x, x)
        return result if y >= 0 else graph.div(one, result)

    return elementwise(graph, power, a)


def _select_n(graph: Algebra, which: Node, *cases: Node) -> Node:
    if which.dtype == BOOL:
        return graph.select(which, cases[-1], cases[0])
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = graph.select(graph.le(graph.like(which, number), which), case, chosen)
    return chosen


def _round(graph: Algebra, a: Refs, *, rounding_method: int, **_: Any) -> Refs:
    op = "roundeven" if rounding_method else "round"
    return elementwise(graph, partial(_float_function, op, graph), a)


def _convert(graph: Algebra, a: Refs, *, result: str, **_: Any) -> Refs:
    if indexing.dtype_of(graph, a) == result:
        return a
    return elementwise(graph, partial(graph.convert, dtype=result), a)


def _bitcast(graph: Algebra, a: Refs, *, result: str, **_: Any) -> Refs:
    return elementwise(graph, partial(graph.bitcast, dtype=result), a)


def _reduce(
    how: str, graph: Algebra, a: Refs, *, axes: Sequence[int], result: str, **_: Any
) -> Refs:
    terms = terms_of(a, axes)
    if not len(terms):
        return graph.literal(np.full(terms.shape[1:], indexing.identity(how, result), result))
    return reduce_terms(graph, getattr(graph, how), terms)


def _any_world(graph: Algebra, flags: Refs, **_: Any) -> Refs:
    """A kernel's branches are taken world by world, so this looks at one world alone."""
    return _reduce("or_", graph, flags, axes=range(flags.ndim), result=BOOL)


def _sum_of_products(graph: Algebra, a: Refs, b: Refs, axes: Sequence[int], result: str) -> Refs:
    a, b = np.broadcast_arrays(a, b)
    left, right = terms_of(a, axes), terms_of(b, axes)
    if not 0 < len(left) <= MOST_TERMS or any(
        axis in axes for refs in (a, b) for axis in looped_axes(graph, refs)[0]
    ):
        return _reduce("add", graph, elementwise(graph, graph.mul, a, b), axes=axes, result=result)

    def dot(*factors: Node) -> Node:
        terms = list(map(graph.mul, factors[: len(left)], factors[len(left) :]))
        if len(terms) == 6 and terms[0].extent == SCALAR:  # two chains have half the latency
            terms = [reduce(graph.add, terms[:3]), reduce(graph.add, terms[3:])]
        return reduce(graph.add, terms)

    return elementwise(graph, dot, *unstack(left), *unstack(right))


def _product(graph: Algebra, a: Refs, b: Refs, *, shape: Shape, result: str) -> Refs:
    axes = [i for i, size in enumerate(shape) if size == 1 and a.shape[i] * b.shape[i] != 1]
    if not axes:
        return np.broadcast_to(elementwise(graph, graph.mul, a, b), shape)
    sums = _sum_of_products(graph, a, b, axes, result)
    return np.broadcast_to(np.expand_dims(sums, axes), shape)


def _dot_general(
    graph: Algebra, a: Refs, b: Refs, *, dimension_numbers: Any, result: str, **_: Any
) -> Refs:
    def arranged(refs: Refs, summed: Shape, batch: Shape) -> Refs:
        refs = _convert(graph, refs, result=result) if refs.size else refs
        free = [axis for axis in range(refs.ndim) if axis not in (*summed, *batch)]
        return refs.transpose((*summed, *batch, *free))

    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    a, b = arranged(a, a_summed, a_batch), arranged(b, b_summed, b_batch)
    shared = len(a_summed) + len(a_batch)
    a, b = (
        a.reshape(a.shape + (1,) * (b.ndim - shared)),
        np.expand_dims(b, (*range(shared, a.ndim),)),
    )
    return _sum_of_products(graph, a, b, range(len(a_summed)), result)


def _cross(graph: Algebra, a: Refs, b: Refs, **_: Any) -> Refs:
    def component(ay: Node, bz: Node, az: Node, by: Node) -> Node:
        return graph.sub(graph.mul(ay, bz), graph.mul(az, by))

    y, z = [1, 2, 0], [2, 0, 1]
    return elementwise(graph, component, a[..., y, :], b[..., z, :], a[..., z, :], b[..., y, :])


def _route(graph: Algebra, rows: Refs, *, ends: Any, count: int, axis: int, result: str) -> Refs:
    sources, targets = ends.array
    rows = np.moveaxis(rows, axis, 0)
    sums = np.full((count, *rows.shape[1:]), graph.constant(0, result).id)
    if len(targets):
        how = "set" if np.bincount(targets).max() == 1 else "add"
        index, terms = graph.literal(targets.astype(INDEX)), rows[sources].reshape(len(sources), -1)
        flat = indexing.put(graph, sums.reshape(count, -1), index, terms, how, sums.shape[1:])
        sums = flat.reshape(sums.shape)
    return np.moveaxis(sums, 0, axis)


def _broadcast_in_dim(a: Refs, shape: Shape, axes: Shape) -> Refs:
    sizes = [1] * len(shape)
    for axis, size in zip(axes, a.shape, strict=True):
        sizes[axis] = size
    a = a.reshape(sizes)
    return a if a.shape == shape else np.broadcast_to(a, shape)


def _slice(a: Refs, starts: Shape, limits: Shape, strides: Shape | None) -> Refs:
    return np.asarray(a[tuple(map(slice, starts, limits, strides or [1] * a.ndim))])


def _pad(a: Refs, filler: Refs, config: Sequence[tuple[int, int, int]]) -> Refs:
    for axis, (low, high, interior) in enumerate(config):
        count = a.shape[axis]
        places = low + np.arange(count) * (interior + 1)
        size = low + count + max(count - 1, 0) * interior + high
        kept = (places >= 0) & (places < size)
        padded = np.full((*a.shape[:axis], size, *a.shape[axis + 1 :]), filler)
        padded.swapaxes(0, axis)[places[kept]] = a.swapaxes(0, axis)[kept]
        a = padded
    return a


def _iota(graph: Algebra, *, shape: Shape, dimension: int, result: str, **_: Any) -> Refs:
    numbers = graph.literal(np.arange(shape[dimension], dtype=result))
    return _broadcast_in_dim(numbers, shape, (dimension,))


def _empty(graph: Algebra, *, shape: Shape = (), result: str, **_: Any) -> Refs:
    return np.full(shape, graph.constant(0, result).id)


def _undefined(graph: Algebra, *, result: str, **_: Any) -> Refs:
    return np.array(graph.undefined(result).id)


def _scatter_sub(
    graph: Algebra, operand: Refs, indices: Refs, updates: Refs, **params: Any
) -> Refs:
    negated = elementwise(graph, graph.neg, updates)
    return indexing.scatter("add", graph, operand, indices, negated, **params)


_ON_NODES: dict[str, Callable[..., Node]] = {
    "abs": Algebra.absolute,
    "add": Algebra.add,
    "add_any": Algebra.add,
    "and": Algebra.and_,
    "clamp": Algebra.clamp,
    "div": Algebra.div,
    "eq": Algebra.eq,
    "ge": lambda graph, a, b: graph.le(b, a),
    "gt": lambda graph, a, b: graph.lt(b, a),
    "le": Algebra.le,
    "lt": Algebra.lt,
    "max": Algebra.maximum,
    "min": Algebra.minimum,
    "ne": Algebra.ne,
    "neg": Algebra.neg,
    "not": Algebra.not_,
    "or": Algebra.or_,
    "rem": Algebra.rem,
    "rsqrt": lambda graph, a: graph.div(graph.like(a, 1), _float_function("sqrt", graph, a)),
    "select_n": _select_n,
    "shift_left": lambda graph, a, n: graph.shift("shift_left", a, n),
    "shift_right_arithmetic": lambda graph, a, n: graph.shift("shift_right", a, n, signed=True),
    "shift_right_logical": lambda graph, a, n: graph.shift("shift_right", a, n),
    "square": lambda graph, a: graph.mul(a, a),
    "sub": Algebra.sub,
    "xor": Algebra.xor,
    **{op: partial(_float_function, op) for op in ("ceil", "floor", "sqrt")},
    **{name: partial(elementary.evaluate, name) for name in elementary.LIBRARY},
}
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
_REDUCTIONS |= {"and": "and_", "or": "or_", "xor": "xor"}
_SCATTERS = {"": "set", "-add": "add", "-mul": "mul", "-max": "maximum", "-min": "minimum"}

RULES: dict[str, Rule] = {
    **{name: _on_nodes(function) for name, function in _ON_NODES.items()},
    **{f"reduce_{name}": partial(_reduce, how) for name, how in _REDUCTIONS.items()},
    **{f"scatter{name}": partial(indexing.scatter, how) for name, how in _SCATTERS.items()},
    **dict.fromkeys(("copy", "name", "stop_gradient"), _on_refs(lambda a: a)),
    "any_world": _any_world,
    "bitcast_convert_type": _bitcast,
    "broadcast_in_dim": _on_refs(_broadcast_in_dim, "shape", "broadcast_dimensions"),
    "concatenate": _on_refs(lambda *all: np.concatenate(all[:-1], all[-1]), "dimension"),
    "convert_element_type": _convert,
    "cross": _cross,
    "dot_general": _dot_general,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "empty": _empty,
    "empty2": _undefined,
    "gather": indexing.gather,
    "integer_pow": _integer_pow,
    "iota": _iota,
    "mul": _mul,
    "optimization_barrier": _on_refs(lambda *all: list(all)),
    "pad": _on_refs(_pad, "padding_config"),
    "product": _product,
    "reshape": _on_refs(
        lambda a, shape, order: (a.transpose(order) if order else a).reshape(shape),
        "new_sizes",
        "dimensions",
    ),
    "rev": _on_refs(np.flip, "dimensions"),
    "round": _round,
    "route": _route,
    "scatter-sub": _scatter_sub,
    "slice": _on_refs(_slice, "start_indices", "limit_indices", "strides"),
    "solve_sparse": linear_algebra.solve_sparse,
    "split": _on_refs(
        lambda a, sizes, axis: np.split(a, np.cumsum(sizes)[:-1], axis), "sizes", "axis"
    ),
    "squeeze": _on_refs(np.squeeze, "dimensions"),
    "stack": _on_refs(lambda *all: np.stack(all[:-1], all[-1]), "axis"),
    "tile": _on_refs(np.tile, "reps"),
    "transpose": _on_refs(np.transpose, "permutation"),
    "determinant_sign": linear_algebra.determinant_sign,
    "matmul": linear_algebra.matmul,
    "tree_sum": linear_algebra.tree_sum,
    "unstack": _on_refs(lambda a, axis: unstack(np.moveaxis(a, axis, 0)), "axis"),
}
