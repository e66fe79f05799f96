"""The static structure of a scene's cloths and soft bodies, which share one list of particles."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffphys.backend.static_array import StaticArray
from diffphys.systems.cloth import meshes
from diffphys.systems.cloth.stencil import Stencil


class SkinBinding(NamedTuple):
    """The bind pose of a cloth in the frame of each of its bones, as `(bones, 3, vertices)`."""

    bones: tuple[int, ...]
    points: StaticArray
    normals: StaticArray


class Tethers(NamedTuple):
    pin: StaticArray
    """The pinned vertex to which each vertex is tethered, or -1."""
    geodesic_ratio: StaticArray
    """The distance to that pin within the cloth, divided by the straight distance."""


class MeshEmbedding(NamedTuple):
    """A fine mesh, each vertex of which is bound to a point of a coarse triangle."""

    faces: StaticArray
    corners: StaticArray
    """`(3, fine vertices)`: the vertices of that coarse triangle."""
    weights: StaticArray
    """`(3, fine vertices)`: the barycentric coordinates of that point."""
    points: StaticArray | None
    """`(3, fine vertices)`: the rest positions, or None if they lie on the smoothed surface."""


@dataclass(frozen=True)
class ClothEntry:
    """The static structure of one cloth or soft body. Its vertices are numbered from 0."""

    name: str
    solver: str
    count: int
    resolution: tuple[int, ...] | None
    cells: StaticArray
    surface: StaticArray
    representatives: StaticArray
    """The vertex that each vertex moves with, which is itself unless it belongs to no cell."""
    pins: tuple[int, ...]
    attached: tuple[tuple[int, int], ...]
    """The vertex and the body of each attachment."""
    self_collision: bool
    binding: SkinBinding | None
    tethers: Tethers | None
    detail: MeshEmbedding | None
    slow_bending: bool = False
    """Whether bending is soft enough to be evaluated only once per rigid-body substep."""

    @property
    def solid(self) -> bool:
        return self.cells.array.shape[1] == 4

    @cached_property
    def stencil(self) -> Stencil:
        return Stencil.of(self.cells.array, self.count)

    @cached_property
    def hinges(self) -> Stencil | None:
        corners = () if self.solid else meshes.hinges(self.cells.array)
        return Stencil.of(np.asarray(corners), self.count) if len(corners) else None

    @cached_property
    def free(self) -> np.ndarray:
        """Whether forces move each vertex."""
        indices = np.arange(self.count)
        return (
            (self.representatives.array == indices)
            & ~np.isin(indices, self.pins)
            & (self.solver != "skin")
        )


class SheetMesh(NamedTuple):
    """The elements of all cloths that can touch a rigid shape, with the corners first."""

    edges: np.ndarray
    triangles: np.ndarray


class SelfCollisionMesh(NamedTuple):
    """The surfaces of all parts that have `self_collision`, in particle indices."""

    vertices: np.ndarray
    triangles: np.ndarray
    edges: np.ndarray
    """`(2, edges)`: the ends of each edge."""
    incident_triangles: np.ndarray
    """`(2, valence, particles)`: the other corners of the triangles at each particle."""
    incident_edges: np.ndarray
    """`(1, valence, particles)`: the other end of the edges at each particle."""
    hinges: Stencil | None
    near_triangles: np.ndarray
    """`(candidates, 3, vertices)`: the triangles that are one edge away from each vertex."""
    near_edges: np.ndarray
    """`(candidates, 2, edges)`: the same for the edges."""

    @property
    def slots(self) -> int:
        """The number of candidate pairs: two for each vertex, and one for each edge."""
        return 2 * len(self.vertices) + self.edges.shape[1]


@dataclass(frozen=True)
class ClothStructure:
    entries: tuple[ClothEntry, ...]
    collides: StaticArray
    """`(entries, rigid parts)`: whether the two collide."""
    pair_overrides: tuple[tuple[str, int, int], ...]
    """The name, the entry and the rigid part of each `Pair` that involves a deformable."""
    substeps: int = 1
    """The number of particle substeps in each rigid-body substep."""

    @cached_property
    def offsets(self) -> list[int]:
        """The index of each entry's first particle, followed by the total number of particles."""
        return np.cumsum([0, *(entry.count for entry in self.entries)]).tolist()

    @cached_property
    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in zip(self.offsets, self.offsets[1:], strict=False)]

    @cached_property
    def owners(self) -> np.ndarray:
        """The index of the entry that owns each particle."""
        return np.repeat(np.arange(len(self.entries)), np.diff(self.offsets))

    @cached_property
    def free(self) -> np.ndarray:
        return np.concatenate([entry.free for entry in self.entries])

    @cached_property
    def pins(self) -> np.ndarray:
        return self._to_particle_indices([np.array(entry.pins, int) for entry in self.entries])

    @cached_property
    def representatives(self) -> np.ndarray | None:
        representatives = self._to_particle_indices(
            [entry.representatives.array for entry in self.entries]
        )
        return (
            representatives if (representatives != np.arange(len(representatives))).any() else None
        )

    @cached_property
    def attached(self) -> tuple[np.ndarray, np.ndarray]:
        """The particle and the body of each attachment, as two arrays."""
        per_entry = [np.array(entry.attached, int).reshape(-1, 2) for entry in self.entries]
        return self._to_particle_indices([indices[:, 0] for indices in per_entry]), np.concatenate(
            per_entry
        )[:, 1]

    @cached_property
    def collidable(self) -> np.ndarray:
        """Whether contact moves each particle, which it does if that is free and not attached."""
        return self.free & ~np.isin(np.arange(len(self.free)), self.attached[0])

    @cached_property
    def sheets(self) -> SheetMesh | None:
        each = zip(self.entries, self.collides.array, strict=True)
        triangles = self._to_particle_indices(
            [e.surface.array[: None if parts.any() and not e.solid else 0] for e, parts in each]
        )
        return SheetMesh(meshes.edges(triangles).T, triangles.T) if len(triangles) else None

    @cached_property
    def surfaces(self) -> SelfCollisionMesh | None:
        per_entry = [e.surface.array[: None if e.self_collision else 0] for e in self.entries]
        if not len(triangles := self._to_particle_indices(per_entry)):
            return None
        edges, count = meshes.edges(triangles), self.offsets[-1]
        incident_triangles, incident_edges = (
            meshes.incident_elements(elements, count) for elements in (triangles, edges)
        )
        hinges = meshes.hinges(triangles)
        stencil = Stencil.of(hinges, count) if len(hinges) else None
        vertices = np.unique(triangles)
        near = (
            meshes.one_edge_away(*own, edges)
            for own in ((vertices[:, None], triangles), (edges, edges))
        )
        return SelfCollisionMesh(
            vertices, triangles, edges.T, incident_triangles, incident_edges, stencil, *near
        )

    def _to_particle_indices(self, vertices: list[np.ndarray]) -> np.ndarray:
        """Convert the vertex indices of each entry to particle indices, and concatenate them."""
        per_entry = zip(vertices, self.offsets, strict=False)
        return np.concatenate([indices + first for indices, first in per_entry])
