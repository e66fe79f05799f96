"""The force of each suspension strut: a spring, a damper, a bump stop and an anti-roll bar."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.math import safe_math
from diffphys.systems.vehicle.contact_patch import WheelContact
from diffphys.systems.vehicle.model import VehicleModel, weighted_sums

BUMP_STOP_RATIO = 100.0
"""The stiffness of the bump stop at the end of the travel, as a multiple of the spring's."""
DAMPING_BLEND_SPEED = 1e-3
"""Below this speed, in m/s, rebound and bump damping blend, so the force has no kink at rest."""
MAX_STIFFNESS, MAX_DAMPING = 0.5, 1.0
"""The caps on stiffness h^2 / mass and damping h / mass that keep an explicit substep stable."""


def wheel_load(car: VehicleModel, contact: WheelContact, h: float) -> Array:
    """The normal force on each wheel at the middle of the substep, in N. A strut never pulls."""
    travel = safe_math.at_least(contact.compression + contact.compression_rate * (h / 2), 0.0)
    # On tilted ground, both the travel and the normal force grow by 1 / cosine.
    of_ground = contact.ground_inverse_mass / contact.cosine**2
    inverse_mass, entry = car.vertical_inverse_mass + of_ground, car.entry
    max_stiffness = MAX_STIFFNESS / (inverse_mass * h**2)
    spring = car["suspension_stiffness"]
    stop = jnp.minimum(BUMP_STOP_RATIO * spring, max_stiffness)
    overtravel = travel - car["suspension_travel"]
    roll = weighted_sums(
        entry.left_minus_right[list(entry.axles)] * np.array(entry.sides)[:, None], travel
    )
    elastic = jnp.minimum(spring, max_stiffness) * travel + stop * safe_math.at_least(
        overtravel, 0.0
    )
    elastic += jnp.minimum(car["anti_roll_stiffness"], max_stiffness / 2) * roll

    bump_weight = safe_math.clamp(
        (1 + contact.compression_rate / DAMPING_BLEND_SPEED) / 2, 0.0, 1.0
    )
    damping = car["rebound_damping"] + (car["bump_damping"] - car["rebound_damping"]) * bump_weight
    damping += safe_math.clamp(stop * overtravel / car.rated_load, 0.0, 1.0) * jnp.sqrt(
        stop / inverse_mass
    )
    force = (
        elastic + jnp.minimum(damping, MAX_DAMPING / (inverse_mass * h)) * contact.compression_rate
    )
    return safe_math.at_least(force, 0.0) * (travel > 0) / contact.cosine


def max_substep(car: VehicleModel) -> Array:
    """The longest substep, in s, at which no spring, anti-roll bar or damper must be softened."""
    stiffness = jnp.maximum(car["suspension_stiffness"], 2 * car["anti_roll_stiffness"])
    damping = jnp.maximum(car["bump_damping"], car["rebound_damping"])
    rates = (
        jnp.sqrt(stiffness * car.vertical_inverse_mass / MAX_STIFFNESS),
        damping * car.vertical_inverse_mass / MAX_DAMPING,
    )
    return 1 / jnp.maximum(*rates).max()
