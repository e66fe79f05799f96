"""The parts that a scene of rigid bodies is made of."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import jax
import numpy as np

from diffphys.geometry.shape import Shape
from diffphys.scene.errors import DiffphysError, suggestion
from diffphys.scene.fields import MOTION_FIELDS
from diffphys.scene.named_pytree import Bundle
from diffphys.scene.parts import WORLD, Part, Parts, of_type
from diffphys.scene.schema import (
    DAMPING,
    DISSIPATION,
    FLAG,
    IDENTITY_QUAT,
    ORIENTATION,
    STIFFNESS,
    ZERO,
    Choice,
    Count,
    Direction,
    Instance,
    Numbers,
    PartName,
    ruled,
    vector,
)

WATER_DENSITY, DEFAULT_FRICTION = 1000.0, 0.5
MASSLESS = {"mass": 1e-6, "inertia": 1e-9}
"""The mass in kg and inertia in kg m^2 of a massless body, which keep its inverses finite."""
FRICTION = Numbers(low=0)
RESTITUTION = Numbers(low=0, high=1)
FRICTION_LENGTH = Numbers("m", low=0)
ALL_GROUPS = 2**31 - 1
BITS = Count(low=0, high=ALL_GROUPS)


@dataclass(frozen=True)
class Inertia(Numbers):
    """One moment for all axes, three principal moments, or a full tensor."""

    def check(self, name: str, value: Any) -> Any:
        array = super().check(name, value)
        tensor = array if array.ndim == 2 else np.eye(3) * array
        if not np.allclose(tensor, tensor.T, atol=1e-5 * np.abs(tensor).max()):
            raise self._error(name, array, "symmetric")
        if np.linalg.eigvalsh(tensor)[0] <= 0:
            raise self._error(name, array, "above 0 about every axis")
        return array


@dataclass(frozen=True, kw_only=True)
class ContactMaterial(Part):
    """The base of parts that have coefficients of friction and restitution.

    Rolling and spinning friction are the largest resisting torque divided by the normal force, in
    m.
    """

    friction: float | None = ruled(FRICTION, None)
    """Coulomb's coefficient. A pair takes the mean of those that are given, or else 0.5."""
    restitution: float | None = ruled(RESTITUTION, None)
    """From 0 to 1. A pair takes the mean of those that are given, or else 0."""
    rolling_friction: float | None = ruled(FRICTION_LENGTH, None)
    """The largest torque against rolling over the normal force, in m. By default none."""
    spinning_friction: float | None = ruled(FRICTION_LENGTH, None)
    """The same against spinning about the normal, in m. By default none."""


@dataclass(frozen=True, kw_only=True)
class Collidable(ContactMaterial):
    """The base of bodies and planes. Two collide if each one's `mask` meets the other's `group`."""

    group: int = ruled(BITS, 1)
    """The collision groups that it is in, as 31 bits."""
    mask: int = ruled(BITS, ALL_GROUPS)
    """The collision groups that it meets. By default all."""

    @property
    def _collides(self) -> bool:
        return True


@dataclass(frozen=True)
class Plane(Collidable):
    """An infinite fixed plane: the points p with `normal . p = offset`. It is solid behind."""

    kind = "plane"
    name: str = ruled(PartName())
    _: KW_ONLY
    normal: Any = ruled(Direction(shapes=((3,),), example="(0, 0, 1)"), (0.0, 0.0, 1.0))
    """The direction of its free side."""
    offset: float = ruled(Numbers("m"), 0.0)
    """Its distance from the origin along the normal, in m."""


