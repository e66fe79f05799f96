"""The description of a robot that the URDF and MJCF readers both produce: a tree of links.

A frame is a homogeneous transform, of shape `(4, 4)`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from diffphys.geometry.meshes import ConvexHull
from diffphys.geometry.shape import Primitive, Shape
from diffphys.math.scipy_rotation import rotation_type

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation


def make_transform(
    position: ArrayLike = (0, 0, 0), rotation: "Rotation | None" = None
) -> np.ndarray:
    frame = np.eye(4)
    frame[:3, :3] = np.eye(3) if rotation is None else rotation.as_matrix()
    frame[:3, 3] = position
    return frame


def transform_to_pose(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The position and the quaternion (w, x, y, z) of a frame."""
    return frame[:3, 3], rotation_type().from_matrix(frame[:3, :3]).as_quat(scalar_first=True)


class Inertial(NamedTuple):
    """Mass properties, like those of the <inertial> element of URDF and MJCF."""

    mass: float
    center: np.ndarray
    inertia: np.ndarray
    """`(3, 3)`, in kg m^2, about the centre of mass."""

    @staticmethod
    def of_shape(shape: Shape, density: float) -> "Inertial":
        if isinstance(shape, ConvexHull):
            import trimesh  # slow to import

            hull = trimesh.convex.convex_hull(shape.points)
            return Inertial(hull.volume * density, hull.center_mass, hull.moment_inertia * density)
        assert isinstance(shape, Primitive)
        fields = {name: np.asarray(value)[None, ..., None] for name, _, value in shape.numbers()}
        solid = jax.device_get(jax.jit(shape._solid)(fields))
        mass = solid.volume.item() * density
        return Inertial(mass, np.zeros(3), mass * np.diag(np.ravel(solid.gyration.array)))

    @staticmethod
    def combine(masses: Iterable["Inertial"]) -> "Inertial":
        """The mass properties of a rigid union, by the parallel axis theorem."""
        masses = [each for each in masses if each.mass > 0]
        mass = sum(each.mass for each in masses)
        center = sum((m.mass / mass * m.center for m in masses), np.zeros(3))
        inertia = np.zeros((3, 3))
        for each in masses:
            offset = each.center - center
            inertia += each.inertia + each.mass * (
                offset @ offset * np.eye(3) - np.outer(offset, offset)
            )
        return Inertial(mass, center, inertia)

    def transformed(self, frame: np.ndarray) -> "Inertial":
        """The mass properties, given in `frame`, expressed in that frame's parent."""
        rotation = frame[:3, :3]
        return Inertial(
            self.mass, rotation @ self.center + frame[:3, 3], rotation @ self.inertia @ rotation.T
        )

    def scaled(self, factor: float) -> "Inertial":
        """The mass properties with the density multiplied by `factor`."""
        return Inertial(self.mass * factor, self.center, self.inertia * factor)


class Surface(NamedTuple):
    """What decides whether two geoms collide, and with which friction, by MuJoCo's rules."""

    friction: float | None = None
    spinning_friction: float = 0.0
    rolling_friction: float = 0.0
    dimensions: int = 3
    """MJCF's condim: 1 for no friction, 3 for sliding, 4 with spinning, and 6 with rolling."""
    priority: int = 0
    bits: tuple[int, int] = (1, 1)
    """MJCF's contype and conaffinity."""

    def meets(self, other: "Surface") -> bool:
        return bool(self.bits[0] & other.bits[1] or other.bits[0] & self.bits[1])

    def mixed(self, other: "Surface") -> "Surface":
        """The surface of higher priority, or else the larger of each number."""
        if self.priority != other.priority:
            return max(self, other, key=lambda own: own.priority)
        given = [own.friction for own in (self, other) if own.friction is not None]
        larger: Any = map(max, self[1:5], other[1:5])
        return Surface(max(given, default=None), *larger)

    @property
    def coefficients(self) -> tuple[float | None, float, float]:
        """Those of sliding, spinning and rolling friction that act."""
        spinning = self.spinning_friction * (self.dimensions > 3)
        sliding = self.friction if self.dimensions > 1 else 0.0
        return sliding, spinning, self.rolling_friction * (self.dimensions > 4)


