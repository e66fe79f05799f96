"""Slots for those of the broad phase's pairs that can touch within a substep.

The list of pairs is sorted by body and assigned to the colours round-robin, so a body's pairs
seldom share a colour. Where they do, the solver splits the body's mass among them. That needs no
graph colouring, and converges nearly as well.
"""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.collision.colliders import Poses
from diffphys.collision.manifold import Contact
from diffphys.math.compaction import compact
from diffphys.math.indexing import look_up
from diffphys.math.vectors import select
from diffphys.rigid.bodies import Motion, at_bodies, fastest_speed
from diffphys.scene.batch_layout import each_world
from diffphys.scene.state import State
from diffphys.systems.contact.candidate_pairs import (
    COLOURS,
    CandidateSearch,
    deal,
    from_list,
    listed,
)
from diffphys.systems.contact.contact_cache import (
    Candidates,
    ContactSlots,
    ContactWarmStart,
    Pairs,
)
from diffphys.systems.contact.manifold_cache import no_contact
from diffphys.systems.contact.materials import MaterialTable

SPEED_HEADROOM = 1.25
"""A body's margin allows for this many times its current speed."""


@dataclass(frozen=True)
class BroadPhasePairs:
    """The `PairSource` that has a broad phase."""

    search: CandidateSearch
    table: MaterialTable
    h: float
    dt: float

    def for_step(self, motion: Motion) -> Self:
        return self

    def resumed(self, state: State, motion: Motion, memory: ContactWarmStart) -> ContactWarmStart:
        assert memory.pair_list
        candidates = self.search.start(Poses(motion.position, motion.axes))
        return memory._replace(pair_list=memory.pair_list._replace(candidates=candidates))

    def slots(
        self, motion: Motion, memory: ContactWarmStart
    ) -> tuple[ContactSlots, ContactWarmStart]:
        assert memory.pair_list and memory.pair_list.candidates
        search, poses = self.search, Poses(motion.position, motion.axes)
        rules, speed = search.broad.rules, SPEED_HEADROOM * fastest_speed(search.bodies, motion)
        margins = jax.lax.stop_gradient(speed * self.h + search.rest_margin)
        contact, candidates = search.updated(
            memory.pair_list.candidates, poses, margins, speed * self.dt
        )
        pairs, places = self._near_pairs(candidates, contact, margins)
        contact, kept = from_list((contact, candidates.manifolds), places)
        contact = select(pairs.used.reshape(COLOURS, 1, -1), contact, no_contact(contact.gap.dtype))

        def collide(moved: Poses) -> Contact:
            return search.contacts(pairs, candidates.poses, kept, moved)[0]

        a, b, used = pairs.a, pairs.b, pairs.used
        parts = tuple(jnp.where(used, look_up(rules.parts, own), -1) for own in (a, b))
        slots = ContactSlots(
            search.sides(pairs),
            parts,
            COLOURS,
            self.table.combine(rules, a, b),
            collide,
            contact,
            margins=margins,
            owners=search.owners(a, b, used),
        )
        return slots, self._matched(memory, pairs, candidates)

    def _near_pairs(
        self, candidates: Candidates, contact: Contact, margins: Array
    ) -> tuple[Pairs, Array]:
        """The pairs that are within their margins, and the place of each among the candidates.

        All triangles are kept, as one that has no contact now can hide its neighbour's.
        """
        search, (a, b, _), used = self.search, candidates.pairs, candidates.pairs.used
        reach_a, reach_b = (at_bodies(margins, own) for own in search.owners(a, b, used))
        near = (contact.gap.min(1) < reach_a + reach_b).reshape(used.shape)
        near = used & (near | (b >= search.broad.colliders.first_triangle))
        found = each_world(lambda flags: compact(flags, flags.size), near)
        pairs = Pairs(a, b, found.length)
        places = jnp.where(pairs.used, deal(found.sources), -1)
        a, b = (from_list(own.reshape(COLOURS, -1), places).reshape(own.shape) for own in (a, b))
        return Pairs(a, b, found.length), places

    def _matched(
        self, memory: ContactWarmStart, pairs: Pairs, candidates: Candidates
    ) -> ContactWarmStart:
        """Give each pair the warm start of the slot that it had before, or zeros if it is new."""
        old = memory.pair_list
        assert old
        a, b = jnp.unstack(old.items.astype(int), axis=1)
        keys = self.search.broad.key(a, b, a >= 0)
        kept = from_list(memory.of_slots, self.search.places(keys, pairs))
        ends = [listed(jnp.where(pairs.used, own, -1)) for own in pairs[:2]]
        lost = jnp.where(candidates.overflow, 1.0, old.overflow)
        items = jnp.stack(ends, axis=1).astype(lost.dtype)
        pair_list = old._replace(items=items, overflow=lost, candidates=candidates)
        return kept._replace(pair_list=pair_list, received=memory.received)
