"""What can touch what. All of this is NumPy, worked out once for each topology."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffphys.collision.broad import Filter
from diffphys.collision.scenery import Tiling
from diffphys.dynamics.contact.fixed import Seating, Side, seat
from diffphys.geometry.shapes import PRIMITIVES, TERRAINS, Form
from diffphys.geometry.triangles import far_corners

MOST_FIXED = 300
"""A scene with more pairs of shapes than this gets a broad phase."""


class Owned(NamedTuple):
    body: int
    form: Form


class Group(NamedTuple):
    """How a body or a plane takes part in contact."""

    name: str
    dynamic: bool
    group: int
    mask: int
    material: str
    """The part whose friction, restitution and density it has: itself, unless it is a chunk."""


@dataclass(frozen=True)
class Touching:
    parts: tuple[Group, ...]
    """The bodies, and then the planes."""
    bodies: int
    forms: tuple[Owned, ...]
    excluded: tuple[tuple[int, int], ...]
    overrides: tuple[tuple[str, int, int], ...]
    """The name and the two parts of each `Pair` that is enabled."""
    budget: int | None
    """The slots of a broad phase, if there is one."""
    breakable: tuple[tuple[int, int | None], ...] = ()
    """The count of chunks and the limit on debris, of each destructible."""

    @property
    def materials(self) -> list[str]:
        return [part.material for part in self.parts]

    def members(self, name: str) -> list[int]:
        """The row of a part, and those of any chunks."""
        return [row for row, part in enumerate(self.parts) if name in (part.name, part.material)]

    @cached_property
    def pieces(self) -> list[Owned]:
        return [own for own in self.forms if own.form.kind in PRIMITIVES or own.form.polytope]

    @cached_property
    def terrains(self) -> list[Owned]:
        return [own for own in self.forms if own.form.kind in TERRAINS]

    @cached_property
    def owners(self) -> np.ndarray:
        return np.array([body for body, _ in self.pieces], int)

    @cached_property
    def rules(self) -> Filter:
        tiles = [np.full(len(form.triangles or ()), body) for body, form in self.terrains]
        parts = np.concatenate([self.owners, np.arange(self.bodies, len(self.parts)), *tiles])
        dynamic, groups, masks = np.array([part[1:4] for part in self.parts], int).reshape(-1, 3).T
        dynamic = dynamic > 0
        rules = Filter(parts, dynamic, groups, masks, np.zeros(0, int))
        keys = rules.key(*np.array(self.excluded, int).reshape(-1, 2).T)
        return Filter(parts, dynamic, groups, masks, np.unique(keys))

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The items that can touch, but no more than a few past `MOST_FIXED`."""
        pairs: list[tuple[int, int]] = []
        items = np.arange(len(self.rules.parts))
        for a in np.flatnonzero(self.rules.dynamic[self.owners]).tolist():
            others = items[self.rules.allows(np.array([a]), items)]
            pairs += [(a, b) for b in others[: MOST_FIXED + 1].tolist()]
            if len(pairs) > MOST_FIXED:
                break
        return pairs

    @property
    def needs_search(self) -> bool:
        first_triangle = len(self.pieces) + len(self.parts) - self.bodies
        on_terrain = any(b >= first_triangle for _, b in self.pairs)
        return len(self.pairs) > MOST_FIXED or on_terrain or bool(self.breakable)

    @cached_property
    def seats(self) -> Seating | None:
        if self.budget or not self.pairs:
            return None
        sides = [
            Side(form.kind, item, body, self.parts[body].dynamic)
            for item, (body, form) in enumerate(self.pieces)
        ]
        planes = range(len(sides), len(sides) + len(self.parts) - self.bodies)
        sides += [Side("plane", item, -1, False) for item in planes]
        return seat([(sides[min(pair)], sides[max(pair)]) for pair in self.pairs], len(self.pieces))

    @property
    def slots(self) -> tuple[int, int] | None:
        """How many there are, and how many points each has room for."""
        return self.seats.shape if self.seats else (self.budget, 4) if self.budget else None

    def tiling(self, first_points: Sequence[int]) -> Tiling:
        """The terrains' triangles, as rows of a list in which their points start at these."""
        counts = tuple(map(len, self._tiles))
        rows = np.concatenate(
            [own + first for own, first in zip(self._tiles, first_points, strict=True)]
        )
        solid = np.array([form.kind == "heightfield" for _, form in self.terrains])
        return Tiling(rows, counts, np.array([body for body, _ in self.terrains]), solid)

    @cached_property
    def _tiles(self) -> list[np.ndarray]:
        each = [form.triangles.array for _, form in self.terrains if form.triangles]
        return [np.hstack([own, far_corners(own)]) for own in each]
