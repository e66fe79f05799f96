"""The broad phase: for each world, a list of the pairs that are near enough to touch.

Pieces are tested directly against planes, and through a bounding volume hierarchy (BVH) of
axis-aligned bounding boxes (AABBs) against terrain triangles and each other. Pairs of pieces are
then culled by a separating axis test on their oriented boxes. `colliders.py` defines "piece" and
"item".
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import broadcast, product
from diffphys.collision import bvh
from diffphys.collision.bvh import Overlaps
from diffphys.collision.colliders import Colliders, Poses
from diffphys.collision.manifold import Collider
from diffphys.math.indexing import Index, gather, look_up
from diffphys.math.vectors import Mat3, Vec3

AABB_PAIR_FACTOR = 3
"""More pairs of AABBs overlap than pairs of shapes, so their lists hold this many budgets."""


@dataclass(frozen=True, eq=False)
class CollisionFilter:
    """The collision filter: which parts may touch. The parts are the bodies, then the planes."""

    parts: np.ndarray
    """The part of each item."""
    dynamic: np.ndarray
    groups: np.ndarray
    masks: np.ndarray
    excluded: np.ndarray
    """The sorted keys of pairs of parts or pieces that never touch."""
    pieces: int = 0
    """The number of items that are convex pieces, if any `Pair` names single ones."""

    def owners(self, bodies: int) -> np.ndarray:
        """The body of each item, or -1 for a plane."""
        return np.where(self.parts < bodies, self.parts, -1)

    def key(self, a: Any, b: Any) -> Index:
        """One integer that identifies two parts, whichever comes first."""
        return ((a + b - abs(a - b)) * len(self.groups) + a + b + abs(a - b)) // 2

    def piece_key(self, item_a: Any, item_b: Any) -> Index:
        """One integer for two pieces, above every `key`. A plane or a terrain is one piece."""
        each = ((item, item >= self.pieces) for item in (item_a, item_b))
        a, b = (
            item * ~whole + (self.pieces + look_up(self.parts, item)) * whole
            for item, whole in each
        )
        count = self.pieces + len(self.groups)
        return len(self.groups) ** 2 + ((a + b - abs(a - b)) * count + a + b + abs(a - b)) // 2

    def find(self, keys: np.ndarray, item_a: Index, item_b: Index) -> Index:
        """The index in sorted `keys` of two items' pieces, or else of their parts, or else -1."""
        row = find_sorted(keys, self.key(look_up(self.parts, item_a), look_up(self.parts, item_b)))
        if not self.pieces:
            return row
        own = find_sorted(keys, self.piece_key(item_a, item_b))
        return own + (own < 0) * (row + 1)

    def allows(self, item_a: Index, item_b: Index) -> Index:
        """Whether a dynamic piece may touch an item. Two dynamic pieces pass in one order only."""
        a, b = look_up(self.parts, item_a), look_up(self.parts, item_b)
        allowed = (a != b) & ((item_a < item_b) | ~look_up(self.dynamic, b))
        for one, other in ((a, b), (b, a)):
            allowed &= look_up(self.groups, one) & look_up(self.masks, other) != 0
        return allowed & (self.find(self.excluded, item_a, item_b) < 0)


def find_sorted(keys: Index, wanted: Index) -> Index:
    """The index of each wanted key in the sorted `keys`, or -1 if it is missing."""
    known = isinstance(keys, np.ndarray) and isinstance(wanted, np.ndarray)
    if not len(keys):
        return 0 * wanted - 1
    row = (np if known else jnp).searchsorted(keys, wanted).clip(0, len(keys) - 1)
    return (row + 1) * (look_up(keys, row) == wanted) - 1


class BroadPhaseResult(NamedTuple):
    """Candidate pairs of items, `(budget, worlds)`, sorted by key, with the unused slots last."""

    a: Array
    """A piece of a dynamic body."""
    b: Array
    valid: Array
    """Whether the slot holds a pair."""
    overflow: Array
    """For each world, whether pairs were dropped because a list overflowed."""


