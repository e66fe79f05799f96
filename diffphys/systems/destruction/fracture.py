"""Hierarchical Voronoi fracture of a closed mesh. It runs in NumPy when the scene is built.

Each cell is the solid clipped by the bisecting planes between its seed and the other seeds.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from diffphys.geometry.triangles import components
from diffphys.scene.errors import DiffphysError
from diffphys.systems.destruction import voronoi_sites
from diffphys.systems.destruction.closed_mesh import ClosedMesh, Surface, surface_of
from diffphys.systems.destruction.cut_faces import (
    CutFace,
    CutPlane,
    Patches,
    remesh_cut_faces,
    shared_patch,
)

MIN_VOLUME = 1e-8
"""A chunk with less than this fraction of the solid's volume is discarded."""
MIN_BOND_AREA = 0.05
"""A patch below this fraction of the median area is bonded only if needed to connect its chunks."""

PlaneKey = tuple[tuple[int, ...], int, int]
"""Identifies a cut plane by the path of the solid that it cuts, and the cells on its two sides."""


class Fracture(NamedTuple):
    chunks: list[Surface]
    paths: np.ndarray
    """`(chunks, levels)`: the cell that each chunk is in, at each level."""
    neighbours: np.ndarray
    """`(n, 3)`: two chunks that touch, and the bond that joins them."""
    bond_areas: np.ndarray
    bond_positions: np.ndarray
    bond_levels: np.ndarray


class VoronoiCell(NamedTuple):
    solid: ClosedMesh
    path: tuple[int, ...]
    planes: dict[PlaneKey, tuple[CutPlane, bool]]
    """The planes that have cut the cell, each with whether the cell lies behind it."""


def voronoi_fracture(
    solid: ClosedMesh, levels: tuple[int, ...], options: voronoi_sites.SeedOptions
) -> tuple[Fracture, Patches]:
    """Cut a solid into `levels[0]` cells, each of those into `levels[1]`, and so on.

    The pattern and any seeds from the user apply to the first level. Deeper levels are uniform.
    The patches are those of the fracture's `neighbours`.
    """
    region = voronoi_sites.seed_region(solid, options)
    min_volume = MIN_VOLUME * solid.volume()
    first = options.points
    if first is None:
        first = voronoi_sites.PATTERNS[options.pattern](region, levels[0])
    cells = list(_split_cell(VoronoiCell(solid, (), {}), first, min_volume))
    if len(cells) < 2:
        raise DiffphysError("its seeds leave it in one chunk. Put them inside it, in its frame.")
    for count in levels[1:]:
        seeds = [voronoi_sites.uniform(region._replace(solid=cell.solid), count) for cell in cells]
        cells = [
            part
            for both in zip(cells, seeds, strict=True)
            for part in _split_cell(*both, min_volume)
        ]

    chunks, faces = [], dict[PlaneKey, tuple[CutPlane, list[CutFace]]]()
    for number, cell in enumerate(cells):
        keys, planes = list(cell.planes), list(cell.planes.values())
        surface, cut_faces = remesh_cut_faces(surface_of(cell.solid), planes, number)
        chunks.append(surface)
        for index, face in cut_faces.items():
            faces.setdefault(keys[index], (planes[index][0], []))[1].append(face)
    paths = np.array([cell.path for cell in cells])
    sides, level, patches = _find_patches(list(faces.values()), len(chunks))
    return Fracture(chunks, paths, *_bonds(sides, level, patches, paths)), patches


def _split_cell(whole: VoronoiCell, points: np.ndarray, min_volume: float) -> Iterator[VoronoiCell]:
    """The Voronoi cells of `points` within a cell.

    A cell of a concave solid can be disconnected, and then yields each of its components.
    """
    number, corners = 0, surface_of(whole.solid).vertices
    for index, seed in enumerate(points):
        solid = whole.solid
        planes = dict(whole.planes)
        remaining = corners
        distances = np.linalg.norm(points - seed, axis=1)
        for other in np.argsort(distances)[1:].tolist():
            if distances[other] > 2 * np.linalg.norm(remaining - seed, axis=1).max(initial=0):
                break
            normal = (points[other] - seed) / distances[other]
            offset = normal @ (points[other] + seed) / 2
            sign = 1 if index < other else -1
            if (remaining @ normal).max() > offset - 1e-9 * distances[other]:
                solid = solid.trim_by_plane(tuple(-normal), -offset)
                remaining = np.array(solid.to_mesh64().vert_properties)[:, :3]
                plane = CutPlane(sign * normal, sign * offset, len(whole.path))
                planes[whole.path, min(index, other), max(index, other)] = plane, index < other
        parts = solid.decompose()
        hollow = any(part.volume() < -min_volume for part in parts)
        for part in [solid] if hollow else parts:
            if part.volume() > min_volume:
                yield VoronoiCell(part, (*whole.path, number), planes)
                number += 1


def _find_patches(
    planes: list[tuple[CutPlane, list[CutFace]]], chunks: int
) -> tuple[np.ndarray, np.ndarray, Patches]:
    """The patches that are bonded, largest first, after their chunks `(n, 2)` and their levels."""
    found = [
        (a.chunk, b.chunk, plane.level, *shared_patch(plane, a, b))
        for plane, faces in planes
        for a, b in product(faces, faces)
        if a.behind and not b.behind
    ]
    found = sorted((patch for patch in found if patch[3] > 0), key=lambda patch: -patch[3])
    if not found:
        raise DiffphysError("none of its chunks touch. Cut it into more, or use separate bodies.")
    a, b, level, area, *rest = map(np.array, zip(*found, strict=True))
    kept = area > MIN_BOND_AREA * np.median(area)
    group = components(a[kept], b[kept], chunks)
    for patch in np.flatnonzero(~kept):
        if group[a[patch]] != group[b[patch]]:
            group[group == group[a[patch]]], kept[patch] = group[b[patch]], True
    return np.c_[a, b][kept], level[kept], Patches(*(each[kept] for each in (area, *rest)))


def _bonds(
    sides: np.ndarray, level: np.ndarray, patches: Patches, paths: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The neighbours, and the areas, positions and levels of the bonds, as in `Fracture`.

    All patches between two cells of one level form one bond, so those cells separate as a whole.
    """
    known = np.arange(paths.shape[1]) <= level[:, None]
    cells = np.c_[level, *(np.where(known, paths[side], -1) for side in sides.T)]
    distinct, bond = np.unique(cells, axis=0, return_inverse=True)
    areas = np.bincount(bond, patches.area)
    moments = np.stack([np.bincount(bond, patches.area * x) for x in patches.centroid.T], axis=1)
    return np.c_[sides, bond], areas, moments / areas[:, None], distinct[:, 0]
