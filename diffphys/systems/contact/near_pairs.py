"""Slots for the nearest of the pairs between jointed bodies, chosen once in each step.

A robot has many pairs that can touch, and few that do. Each piece is bounded by a capsule, and the
pairs whose capsules come nearest within the step get the slots. The others cost only that test.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import spread_to
from diffphys.collision.broad_phase import CollisionFilter
from diffphys.collision.closest_point import nearest_on_segment
from diffphys.collision.colliders import Colliders, Poses
from diffphys.collision.manifold import Contact
from diffphys.collision.narrow_phase import ROUTINES, Routine, RoutineGroup, collide
from diffphys.math import safe_math
from diffphys.math.indexing import gather, look_up
from diffphys.rigid.bodies import Bodies, Motion, SpatialVector, lever_arm, with_world
from diffphys.scene.state import State
from diffphys.systems.contact.contact_cache import NEAR, ContactSlots, ContactWarmStart
from diffphys.systems.contact.materials import MaterialTable
from diffphys.systems.contact.static_pairs import PairLayout, PairSide

MIN_SLOTS = 8
RESOLUTION = 1e-5
"""Pairs are ranked by their gaps in steps of this many metres, and then by their numbers."""
ROUND = {"sphere", "capsule"}


def common_routine(pairs: list[tuple[PairSide, PairSide]]) -> Routine:
    """The quickest narrow-phase routine that takes all these pairs."""
    kinds = {side.kind for pair in pairs for side in pair}
    kind = "capsule" if kinds <= ROUND else "box" if kinds == {"box"} else "convex"
    return ROUTINES[kind, kind]


def slot_count(pairs: list[tuple[PairSide, PairSide]]) -> int:
    """Pieces that are not round get more, because their bounding capsules are loose."""
    pieces = {side for pair in pairs for side in pair}
    return max(MIN_SLOTS, int(sum(0.5 if side.kind in ROUND else 2 for side in pieces)))


class Choice(NamedTuple):
    pairs: Array
    """The pair in each slot, `(slots, 1, worlds)`."""
    overflow: Array
    """For each world, whether a pair without a slot can touch in this step."""


@dataclass(frozen=True)
class NearPairs:
    """The `PairSource` for some of the pairs of a layout."""

    layout: PairLayout
    colliders: Colliders
    rules: CollisionFilter
    table: MaterialTable
    bodies: Bodies
    dt: float
    chosen: Choice | None = None

    @property
    def choice(self) -> Choice:
        assert self.chosen
        return self.chosen

    def for_step(self, motion: Motion) -> Self:
        count, largest = len(self.layout.pairs), np.iinfo(np.int32).max
        bound = largest // count // 2
        steps = jnp.floor(self._least_gaps(motion) * (1 / RESOLUTION))
        ranks = safe_math.clamp(steps, -bound, bound).astype(np.int32) * count
        keys = ranks + np.arange(count, dtype=np.int32)[:, None]

        def next_nearest(last: Array, _: None) -> tuple[Array, Array]:
            return jnp.where(keys > last, keys, largest).min(0), last

        first, slots = keys.min(0), slot_count(self.layout.pairs)
        rest, chosen = jax.lax.scan(next_nearest, first, length=slots)
        return replace(self, chosen=Choice((chosen % count).astype(int)[:, None], rest < 0))

    def resumed(self, state: State, motion: Motion, memory: ContactWarmStart) -> ContactWarmStart:
        """Move the warm start from the slots that the pairs had to those that they have now."""
        before = state._tables[NEAR]
        same = self.choice.pairs == before
        source = jnp.where(same, np.arange(len(before))[:, None], len(before)).min(1)
        return gather(with_world(memory), source[:, None])

    def slots(
        self, motion: Motion, memory: ContactWarmStart
    ) -> tuple[ContactSlots, ContactWarmStart]:
        chosen = self.choice.pairs
        a, b = (look_up(own, chosen) for own in self.layout.items)
        sides = tuple(look_up(own, chosen) for own in self.layout.sides)
        material = gather(self.table.combine(self.rules, *self.layout.items), chosen)
        narrow_phase = partial(self._collide, a, b)
        parts = tuple(look_up(self.rules.parts[own], chosen) for own in self.layout.items)
        return ContactSlots(sides, parts, 1, material, narrow_phase, both_dynamic=True), memory

    def _collide(self, a: Array, b: Array, poses: Poses) -> Contact:
        group = RoutineGroup(common_routine(self.layout.pairs), a, b, on_planes=False)
        pieces = self.colliders.world_pieces(poses)
        if pieces.core:
            worlds = a.shape[-1]
            wide = jax.tree.map(lambda x: spread_to(x, (*x.shape[:-1], worlds)), pieces.core)
            pieces = pieces._replace(core=wide)
        return self.colliders.from_origins(collide([group], pieces, None), poses, a)

    def _least_gaps(self, motion: Motion) -> Array:
        """For each pair, the gap that its bounding capsules will reach within the step, in m."""
        motion, bodies, colliders = jax.lax.stop_gradient((motion, self.bodies, self.colliders))
        center, axes, half, radius, _ = colliders.world_pieces(Poses(motion.position, motion.axes))
        origin, offset, twist = gather(
            (motion.position, motion.offset(bodies), motion.velocity), colliders.owners
        )
        twist = SpatialVector(twist.at(lever_arm(center - origin, offset)), twist.angular)
        radius += jnp.sqrt(half.x**2 + half.y**2)
        each = center, axes.z, half.z, radius, twist.linear, twist.angular.cross(axes.z)
        (center_a, a, half_a, radius_a, velocity_a, turn_a), of_b = (
            gather(each, items) for items in self.layout.items
        )
        center_b, b, half_b, radius_b, velocity_b, turn_b = of_b
        along_a = nearest_on_segment(center_b - center_a, a, half_a, b, half_b)
        apart = center_a - center_b + a * along_a
        along_b = safe_math.clamp(apart.dot(b), -half_b, half_b)
        apart -= b * along_b
        velocity = velocity_a + turn_a * along_a - velocity_b - turn_b * along_b
        closing = jnp.maximum(-velocity.dot(apart.unit()), 0.0)
        return apart.length() - radius_a - radius_b - closing * self.dt
