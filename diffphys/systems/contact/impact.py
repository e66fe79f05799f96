"""Contact impulses in an impact, by Poisson's law of restitution.

The compression phase stops the approach. In the expansion phase, each normal impulse is at least
the restitution times that of the compression.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import total
from diffphys.math import safe_math
from diffphys.math.indexing import scatter_add_or_drop
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Motion, SpatialVector, gather_sides
from diffphys.rigid.solver.constraints import Constraints
from diffphys.systems.contact.contact_cache import ContactRows, ContactWarmStart
from diffphys.systems.contact.methods import ContactMethod, Newton
from diffphys.systems.contact.rows import ContactConstraints, ContactPoseData, with_received
from diffphys.systems.contact.solver import ContactProblem


class ContactOutcome(NamedTuple):
    received: Vec3 | None
    at_pose: tuple[ContactConstraints, ContactWarmStart] | None
    """The constraints and their warm start at the pose of the impact. A plane's normal cannot
    rotate, so with planes alone it is None, and only the gaps are updated."""


YIELD, ELASTIC_YIELD = 5e-3, 1e-5
"""Compression is repeated if the penalty has let a point keep this fraction of the approach. The
second is for a point that bounces, whose rebound would fall short by as much."""


class ContactImpact(NamedTuple):
    """The contacts' `Impact`. Its impulses are the sum over both phases."""

    method: ContactMethod
    data: ContactPoseData
    motion: Motion
    speed: ContactRows
    """The velocity along each row before the impact."""
    active: Array

    @property
    def by_sweeps(self) -> bool:
        return not isinstance(self.method, Newton)

    def start(self) -> ContactRows:
        return self.speed.map(jnp.zeros_like)

    def constraints(
        self, so_far: ContactRows, expands: Array, change: SpatialVector
    ) -> Constraints:
        restitution = self._restitution
        problem = ContactProblem(self.speed, self.active, so_far.normal * restitution * expands)
        last = so_far * jnp.where(expands, restitution, 1.0)
        return self.method.pose(self.data, problem, last, -so_far * expands)

    def solved(
        self, so_far: ContactRows, expands: Array, found: Array
    ) -> tuple[ContactRows, Array]:
        impulse = self.method.impulses(self.data, found) + so_far * expands
        if not isinstance(self.method, Newton):
            return impulse, jnp.array(True)
        kept = jnp.abs((impulse - so_far).normal) / self.method.weights(self.data)[0].normal
        kept /= jnp.where(self._restitution > 0, ELASTIC_YIELD, YIELD)
        approach = jnp.where(self.active, -self.speed.normal, 0.0)
        kept, approach = (self._by_world(own).max(0) for own in (kept, approach))
        return impulse, kept > safe_math.at_least(approach, 0.1)

    def energy(self, impulse: ContactRows) -> tuple[Array, float]:
        return total(self._by_world(jnp.where(self.active, -impulse.dot(self.speed), 0.0)), 0), 0.0

    def outcome(self, impulse: ContactRows) -> ContactOutcome:
        data = with_received(self.data, impulse)
        return impact_outcome(_record_impacts(data, self.motion, impulse.normal))

    @property
    def _restitution(self) -> Array:
        restitution = self.data.slots.material.restitution
        assert restitution is not None
        return restitution

    def _by_world(self, of_points: Array) -> Array:
        return of_points.reshape(-1, self.motion.position.x.shape[-1])


def impact_outcome(data: ContactPoseData) -> ContactOutcome:
    """What the rest of the substep needs from an impact."""
    at_pose = None if only_planes(data) else (data.contacts, data.memory._replace(received=None))
    return ContactOutcome(data.memory.received, at_pose)


def _record_impacts(data: ContactPoseData, motion: Motion, impulse: Array) -> ContactPoseData:
    """Add the normal impulses to each body's record of impacts, if anything can break."""
    slots, contacts, memory = data
    if memory.pair_list is None or (impacts := memory.pair_list.impacts) is None:
        return data
    each = zip(
        slots.owners, gather_sides(slots.sides, motion.axes), contacts.points.arms, strict=True
    )
    for owner, axes, arm in each:
        moment = axes.apply_transposed(arm) * impulse
        rows = jnp.concatenate([impulse[:, :, None], moment.array], axis=2)
        impacts += scatter_add_or_drop(total(rows, 1), owner, len(impacts))
    return data._replace(
        memory=memory._replace(pair_list=memory.pair_list._replace(impacts=impacts))
    )


def only_planes(data: ContactPoseData) -> bool:
    """Whether side b of every slot is the world, and so a plane."""
    return len(data.slots.sides) == 1
