"""Primitives that are written in JAX with simpler ones, and then compiled as any other code."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def _ordered_bits(x: Array) -> Array:
    """Integers in the total order of floats: -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    bits = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _sort_key(x: Array) -> Array:
    """Sorting puts every NaN last, and takes the two zeros as equal."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        x = jnp.where(jnp.isnan(x), jnp.nan, jnp.where(x == 0, 0, x))
    return _ordered_bits(x)


def _sorting_order(keys: list[Array]) -> Array:
    """The stable order of the last axis."""
    places = lax.broadcasted_iota(np.int32, keys[0].shape, keys[0].ndim - 1)
    return _sorted([*keys, places])[-1]


def _sorted(keys: list[Array]) -> list[Array]:
    """Sort integers along the last axis in lexical order, by a bitonic network (Batcher 1968).

    All its comparisons put the smaller first, so a missing partner acts as an infinite one.
    """
    count = keys[0].shape[-1]
    places = jnp.arange(count, dtype=np.int32)
    levels = range((count - 1).bit_length())
    flips = [flip for n in levels for flip in (2 ** (n + 1) - 1, *(2 ** np.arange(n)[::-1]))]

    def exchange(own: list[Array], flip: Array) -> tuple[list[Array], None]:
        partner = jnp.where(places ^ flip < count, places ^ flip, places)
        other = [key.at[..., partner].get(mode="promise_in_bounds") for key in own]
        smaller = other[-1] < own[-1]
        for a, b in zip(other[-2::-1], own[-2::-1], strict=True):
            smaller = (a < b) | (a == b) & smaller
        swap = smaller == (places < partner)
        return [jnp.where(swap, a, b) for a, b in zip(other, own, strict=True)], None

    return lax.scan(exchange, keys, jnp.array(flips, np.int32))[0]


def _permuted(x: Array, order: Array) -> Array:
    return jnp.take_along_axis(x, order, -1, mode="promise_in_bounds")


def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    moved = [jnp.moveaxis(x, dimension, -1) for x in operands]
    if len(moved) == 1 and jnp.issubdtype(moved[0].dtype, jnp.integer):
        return [jnp.moveaxis(_sorted(moved)[0], -1, dimension)]
    order = _sorting_order([_sort_key(x) for x in moved[:num_keys]])
    return [jnp.moveaxis(_permuted(x, order), -1, dimension) for x in moved]


def _top_k(x: Array, *, k: int, axis: int = -1, **_: Any) -> list[Array]:
    x = jnp.moveaxis(x, axis, -1)
    order = _sorting_order([~_ordered_bits(x)])[..., :k]
    return [jnp.moveaxis(own, -1, axis) for own in (_permuted(x, order), order)]


def _cumulative(combine: Callable[..., Array], x: Array, *, axis: int, reverse: bool) -> Array:
    rows = jnp.moveaxis(jnp.flip(x, axis) if reverse else x, axis, 0)
    _, rest = lax.scan(lambda total, row: (combine(total, row),) * 2, rows[0], rows[1:])
    totals = jnp.moveaxis(jnp.concatenate([rows[:1], rest]), 0, axis)
    return jnp.flip(totals, axis) if reverse else totals


def _first_extreme(
    extreme: Callable[..., Array], x: Array, *, axes: tuple[int], index_dtype: Any
) -> Array:
    best = extreme(x, axes, keepdims=True)
    places = lax.broadcasted_iota(index_dtype, x.shape, axes[0])
    return jnp.where((x == best) | (x != x), places, x.shape[axes[0]] - 1).min(axes)


def _in_total_order(compare: Callable[..., Array], a: Array, b: Array) -> Array:
    return compare(_ordered_bits(a), _ordered_bits(b))


def _sign(x: Array) -> Array:
    one = jnp.ones((), x.dtype)
    return jnp.where(x > 0, one, jnp.where(x < 0, -one, x))


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "argmax": partial(_first_extreme, jnp.max),
    "argmin": partial(_first_extreme, jnp.min),
    "cummax": partial(_cumulative, lax.max),
    "cummin": partial(_cumulative, lax.min),
    "cumprod": partial(_cumulative, lax.mul),
    "cumsum": partial(_cumulative, lax.add),
    "eq_to": partial(_in_total_order, lax.eq),
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "le_to": partial(_in_total_order, lax.le),
    "logistic": lambda x, **_: 1 / (1 + jnp.exp(-x)),
    "lt_to": partial(_in_total_order, lax.lt),
    "sign": _sign,
    "sort": _sort,
    "top_k": _top_k,
}


def decomposed(eqn: Any) -> Any:
    """The closed jaxpr that does the work of an equation."""
    function = partial(DECOMPOSITIONS[eqn.primitive.name], **eqn.params)
    shapes = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in eqn.invars]
    return jax.make_jaxpr(function)(*shapes)
