"""The shapes that are made of points: convex hulls, triangle meshes and heightfields."""

import os
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from diffphys.backend.static_array import StaticArray
from diffphys.geometry import triangles
from diffphys.geometry.hulls import MAX_CORNERS, Hull, convex_decomposition, hull_of
from diffphys.geometry.mesh_files import read_mesh
from diffphys.geometry.shape import Shape, ShapeSpec
from diffphys.scene.errors import DiffphysError, located, warn
from diffphys.scene.schema import Choice, Instance, Numbers, ruled

MAX_TRIANGLES = 500_000
POINTS = Numbers("m", shapes=((-1, 3),))
FILE = Instance(str | os.PathLike, "the path of an OBJ, STL or glTF file")
HULL_TOLERANCE = 0.02
"""The fraction of its width or volume by which a hull may differ from a shape without a warning."""


@dataclass(frozen=True)
class VertexIndices:
    """The rule for vertex indices, by default of triangles. They are structure, not parameters."""

    shape: tuple[int, ...] = (-1, 3)

    def check(self, name: str, value: Any) -> np.ndarray:
        rows = Numbers(shapes=(self.shape,), low=0).check(name, value)
        if np.any(rows % 1):
            raise DiffphysError(f"{name} must be whole numbers: rows of the vertices, from 0.")
        return rows.astype(int)


@dataclass(frozen=True)
class ConvexHull(Shape):
    """The smallest convex solid around `points`, which are in the body's frame."""

    kind = "convex_hull"
    points: Any = ruled(POINTS)
    """In the body's frame, in m."""

    def _check_together(self) -> None:
        _check_size(2 * len(self.points))
        _warn_if_coarse(hull_of(self.points, "points"))

    def _specs(self, prefix: str) -> Iterator[ShapeSpec]:
        hull = hull_of(self.points, "points")
        yield ShapeSpec("hull", prefix, "points", hull.triangles, hull.polytope)


@dataclass(frozen=True)
class Mesh(Shape):
    """Triangles in the body's frame: `Mesh(vertices, faces)`, or `Mesh("part.obj")` from a file.

    On a body that is not dynamic, every triangle collides, from both sides. On a dynamic one, the
    mesh gives the mass, and collides as its hull, or with `convex="pieces"` as several hulls.
    """

    kind = "mesh"
    vertices: Any = ruled(POINTS, None)
    """In the body's frame, in m."""
    faces: Any = ruled(VertexIndices(), None)
    """The three vertices of each triangle."""
    _: KW_ONLY
    file: Any = ruled(FILE, None)
    """The path of a mesh file, in place of vertices and faces."""
    scale: Any = ruled(Numbers(shapes=((), (3,)), positive=True), 1.0)
    """A factor on the vertices, or one for each axis."""
    convex: str | None = ruled(Choice(("hull", "pieces")), None)
    """What it collides as: its "hull", or convex "pieces"."""

    def __post_init__(self) -> None:
        if isinstance(self.vertices, str | os.PathLike) and self.file is None:
            object.__setattr__(self, "file", self.vertices)
            object.__setattr__(self, "vertices", None)

    def checked(self) -> Self:
        given = [value is not None for value in (self.vertices, self.faces, self.file)]
        with located(self.label):
            if given not in ([True, True, False], [False, False, True]):
                raise DiffphysError("give it either vertices and faces, or a file.")
            if self.file is None and not (np.size(self.vertices) and np.size(self.faces)):
                raise DiffphysError("it is empty. Give it at least one triangle.")
        mesh = super().checked()
        if mesh.file is None:
            return mesh
        vertices, faces = read_mesh(mesh.file)
        with located(mesh.file):
            return replace(mesh, vertices=vertices, faces=faces, file=None).checked()

    def _check_together(self) -> None:
        if self.file is None:
            _check_size(len(self.faces))
            check_indices("faces", self.faces, len(self.vertices))

    def _repair(self, dynamic: bool) -> Any:
        faces = triangles.weld(self.vertices, self.faces)
        if not len(faces):
            raise DiffphysError("none of its faces has any area.")
        if not dynamic and self.convex is None:
            order = triangles.kd_order(self.vertices[faces].mean(1), 2)
            return replace(self, faces=faces[order])

        hull = hull_of(self.vertices, "vertices")
        solid = triangles.orient_outward(self.vertices, faces)
        volume = 0.0 if solid is None else triangles.volumes(self.vertices, solid).sum()
        if volume < 1e-6 * hull.volume:
            warn("it is not closed, so its mass and inertia are those of its convex hull.")
            solid, volume = hull.triangles.array, hull.volume
        if self.convex == "pieces":
            pieces = convex_decomposition(StaticArray(self.vertices, float), StaticArray(faces))
            return _Decomposed(self.vertices, solid, scale=self.scale, pieces=pieces)
        if self.convex is None and volume < (1 - HULL_TOLERANCE) * hull.volume:
            warn(
                f"it is concave, and collides as its hull, which is {hull.volume / volume - 1:.0%} "
                'larger. Give it convex="pieces" to follow its shape, or convex="hull" to agree.'
            )
        _warn_if_coarse(hull)
        return replace(self, faces=solid, convex="hull")

    def _specs(self, prefix: str) -> Iterator[ShapeSpec]:
        polytope = hull_of(self.vertices, "vertices").polytope if self.convex else None
        yield ShapeSpec(
            "hull" if polytope else "mesh", prefix, "vertices", StaticArray(self.faces), polytope
        )


