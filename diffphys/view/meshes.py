"""Triangles for drawing each shape."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from diffphys.geometry.hulls import CUBE, hull_of
from diffphys.geometry.triangles import grid_triangles

AROUND, RINGS = 24, 6
"""The facets around a ball or a capsule, and from its equator to a pole."""


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: np.ndarray
    faces: np.ndarray
    """Anticlockwise from outside."""
    marked: np.ndarray
    """The faces that are drawn lighter, so that a spin shows."""
    smooth: bool
    cut: bool = False
    """Whether the marked faces are a chunk's interior, which has a colour of its own."""


@lru_cache(maxsize=1024)
def shape_mesh(kind: str, *sizes: float) -> Mesh:
    """`sizes` are the numbers of the shape's fields, in their order."""
    return _BUILDERS[kind](*sizes)


def _capsule(radius: float, length: float = 0.0) -> Mesh:
    rise = np.linspace(0, np.pi / 2, RINGS + 1)
    cap = np.c_[radius * np.cos(rise), length / 2 + radius * np.sin(rise)]
    tube = np.c_[np.full(3, radius), np.array([-1, 0, 1]) * length / 4]
    profile = np.vstack([cap[::-1] * (1, -1), tube, cap] if length else [cap[:0:-1] * (1, -1), cap])
    return _turned(profile)


def _cylinder(radius: float, length: float) -> Mesh:
    """Each rim comes twice, so that it stays sharp."""
    side = np.c_[np.ones(7), [-1, -1, -0.5, 0, 0.5, 1, 1]]
    return _turned(np.vstack([(0, -1), side, (0, 1)]) * (radius, length / 2))


def _turned(profile: np.ndarray) -> Mesh:
    """Around z, from the radius and height of points that run from bottom to top."""
    angle = np.linspace(0, 2 * np.pi, AROUND + 1)
    width, height = profile.T[:, :, None]
    vertices, faces = _sheet(
        np.stack(np.broadcast_arrays(width * np.cos(angle), width * np.sin(angle), height), -1)
    )
    return Mesh(vertices, faces, vertices[faces].mean(1).prod(1) > 0, smooth=True)


def _box(*size: float) -> Mesh:
    faces = hull_of(CUBE, "corners").triangles.array
    return Mesh(CUBE * size, faces, np.zeros(len(faces), bool), smooth=False)


def _sheet(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and triangles of a grid of points `(rows, columns, 3)`."""
    return grid.reshape(-1, 3), grid_triangles(*grid.shape[:2])[:, ::-1]


_BUILDERS: dict[str, Callable[..., Mesh]] = {
    "sphere": _capsule,
    "capsule": _capsule,
    "box": _box,
    "cylinder": _cylinder,
}
