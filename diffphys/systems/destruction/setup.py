"""Expanding a `Destructible` into the bodies of its chunks, and its static structure."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from diffphys.backend.static_array import StaticArray
from diffphys.geometry import triangles
from diffphys.geometry.hulls import hull_of, sharp_corners
from diffphys.geometry.meshes import POINTS
from diffphys.geometry.shape import Shape, ShapeSpec
from diffphys.math.scipy_rotation import as_rotation
from diffphys.rigid.parts import Body
from diffphys.scene.errors import DiffphysError
from diffphys.scene.schema import Numbers
from diffphys.systems.destruction.closed_mesh import Surface
from diffphys.systems.destruction.cut_faces import Patches
from diffphys.systems.destruction.fracture import Fracture
from diffphys.systems.destruction.parts import SIDES, Destructible

DAMAGE_RADIUS_FACTOR = 2.0
"""The default damage radius, as a multiple of the spacing of the first level's cells."""


class DestructibleEntry(NamedTuple):
    """The static structure of a destructible. Its chunks are the bodies right after its own."""

    name: str
    body: int
    origins: StaticArray
    """`(chunks, 3)`: the centroid of each chunk, in the destructible's frame."""
    volumes: StaticArray
    pinned: StaticArray
    frame_chunk: int
    """The chunk that the destructible's own body moves with."""
    neighbours: StaticArray
    bond_areas: StaticArray
    bond_positions: StaticArray
    bond_levels: StaticArray
    interior: tuple[StaticArray, ...]
    """For each chunk, which of its triangles lie on a cut face."""
    clearance: float
    debris: int | None
    breakable_pins: StaticArray
    """The chunks whose pins can break. Those are the last of the bonds."""
    patches: Patches | None
    """Those of the `neighbours`, if persistent loads can break bonds."""

    @property
    def rows(self) -> np.ndarray:
        """The body index of each chunk."""
        return self.body + 1 + np.arange(len(self.origins))

    @property
    def bond_chunks(self) -> np.ndarray:
        """For each bond, the chunk that it moves with."""
        neighbours = self.neighbours.array
        between = neighbours[np.unique(neighbours[:, 2], return_index=True)[1], 0]
        return np.r_[between, self.breakable_pins.array]

    @property
    def is_pin(self) -> np.ndarray:
        """For each bond, whether it holds a chunk to the world."""
        return np.arange(len(self.bond_areas))[::-1] < len(self.breakable_pins)


DestructibleEntries = tuple[DestructibleEntry, ...]


@dataclass(frozen=True)
class FracturedShape(Shape):
    """The vertices of all chunks. It gives the destructible its mass, but only chunks collide."""

    kind = "fracture"
    points: np.ndarray
    faces: np.ndarray
    entry: DestructibleEntry

    def numbers(self) -> Iterator[tuple[str, Numbers, Any]]:
        yield "points", POINTS, self.points

    def _specs(self, prefix: str) -> Iterator[ShapeSpec]:
        yield ShapeSpec("hull", prefix, "points", StaticArray(self.faces))


@dataclass(frozen=True)
class ChunkShape(Shape):
    """The convex hull of one chunk, whose vertices are among those of a `FracturedShape`."""

    kind = "chunk"
    spec: ShapeSpec

    def _specs(self, prefix: str) -> Iterator[ShapeSpec]:
        yield self.spec


@dataclass(frozen=True)
class Chunk(Body):
    """A body with no params of its own. It uses those of its destructible."""

    kind = "chunk"
    _breakable = True

    def _absent_fields(self) -> list[str]:
        return []

    def numbers(self) -> Iterator[tuple[str, Numbers, Any]]:
        return iter(())

    @property
    def _material(self) -> str:
        return self.name.rpartition("_")[0]


