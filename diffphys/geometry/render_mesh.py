"""Triangle meshes for drawing, and helpers that build them for shapes."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from diffphys.geometry.hulls import hull_of
from diffphys.geometry.triangles import grid_triangles

SEGMENTS, RINGS = 24, 6
"""The number of facets around a ball or a capsule, and from its equator to a pole."""


@dataclass(frozen=True, eq=False)
class RenderMesh:
    vertices: np.ndarray
    faces: np.ndarray
    """The triangles, anticlockwise from outside."""
    marked: np.ndarray
    """The faces that are drawn lighter, so that a spin shows."""
    smooth: bool
    cut: bool = False
    """Whether the marked faces are a chunk's interior, which has a colour of its own."""


def polytope_mesh(corners: np.ndarray) -> RenderMesh:
    """The convex hull of points."""
    faces = hull_of(corners, "corners").triangles.array
    return RenderMesh(corners, faces, np.zeros(len(faces), bool), smooth=False)


def cap_profile(radius: float) -> np.ndarray:
    """The radius and height of points on a half ball, from its equator to its pole."""
    rise = np.linspace(0, np.pi / 2, RINGS + 1)
    return radius * np.c_[np.cos(rise), np.sin(rise)]


def revolved_mesh(profile: np.ndarray) -> RenderMesh:
    """The surface of revolution around z of (radius, height) points, listed from bottom to top."""
    angle = np.linspace(0, 2 * np.pi, SEGMENTS + 1)
    width, height = profile.T[:, :, None]
    vertices, faces = _grid_mesh(
        np.stack(np.broadcast_arrays(width * np.cos(angle), width * np.sin(angle), height), -1)
    )
    return RenderMesh(vertices, faces, vertices[faces].mean(1).prod(1) > 0, smooth=True)


def _grid_mesh(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and triangles of a grid of points `(rows, columns, 3)`."""
    return grid.reshape(-1, 3), grid_triangles(*grid.shape[:2])[:, ::-1]


@lru_cache(maxsize=1024)
def merge_meshes(*meshes: RenderMesh) -> RenderMesh:
    if len(meshes) == 1:
        return meshes[0]
    firsts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    return RenderMesh(
        np.vstack([mesh.vertices for mesh in meshes]),
        np.vstack([mesh.faces + first for mesh, first in zip(meshes, firsts, strict=False)]),
        np.concatenate([mesh.marked for mesh in meshes]),
        smooth=all(mesh.smooth for mesh in meshes),
    )
