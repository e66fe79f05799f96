"""The `Destructible` part, and the validation of its fields."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from diffphys.geometry.mesh_files import read_uv
from diffphys.geometry.meshes import POINTS, ConvexHull, Mesh
from diffphys.geometry.primitives import Box, Capsule, Cylinder, Sphere
from diffphys.geometry.triangles import weld_map
from diffphys.rigid.parts import Body
from diffphys.scene.errors import DiffphysError, located, quoted
from diffphys.scene.schema import FLAG, Choice, Count, Instance, Numbers, Rule, ruled, vector
from diffphys.systems.destruction.closed_mesh import as_closed_mesh
from diffphys.systems.destruction.cut_faces import Patches
from diffphys.systems.destruction.fracture import Fracture, voronoi_fracture
from diffphys.systems.destruction.voronoi_sites import PATTERNS, SeedOptions

MAX_CHUNKS = 1000
SIDES = ("-x", "-y", "-z", "+x", "+y", "+z")
SHAPE = Instance(
    Box | Sphere | Capsule | Cylinder | ConvexHull | Mesh, "a convex shape or a closed Mesh"
)


@dataclass(frozen=True)
class BuildTimeOnly:
    """A rule for numbers that are only used to build the scene, and so do not become params."""

    rule: Rule

    def check(self, name: str, value: Any) -> Any:
        return self.rule.check(name, value)


class ChunkCounts:
    """A number of chunks, or one such number for each level of a hierarchy."""

    def check(self, name: str, value: Any) -> tuple[int, ...]:
        given = value if isinstance(value, list | tuple) and value else [value]
        return tuple(Count(2, MAX_CHUNKS).check(name, count) for count in given)


class ChunkPins:
    def check(self, name: str, value: Any) -> tuple[str | int, ...]:
        given = value if isinstance(value, list | tuple | np.ndarray) else [value]
        for entry in given:
            if entry not in SIDES and not isinstance(entry, int | np.integer):
                raise DiffphysError(
                    f"{name} has {entry!r}, but takes the numbers of chunks, or {quoted(SIDES)}."
                )
        return tuple(given)


@dataclass(frozen=True)
class Destructible(Body):
    """A body that is cut into `chunks`, which bonds hold together until damage breaks them.

    `chunks=(4, 6)` cuts it into 4, and each of those into 6. A bond's strength is its area times
    `hardness`, and times `hardening` for each level that it lies below the first. The chunks are
    the bodies "name_0", "name_1" and so on. With a `tensile_strength`, persistent loads break bonds
    too. With a `pin_hardness`, each pin is a bond to the world.
    """

    kind = "destructible"
    _breakable = True
    shape: Any = ruled(SHAPE)
    """A convex shape, or a closed `Mesh` of up to 20,000 triangles."""
    _: KW_ONLY
    motion: str = ruled(Choice(("dynamic",)), "dynamic")
    chunks: Any = ruled(ChunkCounts(), None)
    """How many it is cut into, or a count for each level. By default 20."""
    pattern: str = ruled(Choice(tuple(PATTERNS)), "uniform")
    """Of the first level: "uniform", "clustered" around `focus`, or "radial" from it."""
    focus: Any = ruled(BuildTimeOnly(vector("m")), None)
    """In the body's frame, in m. By default its middle."""
    plate: bool = ruled(FLAG, False)
    """Whether all cuts go straight through, along its thinnest axis."""
    seed_points: Any = ruled(BuildTimeOnly(POINTS), None)
    """The first level's Voronoi sites, in the body's frame, in m. By default random."""
    seed: int = ruled(Count(low=0), 0)
    """Of the random sites."""
    uv: Any = ruled(BuildTimeOnly(Numbers(shapes=((-1, 2),))), None)
    """Texture coordinates for each vertex of a `Mesh`. By default its file's."""
    pins: Any = ruled(ChunkPins(), ())
    """The chunks that are anchored to the world: their numbers, or sides such as "-z"."""
    hardness: float = ruled(Numbers("N s/m^2", positive=True), 1000.0)
    """The impulse for each area that breaks a bond, in N s/m^2."""
    hardening: float = ruled(Numbers(positive=True), 50.0)
    """The factor on a bond's strength for each level below the first."""
    tensile_strength: float | None = ruled(Numbers("Pa", positive=True), None)
    """In Pa. By default persistent loads break nothing."""
    pin_hardness: float | None = ruled(Numbers("N s/m^2", positive=True), None)
    """The hardness of the pins, in N s/m^2. By default they do not break."""
    damage_radius: float | None = ruled(Numbers("m", positive=True), None)
    """The reach of an impact, in m. By default twice the first level's spacing."""
    clearance: float = ruled(BuildTimeOnly(Numbers(low=0, high=0.5)), 0.06)
    """The fraction by which loose chunks are smaller for each other."""
    debris: int | None = ruled(Count(high=10**6), None)
    """The most loose pieces. The lightest of any more are removed. By default unlimited."""

    @property
    def _max_loose_fragments(self) -> int | None:
        return self.debris

    def fracture(self) -> Fracture:
        """The chunks and their bonds, in the body's frame."""
        return self._cut()[0]

    def _cut(self) -> tuple[Fracture, Patches]:
        part = self.checked()
        with located(part.label):
            options = SeedOptions(part.pattern, part.focus, part.plate, part.seed_points, part.seed)
            return voronoi_fracture(as_closed_mesh(part.shape, part.uv), part._levels(), options)

    def checked(self) -> Self:
        part = super().checked()
        file = getattr(self.shape, "file", None)
        return replace(part, uv=read_uv(file)) if file and part.uv is None else part

    def _levels(self) -> tuple[int, ...]:
        return self.chunks or (20 if self.seed_points is None else len(self.seed_points),)

    def _check_together(self) -> None:
        super()._check_together()
        for field in ("inertia", "center_of_mass", "drag"):
            if getattr(self, field) is not None:
                raise DiffphysError(f"{field} could not be shared among its chunks. Leave it out.")
        if self.pins and (np.any(self.velocity) or np.any(self.angular_velocity)):
            raise DiffphysError("it is pinned, but has a velocity. Leave one of them out.")
        if self.pin_hardness is not None and not self.pins:
            raise DiffphysError('it has a pin_hardness, but no pins. Add some, such as pins="-z".')
        if (count := np.prod(self._levels(), dtype=float)) > MAX_CHUNKS:
            raise DiffphysError(f"it would have {count:g} chunks, but can have {MAX_CHUNKS}.")
        vertices = getattr(self.shape, "vertices", ())
        if self.uv is not None and len(self.uv) != len(vertices):
            raise DiffphysError(
                f"uv has {len(self.uv)} rows, but needs one for each vertex of a Mesh, of which "
                f"there are {len(vertices)}."
            )
        if self.seed_points is not None:
            self._check_seeds()

    def _check_seeds(self) -> None:
        count = len(self.seed_points)
        if count < 2 or count != self._levels()[0]:
            raise DiffphysError(
                f"seed_points has {count} points, but needs at least 2, and as many as the first "
                "of chunks if that is given."
            )
        first = weld_map(self.seed_points)
        if (again := np.flatnonzero(first != np.arange(count))).size:
            raise DiffphysError(
                f"seed_points {first[again[0]]} and {again[0]} are the same point. Leave one out."
            )