@dataclass(frozen=True)
class _Decomposed(Mesh):
    """A mesh that gives the mass, with hulls that collide. Their points are parameters too."""

    pieces: list[np.ndarray] = field(default_factory=list, metadata={"rule": None})

    def numbers(self) -> Iterator[tuple[str, Numbers, Any]]:
        yield from super().numbers()
        yield from ((f"piece_{i}", POINTS, points) for i, points in enumerate(self.pieces))

    def _specs(self, prefix: str) -> Iterator[ShapeSpec]:
        yield ShapeSpec("hull", prefix, "vertices", StaticArray(self.faces))
        for i, points in enumerate(self.pieces):
            yield ShapeSpec("hull", prefix, f"piece_{i}", None, hull_of(points, "points").polytope)


@dataclass(frozen=True)
class Heightfield(Shape):
    """Ground that is solid below a grid of heights. `heights[i, j]` is at the i-th x and j-th y.

    `size` is its full extent along x and y, which is centred on the body's origin.
    """

    kind = "heightfield"
    heights: Any = ruled(Numbers("m", shapes=((-1, -1),)))
    """In m."""
    size: Any = ruled(Numbers("m", shapes=((2,),), positive=True))
    """Its full extent along x and y, in m."""

    def _check_together(self) -> None:
        rows, columns = self.heights.shape
        if min(rows, columns) < 2:
            raise DiffphysError(f"heights is {rows} x {columns}, but must be at least 2 x 2.")
        _check_size(2 * (rows - 1) * (columns - 1))

    def _repair(self, dynamic: bool) -> Self:
        if dynamic:
            raise DiffphysError('a heightfield cannot be dynamic. Add motion="static".')
        return self

    def _specs(self, prefix: str) -> Iterator[ShapeSpec]:
        faces = triangles.grid_triangles(*self.heights.shape)
        order = triangles.kd_order(unit_grid(*self.heights.shape)[faces].mean(1), 2)
        yield ShapeSpec(self.kind, prefix, "heights", StaticArray(faces[order]))


def unit_grid(rows: int, columns: int) -> np.ndarray:
    """The x and y of each point of a heightfield of size 1."""
    axes = np.meshgrid(*(np.linspace(-0.5, 0.5, n) for n in (rows, columns)), indexing="ij")
    return np.stack(axes, -1).reshape(-1, 2)


def check_indices(name: str, rows: np.ndarray, vertices: int) -> None:
    if rows.max(initial=0) >= vertices:
        raise DiffphysError(
            f"{name} has the row {rows.max()}, but there are {vertices} vertices. Count them "
            "from 0."
        )


def _check_size(count: int) -> None:
    if count > MAX_TRIANGLES:
        raise DiffphysError(
            f"it has {count} triangles, but can have at most {MAX_TRIANGLES}. Simplify it."
        )


def _warn_if_coarse(hull: Hull) -> None:
    if hull.shortfall > HULL_TOLERANCE * 1.5:
        warn(
            f"it collides by {MAX_CORNERS} of its corners, and so falls short by up to "
            f"{hull.shortfall:.0%} of its width. A Compound of several shapes can be closer."
        )
