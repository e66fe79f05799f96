"""Slots for the pairs that the broad phase finds in each world.

The broad phase runs as a step begins, with margins that should last for the step. It runs again at
any pose at which a body has used up its margin.

The list of pairs is sorted by body and assigned to the colours round-robin, so a body's pairs
seldom share a colour. Where they do, the solver splits the body's mass among them. That needs no
graph colouring, and converges nearly as well. Both sides of an unused slot are the world.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world
from diffphys.collision.broad_phase import BroadPhase, BroadPhaseResult, find_sorted
from diffphys.collision.colliders import Poses
from diffphys.collision.convex import convex_convex
from diffphys.collision.manifold import FAR, Contact
from diffphys.math.indexing import (
    gather,
    gather_or_zero,
    into_lanes,
    look_up,
    out_of_lanes,
    select_worlds,
)
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Bodies, Motion, fastest_speed
from diffphys.rigid.clusters import Clusters
from diffphys.scene.state import State
from diffphys.systems.contact.contact_cache import (
    ContactSlots,
    ContactWarmStart,
    Manifolds,
    PairCache,
    PairList,
)
from diffphys.systems.contact.manifold_cache import ManifoldUpdate, displacement
from diffphys.systems.contact.materials import MaterialTable

COLOURS = 8
SPEED_HEADROOM = 1.25
"""A body's margin allows for this many times its current speed."""
MIN_SKIN, MAX_SKIN = 0.05, 0.5
"""What a margin has beyond the next substep's needs, as a fraction of the body's thickness."""


