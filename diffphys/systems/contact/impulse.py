"""Impulse contact: impacts with restitution, and two warm-started passes for persistent contact.

The position pass uses speculative contacts, in which a point may close its gap but no more, and
removes overlap by soft constraints (Catto 2011). The velocity pass is rigid, and takes back the
speed that this correction added.
"""

import math
from dataclasses import dataclass
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import spread_to, total
from diffphys.collision.manifold import FAR
from diffphys.math import safe_math
from diffphys.math.indexing import Index
from diffphys.rigid.bodies import Motion, SpatialVector, fastest_speed, gather_sides
from diffphys.rigid.impact_participant import Gaps, ImpactParticipant
from diffphys.rigid.solver.constraints import Constraints
from diffphys.systems.contact import solver
from diffphys.systems.contact.contact_cache import ContactWarmStart
from diffphys.systems.contact.impact import (
    ContactImpact,
    ContactOutcome,
    impact_outcome,
    only_planes,
)
from diffphys.systems.contact.methods import IMPACT_PENALTY, PENALTY, ContactMethod, Newton, Sweeps
from diffphys.systems.contact.model import IterativeContact, safe_overlap, slot_time_fraction
from diffphys.systems.contact.passes import ContactPositionPass, ContactVelocityPass
from diffphys.systems.contact.points import closing_speed, find_points, match_contacts
from diffphys.systems.contact.rolling import rolling_slip
from diffphys.systems.contact.rows import ContactPoseData, free_response, prepare_constraints
from diffphys.systems.contact.solver import ContactProblem

# Overlap is removed as if by a spring with a period of 8 substeps and a damping ratio of 10. A
# rigid correction would fight the warm start, and topple stacks.
_OMEGA_H, _DAMPING_RATIO = 2 * math.pi / 8, 10.0
BAUMGARTE = _OMEGA_H / (2 * _DAMPING_RATIO + _OMEGA_H)
"""The fraction of an overlap that one substep removes (the Baumgarte factor)."""
SOFTNESS = 1 / (_OMEGA_H * (2 * _DAMPING_RATIO + _OMEGA_H))
"""The constraint force mixing (CFM) of that spring, relative to a row's inverse effective mass."""
SLOP = 0.2
"""For Newton's method, a gap below this fraction of the restitution threshold times the substep is
closed as slowly as an overlap is opened. Rounding then cannot unload a point that rests."""
SHALLOW_SPEED = 0.15
"""The highest speed at which the position pass removes an overlap, in m/s."""
PUSH_OUT = 0.04
"""The fraction of a deep overlap that one substep removes."""
IMPACT_SWEEPS = 5
"""The minimum number of sweeps in each phase of an impact, which has no warm start."""


