"""Penalty contact: a linear spring and damper (Kelvin-Voigt) at each overlapping point.

With a dissipation, the spring's force also grows with the rate (Hunt and Crossley 1975).

Friction is explicit. It removes a part of the slip in each substep, is projected onto the Coulomb
friction cone, and accumulates from one substep to the next so that bodies can stick.
"""

import jax.numpy as jnp
from jax import Array

from diffphys.math import safe_math
from diffphys.math.vectors import select
from diffphys.rigid.bodies import Motion, SpatialVector
from diffphys.scene.controls import Control
from diffphys.systems.contact.contact_cache import ContactRows
from diffphys.systems.contact.model import ContactModel, slot_time_fraction
from diffphys.systems.contact.points import contact_load, side_loads
from diffphys.systems.contact.rows import ContactPoseData, has_angular_rows, mass_splitting_count
from diffphys.systems.contact.solver import project_to_friction_cone

FRICTION_GAIN = 0.5
"""The fraction of the slip that friction may remove in a substep. More would overshoot."""
STICKING_FRACTION = 0.25
"""The fraction of that impulse which accumulates, and so holds a body on a slope without creep."""


def normal_force(depth: Array, rate: Array, stiffness: Array, damping: Array, h: float) -> Array:
    """The force `stiffness * depth + damping * rate` while it pushes, in N, smoothed over time.

    The exact force jumps when the damper makes contact. Sampling it would hide the time of that
    jump from the gradient, however short the step. So the force is averaged along a straight path,
    with a triangular weight that falls to zero one substep before and one after.
    """
    force = stiffness * depth + damping * rate
    margin = jnp.minimum(stiffness * depth, force)  # above 0 while overlapping and pushing
    force_change = stiffness * jnp.abs(rate) * h
    contact_time = safe_math.divide(
        margin, force_change, jnp.abs(margin) < force_change, jnp.where(margin > 0, 1.0, -1.0)
    )
    rest = 1 - jnp.abs(contact_time)
    weight = jnp.where(contact_time > 0, 1 - rest**2 / 2, rest**2 / 2)
    return force * weight + force_change * rest**2 * (3 - 2 * rest) / 6


class PenaltyContact(ContactModel):
    def load(self, motion: Motion, data: ContactPoseData, control: Control) -> SpatialVector:
        force = self.substep_impulse(motion, data) * (1 / self.h)
        loads = side_loads(data.contacts.points, *data.contacts.in_world(force))
        load, distant = (
            contact_load(data.slots, loads, len(self.bodies.mass)),
            super().load(motion, data, control),
        )
        return load.plus(distant) if distant else load

    def end_substep(
        self, motion: Motion, data: ContactPoseData, time_fraction: Array
    ) -> ContactPoseData:
        impulse = self.substep_impulse(motion, data, FRICTION_GAIN * STICKING_FRACTION)
        data = super().end_substep(motion, data, time_fraction)
        memory = data.memory
        impulse = select(
            slot_time_fraction(data.slots, time_fraction) > 0, impulse, memory.total_impulse
        )
        return data._replace(memory=memory._replace(total_impulse=impulse))

    def substep_impulse(
        self, motion: Motion, data: ContactPoseData, gain: float = FRICTION_GAIN
    ) -> ContactRows:
        """The impulse of each point. The points that push on one body divide `gain` among them."""
        slots, contacts, memory = data
        speed = contacts.speeds(slots, motion.velocity)
        _, _, stiffness, damping, *_ = slots.material
        assert stiffness is not None and damping is not None
        if (dissipation := slots.material.dissipation) is not None:
            stiffness *= safe_math.at_least(1 - dissipation * speed.normal, 0.0)
        normal = normal_force(-contacts.points.gap, -speed.normal, stiffness, damping, self.h)
        counts = (normal > 0).sum(1, dtype=normal.dtype) * (2 if has_angular_rows(slots) else 1)
        sharing = jnp.maximum(
            mass_splitting_count(slots, counts, self.bodies.dynamic, by_colour=False), 1.0
        )
        correction = contacts.rows.effective_mass.times(speed) * (gain / sharing[:, None])
        impulse = memory.total_impulse - correction
        return project_to_friction_cone(normal * self.h, impulse, slots.material)
