"""Where a fluid's particles start: on a lattice that fills its block or its shape, in NumPy."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from diffphys.geometry import triangles
from diffphys.geometry.compound import Compound
from diffphys.geometry.hulls import hull_of
from diffphys.geometry.meshes import ConvexHull, Mesh
from diffphys.geometry.shape import Primitive, Shape
from diffphys.math.scipy_rotation import as_rotation
from diffphys.math.vectors import Vec3
from diffphys.scene.errors import DiffphysError
from diffphys.systems.fluid.parts import Fluid

DEFAULT_PARTICLES, MAX_PARTICLES, MIN_LAYERS = 4000, 1_000_000, 2


class Lattice(NamedTuple):
    points: np.ndarray
    cell: float
    """The volume of one cell, or its area if the fluid is planar."""
    thickness: float
    """The extent along y, in m."""
    spacing: float
    """The one that was asked for, in m."""


def default_spacing(fluid: Fluid) -> float:
    size = np.diff(_bounds(fluid), axis=0)[0, _axes(fluid)]
    return float(min((size.prod() / DEFAULT_PARTICLES) ** (1 / len(size)), size.min() / 4))


def lattice(fluid: Fluid) -> Lattice:
    """The lattice is stretched a little along each axis, so that whole cells fill the block."""
    assert fluid.spacing is not None
    (low, high), axes = _bounds(fluid), _axes(fluid)
    size, counts = high - low, np.ones(3)
    counts[axes] = np.round(size / fluid.spacing)[axes]
    if counts[axes].min() < MIN_LAYERS:
        raise DiffphysError(
            f"spacing is {fluid.spacing:g} m, which is too coarse for a fluid that is "
            f"{size[axes].min():g} m across. Use at most {size[axes].min() / MIN_LAYERS:.3g} m."
        )
    if counts.prod() > MAX_PARTICLES:
        finest = (size[axes].prod() / MAX_PARTICLES) ** (1 / len(axes))
        raise DiffphysError(
            f"spacing is {fluid.spacing:g} m, which needs {counts.prod():.3g} particles, but the "
            f"most is {MAX_PARTICLES:,}. Use at least {1.02 * finest:.3g} m."
        )
    points = low + (np.indices(counts.astype(int).tolist()).reshape(3, -1).T + 0.5) * size / counts
    if fluid.shape:
        points = points[_contains(fluid.shape, points)]
    rotation = as_rotation(fluid.orientation)
    if fluid.planar and (abs(rotation.apply([0, 1, 0])[1]) < 1 - 1e-6 or fluid.velocity[1]):
        raise DiffphysError("it is planar, so it can only turn about y, and not move along y.")
    placed = rotation.apply(points) + fluid.position
    return Lattice(
        placed, float((size / counts)[axes].prod()), float(size[1]), float(fluid.spacing)
    )


def _axes(fluid: Fluid) -> list[int]:
    return [0, 2] if fluid.planar else [0, 1, 2]


def _bounds(fluid: Fluid) -> np.ndarray:
    if fluid.shape is None:
        return np.outer([-0.5, 0.5], fluid.size)
    corners = _extreme_points(fluid.shape)
    return np.array([corners.min(0), corners.max(0)])


def _extreme_points(shape: Shape) -> np.ndarray:
    """Points whose bounding box holds the shape."""
    if isinstance(shape, Compound):
        return np.vstack(
            [
                as_rotation(piece.orientation).apply(_extreme_points(piece.shape)) + piece.position
                for piece in shape.pieces
            ]
        )
    if isinstance(shape, Primitive):
        half, radius = _core(shape)
        return (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1) * np.ravel(half.array + radius)
    return _surface(shape)[0]


def _contains(shape: Shape, points: np.ndarray) -> np.ndarray:
    if isinstance(shape, Compound):
        local = (
            as_rotation(own.orientation).inv().apply(points - own.position) for own in shape.pieces
        )
        return np.any(list(map(_contains, (own.shape for own in shape.pieces), local)), 0)
    if isinstance(shape, Primitive) and (distance := type(shape)._signed_distance):
        return np.asarray(distance(Vec3(jnp.asarray(points.T[None])), *_core(shape))[0][0]) < 0
    return _winding_numbers(*_surface(shape), points) > 0.5


def _core(shape: Primitive) -> tuple[Vec3, jnp.ndarray]:
    fields = {name: jnp.asarray(value)[None, ..., None] for name, _, value in shape.numbers()}
    return shape._solid(fields)[:2]


def _surface(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The vertices, and triangles that face outwards."""
    if isinstance(shape, ConvexHull):
        return shape.points, hull_of(shape.points, "points").triangles.array
    if isinstance(shape, Primitive):
        mesh = shape._render_mesh(np.hstack([value for _, _, value in shape.numbers()]).tolist())
        return mesh.vertices, mesh.faces
    if isinstance(shape, Mesh):
        faces = triangles.orient_outward(
            shape.vertices, triangles.weld(shape.vertices, shape.faces)
        )
        if faces is not None:
            return shape.vertices * shape.scale, faces
    raise DiffphysError(f"its shape must enclose a volume, and this {shape.kind} does not.")


def _winding_numbers(vertices: np.ndarray, faces: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The solid angle of the triangles over 4 pi (Van Oosterom and Strackee 1983)."""
    angle = np.zeros(len(points))
    for corners in vertices[faces]:
        a, b, c = (
            own / np.linalg.norm(own, axis=1)[:, None].clip(1e-30)
            for own in corners[:, None] - points
        )
        angle += np.arctan2((a * np.cross(b, c)).sum(1), 1 + (a * b + b * c + c * a).sum(1))
    return angle / (2 * np.pi)
