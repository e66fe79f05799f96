"""Slots for the pairs that the broad phase finds, in each world and at each pose.

The list of pairs is sorted by body and assigned to the colours round-robin, so a body's pairs
seldom share a colour. Where they do, the solver splits the body's mass among them. That needs no
graph colouring, and converges nearly as well.
"""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.backend.loops import scan_first
from diffphys.backend.operations import remat
from diffphys.collision.borders import NearbyTriangles
from diffphys.collision.broad_phase import BroadPhase, BroadPhaseResult, find_sorted
from diffphys.collision.colliders import Poses
from diffphys.collision.convex import convex_convex
from diffphys.collision.manifold import FAR, Contact
from diffphys.math.indexing import gather, into_lanes, look_up, out_of_lanes
from diffphys.math.vectors import Vec3, select
from diffphys.rigid.bodies import Bodies, Motion, fastest_speed
from diffphys.rigid.clusters import Clusters
from diffphys.systems.contact.contact_cache import ContactSlots, ContactWarmStart
from diffphys.systems.contact.materials import MaterialTable

COLOURS = 8
BLOCK = 32
"""The pairs that the narrow phase takes at a time."""
SPEED_HEADROOM = 1.25
"""A body's margin allows for this many times its current speed."""


@dataclass(frozen=True)
class BroadPhasePairs:
    """The `PairSource` that runs the broad phase at each pose."""

    broad: BroadPhase
    table: MaterialTable
    bodies: Bodies
    h: float
    rest_margin: Array | float
    """The margin of a body at rest, in m."""
    in_blocks: bool
    """Whether the narrow phase visits only the slots in use. That needs a kernel of one world."""
    clusters: Clusters | None = None

    @property
    def lanes(self) -> int:
        return self.broad.budget // COLOURS

    def for_step(self, motion: Motion) -> Self:
        return self

    def slots(
        self, motion: Motion, memory: ContactWarmStart
    ) -> tuple[ContactSlots, ContactWarmStart]:
        colliders, rules = self.broad.colliders, self.broad.rules
        margins = SPEED_HEADROOM * self.h * fastest_speed(self.bodies, motion) + self.rest_margin
        clusters = self.clusters
        poses = Poses(motion.position, motion.axes)
        teams = None
        if clusters:
            poses = clusters.poses(poses)
            teams = jnp.where(self.bodies.dynamic, clusters.leader[:, 0], -1)
        pairs = self.broad.find(poses, margins, teams)
        a, b, real = map(self._distribute, pairs[:3])
        nearby = colliders.nearby_triangles(a, b, real)

        owners = rules.owners(len(self.bodies.mass))
        sides = own = look_up(owners, a), jnp.where(real, look_up(owners, b), -1)
        if clusters:
            sides = clusters.leaders(own[0]), clusters.leaders(own[1])

        def collide(poses: Poses) -> Contact:
            poses = clusters.poses(poses) if clusters else poses
            if self.in_blocks and not nearby:
                contact = self._used_manifolds(poses, pairs)
            else:
                contact = self._manifolds(poses, a, b, real, nearby)
            if clusters:
                apart = gather(poses.axes.apply(clusters.leader_offset), own[0])
                contact = contact._replace(point=contact.point + apart[:, None])
            return colliders.from_origins(contact, poses, a)

        material = self.table.combine(rules, a, b)
        parts = look_up(rules.parts, a), look_up(rules.parts, b)
        slots = ContactSlots(sides, parts, COLOURS, material, collide, margins=margins, owners=own)
        return slots, self._match_pairs(memory, pairs)

    def _manifolds(
        self, poses: Poses, a: Array, b: Array, real: Array, nearby: NearbyTriangles | None = None
    ) -> Contact:
        """The narrow phase of pairs `(rows, lanes, worlds)`. The points follow the rows."""
        colliders = self.broad.colliders
        piece = gather(colliders.world_pieces(poses), a)
        other, seams = colliders.convex_items(poses, b, piece)
        if self.clusters:
            owners = self.broad.rules.owners(len(self.bodies.mass))
            own = look_up(owners, a), jnp.where(real, look_up(owners, b), -1)
            piece, other = self.clusters.shrink_colliders(own, (piece, other))
        contact = convex_convex(piece, other, real.reshape(len(real), -1), seams, nearby)
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), contact)

    def _used_manifolds(self, poses: Poses, pairs: BroadPhaseResult) -> Contact:
        """The same for all slots of one world, block by block until the last pair."""
        budget = self.broad.budget
        size = min(BLOCK, budget)
        blocks = [
            jnp.pad(own, ((0, -budget % size), (0, 0))).reshape(-1, 1, size, 1) for own in pairs[:3]
        ]

        @remat
        def visit(_: None, block: list[Array]) -> tuple[None, Contact]:
            a, b, real = block
            return None, self._manifolds(poses, a, b, real)

        count = (pairs.valid.sum() + size - 1) // size
        found = scan_first(visit, None, blocks, count)[1]
        listed = jax.tree.map(
            lambda x: jnp.moveaxis(x[:, 0], -1, 1).reshape(-1, *x.shape[2:-1], 1)[:budget], found
        )
        up = Vec3.constant([0, 0, 1])
        unused = Contact(jnp.asarray(FAR, listed.gap.dtype), up, up * 0.0)
        return into_lanes(select(pairs.valid[:, None], listed, unused), self.lanes)

    def _distribute(self, listed: Array) -> Array:
        """Assign a list to the colours round-robin, giving `(colours, lanes, worlds)`."""
        return into_lanes(listed, self.lanes).reshape(COLOURS, self.lanes, -1)

    def _match_pairs(self, memory: ContactWarmStart, pairs: BroadPhaseResult) -> ContactWarmStart:
        """Give each pair the warm start of the slot that it had before, or zeros if it is new."""
        assert memory.pair_list
        a, b = jnp.unstack(memory.pair_list.items.astype(int), axis=1)
        keys = self.broad.key(a, b, a >= 0), self.broad.key(*pairs[:3])
        rows = self._distribute(jnp.where(pairs.valid, jax.vmap(find_sorted, -1, -1)(*keys), -1))
        old = gather(out_of_lanes(memory.of_slots, self.lanes), rows)
        kept = select(rows.reshape(COLOURS, 1, -1) >= 0, old, jax.tree.map(jnp.zeros_like, old))
        items = jnp.where(pairs.valid[:, None], jnp.stack(pairs[:2], axis=1), -1)
        lost = jnp.where(pairs.overflow, 1.0, memory.pair_list.overflow)
        pair_list = memory.pair_list._replace(items=items.astype(lost.dtype), overflow=lost)
        return kept._replace(pair_list=pair_list, received=memory.received)
