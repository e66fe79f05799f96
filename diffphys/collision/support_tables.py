"""One padded table of vertices and faces for the support functions of all convex shapes."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.static_array import StaticArray
from diffphys.collision.manifold import Collider, Core
from diffphys.geometry.hulls import MAX_SIDES, Polytope
from diffphys.geometry.primitives import Box
from diffphys.geometry.shape import CoreTemplate, primitive
from diffphys.math.indexing import concatenate, gather, merge
from diffphys.math.vectors import Mat3, Vec3

TRIANGLE = CoreTemplate([(0, 0, 0), (1, 0, 0), (0, 1, 0)], [(0, 1, 2), (0, 2, 1)])


def core_table(given: Sequence[str | Polytope], half: Vec3 | None, corners: Vec3 | None) -> Core:
    """The cores of the given shapes, followed by those of a unit box and a triangle.

    Each shape is the kind of a primitive or the polytope of a hull. `half` has the half extents of
    all the shapes, and `corners` the vertices of the hulls alone.
    """
    kinds = [primitive(own)._core if isinstance(own, str) else own for own in given]
    kinds += [Box._core, TRIANGLE]
    unit = Vec3(jnp.ones((2, 3, 1)))
    half = concatenate([half, unit]) if half else unit
    simple = {row: kind for row, kind in enumerate(kinds) if isinstance(kind, CoreTemplate)}
    most = max(
        *(len(own.vertices) for own in simple.values()), corners.array.shape[1] if corners else 0
    )
    templates = np.array([_pad(kind.vertices, most) for kind in simple.values()], float)
    scaled = gather(half, np.array(list(simple)))[:, None].times(Vec3(templates[..., None]))
    parts = [(list(simple), scaled)]
    if corners:
        rows = [row for row in range(len(kinds)) if row not in simple]
        parts.append((rows, corners[:, _pad(np.arange(corners.array.shape[1]), most)]))
    vertices = merge(parts)

    lists = [k.faces if isinstance(k, CoreTemplate) else k.faces.array for k in kinds]
    discs = np.array([[isinstance(kind, CoreTemplate) and kind.disc] for kind in kinds])
    ellipsoids = np.array([[isinstance(kind, CoreTemplate) and kind.ellipsoid] for kind in kinds])
    sides = MAX_SIDES if discs.any() else max(len(own[0]) for own in lists)
    faces = np.array(
        [_pad(_pad(np.transpose(own), sides).T, max(map(len, lists))) for own in lists]
    )
    normals = _face_normals(vertices, faces)
    return Core(
        vertices,
        normals,
        jax.lax.stop_gradient(normals.dot(vertices[np.arange(len(faces))[:, None], faces[..., 0]])),
        half.x * discs if discs.any() else None,
        half * ellipsoids if ellipsoids.any() else None,
        jnp.arange(len(kinds))[:, None] * faces.shape[1],
        StaticArray(faces.reshape(-1, sides)),
    )


def _face_normals(vertices: Vec3, faces: np.ndarray) -> Vec3:
    """The unit normal of each face, from three corners that are spread around it."""
    counts = 1 + (np.diff(faces) != 0).sum(-1, keepdims=True)
    three = np.take_along_axis(faces, counts * np.arange(3) // 3, -1)
    a, b, c = (vertices[np.arange(len(faces))[:, None], three[..., i]] for i in range(3))
    return (b - a).cross(c - a).unit()


def _pad(rows: object, count: int) -> np.ndarray:
    """Repeat the last row until there are `count`."""
    array = np.asarray(rows)
    return array[np.arange(count).clip(0, len(array) - 1)]


def ball_probe(center: Vec3, radius: Array) -> Collider:
    """A sphere with a core, as the general convex routines need it."""
    core = gather(core_table(["sphere"], Vec3(jnp.zeros((1, 3, 1))), None), np.array([0]))
    axes = Mat3.diagonal(center.map(jnp.ones_like))
    return Collider(center, axes, center * 0.0, radius, core)
