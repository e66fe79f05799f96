"""What the time-of-impact solver asks of a system whose constraints are rigid."""

from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from jax import Array

from diffphys.math.indexing import Index
from diffphys.rigid.bodies import Motion, SpatialVector
from diffphys.rigid.solver.constraints import Constraints
from diffphys.rigid.stage import Data, Memory, Stage

Impulses = TypeVar("Impulses")
"""A system's record of the impulses of an impact so far."""
Outcome = TypeVar("Outcome")
"""A system's record of a resolved impact."""
Outcome_co = TypeVar("Outcome_co", covariant=True)


class Gaps(NamedTuple):
    """The contacts or joint limits at which a system can have an impact.

    Each array has the shape `(items, points, worlds)`.
    """

    gap: Array
    closing: Array
    """The speed at which each gap closes."""
    loaded: Array
    """Whether each contact or limit carried an impulse in the last substep."""
    geometry: Any = None
    """Intermediate results that the system wants back when it builds its `Impact`."""


class Approach(NamedTuple):
    """The bodies, each at its own time within the substep, and each system's gaps there."""

    time: Array
    motion: Motion
    gaps: dict[str, Gaps]


class Impact(Protocol[Impulses, Outcome_co]):
    """One system's part in an impact, which has phases of compression and one of expansion."""

    @property
    def by_sweeps(self) -> bool:
        """Whether its constraints are a `Block`. Compression is then always repeated."""

    def start(self) -> Impulses:
        """No impulses."""

    def constraints(self, so_far: Impulses, expands: Array, change: SpatialVector) -> Constraints:
        """Its constraints in a phase, whose solution replaces those of the phases before it.

        The expansion starts from `restitution` times the impulses of the compression. `change` is
        that of the velocities so far.
        """

    def solved(self, so_far: Impulses, expands: Array, found: Any) -> tuple[Impulses, Array]:
        """The impulses after a phase, and for each world whether compression must be repeated."""

    def energy(self, impulses: Impulses) -> tuple[Array, Array | float]:
        """The system's two terms of the impact's energy balance, in J.

        The first is the sum of the impulses times the closing speeds. The second is the kinetic
        energy of the change of velocity in any inertia besides the bodies', such as armature.
        """

    def outcome(self, impulses: Impulses) -> Outcome_co:
        """What the system keeps of the finished impact."""


class ImpactParticipant(Stage[Memory, Data], Generic[Memory, Data, Outcome]):
    """A stage that takes part in impacts."""

    def sides(self, data: Data) -> tuple[Index, ...]:
        """The body of each item of its gaps, as one index array for each of one or two sides.

        The tuple is empty if the system has no gaps.
        """
        raise NotImplementedError

    @property
    def bounces(self) -> bool:
        """Whether it has any restitution, so that an impact needs a phase of expansion."""
        raise NotImplementedError

    def support(
        self, motion: Motion, data: Data
    ) -> tuple[SpatialVector, SpatialVector | None] | None:
        """The change of velocity that its impulses made in the last substep, and the trend of that.

        The trend is the growth over one substep, or None if the change is taken as constant. The
        solver uses both to keep supported bodies supported while it moves them to an impact. The
        result is None if another system reports the change that all made together.
        """
        raise NotImplementedError

    def gaps(self, motion: Motion, data: Data, moved: bool) -> Gaps:
        """Measure its gaps at this motion.

        If the bodies have `moved` since `data` was computed, only the memory in `data` is valid.
        """
        raise NotImplementedError

    def resolved_time(self, motion: Motion, data: Data) -> Array | None:
        """For each body, the longest drift that its constraints can follow, in substeps.

        Tied bodies have the same value. No more than 2 is ever asked for.
        """
        return None

    def hit_distance(self, data: Data) -> Array | None:
        """The widest gap that counts as a hit, or None if approaching shapes cannot miss."""
        return None

    def impact(
        self,
        motion: Motion,
        data: Data,
        duration: Array,
        gaps: Gaps | None,
        active: Array | None,
    ) -> Impact[Any, Outcome]:
        """Its part in the impact at this motion, in which the gaps marked `active` take part.

        Each body has coasted there for `duration` seconds. `gaps` and `active` are None if the
        system has no gaps.
        """
        raise NotImplementedError

    def overlaps(self, data: Data) -> Array | None:
        """Whether it has an overlap that is too deep for the position pass, if it can have any."""
        return None

    def push_out(self, at_rest: Motion, data: Data) -> Constraints:
        """Its constraints on the velocity that moves bodies out of such overlaps."""
        raise NotImplementedError

    def no_impact(self, data: Data) -> Outcome:
        """The outcome of a substep without any impact."""
        raise NotImplementedError

    def resume(
        self, before: Motion, after: Motion, data: Data, outcome: Outcome, time_fraction: Array
    ) -> Data:
        """The data for the rest of the substep, given the motion before and after any impact."""
        raise NotImplementedError
