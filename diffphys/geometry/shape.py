"""The base classes of all shapes, and what the engine needs to know of a convex primitive.

To the engine a convex shape is a core swept by a ball: a sphere's core is a point, a capsule's is a
segment, and a box or a cylinder is its own core, with a radius of zero.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple, Protocol, Self

from jax import Array

from diffphys.backend.static_array import StaticArray
from diffphys.geometry.hulls import Polytope
from diffphys.geometry.render_mesh import RenderMesh
from diffphys.math.vectors import Vec3
from diffphys.scene.errors import DiffphysError, suggestion
from diffphys.scene.schema import ZERO, Record

TERRAINS = ("mesh", "heightfield")
"""The kinds of `ShapeSpec` that collide triangle by triangle. The others are convex."""


class ShapeSpec(NamedTuple):
    """The structure of a shape, or of one piece of it, without its lengths."""

    kind: str
    prefix: str
    """The prefix of its fields' names in the params, such as "table" or "table.0"."""
    points: str | None = None
    """The field that holds its points."""
    triangles: StaticArray | None = None
    """Indices of those points: a terrain's surface, or the closed mesh that gives a hull's mass."""
    polytope: Polytope | None = None
    """The polytope that a hull uses for collision."""
    origin: tuple[float, ...] = ZERO
    """The position of its body's origin, in the frame of the points."""

    @property
    def is_primitive(self) -> bool:
        """Whether it is a `Primitive`. An unknown kind raises an error."""
        return self.kind not in ("hull", *TERRAINS) and bool(primitive(self.kind))


class Solid(NamedTuple):
    """The dimensions and mass properties of a primitive."""

    half: Vec3
    """The half extents of the box around the core, in m."""
    radius: Array
    """The rounding radius around the core, in m."""
    volume: Array
    gyration: Vec3
    """The principal moments of inertia for each kg, in m^2."""


@dataclass(frozen=True)
class Shape(Record):
    """The base of all shapes."""

    def _repair(self, dynamic: bool) -> Self:
        """Repair a checked shape, and adapt it to a body that is dynamic or not."""
        return self

    def _specs(self, prefix: str) -> Iterator[ShapeSpec]:
        """The structure of each of its pieces. Call it on the result of `_repair`."""
        raise DiffphysError(f"{type(self).__name__} is not a shape that the engine can collide.")


class CoreTemplate(NamedTuple):
    """The polytope of a core, in units of `Solid.half`."""

    vertices: Sequence[Sequence[float]]
    faces: Sequence[Sequence[int]]
    """Vertex indices, anticlockwise from outside. Pad shorter faces by repeating the last."""
    disc: bool = False
    """Whether it is swept by a disc around z, whose radius is the x of `Solid.half`."""
    ellipsoid: bool = False
    """Whether it is swept by the ellipsoid whose semi-axes are `Solid.half`."""


SEGMENT = CoreTemplate([(0, 0, -1), (0, 0, 1)], [(0, 1)])


class SignedDistance(Protocol):
    def __call__(self, point: Vec3, half: Vec3, radius: Array) -> tuple[Array, Vec3]:
        """The distance from the surface and the outward normal, all in the shape's frame."""


PRIMITIVES: dict[str, type["Primitive"]] = {}
"""The types of primitive by `kind`. Defining a subclass of `Primitive` adds it."""


@dataclass(frozen=True)
class Primitive(Shape):
    """The base of convex shapes that a few lengths describe.

    Its centre of mass is the origin, and its principal axes are x, y and z.
    """

    _core: ClassVar[CoreTemplate]
    _signed_distance: ClassVar[SignedDistance | None] = None
    """Without a closed form, the planes of the core's faces are used."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            PRIMITIVES[cls.kind] = cls

    def _specs(self, prefix: str) -> Iterator[ShapeSpec]:
        yield ShapeSpec(self.kind, prefix)

    @staticmethod
    def _solid(fields: Mapping[str, Array]) -> Solid:
        """The solids of many shapes of this type, from a column of each of their fields."""
        raise NotImplementedError

    @staticmethod
    def _render_mesh(sizes: Sequence[float]) -> RenderMesh:
        """The mesh to draw. `sizes` has the values of the shape's fields, in their order."""
        raise NotImplementedError


def primitive(kind: str) -> type[Primitive]:
    if kind not in PRIMITIVES:
        raise DiffphysError(f'"{kind}" is not a known shape. {suggestion(kind, PRIMITIVES)}')
    return PRIMITIVES[kind]


@lru_cache(maxsize=1024)
def shape_mesh(kind: str, *sizes: float) -> RenderMesh:
    """The render mesh of a primitive. Equal shapes share one object."""
    return primitive(kind)._render_mesh(sizes)
