"""Gather and scatter along the item axis of pytrees whose leaves are `(items, ..., worlds)`.

An index is `(n,)` when all worlds share it. A NumPy index is known while tracing, so the simple
ones cost nothing. When each world has its own, it is `(n, lanes, worlds)`, and what it gathers is
`(n, ..., lanes * worlds)`. The lanes are treated as further worlds, so that even one large world
runs as SIMD code.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import spread_to, total
from diffphys.backend.static_scatter import by_target, route
from diffphys.math.vectors import Tree

Index: TypeAlias = np.ndarray | Array
MAX_COMPARED = 32
"""Up to this many items are indexed by comparing with every position, which needs no scatter."""
MAX_COMPARED_TABLE = 8
"""But a table that is longer than this is always indexed in memory."""


def gather(tree: Tree, index: Index) -> Tree:
    """The items at `index`."""
    return jax.tree.map(lambda leaf: _gather(leaf, index), tree)


def gather_or_zero(tree: Tree, index: Index) -> Tree:
    """The items at `index`, and zeros where that is -1."""
    if not isinstance(index, np.ndarray):
        return or_zero(gather(tree, index.clip(0)), index)
    if (valid := np.flatnonzero(index >= 0)).size == len(index):
        return gather(tree, index)
    return jax.tree.map(lambda x: route(x, index[valid], valid, len(index)), tree)


def scatter_add(tree: Tree, index: Index, count: int) -> Tree:
    """For each of `count` items, the sum of the entries whose index points at it."""
    return jax.tree.map(lambda leaf: _scatter(leaf, index, count, "add", 0.0), tree)


def scatter_add_or_drop(tree: Tree, index: Index, count: int) -> Tree:
    """The same without the entries whose index is -1."""
    return scatter_add(or_zero(tree, index), index.clip(0), count)


def scatter_min(values: Array, index: Index, count: int, empty: float) -> Array:
    """For each of `count` items, the least of `empty` and the values that point at it."""
    return _scatter(values, index, count, "min", empty)


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Join the trees along the item axis. A leaf that all worlds share is broadcast if needed."""

    def join(*leaves: Array) -> Array:
        rest = jnp.broadcast_shapes(*(leaf.shape[1:] for leaf in leaves))
        return jnp.concatenate([spread_to(leaf, (len(leaf), *rest)) for leaf in leaves])

    return trees[0] if len(trees) == 1 else jax.tree.map(join, *trees)


def padded(values: Array, count: int, axis: int = 0) -> Array:
    """Append zeros along an axis, up to `count`."""
    widths = [(0, count - size if n == axis else 0) for n, size in enumerate(values.shape)]
    return jnp.pad(values, widths)


def merge(pieces: Sequence[tuple[Sequence[int], Tree]]) -> Tree:
    """Interleave pieces, each given with the places that its items take in the whole."""
    places = np.concatenate([np.asarray(place, int) for place, _ in pieces])
    return gather(concatenate([tree for _, tree in pieces]), np.argsort(places))


def into_lanes(tree: Tree, lanes: int) -> Tree:
    """Reshape items `(lanes * n, ..., worlds)` to `(n, ..., lanes * worlds)`, n to each lane."""

    def deal(leaf: Array) -> Array:
        dealt = jnp.moveaxis(leaf.reshape(lanes, -1, *leaf.shape[1:]), 0, -2)
        return dealt.reshape(*dealt.shape[:-2], -1)

    return jax.tree.map(deal, tree)


def out_of_lanes(tree: Tree, lanes: int) -> Tree:
    """The reverse of `into_lanes`."""

    def collect(leaf: Array) -> Array:
        apart = jnp.moveaxis(leaf.reshape(*leaf.shape[:-1], lanes, -1), -2, 0)
        return apart.reshape(-1, *apart.shape[2:])

    return jax.tree.map(collect, tree)


