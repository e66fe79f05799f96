"""A fixed slot for every pair of shapes that can touch.

Greedy graph colouring groups the pairs, so that no two of one colour share a dynamic body.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, groupby
from typing import NamedTuple, Self

import numpy as np

from diffphys.collision.broad_phase import CollisionFilter
from diffphys.collision.colliders import Colliders, Poses
from diffphys.collision.manifold import Contact
from diffphys.collision.narrow_phase import ROUTINES, RoutineGroup, collide, routine_for
from diffphys.math.indexing import gather
from diffphys.rigid.bodies import Motion
from diffphys.scene.state import State
from diffphys.systems.contact.contact_cache import ContactSlots, ContactWarmStart
from diffphys.systems.contact.materials import MaterialTable


class PairSide(NamedTuple):
    """One of the two shapes of a pair."""

    kind: str
    item: int
    body: int
    """The body that owns the shape, or -1 for the world."""
    dynamic: bool


@dataclass(frozen=True, eq=False)
class PairLayout:
    """Which pair is in which slot. These are NumPy arrays, computed when the scene is built."""

    groups: tuple[RoutineGroup, ...]
    colours: int
    source: np.ndarray
    """For each slot, its row in the output of `collide`."""
    used: np.ndarray
    """False for the slots that pad a colour to the common width."""
    items: tuple[np.ndarray, np.ndarray]
    sides: tuple[np.ndarray, ...]
    pairs: list[tuple[PairSide, PairSide]]
    """The pair in each slot."""

    @property
    def shape(self) -> tuple[int, int]:
        """The number of slots, and of points in each."""
        return len(self.used), max(group.routine.points for group in self.groups)


class StaticPairs:
    """The `PairSource` whose slots never change."""

    def __init__(
        self, layout: PairLayout, colliders: Colliders, rules: CollisionFilter, table: MaterialTable
    ) -> None:
        self._slots = ContactSlots(
            layout.sides,
            tuple(rules.parts[own] for own in layout.items),
            layout.colours,
            table.combine(rules, *layout.items),
            partial(_collide, layout, colliders),
            steady=all(group.routine.steady for group in layout.groups),
        )

    def for_step(self, motion: Motion) -> Self:
        return self

    def resumed(self, state: State, motion: Motion, memory: ContactWarmStart) -> ContactWarmStart:
        return memory

    def slots(
        self, motion: Motion, memory: ContactWarmStart
    ) -> tuple[ContactSlots, ContactWarmStart]:
        return self._slots, memory


def color_pairs(
    unordered: Sequence[tuple[PairSide, PairSide]], first_plane: int, coloured: bool = True
) -> PairLayout:
    """Group the pairs by narrow-phase routine, and assign them to slots by colour or in order."""
    keys, swaps = zip(*(routine_for(a.kind, b.kind) for a, b in unordered), strict=True)
    pairs = [(b, a) if swap else (a, b) for (a, b), swap in zip(unordered, swaps, strict=True)]
    items = np.array([(a.item, b.item) for a, b in pairs])
    by_kind = sorted(range(len(pairs)), key=keys.__getitem__)
    groups = []
    for key, members in groupby(by_kind, keys.__getitem__):
        a, b = items[list(members)].T
        on_planes = key[1] == "plane"
        groups.append(RoutineGroup(ROUTINES[key], a, b - first_plane * on_planes, on_planes))

    colours = _balanced_colouring(pairs) if coloured else [list(range(len(pairs)))]
    width = max(map(len, colours))
    padded = np.array([members + [-1] * (width - len(members)) for members in colours]).ravel()
    pair = padded.clip(0)
    a, b = np.array([(a.body, b.body) for a, b in pairs])[pair].T
    return PairLayout(
        tuple(groups),
        len(colours),
        source=np.argsort(by_kind)[pair],
        used=padded >= 0,
        items=(items[pair, 0], items[pair, 1]),
        sides=(a, b) if np.any(b >= 0) else (a,),
        pairs=[pairs[number] for number in pair],
    )


def _collide(layout: PairLayout, colliders: Colliders, poses: Poses) -> Contact:
    contact = gather(
        collide(layout.groups, colliders.world_pieces(poses), colliders.planes), layout.source
    )
    return colliders.from_origins(contact, poses, layout.items[0]).only(layout.used[:, None, None])


def _balanced_colouring(pairs: Sequence[tuple[PairSide, PairSide]]) -> list[list[int]]:
    """The pairs of each colour. It uses as few colours as greedy colouring finds, and then makes
    their sizes as even as it can."""
    first = _greedy_colouring(pairs, len(pairs))
    even = (_greedy_colouring(pairs, width) for width in count(math.ceil(len(pairs) / len(first))))
    return next(colours for colours in even if len(colours) <= len(first))


def _greedy_colouring(pairs: Sequence[tuple[PairSide, PairSide]], width: int) -> list[list[int]]:
    """Colour the pairs with at most `width` in each colour.

    Pairs of bodies that are close in the scene's order go first. If the width is restricted and
    each pair has one dynamic body, the bodies with the most pairs go first.
    """
    colours: dict[int, list[int]] = {}
    taken: dict[int, set[int]] = {}
    dynamic_bodies = [[side.body for side in pair if side.dynamic] for pair in pairs]
    degree = Counter(body for bodies in dynamic_bodies for body in bodies)
    order = sorted(range(len(pairs)), key=lambda i: _index_distance(*pairs[i]))
    if width < len(pairs) and all(len(bodies) == 1 for bodies in dynamic_bodies):
        order.sort(key=lambda i: -degree[dynamic_bodies[i][0]])
    for pair in order:
        busy = [taken.setdefault(body, set()) for body in dynamic_bodies[pair]]
        full = {colour for colour, members in colours.items() if len(members) == width}
        colour = next(c for c in count() if not any(c in held for held in (*busy, full)))
        colours.setdefault(colour, []).append(pair)
        for held in busy:
            held.add(colour)
    return [colours[colour] for colour in sorted(colours)]


def _index_distance(a: PairSide, b: PairSide) -> tuple[int, int]:
    return abs(a.body - b.body), min(a.body, b.body)
