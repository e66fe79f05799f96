"""Surface tension, as the pressure that a curved surface exerts (Brackbill, Kothe and Zemach 1992).

Where a particle lacks neighbours, the missing ones push with the surface tension times the
curvature. The force fades out at walls, so the fluid wets them completely.
"""

import jax.numpy as jnp
from jax import Array

from diffphys.math import safe_math
from diffphys.systems.fluid.interactions import Pairs, Vector, dot, plus
from diffphys.systems.fluid.neighbours import sum_over_neighbours, take

NORMAL_GRADIENT, FORCE_GRADIENT = 0.2, 0.07
"""A colour gradient gives a reliable normal from about the first length on, and a force from the
second. A shorter one shows disorder, and not a surface."""
MIN_RADIUS = 4.0
"""The least radius of curvature, in spacings. Sharper features would keep the surface in motion."""


def capillary_force(pairs: Pairs, colour_gradient: Vector, tension: Array) -> Vector:
    """In the units of `PressureSums.force`. `tension` is surface tension over spacing, in Pa."""
    square = dot(colour_gradient, colour_gradient)
    inward = [own / jnp.sqrt(square + 1e-8) for own in colour_gradient]
    weight = _step(square, NORMAL_GRADIENT)

    def add(sums: tuple[Array, Array], other: Array) -> tuple[Array, Array]:
        """The terms of a least squares fit of the normal's change along the surface."""
        offset, _, factor = pairs.geometry(other)
        there, along = (
            [take(own, other) for own in inward],
            plus(offset, inward, -dot(offset, inward)),
        )
        factor *= take(weight, other) * safe_math.at_least(dot(there, inward), 0.0)
        factor = pairs.within_fluid(factor, other)
        return sums[0] - factor * dot(there, along), sums[1] + factor * dot(along, along)

    turning, spread = sum_over_neighbours(add, (0 * square, 0 * square), pairs.slots)
    curvature = (len(inward) - 1) * turning / (spread + 1e-2) * _step(square, FORCE_GRADIENT)
    most = (len(inward) - 1) / MIN_RADIUS
    pressure = tension * safe_math.clamp(curvature, -most, most)
    return [2 * pressure * own for own in colour_gradient]


def _step(square: Array, threshold: float) -> Array:
    """Rises from 0 to 1 as the root of `square` passes the threshold."""
    return square**2 / (square**2 + threshold**4)
