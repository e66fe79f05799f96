"""The structure of a scene: all that decides which program is compiled, and none of its values."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from diffphys.scene.named_pytree import Layout
from diffphys.scene.parts import WORLD
from diffphys.scene.schema import Numbers

if TYPE_CHECKING:
    from diffphys.rigid.collision_topology import CollisionTopology
    from diffphys.scene.system import System

SystemT = TypeVar("SystemT", bound="System[Any]")


class BodyEntry(NamedTuple):
    name: str
    motion: str
    massless: bool
    self_propelled: bool
    """Whether its own system sets its velocity, in place of the user's controls."""


class Link(NamedTuple):
    """A constraint between two bodies, given by their rows. The world is -1."""

    name: str | None
    a: int
    b: int
    places_b: bool
    """Whether its coordinates determine the pose of b relative to a."""
    axes: int
    """How many of the six relative motions the solver keeps as unknowns."""


class Sites(NamedTuple):
    """Frames that are fixed to bodies."""

    names: tuple[str, ...] = ()
    bodies: tuple[int, ...] = ()
    """The row of each one's body, or -1 for the world."""

    def named(self, *names: str) -> Sites:
        return Sites(names, tuple(self.bodies[self.names.index(name)] for name in names))


@dataclass(frozen=True)
class Topology:
    dt: float
    substeps: int
    backend: str
    integrator: str
    restitution_threshold: float
    bodies: tuple[BodyEntry, ...]
    planes: tuple[str, ...]
    sites: Sites
    shapes: CollisionTopology
    layout: Layout
    """The layout of the parameters."""
    rules: tuple[tuple[str, Numbers], ...]
    """The unit and range of each parameter."""
    systems: tuple[System[Any], ...] = ()
    """The systems that the scene uses."""

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        names = ", ".join(system.name for system in self.systems)
        return f"Topology({len(self.bodies)} bodies; {names}; {self._hash:x})"

    @cached_property
    def _hash(self) -> int:
        return hash(tuple(getattr(self, field.name) for field in fields(self)))

    @cached_property
    def by_name(self) -> dict[str, System[Any]]:
        return {system.name: system for system in self.systems}

    def find(self, kind: type[SystemT]) -> SystemT | None:
        """The scene's system of this type, if it has one."""
        return cast("SystemT | None", self.by_name.get(kind.name))

    @property
    def h(self) -> float:
        """The length of a substep, in s."""
        return self.dt / self.substeps

    @cached_property
    def index(self) -> dict[str, int]:
        """The row of each body by name, and -1 for the world."""
        return {body.name: row for row, body in enumerate(self.bodies)} | {WORLD: -1}

    @cached_property
    def controls(self) -> dict[str, tuple[int, ...]]:
        """The shape of each control."""
        return {name: shape for s in self.systems for name, shape in s.controls(self).items()}

    @cached_property
    def links(self) -> list[Link]:
        return [link for system in self.systems for link in system.links()]

    @cached_property
    def linked_bodies(self) -> set[int]:
        return {row for link in self.links for row in (link.a, link.b)}

    @cached_property
    def ties(self) -> np.ndarray:
        """`(2, n)`: the pairs of bodies that are always in one island."""
        pairs = [pair for system in self.systems for pair in system.ties(self)]
        return np.array(pairs, int).reshape(-1, 2).T

    def moves(self, *motions: str) -> np.ndarray:
        """For each body, whether its `motion` is one of these."""
        return np.array([body.motion in motions for body in self.bodies], bool)
