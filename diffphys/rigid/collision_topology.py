"""Collision filtering: which shapes belong to which body, and which pairs of them can collide.

All of this is NumPy, and is computed once for each topology. An item is a convex piece, a plane or
a triangle of a terrain, and items are numbered in that order.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffphys.collision.broad_phase import CollisionFilter
from diffphys.collision.colliders import TerrainTopology
from diffphys.geometry.shape import TERRAINS, ShapeSpec
from diffphys.geometry.triangles import opposite_vertices
from diffphys.rigid.parts import Body, Connection, Pair, Plane
from diffphys.scene.errors import DiffphysError
from diffphys.scene.parts import Parts, of_type

MAX_STATIC_PAIRS = 300
"""A scene with more pairs of shapes than this uses a broad phase instead of a static list."""


class BodyShape(NamedTuple):
    """A shape, and the row of the body that owns it."""

    body: int
    spec: ShapeSpec


class CollisionPart(NamedTuple):
    """The collision filter and the material of a body or a plane."""

    name: str
    dynamic: bool
    group: int
    mask: int
    material: str
    """The part that gives it friction, restitution and density: itself, unless it is a fragment."""


@dataclass(frozen=True)
class CollisionTopology:
    parts: tuple[CollisionPart, ...]
    """The bodies, and then the planes."""
    bodies: int
    specs: tuple[BodyShape, ...]
    excluded: tuple[tuple[int, int], ...]
    """The pairs of parts whose contact is turned off, by a joint or by a disabled `Pair`."""
    overrides: tuple[tuple[str, int, int], ...]
    """The name and the two parts of each `Pair` that is enabled."""
    piece_pairs: tuple[tuple[str | None, int, int], ...]
    """For each `Pair` that names pieces: its name, or None if it is disabled, and two items."""
    breakable: tuple[tuple[int, int | None], ...]
    """For each body that has fragments: their number, and any limit on how many may be loose."""

    @property
    def materials(self) -> list[str]:
        return [part.material for part in self.parts]

    def is_ball(self, body: int) -> bool:
        return [spec.kind for owner, spec in self.specs if owner == body] == ["sphere"]

    def members(self, name: str) -> list[int]:
        """The row of a part, and the rows of any fragments that it has."""
        return [row for row, part in enumerate(self.parts) if name in (part.name, part.material)]

    @cached_property
    def fragments(self) -> dict[str, list[int]]:
        """The rows of the fragments of each body that has some."""
        rows: dict[str, list[int]] = {}
        for row, part in enumerate(self.parts):
            if part.material != part.name:
                rows.setdefault(part.material, []).append(row)
        return rows

    @cached_property
    def has_own_mass(self) -> np.ndarray:
        """For each body, whether it has mass of its own, which a body made of fragments has not."""
        return np.array([p.name not in self.fragments for p in self.parts[: self.bodies]], bool)

    @cached_property
    def pieces(self) -> list[BodyShape]:
        """The convex shapes that collide. A hull without a polytope only gives a body its mass."""
        return [own for own in self.specs if own.spec.is_primitive or own.spec.polytope]

    @cached_property
    def terrains(self) -> list[BodyShape]:
        return [own for own in self.specs if own.spec.kind in TERRAINS]

    @cached_property
    def owners(self) -> np.ndarray:
        """The row of the body that owns each convex piece."""
        return np.array([body for body, _ in self.pieces], int)

    @cached_property
    def collision_filter(self) -> CollisionFilter:
        """The collision filter, which tells whether two items may collide."""
        tiles = [np.full(len(spec.triangles or ()), body) for body, spec in self.terrains]
        parts = np.concatenate([self.owners, np.arange(self.bodies, len(self.parts)), *tiles])
        dynamic, groups, masks = np.array([part[1:4] for part in self.parts], int).reshape(-1, 3).T
        dynamic = dynamic > 0
        pieces = len(self.pieces) * bool(self.piece_pairs)
        rules = CollisionFilter(parts, dynamic, groups, masks, np.zeros(0, int), pieces)
        keys = rules.key(*np.array(self.excluded, int).reshape(-1, 2).T)
        items = np.array([own for name, *own in self.piece_pairs if name is None], int)
        keys = np.r_[keys, rules.piece_key(*items.reshape(-1, 2).T)]
        return replace(rules, excluded=np.unique(keys))

    @cached_property
    def override_keys(self) -> list[tuple[int, str]]:
        """The sorted keys of the parts and the pieces that enabled pairs name, with those names."""
        rules = self.collision_filter
        keys: list[tuple[int, str]] = []
        for key, pairs in ((rules.key, self.overrides), (rules.piece_key, self.piece_pairs)):
            if named := [pair for pair in pairs if pair[0]]:
                names, *ends = zip(*named, strict=True)
                keys += zip(key(*map(np.array, ends)).tolist(), names, strict=True)
        return sorted(keys)

    @property
    def material_sources(self) -> list[str]:
        """The parts and the pairs whose parameters can be those of a contact."""
        return [*self.materials, *(name for _, name in self.override_keys)]

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The pairs of items that can collide, cut off soon after `MAX_STATIC_PAIRS`."""
        pairs: list[tuple[int, int]] = []
        items = np.arange(len(self.collision_filter.parts))
        for a in np.flatnonzero(self.collision_filter.dynamic[self.owners]).tolist():
            others = items[self.collision_filter.allows(np.array([a]), items)]
            pairs += [(a, b) for b in others[: MAX_STATIC_PAIRS + 1].tolist()]
            if len(pairs) > MAX_STATIC_PAIRS:
                break
        return pairs

    @property
    def needs_broad_phase(self) -> bool:
        """Whether the scene needs a broad phase: it has many pairs, a terrain or fragments."""
        first_triangle = len(self.pieces) + len(self.parts) - self.bodies
        on_terrain = any(b >= first_triangle for _, b in self.pairs)
        return len(self.pairs) > MAX_STATIC_PAIRS or on_terrain or bool(self.breakable)

    def tiling(self, first_points: Sequence[int]) -> TerrainTopology:
        """The terrains' triangles, as indices into one array of points.

        `first_points` has the row of that array at which the points of each terrain start.
        """
        counts = tuple(map(len, self._tiles))
        rows = np.concatenate(
            [own + first for own, first in zip(self._tiles, first_points, strict=True)]
        )
        solid = np.array([spec.kind == "heightfield" for _, spec in self.terrains])
        return TerrainTopology(rows, counts, np.array([body for body, _ in self.terrains]), solid)

    @cached_property
    def _tiles(self) -> list[np.ndarray]:
        each = [spec.triangles.array for _, spec in self.terrains if spec.triangles]
        return [np.hstack([own, opposite_vertices(own)]) for own in each]