@dataclass(frozen=True)
class ImpulseContact(
    IterativeContact, ImpactParticipant[ContactWarmStart, ContactPoseData, ContactOutcome]
):
    threshold: float
    """The restitution threshold, in m/s. Slower approaches do not bounce."""

    bouncy: bool
    """Whether any part was given a restitution."""
    is_pile: bool
    """Whether there are so many bodies that an expansion without restitution is left out."""
    has_rims: bool
    """Whether a cylinder without joints can roll on its rim."""
    jointed: bool
    """Whether the scene has joints, which report the support of all constraints together."""
    held: Array | None
    """For Newton's method, the mass of the bodies that each body is tied to. None for sweeps."""

    @property
    def swept(self) -> bool:
        return self.held is None

    @property
    def bounces(self) -> bool:
        return self.bouncy or (self.swept and not self.is_pile)

    def sides(self, data: ContactPoseData) -> tuple[Index, ...]:
        return data.slots.sides

    def position_pass(
        self, motion: Motion, data: ContactPoseData, time_fraction: Array
    ) -> ContactPositionPass:
        gap = data.contacts.points.gap
        time_fraction = slot_time_fraction(data.slots, time_fraction)
        # A distant point stays inactive. Slowing it before its impact would weaken the bounce.
        active = (data.memory.loaded | (gap < self.threshold * self.h)) & (time_fraction > 0)
        if self._pushes_out(data):
            gap = safe_math.at_least(gap, -self._shallow)
        if not self.swept:  # a hard push against a jam would be too large to take back
            gap = safe_math.at_least(gap, -self._shallow - gap)
        slop = 0.0 if self.swept else SLOP * self.threshold * self.h
        allowed = jnp.where(gap > slop, gap - (1 - BAUMGARTE) * slop, BAUMGARTE * gap) / self.h
        speed = solver.along_normal(allowed, data.memory.total_impulse)
        if self.has_rims:
            speed -= rolling_slip(data, self.bodies, motion, self.h)
        problem = ContactProblem(speed, data.slots.in_use(active))
        return ContactPositionPass(self._method(SOFTNESS), data, problem, motion, time_fraction)

    def velocity_pass(
        self, motion: Motion, data: ContactPoseData, time_fraction: Array
    ) -> ContactVelocityPass:
        time_fraction = slot_time_fraction(data.slots, time_fraction)
        problem = ContactProblem(None, data.slots.in_use(data.memory.loaded & (time_fraction > 0)))
        return ContactVelocityPass(self._method(), data, problem, motion, time_fraction)

    def scaled(self, data: ContactPoseData, scale: Array) -> ContactWarmStart:
        """The velocity pass may take back only as much of an impulse as the velocities have."""
        memory = data.memory
        scale = 1 - reduce(jnp.maximum, gather_sides(data.slots.sides, 1 - scale))
        return memory._replace(
            position_impulse=memory.position_impulse * scale,
            total_impulse=memory.total_impulse * scale,
        )

    def overlaps(self, data: ContactPoseData) -> Array | None:
        deep = data.slots.in_use(data.contacts.points.gap < -self._shallow / 2)
        return (
            deep.reshape(-1, self.bodies.mass.shape[-1]).any(0) if self._pushes_out(data) else None
        )

    def push_out(self, at_rest: Motion, data: ContactPoseData) -> Constraints:
        gap, none = data.contacts.points.gap, data.memory.total_impulse.map(jnp.zeros_like)
        near = data.slots.in_use(gap < 0.2 * safe_overlap(data.slots, self.bodies))
        allowed = jnp.where(gap > 0, gap, PUSH_OUT * jnp.minimum(gap + self._shallow / 2, 0.0))
        problem = ContactProblem(solver.along_normal(near * allowed / self.h, none), near)
        frictionless = jax.tree.map(jnp.zeros_like, data.slots.material)
        data = data._replace(slots=data.slots._replace(material=frictionless))
        return self._method(SOFTNESS).pose(data, problem, none)

    def safe_drift(
        self, motion: Motion, data: ContactPoseData, time_fraction: Array
    ) -> Array | None:
        """Cut the drift of a body that has bounced, so that it cannot tunnel through another shape.

        The next substep goes back to that second impact. A plane is a solid half-space, so nothing
        can tunnel through it.
        """
        slots, body_limit = data.slots, jnp.ones_like(time_fraction)
        if only_planes(data):
            return None
        if slots.margins is not None:
            reach = slots.margins + self.bodies.thickness
            travel = fastest_speed(self.bodies, motion) * self.h * time_fraction
            body_limit = safe_math.divide(
                reach, travel, (travel > reach) & self.bodies.dynamic, 1.0
            )
        clearance = safe_math.at_least(data.contacts.points.gap, 0.0) + safe_overlap(
            slots, self.bodies
        )
        return self._drift_fraction(
            motion,
            data,
            time_fraction,
            jnp.where(slot_time_fraction(slots, time_fraction) == 1, FAR, clearance),
            body_limit,
        )

    def support(self, motion: Motion, data: ContactPoseData) -> tuple[SpatialVector, None] | None:
        if self.jointed:
            return None
        return free_response(data, data.memory.total_impulse, self.bodies, motion), None

    def gaps(self, motion: Motion, data: ContactPoseData, moved: bool) -> Gaps:
        slots, points, memory = data.slots, data.contacts.points, data.memory
        if moved:
            points = find_points(slots, self.bodies, motion)
            memory = match_contacts(slots, memory, points)
        closing = slots.in_use(closing_speed(slots, points, motion))
        return Gaps(slots.in_use(points.gap, FAR), closing, slots.in_use(memory.loaded), points)

    def hit_distance(self, data: ContactPoseData) -> Array | None:
        return None if only_planes(data) else safe_overlap(data.slots, self.bodies)

    def impact(
        self,
        motion: Motion,
        data: ContactPoseData,
        duration: Array,
        gaps: Gaps | None,
        active: Array | None,
    ) -> ContactImpact:
        assert gaps is not None and active is not None
        slots, points = data.slots, gaps.geometry
        contacts = prepare_constraints(slots, points, self.bodies, motion, self.swept)
        at_impact = ContactPoseData(slots, contacts, match_contacts(slots, data.memory, points))
        method: ContactMethod = Sweeps(max(self.sweeps, IMPACT_SWEEPS))
        if self.held is not None:  # any body can be behind a contact that is hit
            mass = total(self.bodies.mass * self.bodies.dynamic, 0)
            method = Newton(self.bodies, spread_to(mass, self.held.shape), IMPACT_PENALTY, None)
        speed = contacts.speeds(slots, motion.velocity)
        return ContactImpact(method, at_impact, motion, speed, slots.in_use(active))

    def no_impact(self, data: ContactPoseData) -> ContactOutcome:
        return impact_outcome(data)

    def resume(
        self,
        before: Motion,
        after: Motion,
        data: ContactPoseData,
        outcome: ContactOutcome,
        time_fraction: Array,
    ) -> ContactPoseData:
        contacts, memory = outcome.at_pose or data[1:]
        data = ContactPoseData(data.slots, contacts, memory._replace(received=outcome.received))
        if outcome.at_pose:
            return data
        gap, closing, _, points = ImpulseContact.gaps(self, before, data, moved=False)
        points = points._replace(
            gap=gap - closing * self.h * (1 - slot_time_fraction(data.slots, time_fraction))
        )
        return data._replace(contacts=data.contacts._replace(points=points))

    @property
    def _shallow(self) -> float:
        """The deepest overlap that the position pass acts on, in m. A push-out begins at half."""
        return SHALLOW_SPEED * self.h / BAUMGARTE

    def _pushes_out(self, data: ContactPoseData) -> bool:
        """With fixed points of lone bodies on planes, the velocity pass takes back any push."""
        return (
            self.jointed or self.held is not None or not (only_planes(data) and data.slots.steady)
        )

    def _method(self, softness: float = 0.0) -> ContactMethod:
        if self.held is None:
            return Sweeps(self.sweeps, softness)
        return Newton(self.bodies, self.held, PENALTY, self.h, self.jointed)
