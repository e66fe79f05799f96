"""Contact in the position pass and in the velocity pass.

Both passes are warm started from the total impulse of the last substep.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from diffphys.math.vectors import select
from diffphys.rigid.bodies import Motion, SpatialVector
from diffphys.rigid.solver.constraints import Constraints
from diffphys.systems.contact.contact_cache import ContactRows, ContactWarmStart
from diffphys.systems.contact.methods import ContactMethod
from diffphys.systems.contact.rows import ContactPoseData
from diffphys.systems.contact.solver import ContactProblem


@dataclass(frozen=True)
class ContactPass:
    """The base of the two passes."""

    method: ContactMethod
    data: ContactPoseData
    problem: ContactProblem
    """Its `speed` is how fast each point may close, or None for zero."""
    motion: Motion
    time_fraction: Array
    """The fraction of the substep that each slot has left after any impact."""

    @property
    def needed(self) -> Array:
        return self.problem.active.any()

    def solved(self, change: SpatialVector, found: Array) -> ContactWarmStart:
        return self._store(self.method.impulses(self.data, found))

    def skipped(self) -> ContactWarmStart:
        return self._store(self.data.memory.total_impulse.map(jnp.zeros_like))

    def _store(self, impulse: ContactRows) -> ContactWarmStart:
        raise NotImplementedError

    def _pose(self, share: float, applied: ContactRows | None) -> Constraints:
        """The warm start is this share of the last substep's impulses."""
        (slots, contacts, memory), problem = self.data, self.problem
        speed = contacts.speeds(slots, self.motion.velocity)
        problem = problem._replace(speed=speed + problem.speed if problem.speed else speed)
        last = memory.total_impulse * (self.time_fraction * problem.active * share)
        return self.method.pose(self.data, problem, last, applied)


class ContactPositionPass(ContactPass):
    def constraints(self) -> Constraints:
        return self._pose(0.5, None)

    def _store(self, impulse: ContactRows) -> ContactWarmStart:
        memory = self.data.memory
        kept = select(self.time_fraction > 0, impulse, memory.position_impulse)
        return memory._replace(position_impulse=kept)


class ContactVelocityPass(ContactPass):
    """Solves for the whole substep's impulse, so that removing overlap leaves no speed behind."""

    def constraints(self) -> Constraints:
        return self._pose(1.0, self.data.memory.position_impulse)

    def _store(self, impulse: ContactRows) -> ContactWarmStart:
        """After an impact, the last substep's impulse stands in for the time before it."""
        memory = self.data.memory
        return memory._replace(
            total_impulse=impulse + memory.total_impulse * (1 - self.time_fraction)
        )
