"""A bounding volume hierarchy (BVH) of axis-aligned bounding boxes (AABBs).

The topology is fixed: each node's children are the next `BRANCHING` nodes of the level below. So
the items must be ordered such that neighbours in the list are close in space. Moving items are
sorted by Morton code, as in a linear BVH (Lauterbach et al. 2009). All arrays here belong to one
world.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.manifold import FAR
from diffphys.math.compaction import compact

BRANCHING = 4
"""The largest number of children that a node has."""


class AabbTree(NamedTuple):
    """One or more trees of equal depth. The top level has the root of each."""

    children: tuple[np.ndarray, ...]
    """For each level from the top, `(nodes, BRANCHING)`: rows of the next level, or -1 for none."""

    def refit(self, items: Array) -> list[Array]:
        """The AABBs of each level, from the roots down to the items, packed by `pack_aabb`."""
        levels = [items]
        for children in reversed(self.children):
            levels.append(_append_empty(levels[-1])[children].min(1))
        return levels[::-1]


class Overlaps(NamedTuple):
    """A fixed-length list of pairs of a query and an item. `valid` marks the slots in use."""

    query: Array
    item: Array
    valid: Array
    overflow: Array
    """Whether pairs were dropped for lack of capacity."""


def build_tree(counts: Sequence[int]) -> AabbTree:
    """One tree for each run of consecutive items. `counts` has the lengths of the runs."""
    levels: list[np.ndarray] = []
    while not levels or max(counts) > 1:
        runs = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
        nodes = [np.pad(run, (0, -len(run) % BRANCHING), constant_values=-1) for run in runs]
        levels.append(np.concatenate(nodes).reshape(-1, BRANCHING))
        counts = [len(node) // BRANCHING for node in nodes]
    return AabbTree(tuple(levels[::-1]))


def pack_aabb(low: Array, high: Array) -> Array:
    """Store an AABB as `low` and `-high`, so that the union of several is their minimum."""
    return jnp.concatenate([low, -high], axis=-1)


def aabbs_overlap(a: Array, b: Array) -> Array:
    return (a + jnp.roll(b, 3, axis=-1) <= 0).all(-1)


def query_overlaps(
    tree: AabbTree,
    aabbs: list[Array],
    queries: Array,
    roots: np.ndarray,
    capacity: int,
    after: Array | None = None,
) -> Overlaps:
    """The items whose AABBs overlap each query's, by breadth-first traversal from its root.

    At most `capacity` pairs are kept at each level. In a single tree, each query can ask only for
    the items `after` a given one.
    """
    hits = Overlaps(jnp.arange(len(queries)), jnp.asarray(roots), jnp.array(True), jnp.array(False))
    for depth, (children, level) in enumerate(zip(tree.children, aabbs[1:], strict=True), 1):
        boxes, own = _append_empty(level), queries[hits.query]
        close = [aabbs_overlap(own, boxes[child][hits.item]) & hits.valid for child in children.T]
        flags = jnp.stack(close)
        if after is not None:
            nodes = hits.item * BRANCHING + np.arange(BRANCHING)[:, None]
            flags &= (nodes + 1) * BRANCHING ** (len(tree.children) - depth) - 1 > after[hits.query]
        found = compact(flags, min(capacity, BRANCHING * len(hits.query)))
        parent, child = jnp.divmod(found.sources, BRANCHING)
        item = jnp.asarray(children).ravel()[hits.item[parent] * BRANCHING + child]
        hits = Overlaps(hits.query[parent], item, found.used, hits.overflow | found.overflow)
    return hits


def shortened(hits: Overlaps, capacity: int) -> Overlaps:
    """Shorten the list to at most `capacity` by dropping unused slots. The order is kept."""
    query, item, valid, overflow = hits
    if len(valid) <= capacity:
        return hits
    found = compact(valid, capacity)
    rows = found.sources
    return Overlaps(query[rows], item[rows], found.used, overflow | found.overflow)


def morton_order(aabbs: Array, last: np.ndarray) -> Array:
    """The permutation that sorts AABBs along the Morton (Z-order) curve.

    Large boxes go after the others, so that they enlarge few nodes, and then come those marked
    `last`.
    """
    centers = (aabbs[:, :3] - aabbs[:, 3:]) / 2
    sizes = -(aabbs[:, :3] + aabbs[:, 3:]).min(1)
    usual = jnp.median(sizes)
    cells = jnp.clip(512 + 2 * (centers - jnp.median(centers, 0)) / usual, 0, 1023).astype(int)
    for shift, mask in ((16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249)):
        cells = (cells | cells << shift) & mask  # spreads ten bits over thirty
    code = cells[:, 0] | cells[:, 1] << 1 | cells[:, 2] << 2
    return jnp.argsort(
        jnp.where(sizes > 4 * usual, (1 << 30) - 1, code) + (last.astype(np.int32) << 30)
    )


def _append_empty(aabbs: Array) -> Array:
    """Append an empty AABB, so that the index -1 gives one that overlaps nothing."""
    return jnp.concatenate([aabbs, jnp.full((1, 6), FAR**2, aabbs.dtype)])