@dataclass(frozen=True)
class Body(Collidable):
    """A rigid body.

    Give it `mass` or `density`; with neither it is as dense as water. `inertia` is about the centre
    of mass, in the body's axes, and is that of the uniform shape if left out. `drag` is the c of a
    force -c |v| v. A kinematic body keeps its velocity whatever hits it, and a static one never
    moves. A `massless` body only connects one joint to the next, as in a universal joint.
    `gravity_compensation` is the fraction of its weight that an outside force carries.
    """

    kind = "body"
    _state_fields = tuple(MOTION_FIELDS)
    _default_density: ClassVar[float] = WATER_DENSITY
    _self_propelled: ClassVar[bool] = False
    _breakable: ClassVar[bool] = False
    """Whether it is a fragment or can break into fragments. `build` then consumes its shape."""
    name: str = ruled(PartName())
    shape: Shape | None = ruled(Instance(Shape | None, "a shape, such as Sphere(0.1), or None"))
    """With None it collides with nothing, and needs a mass if it is dynamic."""
    _: KW_ONLY
    mass: float | None = ruled(Numbers("kg", positive=True), None)
    """In kg. By default it follows from the density."""
    density: float | None = ruled(Numbers("kg/m^3", positive=True), None)
    """In kg/m^3, in place of a mass. By default 1000."""
    inertia: Any = ruled(Inertia("kg m^2", shapes=((), (3,), (3, 3))), None)
    """One moment, three, or a 3 x 3 tensor, in kg m^2. By default the uniform shape's."""
    center_of_mass: Any = ruled(vector("m"), None)
    """From its origin, in its own axes, in m. By default the uniform shape's."""
    position: Any = ruled(vector("m"), ZERO)
    """Of its origin, in m."""
    orientation: Any = ruled(ORIENTATION, IDENTITY_QUAT)
    """A quaternion w, x, y, z."""
    velocity: Any = ruled(vector("m/s"), ZERO)
    """Of its origin, in m/s."""
    angular_velocity: Any = ruled(vector("rad/s"), ZERO)
    """In the world's axes, in rad/s."""
    drag: float | None = ruled(Numbers("kg/m", low=0), None)
    """The coefficient of quadratic drag, in kg/m. By default none."""
    motion: str = ruled(Choice(("dynamic", "kinematic", "static")), "dynamic")
    """It is "dynamic", "kinematic" or "static"."""
    massless: bool = ruled(FLAG, False)
    """Whether it only carries one joint to the next."""
    gravity_compensation: float | None = ruled(Numbers(), None)
    """The fraction of its weight that an outside force carries. By default none."""

    @property
    def _collides(self) -> bool:
        return self.shape is not None

    @property
    def _material(self) -> str:
        """The body whose density and surface it has: itself, or the one it is a fragment of."""
        return self.name

    @property
    def _max_loose_fragments(self) -> int | None:
        """The limit, if any, on how many of its fragments can move on their own."""
        return None

    def _why_absent(self, field: str) -> str:
        derived = ", or get the derived value from diffphys.read" * (field in ("mass", "inertia"))
        return super()._why_absent(field) + derived

    def _check_together(self) -> None:
        if self.massless:
            given = (self.shape, self.mass, self.density, self.inertia, self.drag)
            if self.motion != "dynamic" or any(value is not None for value in given):
                raise DiffphysError(
                    "it is massless, so it must be dynamic, and have no shape or mass."
                )
            return
        if self.mass is not None and self.density is not None:
            raise DiffphysError("mass and density are both given. Leave one out.")
        if self.shape is None and self.mass is None and self.motion == "dynamic":
            raise DiffphysError("mass is missing, and there is no shape to derive it from (kg).")
        if self.motion == "static" and (np.any(self.velocity) or np.any(self.angular_velocity)):
            raise DiffphysError('it is static, but has a velocity. Use motion="kinematic".')


@dataclass(frozen=True)
class Connection(Part):
    """The base of parts that act between two others."""

    name: str = ruled(PartName())
    a: str = ruled(PartName())
    """The name of the first part that it connects. In place of a body, it can be "world"."""
    b: str = ruled(PartName())
    """The name of the second."""

    @property
    def _disables_contact(self) -> bool:
        """Whether the bodies at its ends pass through each other."""
        return False

    def _check_together(self) -> None:
        _check_different(self.a, self.b)