def select_worlds(flags: Array, yes: Tree, no: Tree) -> Tree:
    """Choose by a flag for each world, in leaves whose last axis may hold lanes of worlds."""

    def choose(a: Array, b: Array) -> Array:
        return a if a is b else jnp.where(jnp.tile(flags, a.shape[-1] // len(flags)), a, b)

    return jax.tree.map(choose, yes, no)


def per_item(values: np.ndarray, index: Index) -> Any:
    """Look up static flags or integers, in the layout that `gather` gives to scalars."""
    return look_up(values, index).reshape(len(index), -1)


def look_up(table: Index, index: Index) -> Any:
    """`table[index]`, which is known while tracing if the index is."""
    return table[index] if isinstance(index, np.ndarray) else jnp.asarray(table)[index]


def or_zero(tree: Tree, index: Index) -> Tree:
    """Zero the entries whose index is -1. A kernel skips them, if they end a partly used list."""
    valid = (index >= 0).reshape(len(index), -1)
    if isinstance(valid, np.ndarray) and valid.all():
        return tree

    def masked(leaf: Array) -> Array:
        flags = jnp.expand_dims(valid, range(1, leaf.ndim - 1))
        return jnp.where(flags, leaf, jnp.zeros((), leaf.dtype))

    return jax.tree.map(masked, tree)


def _flat(index: Index, count: int, worlds: int) -> Array:
    """Each world's own index, into a table that has a row for each item in each world."""
    index = jnp.where(index < 0, index + count, index)
    return (index * worlds + jnp.arange(worlds)).reshape(len(index), -1)


def _matches(index: Index, count: int, rank: int) -> Array | None:
    """The one-hot form `(n, count, ..., worlds)` of a per-world index, or None if it is too
    large."""
    too_large = len(index) > MAX_COMPARED or count > MAX_COMPARED_TABLE
    if index.ndim != 3 or index.shape[1] != 1 or too_large:
        return None
    return jnp.expand_dims(index % count == np.arange(count)[:, None], range(2, rank))


def _gather(leaf: Array, index: Index) -> Array:
    if (matches := _matches(index, len(leaf), leaf.ndim)) is not None:
        terms = jnp.where(matches, leaf, jnp.zeros((), leaf.dtype))
        if jnp.issubdtype(terms.dtype, jnp.floating):
            return total(terms, 1)
        return terms.sum(1).astype(terms.dtype)
    if index.ndim == 3:
        table = jnp.moveaxis(leaf, -1, 1).reshape(-1, *leaf.shape[1:-1])
        rows = table.at[_flat(index, len(leaf), leaf.shape[-1])]
        return jnp.moveaxis(rows.get(mode="promise_in_bounds"), 1, -1)
    if isinstance(index, np.ndarray) and len(index):
        index = index % len(leaf)
        first = int(index[0])
        if np.array_equal(index, first + np.arange(len(index))):
            return leaf[first : first + len(index)]
        if np.all(index == first):
            return spread_to(leaf[first : first + 1], (len(index), *leaf.shape[1:]))
        return route(jnp.asarray(leaf), index, np.arange(len(index)), len(index))
    return jnp.asarray(leaf).at[index].get(mode="promise_in_bounds")


def _scatter(leaf: Array, index: Index, count: int, how: str, empty: float) -> Array:
    if (matches := _matches(index, count, leaf.ndim)) is not None:
        terms = jnp.where(matches, leaf[:, None], jnp.asarray(empty, leaf.dtype))
        return terms.sum(0) if how == "add" else terms.min(0, initial=empty)
    if index.ndim == 3:
        own, worlds = leaf.shape[1:-1], index.shape[-1]
        flat = _flat(index, count, worlds)
        entries = jnp.moveaxis(spread_to(leaf, (len(flat), *own, flat.shape[1])), -1, 1)
        rows = jnp.full((count * worlds, *own), empty, leaf.dtype).at[flat]
        table = getattr(rows, how)(entries, mode="promise_in_bounds")
        return jnp.moveaxis(table.reshape(count, worlds, *own), 1, -1)
    if count == 1 and how == "add":
        return leaf if len(leaf) == 1 else total(leaf, 0)[None]
    if count == 1:
        return leaf.min(0, keepdims=True, initial=empty)
    if isinstance(index, np.ndarray) and len(index):
        ends = np.arange(len(index)), index % count
        if how == "add":
            return route(jnp.asarray(leaf), *ends, count)
        if len(table := by_target(*ends, count)) <= MAX_COMPARED:
            valid = np.expand_dims(table >= 0, tuple(range(2, leaf.ndim + 1)))
            each = gather_or_zero(leaf, table.ravel()).reshape(*table.shape, *leaf.shape[1:])
            return jnp.where(valid, each, jnp.asarray(empty, leaf.dtype)).min(0, initial=empty)
    start = jnp.full((count, *leaf.shape[1:]), empty, leaf.dtype)
    return getattr(start.at[index], how)(leaf, mode="promise_in_bounds")