@dataclass(frozen=True)
class BroadPhasePairs:
    """The `PairSource` that has a broad phase."""

    broad: BroadPhase
    table: MaterialTable
    bodies: Bodies
    h: float
    dt: float
    rest_margin: Array
    """The margin of a body at rest, in m."""
    tolerance: float | None
    """That of `ManifoldUpdate`. It is None unless this is a kernel of one world."""
    clusters: Clusters | None = None

    @property
    def lanes(self) -> int:
        return self.broad.budget // COLOURS

    def for_step(self, motion: Motion) -> Self:
        return self

    def resumed(self, state: State, motion: Motion, memory: ContactWarmStart) -> ContactWarmStart:
        """No margin is left, and no manifold is known."""
        manifolds, zero = None, jnp.zeros_like(memory.arm.x)
        if self.tolerance:
            none = Vec3(jnp.zeros_like(memory.arm.array))
            manifolds = Manifolds(Contact(zero, none, none), zero[:, :1])
        poses = jax.lax.stop_gradient(Poses(motion.position, motion.axes))
        count = jnp.zeros_like(poses.position.x[0], int)
        cache = PairCache(poses, jnp.full_like(poses.position.x, -FAR), count, manifolds)
        return _with_cache(memory, cache)

    def slots(
        self, motion: Motion, memory: ContactWarmStart
    ) -> tuple[ContactSlots, ContactWarmStart]:
        poses, rules = Poses(motion.position, motion.axes), self.broad.rules
        memory = self._with_valid_pairs(motion, memory)
        _, cache = _lists(memory)
        used = self._used(cache.count)
        a, b = (self._distribute(own) for own in self._items(memory))
        a, b = jnp.where(used, a, 0), jnp.where(used, b, 0)
        sides = owners = self._owners(a, b, used)
        if self.clusters:
            sides = tuple(map(self.clusters.leaders, owners))
        parts = tuple(jnp.where(used, look_up(rules.parts, own), -1) for own in (a, b))
        material = self.table.combine(rules, a, b)

        collide, manifolds = partial(self._collide, a=a, b=b, used=used), cache.manifolds
        if manifolds and self.tolerance:
            update = ManifoldUpdate(
                self._collide, (a, b, used), sides, self.bodies, self.rest_margin, self.tolerance
            )
            contact, manifolds = update(cache.poses, manifolds, poses)
            collide = lambda moved: update(poses, manifolds, moved)[0]  # noqa: E731
        else:
            contact = collide(poses)
        cache = jax.lax.stop_gradient(cache._replace(poses=poses, manifolds=manifolds))
        slots = ContactSlots(
            sides, parts, COLOURS, material, collide, contact, margins=cache.margins, owners=owners
        )
        return slots, _with_cache(memory, cache)

    def _collide(self, poses: Poses, a: Array, b: Array, used: Array) -> Contact:
        """The narrow phase of pairs `(rows, lanes, worlds)`."""
        colliders, clusters = self.broad.colliders, self.clusters
        poses = clusters.poses(poses) if clusters else poses
        piece = gather(colliders.world_pieces(poses), a)
        other, seams = colliders.convex_items(poses, b, piece)
        if clusters:
            owners = self._owners(a, b, used)
            piece, other = clusters.shrink_colliders(owners, (piece, other))
        nearby = colliders.nearby_triangles(a, b, used)
        found = convex_convex(piece, other, used.reshape(len(used), -1), seams, nearby)
        contact: Contact = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), found)
        if clusters:
            apart = gather(poses.axes.apply(clusters.leader_offset), owners[0])
            contact = contact._replace(point=contact.point + apart[:, None])
        return colliders.from_origins(contact, poses, a)

    def _with_valid_pairs(self, motion: Motion, memory: ContactWarmStart) -> ContactWarmStart:
        """Take each body's travel off its margin, and search again if too little is left."""
        _, cache = _lists(memory)
        poses = jax.lax.stop_gradient(Poses(motion.position, motion.axes))
        moved, swing = displacement(self.bodies, cache.poses, poses)
        margins = cache.margins - (moved.linear.length() + swing)
        memory = _with_cache(memory, cache._replace(margins=margins))
        speed, thickness = (
            SPEED_HEADROOM * fastest_speed(self.bodies, motion),
            self.bodies.thickness,
        )
        needed = jax.lax.stop_gradient(speed * self.h + self.rest_margin)
        skin = jnp.minimum(speed * self.dt + MIN_SKIN * thickness, MAX_SKIN * thickness)
        expired = (margins < needed).any(0)

        def searched() -> ContactWarmStart:
            new = self._matched(memory, *self._search(poses, needed, skin))
            return select_worlds(expired, new, memory)

        return jax.lax.cond(any_world(expired), searched, lambda: memory)

    def _search(self, poses: Poses, needed: Array, skin: Array) -> tuple[BroadPhaseResult, Array]:
        """The pairs and the bodies' margins. These have no skin if its pairs would overflow."""
        teams = None
        if clusters := self.clusters:
            poses = clusters.poses(poses)
            teams = jnp.where(self.bodies.dynamic, clusters.leader[:, 0], -1)
        poses, skin = jax.lax.stop_gradient((poses, skin))

        def attempt(last: tuple[BroadPhaseResult, Array, Array]) -> tuple[BroadPhaseResult, ...]:
            found, _, number = last
            margins = needed + jnp.where(found.overflow, 0.0, skin)
            return self.broad.find(poses, margins, teams), margins, number + 1

        def unfinished(last: tuple[BroadPhaseResult, Array, Array]) -> Array:
            return (last[2] == 0) | ((last[2] == 1) & any_world(last[0].overflow))

        none = jnp.zeros((self.broad.budget, needed.shape[-1]), int)
        start = BroadPhaseResult(none, none, none > 0, none[:1] > 0), needed, 0
        return jax.lax.while_loop(unfinished, attempt, start)[:2]

    def _matched(
        self, memory: ContactWarmStart, pairs: BroadPhaseResult, margins: Array
    ) -> ContactWarmStart:
        """Give each pair what was kept in the slot that it had before, or zeros if it is new."""
        pair_list, cache = _lists(memory)
        a, b = self._items(memory)
        keys = self.broad.key(a, b, a >= 0), self.broad.key(*pairs[:3])
        count = pairs.valid.sum(0)
        rows = self._distribute(jax.vmap(find_sorted, -1, -1)(*keys))
        rows = jnp.where(self._used(count), rows, -1)
        kept, manifolds = gather_or_zero(
            out_of_lanes((memory.of_slots, cache.manifolds), self.lanes), rows
        )
        items = jnp.where(pairs.valid[:, None], jnp.stack(pairs[:2], axis=1), -1)
        lost = jnp.where(pairs.overflow, 1.0, pair_list.overflow)
        pair_list = pair_list._replace(
            items=items.astype(lost.dtype),
            overflow=lost,
            cache=PairCache(cache.poses, margins, count, manifolds),
        )
        return kept._replace(pair_list=pair_list, received=memory.received)

    def _items(self, memory: ContactWarmStart) -> tuple[Array, ...]:
        assert memory.pair_list
        return jnp.unstack(memory.pair_list.items.astype(int), axis=1)

    def _owners(self, a: Array, b: Array, used: Array) -> tuple[Array, ...]:
        owners = self.broad.rules.owners(len(self.bodies.mass))
        return tuple(jnp.where(used, look_up(owners, own), -1) for own in (a, b))

    def _used(self, count: Array) -> Array:
        """Marks the slots of a list of this length, `(colours, lanes, worlds)`."""
        return np.arange(self.broad.budget).reshape(-1, COLOURS).T[..., None] < count

    def _distribute(self, listed: Array) -> Array:
        """Assign a list to the colours round-robin, giving `(colours, lanes, worlds)`."""
        return into_lanes(listed, self.lanes).reshape(COLOURS, self.lanes, -1)


def _lists(memory: ContactWarmStart) -> tuple[PairList, PairCache]:
    assert memory.pair_list and memory.pair_list.cache
    return memory.pair_list, memory.pair_list.cache


def _with_cache(memory: ContactWarmStart, cache: PairCache) -> ContactWarmStart:
    assert memory.pair_list
    return memory._replace(pair_list=memory.pair_list._replace(cache=cache))