@dataclass(frozen=True)
class Law(Part):
    """The base of parts that are a user's function.

    Each entry of `params`, an array or a pytree of arrays, becomes `params["name.key"]`.
    """

    name: str = ruled(PartName())
    function: Callable[..., Any] = ruled(Instance(Callable, "a function"))
    """It takes the state of one world, and may take the params too."""
    _: KW_ONLY
    params: Mapping[str, Any] | None = ruled(Instance(Mapping, "a dict of numbers by name"), None)
    """Its own parameters, by name. By default none."""

    def numbers(self) -> Iterator[tuple[str, Numbers, Any]]:
        yield from super().numbers()
        rule = Numbers(shapes=None)
        for _, _, leaves in self._flatten_params():
            for name, value in leaves.items():
                yield name, rule, rule.check(name, value)

    def _bundles(self) -> Iterator[Bundle]:
        """The entries of `params` that are pytrees."""
        for key, structure, leaves in self._flatten_params():
            if key not in leaves:
                names = tuple(f"{self.name}.{leaf}" for leaf in leaves)
                yield Bundle(f"{self.name}.{key}", structure, names)

    def _flatten_params(self) -> Iterator[tuple[str, Any, dict[str, Any]]]:
        for key, value in (self.params or {}).items():
            PartName().check("a key of params", key)
            leaves, structure = jax.tree.flatten_with_path(value, is_leaf=_is_plain_list)
            paths = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves]
            names = [f"{key}.{path}" if path else key for path in paths]
            yield key, structure, dict(zip(names, (leaf for _, leaf in leaves), strict=True))

    def _check_together(self) -> None:
        list(self.numbers())
        try:
            hash(self.function)
        except TypeError:
            raise DiffphysError("function is not hashable. Move its arrays to params.") from None


@dataclass(frozen=True)
class Force(Law):
    """A force law of your own.

    `function(state, params)` sees one world, and returns a dict such as `{"ball.force": ...,
    "elbow.torque": ...}`. Each entry of `params` becomes `params["name.key"]`.
    """

    kind = "force"


class PieceNumbers:
    """The rule for some pieces of a compound, which are numbered from 0."""

    def check(self, name: str, value: Any) -> tuple[int, ...]:
        if not isinstance(value, list | tuple | range) or not value:
            raise DiffphysError(f"{name} is {value!r}, but must be a list such as [0, 2].")
        return tuple(Count(low=0).check(name, number) for number in value)


@dataclass(frozen=True)
class Pair(ContactMaterial):
    """Overrides, or turns off, the contact of two bodies or of a body and a plane.

    Its values are `params["name.friction"]` and so on, where `name` is "a_b" if left out.
    `stiffness`, `damping` and `dissipation` are those of each point, unless contact is rigid. With
    `pieces_a` or `pieces_b`, it holds only for those pieces of a `Compound`, and takes precedence
    over a pair of the whole bodies.
    """

    kind = "pair"
    a: str = ruled(PartName())
    """The name of the first part."""
    b: str = ruled(PartName())
    """The name of the second."""
    _: KW_ONLY
    name: str | None = ruled(PartName(), None)
    """By default "a_b"."""
    enabled: bool = ruled(FLAG, True)
    """Whether the two touch at all."""
    stiffness: float | None = ruled(STIFFNESS, None)
    """Of each point, in N/m. By default the scene's `contact_stiffness`."""
    damping: float | None = ruled(DAMPING, None)
    """Of each point, in N s/m. By default the scene's `contact_damping`."""
    dissipation: float | None = ruled(DISSIPATION, None)
    """Of Hunt-Crossley damping, in s/m. By default the scene's `contact_dissipation`."""
    pieces_a: Any = ruled(PieceNumbers(), None)
    """The pieces of a's compound for which it holds. By default all."""
    pieces_b: Any = ruled(PieceNumbers(), None)
    """The same for b."""

    @property
    def _is_partial(self) -> bool:
        return self.pieces_a is not None or self.pieces_b is not None

    def __post_init__(self) -> None:
        if self.name is None:
            object.__setattr__(self, "name", f"{self.a}_{self.b}")

    def _check_together(self) -> None:
        _check_different(self.a, self.b)


def can_collide(a: Any, b: Any) -> bool:
    """Whether each one's `mask` has a bit of the other's `group`."""
    return bool(a.group & b.mask and b.group & a.mask)


def check_ends(part: Connection | Pair, known: Collection[str], wanted: str) -> None:
    for end, name in (("a", part.a), ("b", part.b)):
        if name not in known:
            raise DiffphysError(
                f'{part.label}: {end} is "{name}", but must be {wanted}. {suggestion(name, known)}'
            )


def check_joins_bodies(part: Connection, parts: Parts) -> None:
    check_ends(part, [*of_type(parts, Body), WORLD], 'a body or "world"')


def _check_different(a: str, b: str) -> None:
    if a == b:
        raise DiffphysError(f'a and b are both "{a}", but must be two different parts.')


def _is_plain_list(value: Any) -> bool:
    """Whether this is an array written as nested lists or tuples of numbers."""
    return type(value) in (list, tuple) and all(
        isinstance(entry, int | float) or _is_plain_list(entry) for entry in value
    )
