"""The sums over each particle's neighbours, in two passes: of the velocities, then of the
pressures.

A vector is a list with an array `(particles,)` for each axis of the fluid. Lengths are in spacings.
Every force between two particles is equal and opposite.
"""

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


class VelocitySums(NamedTuple):
    divergence: Array
    viscous_force: Vector
    colour_gradient: Vector
    """The gradient of the particle's own fluid's volume fraction, which points into that fluid."""


class PressureSums(NamedTuple):
    force: Vector
    """Minus the gradient of the pressure."""
    filling: Array
    """The sum of the kernel over the other particles."""
    laplacian: Array
    """Half the Laplacian of the pressure, within the particle's own fluid."""


class Pairs(NamedTuple):
    kernel: Kernel
    slots: Slots
    position: Vector
    fluid: Array | None
    """The number of each particle's fluid, or None if there is only one."""

    def velocity_sums(self, velocity: Vector, viscosity: Array, added: Array) -> VelocitySums:
        """The physical viscosity is that of Morris, Fox and Zhu (1997), and the added is
        Monaghan's."""
        central = 2 * (self.kernel.dimensions + 2)

        def add(sums: VelocitySums, other: Array) -> VelocitySums:
            offset, square, factor = self.geometry(other)
            relative = [take(own, other) - own for own in velocity]
            parting = factor * dot(relative, offset)
            shear = 2 * self._harmonic_mean(viscosity, other) * factor
            along = central * self._harmonic_mean(added, other) * parting / (square + 0.01)
            return VelocitySums(
                sums.divergence + parting,
                plus(plus(sums.viscous_force, relative, shear), offset, along),
                plus(sums.colour_gradient, offset, self.within_fluid(factor, other)),
            )

        zero = [jnp.zeros_like(own) for own in velocity]
        return sum_over_neighbours(add, VelocitySums(zero[0], zero, zero), self.slots)

    def pressure_sums(self, pressure: Array, modulus: Array) -> PressureSums:
        """`modulus` is one bulk modulus for all fluids."""

        def add(sums: PressureSums, other: Array) -> PressureSums:
            offset, square, factor = self.geometry(other)
            there = take(pressure, other)
            repulsion = REPULSION * modulus * safe_math.at_least(CORE**2 - square, 0.0)
            force = plus(sums.force, offset, -factor * (there + pressure) - repulsion)
            diffusion = self.within_fluid(factor, other) * (there - pressure)
            filling = sums.filling + jnp.where(square > 0, self.kernel.value(square), 0.0)
            return PressureSums(force, filling, sums.laplacian + diffusion)

        zero = jnp.zeros_like(pressure)
        start = PressureSums([zero] * len(self.position), zero, zero)
        return sum_over_neighbours(add, start, self.slots)

    def geometry(self, other: Array) -> tuple[Vector, Array, Array]:
        offset = [take(own, other) - own for own in self.position]
        square = dot(offset, offset)
        return offset, square, self.kernel.gradient_factor(square)

    def within_fluid(self, value: Array, other: Array) -> Array:
        if self.fluid is None:
            return value
        return jnp.where(take(self.fluid, other) == self.fluid, value, 0.0)

    def _harmonic_mean(self, value: Array, other: Array) -> Array:
        if self.fluid is None:
            return value
        there = take(value, other)
        return 2 * value * there / (value + there + 1e-15)


def dot(a: Vector, b: Vector) -> Array:
    first, *others = (x * y for x, y in zip(a, b, strict=True))
    return sum(others, first)


def plus(a: Vector, b: Vector, scale: Array | float) -> Vector:
    return [x + y * scale for x, y in zip(a, b, strict=True)]
