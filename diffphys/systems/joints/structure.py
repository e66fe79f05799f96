"""The static structure of a scene's joints: their trees, and the axes of each named value."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffphys.math.indexing import concatenate, gather
from diffphys.scene.fields import EFFORTS
from diffphys.scene.named_pytree import Layout
from diffphys.scene.topology import BodyEntry
from diffphys.systems.joints.energy import Mechanisms
from diffphys.systems.joints.kinematic_tree import (
    GROUND,
    JointEdge,
    KinematicForest,
    breadth_first_edges,
    build_forest,
    indices_of,
)
from diffphys.systems.joints.parts import ALL, JOINTS, DistanceJoint, Joint

TARGETS = ("target", "target_rate", "max_effort")
BREAK_FIELDS = ("break_force", "break_torque")


class JointEntry(NamedTuple):
    name: str | None
    """None for the free joint that is added to a body without joints, so that a user's constraint
    can act on it."""
    kind: str | None
    a: int
    b: int
    rope: bool = False
    closes_loop: bool = False

    @property
    def type(self) -> type[Joint]:
        return JOINTS[self.kind] if self.kind else Joint

    @property
    def has_coordinates(self) -> bool:
        """Whether it has a place in a `JointSpace`, where it gives one of its bodies' poses."""
        return self.name is not None and self.type is not DistanceJoint and not self.closes_loop


class TendonEntry(NamedTuple):
    name: str
    joints: tuple[int, ...]
    """The rows of the joints whose positions it sums."""
    sites: tuple[str, ...]
    bodies: tuple[int, ...]
    """The dynamic bodies that it acts on."""


class AxisField(NamedTuple):
    """A named value that belongs to some axes. If it is a scalar, it applies to all of them."""

    name: str
    shape: tuple[int, ...]
    numbers: tuple[int, ...]
    """The axes, each numbered as 6 x joint + axis."""


