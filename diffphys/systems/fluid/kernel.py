"""The Wendland C2 kernel, and its sums over a wall. All lengths are in particle spacings.

The kernel is scaled so that its gradient is exact for a linear field on the lattice at the start.
"""

from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.math import safe_math

SUPPORTS = {2: 3.0, 3: 2.4}
"""The kernel's radius in two and in three dimensions. The smoothing length is half of it."""
WALL_DEGREE = 4


class WallSums(NamedTuple):
    """Sums over the particles that would fill the solid behind a flat wall."""

    fraction: Array
    """Of the kernel: the share of a particle's surroundings that is solid."""
    slope: Array
    """Of the kernel's gradient, along the normal."""
    moment: Array
    """Of that gradient times the distance along the normal."""


class Kernel(NamedTuple):
    dimensions: int
    support: float
    scale: float
    wall_polynomials: tuple[tuple[float, ...], ...]
    """For each of the `WallSums`, in the depth to which the first solid layer is in the support."""
    surface_gradients: tuple[float, ...]
    """The length of the colour gradient in each layer below a flat surface."""

    def gradient_factor(self, square: Array) -> Array:
        """At a squared distance, the factor that turns the offset to a neighbour into the gradient."""
        return self.scale * self._remainder(square) ** 3

    def hessian_factor(self, square: Array) -> Array:
        """The derivative of `gradient_factor` in the distance, over the distance."""
        return -3 * self.scale / self.support * self._remainder(square) ** 2 / jnp.sqrt(square + 1e-6)

    def value(self, square: Array) -> Array:
        rest = self._remainder(square)
        return self.scale * self.support**2 / 20 * rest**4 * (5 - 4 * rest)

    def wall_sums(self, gap: Array) -> WallSums:
        """For a particle at this distance from the wall. Within the wall they stay as at 0."""
        depth = safe_math.clamp(self.support - 0.5 - gap, 0.0, self.support - 0.5)

        def evaluated(coefficients: tuple[float, ...]) -> Array:
            value = jnp.full_like(depth, coefficients[0])
            for coefficient in coefficients[1:]:
                value = value * depth + coefficient
            return value * depth**3

        return WallSums(*map(evaluated, self.wall_polynomials))

    def _remainder(self, square: Array) -> Array:
        return safe_math.at_least(1 - jnp.sqrt(square + 1e-6) * (1 / self.support), 0.0)


@cache
def wendland(dimensions: int) -> Kernel:
    support = SUPPORTS[dimensions]

    def grid(step: float, axes: int) -> np.ndarray:
        return np.stack(np.meshgrid(*[np.arange(-3, 3.01, step)] * axes), -1).reshape(-1, axes)

    def remainder(square: np.ndarray) -> np.ndarray:
        return (1 - np.sqrt(square) / support).clip(0)

    lattice = grid(1, dimensions)
    factors = remainder((lattice**2).sum(1)) ** 3
    scale = 1 / (factors * lattice[:, 0] ** 2).sum()

    # The particles of each solid layer are averaged over where they lie along the wall.
    gaps = np.linspace(0, support - 0.5, 41)
    heights = (gaps[:, None] + np.arange(3) + 0.5)[..., None]
    rest = remainder(heights**2 + (grid(0.25, dimensions - 1) ** 2).sum(1))
    slope = scale * rest**3 * heights
    terms = scale * support**2 / 20 * rest**4 * (5 - 4 * rest), slope, slope * heights
    sums = np.sum(terms, (2, 3)) * 0.25 ** (dimensions - 1)
    powers = (support - 0.5 - gaps)[:, None] ** np.arange(WALL_DEGREE + 3, 2, -1)
    polynomials = np.linalg.lstsq(powers, sums.T)[0].T

    up = lattice[:, 0]
    gradients = tuple(float(scale * (factors * up)[up > layer].sum()) for layer in range(3))
    return Kernel(
        dimensions,
        support,
        float(scale),
        tuple(map(tuple, polynomials.tolist())),
        gradients,
    )