@dataclass(frozen=True)
class BroadPhase:
    colliders: Colliders
    rules: CollisionFilter
    budget: int
    extra_capacity: int = 0
    """Room for further pairs of AABBs, such as those of chunks that are bonded together."""

    @property
    def capacity(self) -> int:
        return AABB_PAIR_FACTOR * self.budget + self.extra_capacity

    def key(self, a: Array, b: Array, real: Array) -> Array:
        """The sort key of each pair of items. Unused slots get the largest int32."""
        return jnp.where(real, a * len(self.rules.parts) + b, np.iinfo(np.int32).max)

    def find(self, poses: Poses, margins: Array, clusters: Array | None = None) -> BroadPhaseResult:
        """The pairs whose gap may be less than the sum of their two bodies' margins.

        Bodies that have the same number in `clusters` never touch. Fixed bodies and planes have the
        number -1.
        """
        pieces = self.colliders.world_pieces(poses)._replace(core=None)
        pieces = pieces._replace(radius=pieces.radius + gather(margins, self.colliders.owners))
        terrain, frames = self.colliders.terrain, None
        if terrain:
            frames = gather((poses, margins), terrain.topology.owners)
        given = jax.lax.stop_gradient(
            (pieces, self.colliders.planes, frames, terrain and terrain.aabbs, clusters)
        )
        leaves, structure = jax.tree.flatten(given)
        axes = [-1 if leaf.shape[-1] == margins.shape[-1] else None for leaf in leaves]

        def one_world(*own: Array) -> BroadPhaseResult:
            kept = (x if axis is None else x[..., None] for x, axis in zip(own, axes, strict=True))
            return self._find(*jax.tree.unflatten(structure, kept))

        return jax.vmap(one_world, axes, -1)(*leaves)

    def _find(
        self,
        pieces: Collider,
        planes: Collider | None,
        frames: tuple[Poses, Array] | None,
        aabbs: list[Array] | None,
        clusters: Array | None,
    ) -> BroadPhaseResult:
        """Find the pairs of one world. On overflow, pairs of two pieces are dropped first."""
        movers = np.flatnonzero(self.rules.dynamic[self.colliders.owners])
        lists = [self._plane_pairs(gather(pieces, movers), planes)] if planes else []
        if frames and aabbs:
            lists.append(self._terrain_pairs(gather(pieces, movers), *frames, aabbs))
        lists = [hits._replace(query=look_up(movers, hits.query)) for hits in lists]
        if len(set(self.colliders.owners.tolist())) > 1:
            lists.append(self._piece_pairs(pieces, movers, clusters))
        a, item, real = (jnp.concatenate([hits[i] for hits in lists]) for i in range(3))
        lost = jnp.any(jnp.array([hits.overflow for hits in lists]))
        kept = bvh.shortened(
            Overlaps(a, item, real & self._allows(a, item, clusters), lost), self.budget
        )

        unused = np.iinfo(np.int32).max
        keys = jnp.sort(self.key(*kept[:3]))
        keys = jnp.pad(keys, (0, self.budget - len(keys)), constant_values=unused)
        a, b = jnp.divmod(jnp.where(keys < unused, keys, 0), len(self.rules.parts))
        return BroadPhaseResult(
            jnp.where(keys < unused, a, movers[0]), b, keys < unused, kept.overflow[None]
        )

    def _allows(self, a: Array, b: Array, clusters: Array | None) -> Index:
        allowed = self.rules.allows(a, b)
        if clusters is None:
            return allowed
        of_items = jnp.append(clusters[:, 0], -1)[self.rules.owners(len(clusters))]
        return allowed & (of_items[a] != of_items[b])

    def _plane_pairs(self, movers: Collider, planes: Collider) -> Overlaps:
        up, center = planes.axes.z[:, None], planes.center[:, None]
        gap = (movers.center - center).dot(up) - movers.extent(up) - movers.radius
        plane, query = jnp.indices(gap.shape[:2]).reshape(2, -1)
        return Overlaps(
            query, self.colliders.first_plane + plane, gap.ravel() < 0, jnp.array(False)
        )

    def _terrain_pairs(
        self, movers: Collider, poses: Poses, margins: Array, aabbs: list[Array]
    ) -> Overlaps:
        """Query each terrain's BVH in the terrain's own frame, where its AABBs never change."""
        assert self.colliders.terrain
        origin, rotation, margins = jax.tree.map(lambda leaf: leaf[:, None], (*poses, margins))
        center = rotation.apply_transposed(movers.center - origin)
        axes = rotation.transposed() @ movers.axes
        queries = shape_aabbs(Collider(center, axes, movers.half, movers.radius + margins))
        roots = np.arange(len(queries)) // len(movers.radius)
        tree = self.colliders.terrain.topology.tree
        levels = [level[..., 0] for level in aabbs]
        hits = bvh.query_overlaps(tree, levels, queries, roots, self.capacity)
        query, item = hits.query % len(movers.radius), self.colliders.first_triangle + hits.item
        return hits._replace(query=query, item=item)

    def _piece_pairs(
        self, pieces: Collider, movers: np.ndarray, clusters: Array | None
    ) -> Overlaps:
        """Query a BVH of all pieces, which is rebuilt in Morton order at every call.

        Fixed pieces come last, so that each pair is found once, by the piece that comes first.
        """
        aabbs = shape_aabbs(pieces)
        tree = bvh.build_tree([len(pieces.radius)])
        fixed = ~self.rules.dynamic[self.colliders.owners]
        order = bvh.morton_order(aabbs, fixed)
        capacity = self.capacity + bvh.BRANCHING * len(movers)
        aabbs, places = aabbs[order], jnp.arange(len(movers))
        hits = bvh.query_overlaps(
            tree, tree.refit(aabbs), aabbs[: len(movers)], 0 * movers, capacity, places
        )
        query, item = order[hits.query], order[hits.item]
        swap = (item < query) & ~look_up(fixed, item)
        query, item = jnp.where(swap, item, query), jnp.where(swap, query, item)
        valid = hits.valid & self._allows(query, item, clusters)
        hits = bvh.shortened(Overlaps(query, item, valid, hits.overflow), capacity // 2)
        a, b = (gather(pieces, i[None, :, None]) for i in hits[:2])
        return hits._replace(valid=hits.valid & (_gap_lower_bound(a, b)[0] < 0))


def shape_aabbs(shapes: Collider) -> Array:
    """The AABB of each shape of one world, `(shapes, 6)`, in the format of `bvh.pack_aabb`."""
    extent = product(jnp.abs(shapes.axes.array), shapes.half.array[..., None, :], summed=-3)
    center, extent = broadcast(shapes.center.array, extent + shapes.radius[..., None, :])
    return bvh.pack_aabb(*(end.reshape(-1, 3) for end in (center - extent, center + extent)))


def _gap_lower_bound(a: Collider, b: Collider) -> Array:
    """A lower bound on the gap, from a separating axis test on the shapes' oriented boxes.

    The axes tried are the shapes' own, and the line between their centres.
    """
    offset = a.center - b.center
    rotation = Mat3(jnp.abs((a.axes.transposed() @ b.axes).array))
    gaps: list[Vec3] = [
        a.axes.apply_transposed(offset).map(jnp.abs) - a.half - rotation.apply(b.half),
        b.axes.apply_transposed(offset).map(jnp.abs) - b.half - rotation.apply_transposed(a.half),
    ]
    direct = offset.length() - a.extent(offset.unit()) - b.extent(offset.unit())
    widest = jnp.maximum(gaps[0].array, gaps[1].array).max(-2)
    return jnp.maximum(widest, direct) - a.radius - b.radius
