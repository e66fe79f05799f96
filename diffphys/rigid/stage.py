"""The `Stage` interface: what a substep asks of each system.

`time_fraction` is the fraction of the substep that each body has left after any impact. Where it is
0, no stage may change anything.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar, cast

from jax import Array

from diffphys.rigid.bodies import Motion, SpatialVector
from diffphys.rigid.model import Model
from diffphys.rigid.solver.constraints import Constraints
from diffphys.scene.controls import Control
from diffphys.scene.state import State

Memory = TypeVar("Memory")
"""What a system carries from one pose of the bodies to the next, such as a warm start."""
Memory_co = TypeVar("Memory_co", covariant=True)


class HasMemory(Protocol):
    @property
    def memory(self) -> Any: ...

    def _replace(self, *, memory: Any) -> Self: ...


Data = TypeVar("Data", bound=HasMemory)
"""A system's memory, together with all that it has computed at one pose of the bodies."""


class Integrator(Protocol):
    def __call__(self, model: Model, state: State, control: Control, motion: Motion) -> State:
        """Take all substeps of one step from `motion`, and store the result in the state."""


class Pass(Protocol[Memory_co]):
    """One system's part in the position pass or in the velocity pass."""

    @property
    def needed(self) -> Array:
        """Whether it has anything to solve."""

    def constraints(self) -> Constraints:
        """Set up its constraints. This is called only if some system needs the pass."""

    def solved(self, change: SpatialVector, impulses: Any) -> Memory_co:
        """The system's memory after the pass, given its entry of `Solution.impulses`."""

    def skipped(self) -> Memory_co:
        """The system's memory if the pass is skipped, because no system needs it."""


class BodySweep(NamedTuple):
    """How the bodies are about to move in a substep."""

    start: Motion
    mean: SpatialVector
    """The bodies' mean twist over the substep."""
    velocity_gain: SpatialVector
    """The velocity that the bodies gain in the first half of the substep, not counting impacts."""


class Energy(NamedTuple):
    """A system's terms in the energy balance of a substep, for each body, in J."""

    kinetic: Array | float
    """The kinetic energy that it holds besides the bodies', such as that of an armature."""
    supplied: Array
    """The work that its motors, springs and efforts have done so far, other than as loads."""


class Stage(Generic[Memory, Data]):
    """One system during one step. The methods are in the order of the calls."""

    def for_step(self, motion: Motion) -> Self:
        """The stage for the step that starts from this motion."""
        return self

    def unpack(self, state: State, motion: Motion) -> Memory:
        """Read its memory from the state."""
        raise NotImplementedError

    def at_time(self, now: State) -> Self:
        """The stage at a later pose. `now` is the step's first state, with that pose's time."""
        return self

    def at_pose(self, motion: Motion, memory: Memory) -> Data:
        """Compute all that depends on the pose alone, such as contact points."""
        raise NotImplementedError

    def begin_substep(self, motion: Motion, data: Data) -> Data:
        """Compute what stays constant through the substep."""
        return data

    def actuate(self, data: Data, control: Control) -> Data:
        """Note the controls of the next pass, which include the users' force laws."""
        return data

    def load(self, motion: Motion, data: Data, control: Control) -> SpatialVector | None:
        """The wrench that it applies to each body. `control` includes the users' force laws."""
        return None

    def position_pass(
        self, motion: Motion, data: Data, time_fraction: Array
    ) -> Pass[Memory] | None:
        """Its part in solving for the impulses that make the drift end at a valid pose."""
        return None

    def advance(self, sweep: BodySweep, data: Data) -> tuple[Data, SpatialVector | None]:
        """Move its own degrees of freedom, and return any change of the bodies' velocities."""
        return data, None

    def safe_drift(self, motion: Motion, data: Data, time_fraction: Array) -> Array | None:
        """For each body, the fraction of its drift that it can take without tunnelling."""
        return None

    def velocity_pass(
        self, motion: Motion, data: Data, time_fraction: Array
    ) -> Pass[Memory] | None:
        """Its part in solving for the impulses that end the substep with valid velocities."""
        return None

    def project(self, motion: Motion, data: Data) -> tuple[Motion, Data]:
        """Correct the bodies' velocities after the velocity pass."""
        return motion, data

    def end_substep(self, motion: Motion, data: Data, time_fraction: Array) -> Data:
        return data

    @property
    def is_balanced(self) -> bool:
        """Whether the energy balance applies. If so, `energy` has all its passes supply."""
        return True

    def energy(self, data: Data) -> Energy | None:
        """Its terms in the energy balance, after the position pass or at the substep's end."""
        return None

    def scaled(self, data: Data, scale: Array) -> Memory:
        """Its memory after the energy balance has scaled each body's velocity by this factor."""
        return cast(Memory, data.memory)

    def carried(self, data: Data) -> Memory:
        """Its memory, as it passes to the next pose."""
        return cast(Memory, data.memory)

    def pack(self, state: State, memory: Memory) -> Mapping[str, Array]:
        """The tables of the state that it has changed."""
        raise NotImplementedError


class MemoryOnly(NamedTuple, Generic[Memory]):
    memory: Memory


class MemoryStage(Stage[Memory, MemoryOnly[Memory]]):
    """A stage that computes nothing from the pose alone, so that its data is only its memory."""

    def at_pose(self, motion: Motion, memory: Memory) -> MemoryOnly[Memory]:
        return MemoryOnly(memory)


@dataclass(frozen=True)
class LoadStage(MemoryStage[None]):
    """A stage that only applies a wrench to each body."""

    wrench: Callable[[Motion], SpatialVector]

    def unpack(self, state: State, motion: Motion) -> None:
        return None

    def load(self, motion: Motion, data: MemoryOnly[None], control: Control) -> SpatialVector:
        return self.wrench(motion)

    def pack(self, state: State, memory: None) -> Mapping[str, Array]:
        return {}