@dataclass(frozen=True)
class JointStructure:
    joints: tuple[JointEntry, ...]
    gears: tuple[tuple[str, int, int], ...]
    """The name of each gear, and the indices of its two joints."""
    tendons: tuple[TendonEntry, ...]
    bodies: tuple[BodyEntry, ...]
    layout: Layout
    """The layout of the parameters."""

    @cached_property
    def dynamic(self) -> np.ndarray:
        return np.array([body.motion == "dynamic" for body in self.bodies])

    @cached_property
    def massless(self) -> np.ndarray:
        return np.array([body.massless for body in self.bodies])

    def has(self, field: str) -> np.ndarray:
        """For each joint, whether it was given a field."""
        return np.array([f"{joint.name}.{field}" in self.layout.places for joint in self.joints])

    def axis_of(self, joints: Iterable[int]) -> np.ndarray:
        """The place of each of these hinges or sliders among the forest's axes."""
        return indices_of([6 * j + self.joints[j].type.moving[0] for j in joints], self.forest.axes)

    def are(self, *types: type[Joint]) -> np.ndarray:
        return np.array([joint.type in types for joint in self.joints])

    @cached_property
    def breakable(self) -> np.ndarray:
        return self.has("break_force") | self.has("break_torque")

    @cached_property
    def all_axes_move(self) -> np.ndarray:
        """For each joint, whether it can move on all six axes."""
        return self.has("compliance") | self.breakable | self.are(DistanceJoint, Joint)

    @cached_property
    def forest(self) -> KinematicForest:
        ground = np.append(np.where(self.dynamic, np.arange(len(self.dynamic)), GROUND), GROUND)
        return build_forest(
            [
                JointEdge(
                    int(ground[joint.a]),
                    int(ground[joint.b]),
                    ALL if all_move else joint.type.moving,
                    joint.closes_loop,
                )
                for joint, all_move in zip(self.joints, self.all_axes_move, strict=True)
            ]
        )

    @cached_property
    def massive_bodies(self) -> np.ndarray:
        """On each side of each joint, the nearest body that has mass, `(2, joints)`."""
        ends = np.array([(joint.a, joint.b) for joint in self.joints]).T
        massive_bodies = ends.copy()
        massless = np.append(self.massless, False)
        for _ in range(self.massless.sum()):
            for side, row in np.argwhere(massless[massive_bodies]):
                massive_bodies[side, row] = ends[
                    side, (ends[1 - side] == massive_bodies[side, row]).argmax()
                ]
        return massive_bodies

    @cached_property
    def mechanisms(self) -> np.ndarray:
        """For each body, the label of its mechanism.

        A mechanism is a set of dynamic bodies that joints and gears connect. Its label is the index
        of the first of them.
        """
        moves = np.append(self.dynamic, False)
        child = self.forest.child
        edges = [JointEdge(j.a, j.b) for j in self.joints if moves[j.a] and moves[j.b]]
        edges += [JointEdge(child[a], child[b]) for _, a, b in self.gears if child[a] != child[b]]
        first = np.arange(len(self.dynamic))
        for _, parent, body, _ in breadth_first_edges(edges, []):
            first[body] = first[parent]
        return first

    @cached_property
    def mechanism_table(self) -> Mechanisms:
        bodies = np.unique(self.forest.links.body)
        labels, of_bodies = np.unique(self.mechanisms[bodies], return_inverse=True)
        of_joints = indices_of(self.mechanisms[self.forest.child], labels)
        base, floats = np.full(len(labels), -1), np.ones(len(labels), bool)
        for joint, mechanism in zip(self.joints, of_joints, strict=True):
            for end in (end for end in (joint.a, joint.b) if end < 0 or not self.dynamic[end]):
                base[mechanism], floats[mechanism] = max(base[mechanism], end), False
        return Mechanisms(bodies, of_bodies, of_joints, base, floats)

    @cached_property
    def controls(self) -> list[AxisField]:
        return [
            *self.coordinate_fields(EFFORTS),
            *(f for name in TARGETS for f in self.parameters(name)),
        ]

    def coordinate_fields(self, names: tuple[str, str]) -> Iterator[AxisField]:
        """For each joint, a field for any linear axes that move, and one for any angular axes."""
        for row, joint in enumerate(self.joints):
            for half, name in enumerate(() if joint.closes_loop else names):
                if numbers := tuple(6 * row + a for a in joint.type.moving if a // 3 == half):
                    yield AxisField(f"{joint.name}.{name}", (3,) * (len(numbers) > 1), numbers)

    def parameters(self, field: str) -> Iterator[AxisField]:
        """Yield the parameter `field` of each joint that has it."""
        for row in np.flatnonzero(self.has(field)).tolist():
            joint = self.joints[row]
            name, kind = f"{joint.name}.{field}", joint.type
            shape = self.layout.places[name][0].shape[1:]
            everywhere = field in ("compliance", "damping") and kind is not DistanceJoint
            usual = ALL if shape == (6,) or (everywhere and not shape) else kind.moving
            axes = {**kind.lower_fields, **kind.upper_fields}.get(field, usual)
            yield AxisField(name, shape, tuple(6 * row + axis for axis in axes))


def values_on_axes(
    fields: Sequence[AxisField],
    fetch: Callable[[list[str]], Array],
    numbers: np.ndarray,
    default: ArrayLike,
) -> Array:
    """The value that the fields give to each axis in `numbers`, or else the default.

    `fetch` stacks named values of one shape, with their worlds last.
    """
    pieces, sources = list[Array](), dict[int, int]()
    for shape in dict.fromkeys(field.shape for field in fields):
        alike = [f for f in fields if f.shape == shape]
        start = sum(map(len, pieces))
        values = fetch([field.name for field in alike])
        size = math.prod(shape)
        pieces.append(values.reshape(-1, values.shape[-1]))
        for row, field in enumerate(alike):
            sources |= {n: start + row * size + i % size for i, n in enumerate(field.numbers)}
    source = np.array([sources.get(number, -1) for number in numbers.tolist()])
    picked = gather(concatenate(pieces), source.clip(0)) if pieces else 0.0
    return jnp.where(source[:, None] >= 0, picked, default)
