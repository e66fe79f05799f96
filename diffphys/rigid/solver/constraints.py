"""What systems give the constraint solver: constraints at points, and the joints' trees.

Each has a piecewise linear law between its impulses and its velocities. The solver asks it which
piece holds at an iterate, which is its `Mode`, and for the linear law of that piece.
"""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from jax import Array

from diffphys.math.indexing import Index
from diffphys.math.vectors import Mat3, Vec3
from diffphys.rigid.bodies import SpatialVector
from diffphys.rigid.solver.equalities import Equalities
from diffphys.rigid.solver.links import Articulations, Links

Mode = TypeVar("Mode")
Iterate = TypeVar("Iterate")


class PointLaw(ABC, Generic[Mode]):
    """The law of some points. It is a pytree of arrays `(slots, points, rows, ..., worlds)`."""

    speed: Array
    """The velocity along each row before the solve, minus its target."""
    guess: Array
    applied: Array | None
    """The part of the impulses that is already in the bodies' velocities."""
    active: Array
    """Marks the points that can have an impulse."""

    @property
    def takes_part(self) -> Array:
        """Marks the points that are active, or must give back what they have applied."""
        return self.active if self.applied is None else self.active | (self.applied[:, :, 0] != 0)

    def unapplied(self, impulse: Array) -> Array:
        return impulse if self.applied is None else impulse - self.applied

    @abstractmethod
    def violation(self, impulse: Array, speed: Array) -> Array:
        """For each point, by how much an iterate violates the law, in m/s."""

    @abstractmethod
    def mode(self, impulse: Array, speed: Array, viscous: Array) -> Mode:
        """The mode at an iterate.

        With `viscous`, sliding friction becomes a damper that gives the same force at the iterate.
        That converges more slowly, but no step can then add energy.
        """

    @abstractmethod
    def impulse(self, mode: Mode, speed: Array) -> Array:
        """The impulses that the linear law gives at these velocities."""

    @abstractmethod
    def gain(self, mode: Mode) -> Array:
        """Minus the derivative of `impulse` in `speed`, `(slots, points, rows, rows, worlds)`."""


class PointConstraints(NamedTuple):
    """Rows at points between two bodies: one along each of three axes, and maybe one about each."""

    sides: tuple[Index, ...]
    """The body on side a of each slot, and on side b unless that is always the world."""
    axes: Mat3
    arms: tuple[Vec3, ...]
    """From the centre of mass of each side's body to the point."""
    law: PointLaw[Any]


class AxisLaw(NamedTuple):
    """The linear rows of each axis: `impulses - gains (rate - reference)`, for several rows each.

    The reference is the target of any row whose gain is huge, so that this gain never multiplies a
    rounding error. Where no row is that stiff, the reference is the rate.
    """

    reference: Array
    gains: Array
    impulses: Array
    is_stiff: Array


class LinearSolver(Protocol):
    def __call__(self, force: Array, shift: Array | None, /) -> Array:
        """Solve (H + diag(gain)) x = force - H shift, where `shift` and the gain are the axes'."""


class RowConstraints(ABC, Generic[Mode]):
    """Rows that are stacked on single rates, such as a limit and a motor on the axis of a joint."""

    inverse_mass: Array
    """An upper bound on the inverse effective mass of each rate."""
    rate: Array
    """Each rate before the solve."""
    guess: Array | None
    """The impulses of the rows, `(rows, rates, worlds)`, or None if there are no rows."""
    bounded: bool
    """Whether the law has more than one piece."""

    @abstractmethod
    def after(self, change: SpatialVector, guess: Array | None) -> Self:
        """The same constraints with another guess, once sweeps have changed the velocities."""

    @abstractmethod
    def mode(self, impulses: Array, rate: Array) -> tuple[Mode, Array]:
        """The mode at an iterate, and for each world by how much it violates the law, in rad/s."""

    @abstractmethod
    def law(self, mode: Mode, rate: Array) -> AxisLaw:
        """The linear law of a mode."""


class CoupledRows(RowConstraints[Mode]):
    """Rows on rates that are linear in the velocities of several bodies and axes, as a tendon's."""

    on_bodies: Array
    """The Jacobian for the bodies' twists, `(rates, bodies, 6, worlds)`."""
    on_axes: Array
    """The Jacobian for the axes' rates, `(rates, axes, worlds)`."""


class TreeConstraints(RowConstraints[Mode]):
    """Kinematic trees, with the rows on their axes and the equalities between them."""

    links: Links
    axis: Array
    arm: Vec3
    offset: Array
    """For each link, the change of its twist relative to its parent that the locked axes need."""
    equalities: Equalities | None
    expected: SpatialVector | None
    """A guess of the change of the bodies' velocities, from all constraints together."""

    @abstractmethod
    def rates(self, velocity: SpatialVector) -> Array:
        """The rate of each axis at these velocities of the bodies."""

    @abstractmethod
    def factor_trees(self, trees: Articulations, gain: Array | None) -> LinearSolver:
        """The solver for the case of no points, in which H is the joint-space mass matrix."""


class Block(Protocol[Iterate]):
    """Contacts that are solved by their own sweeps, against free bodies."""

    @property
    def iterations(self) -> int:
        """The largest number of calls of `improve` that it needs."""

    def start(self) -> Iterate: ...

    def improve(self, found: Iterate, others: SpatialVector | None) -> Iterate:
        """Take one sweep after the `others` have changed the velocities, or else all sweeps."""

    def change(self, found: Iterate) -> SpatialVector:
        """The change of the bodies' velocities that its impulses cause."""

    def result(self, found: Iterate) -> Array:
        """The impulses at its points."""


Constraints = PointConstraints | RowConstraints[Any] | Block[Any]


class RowSolution(NamedTuple):
    rate: Array
    """Each rate after the solve."""
    impulses: Array


class TreeSolution(NamedTuple):
    rate: Array
    """The rate of each axis after the solve."""
    impulses: Array | None
    transmitted: Array
    """The impulse that each link has received from its parent."""


class Solution(NamedTuple):
    change: SpatialVector
    """The change of the bodies' velocities."""
    impulses: dict[str, Any]
    """By the name of each system: the impulses at its points, or a solution of its rows."""
    residual: Array | None
    """For each world, in the units of `newton.TOLERANCE`. It is None if sweeps did all the work."""
