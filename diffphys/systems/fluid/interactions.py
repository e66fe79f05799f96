"""The sums over each particle's neighbours, in two passes: of the velocities, then of the pressures.

A vector is a list with an array `(particles,)` for each axis of the fluid. Lengths are in spacings.
Every force between two particles is equal and opposite.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from diffphys.math import safe_math
from diffphys.systems.fluid.kernel import Kernel
from diffphys.systems.fluid.neighbours import Slots, sum_over_neighbours, take

Vector = list[Array]
CORE, REPULSION = 0.7, 0.02
"""Particles that are nearer than the first number repel each other, with the second's share of the
bulk modulus. That keeps them from clumping under tension."""
SMOOTHING = 0.02
"""The length of the colour gradient below which the surface energy is quadratic in it."""


class VelocitySums(NamedTuple):
    divergence: Array
    viscous_force: Vector
    colour_gradient: Vector
    """The gradient of the particle's own fluid's volume fraction, which points into that fluid."""


class PressureSums(NamedTuple):
    force: Vector
    """Minus the gradient of the pressure, plus any capillary force."""
    laplacian: Array
    """Half the Laplacian of the pressure, within the particle's own fluid."""


class Pairs(NamedTuple):
    kernel: Kernel
    slots: Slots
    position: Vector
    fluid: Array | None
    """The number of each particle's fluid, or None if there is only one."""

    def velocity_sums(self, velocity: Vector, viscosity: Array, added: Array) -> VelocitySums:
        """The physical viscosity is that of Morris, Fox and Zhu (1997), and the added is Monaghan's."""
        central = 2 * (self.kernel.dimensions + 2)

        def add(sums: VelocitySums, other: Array) -> VelocitySums:
            offset, square, factor = self._geometry(other)
            relative = [take(own, other) - own for own in velocity]
            parting = factor * dot(relative, offset)
            shear = 2 * self._harmonic_mean(viscosity, other) * factor
            along = central * self._harmonic_mean(added, other) * parting / (square + 0.01)
            return VelocitySums(
                sums.divergence + parting,
                plus(plus(sums.viscous_force, relative, shear), offset, along),
                plus(sums.colour_gradient, offset, self._within_fluid(factor, other)),
            )

        zero = [jnp.zeros_like(own) for own in velocity]
        return sum_over_neighbours(add, VelocitySums(zero[0], zero, zero), self.slots)

    def pressure_sums(
        self, pressure: Array, modulus: Array, surface: Vector | None
    ) -> PressureSums:
        """`modulus` is one bulk modulus for all fluids, and `surface` is from `surface_vector`."""

        def add(sums: PressureSums, other: Array) -> PressureSums:
            offset, square, factor = self._geometry(other)
            there = take(pressure, other)
            repulsion = REPULSION * modulus * safe_math.at_least(CORE**2 - square, 0.0)
            force = plus(sums.force, offset, -factor * (there + pressure) - repulsion)
            if surface:
                force = self._with_capillary_force(force, surface, other)
            diffusion = self._within_fluid(factor, other) * (there - pressure)
            return PressureSums(force, sums.laplacian + diffusion)

        zero = jnp.zeros_like(pressure)
        start = PressureSums([zero] * len(self.position), zero)
        return sum_over_neighbours(add, start, self.slots)

    def _with_capillary_force(self, force: Vector, surface: Vector, other: Array) -> Vector:
        """Add minus the gradient of the surface energy, through this pair's colour gradients."""
        offset, square, factor = self._geometry(other)
        difference = [self._within_fluid(own - take(own, other), other) for own in surface]
        along = self.kernel.hessian_factor(square) * dot(difference, offset)
        return plus(plus(force, difference, factor), offset, along)

    def _geometry(self, other: Array) -> tuple[Vector, Array, Array]:
        offset = [take(own, other) - own for own in self.position]
        square = dot(offset, offset)
        return offset, square, self.kernel.gradient_factor(square)

    def _within_fluid(self, value: Array, other: Array) -> Array:
        if self.fluid is None:
            return value
        return jnp.where(take(self.fluid, other) == self.fluid, value, 0.0)

    def _harmonic_mean(self, value: Array, other: Array) -> Array:
        if self.fluid is None:
            return value
        there = take(value, other)
        return 2 * value * there / (value + there + 1e-15)


def surface_vector(kernel: Kernel, colour_gradient: Vector, tension: Array) -> Vector:
    """The derivative of a particle's surface energy in its colour gradient.

    The lengths of the colour gradients add up to the surface's area. `tension` is the surface
    tension over the spacing, in Pa.
    """
    flat = sum(math.hypot(own, SMOOTHING) - SMOOTHING for own in kernel.surface_gradients)
    scale = tension / flat / jnp.sqrt(dot(colour_gradient, colour_gradient) + SMOOTHING**2)
    return [own * scale for own in colour_gradient]


def dot(a: Vector, b: Vector) -> Array:
    first, *others = (x * y for x, y in zip(a, b, strict=True))
    return sum(others, first)


def plus(a: Vector, b: Vector, scale: Array | float) -> Vector:
    return [x + y * scale for x, y in zip(a, b, strict=True)]