class Geom(NamedTuple):
    """A collision shape, placed in its link's frame."""

    shape: Shape | None
    """None for a plane, whose normal is the frame's z."""
    frame: np.ndarray
    name: str = ""
    surface: Surface = Surface()
    link: str | None = None
    """The link that has it in the file, or None for the world."""
    number: int = -1
    """It identifies the geom in `RobotModel.explicit_pairs`."""


class Attachment(NamedTuple):
    """A `Site` or an `Appearance`, placed in the frame of a link or of the world."""

    name: str
    link: str | None
    frame: np.ndarray
    fields: dict[str, Any]
    """Further keywords of its part."""


class Loop(NamedTuple):
    """A constraint that holds two frames together: their origins, and in a weld their axes too."""

    name: str
    ends: tuple[Attachment, Attachment]
    weld: bool


class RobotKeyframe(NamedTuple):
    name: str
    values: dict[tuple[str, str, str], Any]
    """By the kind of thing ("link", "joint", "tendon" or "actuator"), its name and the field. A
    link's pose and velocities are in the frame of the robot's base."""


class RobotJoint(NamedTuple):
    """A joint between a link and its parent, given in the link's frame."""

    name: str
    kind: str
    """One of "hinge", "slider" and "point_joint"."""
    anchor: np.ndarray
    direction: np.ndarray
    fields: dict[str, Any]
    """Further keywords of the joint's part, such as its limits and damping."""
    reference: float = 0.0
    """The joint's position, in rad or m, when the link is at its `frame`. It is MJCF's ref."""


@dataclass
class RobotLink:
    name: str
    parent: str | None
    frame: np.ndarray
    """The link's pose in its parent's frame."""
    mass: Inertial
    geoms: list[Geom]
    axes: list[RobotJoint] = field(default_factory=list)
    """The joints from the parent to this link, in order. With none, it is welded or floating."""
    floating: bool = False
    fields: dict[str, Any] = field(default_factory=dict)
    """Further keywords of its body."""


class Mimic(NamedTuple):
    """A coupling of two joints' positions: follower = ratio * leader + offset."""

    follower: str
    leader: str
    ratio: float
    offset: float


@dataclass
class RobotModel:
    links: list[RobotLink] = field(default_factory=list)
    """Each parent comes before its children."""
    scenery: list[Geom] = field(default_factory=list)
    """The geoms that are fixed to the world."""
    mimics: list[Mimic] = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)
    sites: list[Attachment] = field(default_factory=list)
    appearances: list[Attachment] = field(default_factory=list)
    tendons: list[dict[str, Any]] = field(default_factory=list)
    """The keywords of each one's part."""
    actuators: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    """What each drives ("joint", "tendon" or "site"), and the keywords of its part."""
    keyframes: list[RobotKeyframe] = field(default_factory=list)
    medium: dict[str, Any] | None = None
    excluded_pairs: set[frozenset[str | None]] = field(default_factory=set)
    """The pairs of links that must not collide."""
    explicit_pairs: dict[frozenset[int], Surface] = field(default_factory=dict)
    """The pairs of geoms that collide whatever the rules say."""
    parents_collide: bool = False
    """Whether a link collides with the link that it is jointed to."""
    fixed_parents_collide: bool = False
    """Whether it does so if that link does not move."""
    gravity: np.ndarray | None = None
    timestep: float | None = None
    merge_fixed: bool = True
    self_collision: bool = False
    contact_enabled: bool = True
    warnings: list[str] = field(default_factory=list)
    """A sentence for each thing in the file that is doubtful, or that is dropped and matters."""

    def drop(self, what: str, effect: str) -> None:
        self.warnings.append(f"{what} is not supported, so {effect}.")