def collision_topology(parts: Parts) -> CollisionTopology:
    bodies = list(of_type(parts, Body).values())
    groups = [
        CollisionPart(b.name, b.motion == "dynamic", b.group, b.mask, b._material) for b in bodies
    ]
    groups += [
        CollisionPart(n, False, p.group, p.mask, n) for n, p in of_type(parts, Plane).items()
    ]
    rows = {group.name: [row] for row, group in enumerate(groups)}
    for row, group in enumerate(groups):
        if group.material != group.name:
            rows[group.material].append(row)

    def ends(part: Connection | Pair) -> list[tuple[int, int]]:
        """The pairs of rows that a part joins. It has none if an end is not a body or a plane."""
        pairs = itertools.product(rows.get(part.a, ()), rows.get(part.b, ()))
        return [(min(both), max(both)) for both in pairs]

    whole = (pair for pair in of_type(parts, Pair).values() if not pair._is_partial)
    pairs = {key: pair for pair in whole for key in ends(pair)}
    joined = (part for part in of_type(parts, Connection).values() if part._disables_contact)
    apart = {key for part in joined for key in ends(part)} - pairs.keys()
    shapes = CollisionTopology(
        parts=tuple(groups),
        bodies=len(bodies),
        specs=tuple(
            BodyShape(row, spec)
            for row, body in enumerate(bodies)
            for spec in (body.shape._specs(body.name) if body.shape else ())
        ),
        excluded=tuple(sorted(apart | {key for key, pair in pairs.items() if not pair.enabled})),
        overrides=tuple((str(pair.name), *key) for key, pair in pairs.items() if pair.enabled),
        piece_pairs=(),
        breakable=tuple(
            (len(rows[b.name]) - 1, b._max_loose_fragments) for b in bodies if rows[b.name][1:]
        ),
    )
    partial = [pair for pair in of_type(parts, Pair).values() if pair._is_partial]
    return replace(shapes, piece_pairs=tuple(_piece_pairs(shapes, partial))) if partial else shapes


def _piece_pairs(
    shapes: CollisionTopology, pairs: list[Pair]
) -> Iterator[tuple[str | None, int, int]]:
    owners, seen = shapes.collision_filter.parts, dict[tuple[int, int], Pair]()
    rows = {part.name: row for row, part in enumerate(shapes.parts)}
    prefixes = [spec.prefix for _, spec in shapes.pieces]

    def items(pair: Pair, part: str, numbers: tuple[int, ...] | None) -> list[int]:
        if numbers is None and part in rows:
            own = np.flatnonzero(owners == rows[part]).tolist()
            return [item for item in own if item < len(prefixes) or item == own[0]]
        wanted = {f"{part}.{number}" for number in numbers or [0]}
        if missing := wanted - set(prefixes):
            raise DiffphysError(f'{pair.label}: there is no convex piece "{min(missing)}".')
        return [item for item, prefix in enumerate(prefixes) if prefix in wanted]

    for pair in pairs:
        sides = items(pair, pair.a, pair.pieces_a), items(pair, pair.b, pair.pieces_b)
        for a, b in map(sorted, itertools.product(*sides)):
            if seen.setdefault((a, b), pair) is not pair:
                raise DiffphysError(f"{pair.label}: {seen[a, b].label} has the same two pieces.")
            yield str(pair.name) if pair.enabled else None, a, b
