"""The Wendland C2 kernel, and its sums over a wall. All lengths are in particle spacings.

The kernel is scaled so that its gradient is exact for a linear field on the lattice at the start.
"""

from functools import cache
from typing import Any, NamedTuple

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
    lattice_sum: float
    """The sum of the kernel over the whole lattice, which is a little above 1."""
    wall_polynomials: tuple[tuple[float, ...], ...]
    """For each of the `WallSums`, in the depth to which the first solid layer is in the support."""

    def gradient_factor(self, square: Array) -> Array:
        """At a squared distance, the factor that turns the offset to a neighbour into the
        gradient."""
        return self.scale * self._remainder(square) ** 3

    def value(self, square: Array) -> Array:
        return self.scale * _profile(self._remainder(square), self.support)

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


def _profile(remainder: Any, support: float) -> Any:
    """The kernel before scaling. `remainder` is 1 minus the distance over the support."""
    return support**2 / 20 * remainder**4 * (5 - 4 * remainder)


@cache
def wendland(dimensions: int) -> Kernel:
    support = SUPPORTS[dimensions]

    def grid(step: float, axes: int) -> np.ndarray:
        return np.stack(np.meshgrid(*[np.arange(-3, 3.01, step)] * axes), -1).reshape(-1, axes)

    def remainder(square: np.ndarray) -> np.ndarray:
        return (1 - np.sqrt(square) / support).clip(0)

    lattice = grid(1, dimensions)
    rest = remainder((lattice**2).sum(1))
    scale = 1 / (rest**3 * lattice[:, 0] ** 2).sum()
    lattice_sum = (scale * _profile(rest, support)).sum()

    # The particles of each solid layer are averaged over where they lie along the wall.
    gaps = np.linspace(0, support - 0.5, 41)
    heights = (gaps[:, None] + np.arange(3) + 0.5)[..., None]
    rest = remainder(heights**2 + (grid(0.25, dimensions - 1) ** 2).sum(1))
    slope = scale * rest**3 * heights
    terms = scale * _profile(rest, support), slope, slope * heights
    sums = np.sum(terms, (2, 3)) * 0.25 ** (dimensions - 1)
    powers = (support - 0.5 - gaps)[:, None] ** np.arange(WALL_DEGREE + 3, 2, -1)
    polynomials = np.linalg.lstsq(powers, sums.T)[0].T

    return Kernel(
        dimensions,
        support,
        float(scale),
        float(lattice_sum),
        tuple(map(tuple, polynomials.tolist())),
    )
