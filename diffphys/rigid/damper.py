"""The onset of a damper that acts only while a soft contact or a soft limit is pressed."""

import jax.numpy as jnp
from jax import Array

from diffphys.math import safe_math

MIN_TRAVEL = 1e-6
"""The damper fades in over no less than this, in m or rad."""


def fade_distance(rate: Array, h: float) -> Array:
    """How far before the touch the damper begins, and how far after it the damper is whole."""
    return jnp.abs(rate) * h + MIN_TRAVEL


def damper_share(depth: Array, rate: Array, h: float) -> Array:
    """The part of the damper that acts.

    One that switched on at once would hide the time of the touch from the gradient.
    """
    return safe_math.clamp(0.5 + depth / (2 * fade_distance(rate, h)), 0.0, 1.0)
