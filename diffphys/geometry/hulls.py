"""Convex hulls of points, and convex decomposition of meshes. It runs in NumPy, at build time.

Hulls come from Quickhull (Barber, Dobkin and Huhdanpaa 1996), through SciPy. The approximate convex
decomposition is CoACD (Wei et al. 2022).
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from diffphys.backend.static_array import StaticArray
from diffphys.scene.errors import DiffphysError

MAX_CORNERS, MAX_SIDES = 64, 8
"""The limits of a collision polytope: its number of corners, and the sides of each face."""
MAX_PIECES = 16
FLAT = 1e-6
"""Points are flat if their thickness is below this fraction of their width."""
CUBE = np.indices((2, 2, 2)).reshape(3, -1).T - 0.5
"""The corners of a cube of size 1."""


class Polytope(NamedTuple):
    """The simplified hull that is used for collision."""

    corners: StaticArray
    """The indices of its corners among the points."""
    faces: StaticArray
    """`(faces, sides)`: indices of `corners`, anticlockwise from outside, padded with the last."""


class Hull(NamedTuple):
    triangles: StaticArray
    """The triangles of the exact hull, anticlockwise from outside."""
    volume: float
    polytope: Polytope
    shortfall: float
    """How far the polytope falls short of the whole hull, as a fraction of its width."""


def hull_of(points: np.ndarray, name: str) -> Hull:
    _check_volume(points, name)
    return _hull(StaticArray(points, float))


def _check_volume(points: np.ndarray, name: str) -> None:
    spread = np.linalg.svd(points - points.mean(0), compute_uv=False) if len(points) > 3 else None
    if spread is None or spread[2] <= FLAT * spread[0]:
        raise DiffphysError(
            f"its {len(points)} {name} lie in one plane, and so enclose no volume. Give it some "
            'thickness, or use a Mesh on a body with motion="static".'
        )


@lru_cache(maxsize=256)
def _hull(frozen: StaticArray) -> Hull:
    points = frozen.array
    whole = _qhull(points)
    corners, shortfall = _simplify_hull(points, whole.vertices)
    polytope = Polytope(StaticArray(corners), StaticArray(_merge_coplanar_faces(points[corners])))
    a, b, c = points[whole.simplices].swapaxes(0, 1)
    outward = (np.cross(b - a, c - a) * whole.equations[:, :3]).sum(1) > 0
    triangles = np.where(outward[:, None], whole.simplices, whole.simplices[:, ::-1])
    return Hull(
        StaticArray(triangles), whole.volume, polytope, shortfall / np.ptp(points, axis=0).max()
    )


@lru_cache(maxsize=16)
def convex_decomposition(vertices: StaticArray, triangles: StaticArray) -> list[np.ndarray]:
    """The points of convex pieces whose union approximates a closed mesh."""
    try:
        import coacd
    except ImportError:
        raise DiffphysError(
            'convex="pieces" needs an extra. Run: pip install "diffphys[decompose]"'
        ) from None
    coacd.set_log_level("error")
    mesh = coacd.Mesh(vertices.array.copy(), triangles.array.copy())
    pieces = coacd.run_coacd(mesh, max_convex_hull=MAX_PIECES, mcts_iterations=60, seed=0)
    return [points for points, _ in pieces]


def hull_corners(points: np.ndarray) -> np.ndarray:
    """The indices of the points that are on their hull, in order."""
    _check_volume(points, "points")
    return np.sort(_qhull(points).vertices)


def sharp_corners(points: np.ndarray) -> np.ndarray:
    """The indices of the hull's corners, without points that lie on its edges or in its faces."""
    return _qhull(points, f"Q12 C-{1e-9 * np.ptp(points, axis=0).max():.3e}").vertices


def _qhull(points: np.ndarray, options: str | None = None) -> Any:
    from scipy.spatial import ConvexHull  # slow to import

    return ConvexHull(points, qhull_options=options)


def _simplify_hull(points: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, float]:
    """At most `MAX_CORNERS` corners, and how far the others stick out of their hull, in m.

    It starts from a tetrahedron and keeps adding the point that sticks out the most.
    """
    if len(corners) <= MAX_CORNERS:
        return corners, 0.0
    rest, kept = points[corners] - points[corners].mean(0), []
    for number in range(4):
        kept.append(np.linalg.norm(rest, axis=1).argmax())
        chosen = rest[kept[-1]]
        rest = rest - (np.outer(rest @ chosen, chosen) / (chosen @ chosen) if number else chosen)
    while True:
        planes = _qhull(points[corners[kept]]).equations
        beyond = (points[corners] @ planes[:, :3].T + planes[:, 3]).max(1)
        if len(kept) == MAX_CORNERS:
            return np.sort(corners[kept]), beyond.max()
        kept.append(beyond.argmax())


def _merge_coplanar_faces(corners: np.ndarray) -> np.ndarray:
    """The hull's faces as polygons of at most `MAX_SIDES` sides, as `Polytope.faces` has them."""
    hull, faces = _qhull(corners), []
    normals = hull.equations[:, :3]
    leader = (np.linalg.norm(normals[:, None] - normals, axis=2) < 1e-4).argmax(1)
    for first in np.unique(leader):
        rows = np.unique(hull.simplices[leader == first])
        spokes = corners[rows] - corners[rows].mean(0)
        angles = np.arctan2(np.cross(spokes[0], spokes) @ normals[first], spokes @ spokes[0])
        ring = rows[np.argsort(angles)]
        while len(ring) > MAX_SIDES:  # drop the corner whose removal loses the least area
            before, after = (corners[np.roll(ring, step)] - corners[ring] for step in (1, -1))
            ring = np.delete(ring, np.linalg.norm(np.cross(before, after), axis=1).argmin())
        faces.append(ring)
    sides = max(map(len, faces))
    return np.array([np.pad(ring, (0, sides - len(ring)), "edge") for ring in faces])
