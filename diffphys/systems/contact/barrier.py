"""Barrier contact: a force that starts at a small gap, and grows without bound as the gap closes.

At a distance d from its pole, in a layer of depth D, a point pushes with k (D - d)^2 / d. That is
the slope of a potential with two continuous derivatives, which tends to -k D^2 log(d) near the
pole. The idea is that of the log barrier in incremental potential contact (IPC; Li et al. 2020),
but the potential differs, and it is solved by projected Gauss-Seidel.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import spread_to
from diffphys.math import safe_math
from diffphys.rigid.bodies import Motion, at_bodies
from diffphys.systems.contact import solver
from diffphys.systems.contact.methods import Sweeps
from diffphys.systems.contact.model import IterativeContact, safe_overlap, slot_time_fraction
from diffphys.systems.contact.passes import ContactPositionPass, ContactVelocityPass
from diffphys.systems.contact.points import closing_speed
from diffphys.systems.contact.rows import ContactPoseData
from diffphys.systems.contact.solver import ContactProblem

POLE = 0.1
"""The force is infinite at this fraction of the margin, so that rounding does not close the gap."""
MAX_CLOSING_FRACTION = 0.9
"""The largest fraction of a gap that one drift may close."""


def barrier_impulse(unclamped: Array, mass: Array, values: tuple[Array, Array]) -> Array:
    """The barrier's `NormalLaw`: the force at the end of the substep, times the time that it acts.

    Lengths are divided by h here, and so are speeds. Without the impulse, the point would end at
    the depth p in the layer, and with it at u = p - impulse / mass. So (p - u) (D - u) = c u^2,
    where c is the scaled stiffness over the mass. The root is below D however large p is, and needs
    no division by a gap.
    """
    layer, stiffness = values
    free = safe_math.at_least(layer + safe_math.divide(unclamped, mass, mass > 0, -layer), 0.0)
    ratio = safe_math.divide(stiffness, mass, mass > 0, 0.0)
    root = safe_math.sqrt((free - layer) ** 2 + 4 * ratio * free * layer)
    return mass * (free - 2 * free * layer / (free + layer + root))


@dataclass(frozen=True)
class BarrierContact(IterativeContact):
    margin: Array
    """The gap at which the force starts, for each body, in m."""

    @property
    def is_balanced(self) -> bool:
        """The barrier stores energy, and gives it back in the passes."""
        return False

    def position_pass(
        self, motion: Motion, data: ContactPoseData, time_fraction: Array
    ) -> ContactPositionPass:
        time_fraction = slot_time_fraction(data.slots, time_fraction)
        return ContactPositionPass(
            Sweeps(self.sweeps, law=barrier_impulse),
            data,
            self._implicit_problem(motion, data, time_fraction / 2),
            motion,
            time_fraction,
        )

    def velocity_pass(
        self, motion: Motion, data: ContactPoseData, time_fraction: Array
    ) -> ContactVelocityPass:
        """This pass too is implicit, which damps a barrier that is too stiff for the substep."""
        time_fraction = slot_time_fraction(data.slots, time_fraction)
        return ContactVelocityPass(
            Sweeps(self.sweeps, law=barrier_impulse),
            data,
            self._implicit_problem(motion, data, time_fraction),
            motion,
            time_fraction,
        )

    def safe_drift(self, motion: Motion, data: ContactPoseData, time_fraction: Array) -> Array:
        """Cut the drift, so that an unconverged solve cannot close a gap or overlap deeply."""
        gap = data.contacts.points.gap
        smallest_gap = POLE * self._margin(data) / 10
        clearance = jnp.where(
            gap > smallest_gap, MAX_CLOSING_FRACTION * gap, safe_overlap(data.slots, self.bodies)
        )
        return self._drift_fraction(
            motion, data, time_fraction, clearance, jnp.ones_like(time_fraction)
        )

    def _implicit_problem(
        self, motion: Motion, data: ContactPoseData, span: Array
    ) -> ContactProblem:
        """The problem in which the force of a substep later acts for `span` substeps."""
        slots, contacts, memory = data
        margin = self._margin(data)
        gap = contacts.points.gap
        closing = closing_speed(slots, contacts.points, motion)
        active = (memory.loaded | (gap < 2 * (margin + self.h * jnp.abs(closing)))) & (span > 0)
        assert slots.material.stiffness is not None
        values = (1 - POLE) * margin / self.h, span * self.h**2 * slots.material.stiffness
        speed = solver.along_normal((gap - POLE * margin) / self.h, memory.total_impulse)
        return ContactProblem(speed, active, tuple(spread_to(value, gap.shape) for value in values))

    def _margin(self, data: ContactPoseData) -> Array:
        return at_bodies(self.margin, data.slots.sides[0])[:, None]
