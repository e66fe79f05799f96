"""The losses, as functions of the square of an error over its channel's scale."""

import jax.numpy as jnp
import numpy as np
from jax import Array

KNEE = 0.05
"""Every loss is square / (2 KNEE) for errors well below this. They differ beyond."""
POWERS = {"huber": 0.5, "squares": 0.0, "cauchy": 1.0}
"""The power by which each loss's slope falls off."""


def loss_of(kind: str, squares: Array) -> Array:
    if kind == "huber":  # sqrt(squares + KNEE^2) - KNEE, in a form that does not cancel
        return squares / (jnp.sqrt(squares + KNEE**2) + KNEE)
    return KNEE / 2 * jnp.log1p(squares / KNEE**2) if kind == "cauchy" else squares / (2 * KNEE)


def firmness(kind: str, squares: np.ndarray) -> np.ndarray:
    """The loss's gradient in an error is this times the error."""
    return (1 + squares / KNEE**2) ** -POWERS[kind] / KNEE


def yielding(kind: str, squares: np.ndarray) -> np.ndarray:
    """The loss's curvature in an error e is firmness (I - this e e^T), and is kept from going
    negative."""
    return np.minimum(2 * POWERS[kind] / (squares + KNEE**2), 1 / (squares + 1e-30))
