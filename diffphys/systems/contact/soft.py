"""Soft contact: a linear spring and damper at each point, solved implicitly in both passes.

The force is `stiffness * depth + (damping + stiffness * h) * rate`, at the rate after the pass. So
any stiffness is stable, and no impact needs a time of its own.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from diffphys.math import safe_math
from diffphys.math.vectors import select
from diffphys.rigid.bodies import Motion, SpatialVector
from diffphys.rigid.damper import damper_share, fade_distance
from diffphys.rigid.solver.constraints import Constraints
from diffphys.systems.contact import solver
from diffphys.systems.contact.contact_cache import ContactRows, ContactWarmStart
from diffphys.systems.contact.coulomb import CoulombLaw
from diffphys.systems.contact.methods import Sweeps, from_points, lighter_side, point_constraints
from diffphys.systems.contact.model import IterativeContact, slot_time_fraction
from diffphys.systems.contact.rows import ContactPoseData
from diffphys.systems.contact.solver import ContactProblem


class Spring(NamedTuple):
    """The normal impulse is `offset - gain * speed`, or 0 if that is negative."""

    offset: Array
    gain: Array


def soft_impulse(unclamped: Array, mass: Array, spring: Spring) -> Array:
    """The `NormalLaw` of a spring and damper."""
    weighted = unclamped * spring.gain + spring.offset * mass
    return safe_math.at_least(safe_math.divide(weighted, mass + spring.gain, mass > 0, 0.0), 0.0)


@dataclass(frozen=True)
class SoftContact(IterativeContact):
    newton: bool
    """Whether Newton's method solves it. If not, sweeps do."""

    @property
    def swept(self) -> bool:
        return not self.newton

    @property
    def is_balanced(self) -> bool:
        """The springs store energy, and give it back in the passes."""
        return False

    def position_pass(
        self, motion: Motion, data: ContactPoseData, time_fraction: Array
    ) -> "SoftPass":
        return self._pass(motion, data, time_fraction, first=True)

    def velocity_pass(
        self, motion: Motion, data: ContactPoseData, time_fraction: Array
    ) -> "SoftPass":
        return self._pass(motion, data, time_fraction, first=False)

    def _pass(
        self, motion: Motion, data: ContactPoseData, time_fraction: Array, first: bool
    ) -> "SoftPass":
        (slots, contacts, _), h = data, self.h
        _, _, stiffness, damping, *_ = slots.material
        assert stiffness is not None and damping is not None
        speed, depth = contacts.speeds(slots, motion.velocity), -contacts.points.gap
        fraction = slot_time_fraction(slots, time_fraction)
        damping *= damper_share(depth, speed.normal, h)
        active = slots.in_use((depth > -2 * fade_distance(speed.normal, h)) & (fraction > 0))
        span = jnp.where(fraction > 0, fraction, 1.0) * h / 2
        spring = Spring(
            span * stiffness * jnp.where(active, depth, 0.0), span * (damping + stiffness * h)
        )
        return SoftPass(self, data, ContactProblem(speed, active, spring), fraction, first)


@dataclass(frozen=True)
class SoftPass:
    """Each pass gives the impulse of half a substep."""

    model: SoftContact
    data: ContactPoseData
    problem: ContactProblem
    time_fraction: Array
    first: bool

    @property
    def needed(self) -> Array:
        return self.problem.active.any()

    def constraints(self) -> Constraints:
        """Friction starts from the last pass's, so that it holds without creep."""
        (slots, _, memory), (speed, active, spring) = self.data, self.problem
        early = memory.position_impulse
        last = (memory.total_impulse - early if self.first else early) * active
        if self.model.swept:
            return Sweeps(self.model.sweeps, law=soft_impulse).pose(self.data, self.problem, last)
        scales, light = lighter_side(slots, self.model.bodies)
        law = CoulombLaw(
            speed=speed.array,
            guess=last.array,
            applied=None,
            centre=last + solver.along_normal(spring.offset - last.normal, last),
            penalty=scales * spring.gain,
            mass=scales * light,
            active=active,
            minimum=0.0,
            material=slots.material,
        )
        return point_constraints(self.data, law)

    def solved(self, change: SpatialVector, found: Array) -> ContactWarmStart:
        return self._store(
            ContactRows(found) if self.model.swept else from_points(self.data.slots, found)
        )

    def skipped(self) -> ContactWarmStart:
        return self._store(self.data.memory.total_impulse.map(jnp.zeros_like))

    def _store(self, impulse: ContactRows) -> ContactWarmStart:
        memory = self.data.memory
        if self.first:
            new = memory._replace(position_impulse=impulse, total_impulse=impulse * 2.0)
        else:
            new = memory._replace(total_impulse=memory.position_impulse + impulse)
        kept = select(self.time_fraction > 0, new[:2], memory[:2])
        return memory._replace(position_impulse=kept[0], total_impulse=kept[1])
