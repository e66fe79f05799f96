"""The contact buffer and its warm-start cache.

The buffer has a slot for each pair of shapes that may touch, with room for the points of its
contact manifold. Slots are sorted by colour, and the solver updates a whole colour at once. A small
scene has a fixed slot for every pair (`static_pairs.py`). A large one finds its pairs anew at each
pose (`broad_phase_pairs.py`).
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.colliders import Poses
from diffphys.collision.manifold import Contact
from diffphys.math.indexing import Index
from diffphys.math.vectors import Components, Vec3
from diffphys.rigid.bodies import Motion, SpatialVector
from diffphys.scene.state import State
from diffphys.systems.contact.materials import ContactMaterial

NEAR = "contact_near"
"""The key of the table with the pair that each slot for near pairs had in the last step."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ContactRows(Components):
    """One value for each constraint row of a contact point.

    The rows are along the normal and the two tangents. A scene with rolling or spinning friction
    has three more, about the same axes.
    """

    @property
    def normal(self) -> Array:
        return self.array[..., 0, :]

    @property
    def linear(self) -> Vec3:
        return Vec3(self.array[..., :3, :])

    @property
    def angular(self) -> Vec3 | None:
        return Vec3(self.array[..., 3:, :]) if self.array.shape[-2] > 3 else None


class Manifolds(NamedTuple):
    contact: Contact
    slack: Array
    """How much farther the bodies of each slot may move before it is computed again, in m."""


class Pairs(NamedTuple):
    """A list of pairs of items in each world, dealt out as `(colours, lanes, worlds)`."""

    a: Array
    b: Array
    length: Array

    @property
    def used(self) -> Array:
        colours, lanes, _ = self.a.shape
        return self.length > np.arange(colours * lanes).reshape(lanes, colours).T[..., None]


class Candidates(NamedTuple):
    """What the broad and narrow phases keep from one pose of a step to the next."""

    pairs: Pairs
    overflow: Array
    margins: Array
    """How far each body can still move before it could touch a shape that is no candidate, in m."""
    poses: Poses
    manifolds: Manifolds | None


class PairList(NamedTuple):
    """The pairs that have the slots, if there is a broad phase."""

    items: Array
    """The two shapes in each slot, or -1 if it is empty, `(budget, 2, worlds)`."""
    overflow: Array
    """1 in a world that has had to drop a pair for lack of slots."""
    impacts: Array | None = None
    """This step's impacts on each body's shape, `(bodies, 4, worlds)`, if anything can break. It
    holds the sum of the normal impulses, and the sum of each times its arm from the centre of mass,
    in the body's axes."""
    persistent: SpatialVector | None = None
    """This step's `PERSISTENT_IMPULSES`, if the state has that table."""
    candidates: Candidates | None = None


class ContactWarmStart(NamedTuple):
    """The impulses of the last substep, in N s, from which the solver is warm started."""

    position_impulse: ContactRows
    """The impulse of the position pass alone."""
    total_impulse: ContactRows
    """The impulse of the whole substep."""
    arm: Vec3
    """From the centre of mass of side a to the point where the impulses acted."""
    pair_list: PairList | None = None
    received: Vec3 | None = None
    """The impulse on each body and plane in this step so far."""

    @property
    def of_slots(self) -> "ContactWarmStart":
        """Only the arrays that have a row for each slot."""
        return self._replace(pair_list=None, received=None)

    @property
    def loaded(self) -> Array:
        """Whether each point had a normal impulse in the last position pass."""
        return self.position_impulse.normal > 0


class NarrowPhase(Protocol):
    def __call__(self, poses: Poses, /) -> Contact:
        """The contacts, `(slots, points, ...)`, with points measured from the origin of side a."""


class ContactSlots(NamedTuple):
    sides: tuple[Index, ...]
    """The body on side a, and on side b unless that is always the world."""
    parts: tuple[Index, ...]
    """The body or plane on each side, by its number among the scene's solid parts."""
    colours: int
    material: ContactMaterial
    collide: NarrowPhase
    contact: Contact | None = None
    """The result of `collide` at the pose of these slots, if their source has it already."""
    steady: bool = False
    """Whether each point stays on one feature. If not, points can change order between steps."""
    margins: Array | None = None
    """With a broad phase, how far each body can move before it could touch a shape with which it
    has no slot, in m."""
    owners: tuple[Index, ...] = ()
    """With a broad phase, the bodies that own the shapes. `sides` has their clusters' leaders."""
    both_dynamic: bool = False
    """Whether both sides of every slot are known to be dynamic."""

    @property
    def from_broad_phase(self) -> bool:
        """Whether a broad phase filled the slots. If so, two of one colour can share a body."""
        return self.margins is not None

    def in_use(self, values: Array, otherwise: float | bool = False) -> Array:
        """Values at the points, with a constant in the unused slots, which a kernel then skips."""
        if not self.from_broad_phase:
            return values
        used = (self.sides[0] >= 0).reshape(len(values), 1, -1)
        return jnp.where(used, values, jnp.asarray(otherwise, values.dtype))


class PairSource(Protocol):
    def for_step(self, motion: Motion) -> Self:
        """The source for the step that starts from this motion."""

    def resumed(self, state: State, motion: Motion, memory: ContactWarmStart) -> ContactWarmStart:
        """The warm start from this state, made ready for the step."""

    def slots(
        self, motion: Motion, memory: ContactWarmStart
    ) -> tuple[ContactSlots, ContactWarmStart]:
        """The slots for the substeps before and after a pose, and the warm start in their order."""