def expand_to_chunks(part: Destructible) -> list[Body]:
    """The destructible with a `FracturedShape`, followed by a body for each chunk."""
    fracture, patches = part._cut()
    chunks = fracture.chunks
    rotation = as_rotation(part.orientation)
    starts = np.cumsum([0, *(len(chunk.vertices) for chunk in chunks)])[:-1]
    volumes, origins = map(np.array, zip(*map(_volume_and_center, chunks), strict=True))
    pinned = _pinned_chunks(part, chunks)
    pins = np.flatnonzero(pinned & (part.pin_hardness is not None))
    entry = DestructibleEntry(
        part.name,
        -1,
        StaticArray(origins, float),
        StaticArray(volumes, float),
        StaticArray(pinned, bool),
        int(np.lexsort((volumes, pinned))[-1]),
        StaticArray(fracture.neighbours),
        StaticArray(np.r_[fracture.bond_areas, volumes[pins] ** (2 / 3)], float),
        StaticArray(np.r_[fracture.bond_positions, origins[pins]], float),
        StaticArray(np.r_[fracture.bond_levels, 0 * pins]),
        tuple(StaticArray(chunk.interior, bool) for chunk in chunks),
        float(part.clearance),
        part.debris,
        StaticArray(pins),
        Patches(*(StaticArray(own, float) for own in patches)) if part.tensile_strength else None,
    )
    faces = [chunk.faces + start for chunk, start in zip(chunks, starts, strict=True)]
    whole = replace(
        part,
        shape=FracturedShape(
            np.vstack([chunk.vertices for chunk in chunks]), np.vstack(faces), entry
        ),
        damage_radius=part.damage_radius
        or DAMAGE_RADIUS_FACTOR * _cell_spacing(fracture, volumes, origins),
    )

    def body(number: int) -> Body:
        points, origin = chunks[number].vertices, origins[number]
        corners = sharp_corners(points)
        hull = hull_of(points[corners], f"corners of chunk {number}").polytope
        hull = hull._replace(corners=StaticArray(corners[hull.corners.array] + starts[number]))
        spec = ShapeSpec(
            "hull", part.name, "points", StaticArray(faces[number]), hull, tuple(origin)
        )
        arm = rotation.apply(origin)
        return Chunk(
            f"{part.name}_{number}",
            ChunkShape(spec),
            position=part.position + arm,
            orientation=part.orientation,
            velocity=part.velocity + np.cross(part.angular_velocity, arm),
            angular_velocity=part.angular_velocity,
            group=part.group,
            mask=part.mask,
        )

    return [whole, *map(body, range(len(chunks)))]


def _volume_and_center(chunk: Surface) -> tuple[float, np.ndarray]:
    tetrahedra = triangles.volumes(chunk.vertices, chunk.faces)
    centers = (chunk.vertices[chunk.faces].sum(1) + chunk.vertices.mean(0)) / 4
    return tetrahedra.sum(), tetrahedra @ centers / tetrahedra.sum()


def _pinned_chunks(part: Destructible, chunks: list[Surface]) -> np.ndarray:
    """Whether each chunk is pinned. A side such as "-z" pins all chunks that reach that side."""
    extents = np.array([np.r_[-chunk.vertices.min(0), chunk.vertices.max(0)] for chunk in chunks])
    farthest = extents.max(0)
    pinned = np.zeros(len(chunks), bool)
    slack = 1e-3 * np.tile(farthest[:3] + farthest[3:], 2)
    for pin in part.pins:
        if pin in SIDES:
            pinned |= (extents > farthest - slack)[:, SIDES.index(pin)]
        elif 0 <= pin < len(chunks):
            pinned[pin] = True
        else:
            raise DiffphysError(
                f"{part.label}: pins has {pin}, but its chunks are 0 to {len(chunks) - 1}."
            )
    return pinned


def _cell_spacing(fracture: Fracture, volumes: np.ndarray, origins: np.ndarray) -> float:
    """The median distance between the centroids of adjacent cells of the first level, in m."""
    cell = fracture.paths[:, 0]
    moments = np.stack(
        [np.bincount(cell, volumes * coordinate) for coordinate in origins.T], axis=1
    )
    centers = moments / np.bincount(cell, volumes)[:, None]
    a, b = cell[fracture.neighbours[:, :2].T]
    distances = np.linalg.norm(centers[a] - centers[b], axis=1)[a != b]
    return float(np.median(distances) if len(distances) else np.ptp(origins, axis=0).max())
