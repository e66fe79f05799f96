"""A derivative for contacts that have not happened yet, which leaves the motion as it is.

It is the derivative of a repulsion that falls exponentially with the gap. The force itself is never
applied, as in the contacts from a distance of Paulus et al. (2025).
"""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.math import safe_math
from diffphys.rigid.bodies import Bodies, SpatialVector, gather_sides
from diffphys.systems.contact.methods import TYPICAL_ACCELERATION
from diffphys.systems.contact.points import contact_load, side_loads
from diffphys.systems.contact.rows import ContactPoseData


def distant_load(data: ContactPoseData, bodies: Bodies, margin: Array) -> SpatialVector:
    """A load that is zero. At a gap of zero, its derivative is that of a force of 1 g."""
    slots, (gap, normal, _) = data.slots, data.contacts.points
    inverse_mass, own = zip(*gather_sides(slots.sides, (bodies.inverse_mass, margin)), strict=True)
    inverse, reach = jax.lax.stop_gradient(
        (reduce(jnp.add, inverse_mass), reduce(jnp.maximum, own))
    )
    apart = slots.in_use((gap > 0) & (data.memory.total_impulse.normal == 0)) & (inverse > 0)
    weight = safe_math.divide(TYPICAL_ACCELERATION, inverse, apart, 0.0)
    force = normal * (weight * jnp.exp(-safe_math.divide(gap, reach, apart, 0.0)))
    loads = side_loads(data.contacts.points, force, None)
    return _only_derivative(contact_load(slots, loads, len(bodies.mass)))


@jax.custom_jvp
def _only_derivative(load: SpatialVector) -> SpatialVector:
    return jax.tree.map(jnp.zeros_like, load)


_only_derivative.defjvp(lambda given, changes: (_only_derivative(*given), changes[0]))
