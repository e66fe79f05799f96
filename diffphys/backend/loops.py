"""A scan over the items that are in use, whose cost follows their number and not the capacity."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive
from jax.interpreters import ad, batching, mlir

from diffphys.backend.jaxprs import evaluate
from diffphys.backend.operations import any_world
from diffphys.backend.sharding import varying_alike

Carry = TypeVar("Carry")
Items = TypeVar("Items")
Results = TypeVar("Results")


def scan_first(
    function: Callable[[Carry, Items], tuple[Carry, Results]],
    start: Carry,
    items: Items,
    count: Array,
) -> tuple[Carry, Results]:
    """`jax.lax.scan`, which may stop once every world has had its first `count` items.

    Any later item that is visited must leave the carry as it is. The results of those that are not
    visited are undefined, and only another `scan_first` with the same count may use them.
    """
    item = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), items)
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(start, item)
    inner, carried = traced.jaxpr, jax.tree.leaves(start)
    body = ClosedJaxpr(inner.replace(constvars=[], invars=[*inner.constvars, *inner.invars]), [])
    operands = varying_alike(jnp.int32(count), *traced.consts, *carried, *jax.tree.leaves(items))
    results = _scan_first.bind(*operands, body=body, sizes=(len(traced.consts), len(carried)))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def split_operands(operands: Sequence[Any], sizes: tuple[int, int]) -> tuple[list[Any], ...]:
    """The constants, the carry and the items."""
    first, last = sizes[0], sum(sizes)
    return list(operands[:first]), list(operands[first:last]), list(operands[last:])


def _by_while(count: Array, *operands: Array, body: Any, sizes: tuple[int, int]) -> list[Array]:
    constants, start, items = split_operands(operands, sizes)

    def visit(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        number, carry, rows = loop
        new = evaluate(body, *constants, *carry, *(own[number] for own in items))
        each = zip(rows, new[len(carry) :], strict=True)
        rows = [jax.lax.dynamic_update_index_in_dim(old, own, number, 0) for old, own in each]
        return number + 1, new[: len(carry)], rows

    shapes = body.out_avals[len(start) :]
    first = 0, start, [jnp.zeros((len(items[0]), *own.shape), own.dtype) for own in shapes]
    _, carry, rows = jax.lax.while_loop(lambda loop: any_world(loop[0] < count), visit, first)
    return [*carry, *rows]


def _by_scan(_: Array, *operands: Array, body: Any, sizes: tuple[int, int]) -> list[Array]:
    constants, start, items = split_operands(operands, sizes)

    def visit(carry: list[Array], item: list[Array]) -> tuple[list[Array], list[Array]]:
        new = evaluate(body, *constants, *carry, *item)
        return new[: len(carry)], new[len(carry) :]

    carry, rows = jax.lax.scan(visit, start, items)
    return [*carry, *rows]


def _abstract_eval(*operands: Any, body: Any, sizes: tuple[int, int]) -> list[Any]:
    length, like = operands[-1].shape[0], operands[-1]
    return [
        like.update(shape=(length,) * (n >= sizes[1]) + own.shape, dtype=own.dtype, weak_type=False)
        for n, own in enumerate(body.out_avals)
    ]


def _jvp(operands: Any, tangents: Any, **params: Any) -> Any:
    """A derivative visits all items, so that reverse mode meets no undefined value."""
    changes = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(partial(_by_scan, **params), tuple(operands), changes)


def _batched(operands: Any, axes: Any, **params: Any) -> tuple[list[Array], list[int]]:
    results = jax.vmap(partial(_by_while, **params), tuple(axes))(*operands)
    return results, [0] * len(results)


_scan_first = Primitive("scan_first")
_scan_first.multiple_results = True
_scan_first.def_impl(_by_while)
_scan_first.def_abstract_eval(_abstract_eval)
mlir.register_lowering(_scan_first, mlir.lower_fun(_by_while))
ad.primitive_jvps[_scan_first] = _jvp
batching.primitive_batchers[_scan_first] = _batched
