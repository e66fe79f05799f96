"""The base classes of the contact models: one for all, and one for those that are solved."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world
from diffphys.math import safe_math
from diffphys.math.indexing import gather, or_zero
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Bodies, Motion, SpatialVector, gather_sides
from diffphys.rigid.islands import Islands
from diffphys.rigid.stage import Stage
from diffphys.scene.controls import Control
from diffphys.scene.fields import OVERFLOW
from diffphys.scene.state import State
from diffphys.systems.contact.contact_cache import (
    NEAR,
    ContactRows,
    ContactSlots,
    ContactWarmStart,
    PairSource,
)
from diffphys.systems.contact.gradient_margin import distant_load
from diffphys.systems.contact.near_pairs import NearPairs
from diffphys.systems.contact.points import (
    closing_speed,
    contact_load,
    find_points,
    match_contacts,
    side_loads,
)
from diffphys.systems.contact.rows import ContactPoseData, prepare_constraints, with_received
from diffphys.systems.contact.state import RECEIVED, pack_contact, unpack_contact, with_slots


@dataclass(frozen=True)
class ContactModel(Stage[ContactWarmStart, ContactPoseData]):
    """Contact's stage in a substep. It finds the contact points and prepares their rows."""

    pair_source: PairSource
    bodies: Bodies
    h: float
    stored: tuple[np.ndarray, int] | None = field(default=None, kw_only=True)
    """If it has only some of the pairs: their slots in the state, and its points in each."""
    gradient_margin: Array | None = field(default=None, kw_only=True)
    """For each body, in m."""

    @property
    def swept(self) -> bool:
        """Whether it needs the rows' effective masses, as all but Newton's method does."""
        return True

    def for_step(self, motion: Motion) -> Self:
        return replace(self, pair_source=self.pair_source.for_step(motion))

    def unpack(self, state: State, motion: Motion) -> ContactWarmStart:
        memory = unpack_contact(state)
        if self.stored is not None:
            rows, points = self.stored
            memory = jax.tree.map(lambda leaf: leaf[:, :points], gather(memory, rows))
        memory = self.pair_source.resumed(state, motion, memory)
        return memory._replace(received=Vec3(jnp.zeros_like(state._tables[RECEIVED])))

    def pack(self, state: State, memory: ContactWarmStart) -> Mapping[str, Array]:
        assert memory.received
        tables = {RECEIVED: state._tables[RECEIVED] + memory.received.array}
        if self.stored is not None:
            memory = with_slots(unpack_contact(state), self.stored[0], memory.of_slots)
        tables |= pack_contact(state, memory)
        if isinstance(self.pair_source, NearPairs):
            (pairs, overflow), flags = self.pair_source.choice, state._tables["flags"]
            tables[NEAR] = pairs[:, 0].astype(flags.dtype)
            tables["flags"] = flags.at[OVERFLOW].set(jnp.where(overflow, 1.0, flags[OVERFLOW]))
        return tables

    def at_pose(self, motion: Motion, memory: ContactWarmStart) -> ContactPoseData:
        slots, memory = self.pair_source.slots(motion, memory)
        points = find_points(slots, self.bodies, motion, slots.contact)
        contacts = prepare_constraints(slots, points, self.bodies, motion, self.swept)
        memory = match_contacts(slots, memory, points, keep_arms=self.stored is not None)
        return ContactPoseData(slots, contacts, memory)

    def load(self, motion: Motion, data: ContactPoseData, control: Control) -> SpatialVector | None:
        margin = self.gradient_margin
        return None if margin is None else distant_load(data, self.bodies, margin)

    def end_substep(
        self, motion: Motion, data: ContactPoseData, time_fraction: Array
    ) -> ContactPoseData:
        ran = slot_time_fraction(data.slots, time_fraction) > 0
        impulse = self.substep_impulse(motion, data) * ran
        return self._with_persistent(motion, with_received(data, impulse), impulse)

    def _with_persistent(
        self, motion: Motion, data: ContactPoseData, impulse: ContactRows
    ) -> ContactPoseData:
        """Add these impulses to each body's record of persistent contact, if one is kept."""
        slots, contacts, memory = data
        if not (memory.pair_list and memory.pair_list.persistent):
            return data
        loads = side_loads(contacts.points, *contacts.in_world(impulse))
        force, moment = contact_load(
            slots._replace(sides=slots.owners), loads, len(self.bodies.mass)
        )
        offset = motion.offset(self.bodies)
        assert offset
        persistent = memory.pair_list.persistent.plus(
            SpatialVector(force, moment + offset.cross(force))
        )
        pair_list = memory.pair_list._replace(persistent=persistent)
        return data._replace(memory=memory._replace(pair_list=pair_list))

    def carried(self, data: ContactPoseData) -> ContactWarmStart:
        """Zeroing the unused slots tells a kernel that it need not compute them."""
        slots, _, memory = data
        if not slots.from_broad_phase:
            return memory
        kept = or_zero(memory.of_slots, slots.sides[0])
        return kept._replace(pair_list=memory.pair_list, received=memory.received)

    def substep_impulse(self, motion: Motion, data: ContactPoseData) -> ContactRows:
        """The impulse of each point over one substep of persistent contact, in N s."""
        return data.memory.total_impulse


@dataclass(frozen=True)
class IterativeContact(ContactModel):
    """Contact that is solved in two warm-started passes.

    A subclass chooses the active points, and the law that gives their normal impulses.
    """

    islands: Islands
    sweeps: int

    def _drift_fraction(
        self,
        motion: Motion,
        data: ContactPoseData,
        time_fraction: Array,
        clearance: Array,
        body_limit: Array,
    ) -> Array:
        """For each body, the fraction of its drift in which no gap closes by more than `clearance`.

        All bodies of an island take the same fraction, so that they keep their relative positions.
        `body_limit` is a further upper bound on each body's fraction.
        """
        slots, points = data.slots, data.contacts.points
        travel = (
            closing_speed(slots, points, motion) * self.h * slot_time_fraction(slots, time_fraction)
        )
        point_fractions = slots.in_use(
            safe_math.divide(clearance, travel, travel > clearance, 1.0), 1.0
        )
        dynamic = self.bodies.dynamic

        def island_fractions() -> Array:
            near = (points.gap < jnp.abs(travel) + safe_overlap(slots, self.bodies)).any(1)
            labels = self.islands.labels([(slots.sides, near)], dynamic.shape[-1])
            body_fractions = jnp.minimum(
                self.islands.min_per_body(slots.sides, point_fractions.min(1), 1.0), body_limit
            )
            return jnp.where(dynamic, self.islands.min_per_island(body_fractions, labels), 1.0)

        needed = any_world((point_fractions < 1).any() | (body_limit < 1).any())
        return jax.lax.cond(needed, island_fractions, lambda: jnp.ones_like(time_fraction))


def slot_time_fraction(slots: ContactSlots, time_fraction: Array) -> Array:
    """For each slot, the fraction of the substep that is left after an impact on either side."""
    return 1 - reduce(
        lambda a, b: jnp.where(a != 0, a, b), gather_sides(slots.sides, 1 - time_fraction)
    )


def safe_overlap(slots: ContactSlots, bodies: Bodies) -> Array:
    """For each slot, an overlap in m that is too small for its shapes to have passed each other."""
    return reduce(jnp.add, gather_sides(slots.sides, bodies.thickness)) / 2
