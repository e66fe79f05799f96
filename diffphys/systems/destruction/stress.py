"""The stress in a destructible's bonds under persistent loads, by linear statics. Worlds are last.

The chunks are rigid, and each patch between two of them is a bed of springs, as in Kawai's rigid
body-spring model (1978). Young's modulus cancels from the stress, and is 1. All vectors are in the
destructible's axes, and wrenches are about the chunks' centres.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world, total
from diffphys.math import safe_math
from diffphys.math.indexing import gather, scatter_add
from diffphys.math.vectors import Mat3, Vec3
from diffphys.rigid.bodies import SpatialVector
from diffphys.systems.destruction.setup import DestructibleEntry

TOLERANCE = 1e-3
"""The solve ends when the wrenches that are out of balance are this fraction of the loads."""
ITERATIONS_PER_CHUNK = 10


class SpringBeds(NamedTuple):
    """The geometry of the patches. A patch's strain is its relative twist over its length."""

    chunks: int
    sides: np.ndarray
    """`(2, patches)`: the chunks behind and in front of each patch."""
    arms: tuple[Vec3, Vec3]
    """From the centre of each of them to the patch's centroid."""
    lengths: np.ndarray
    areas: np.ndarray
    normals: Vec3
    second_moments: Mat3
    polar_moments: np.ndarray

    @classmethod
    def of(cls, entry: DestructibleEntry) -> Self:
        assert entry.patches
        areas, centroids, normals, moments = (own.array for own in entry.patches)
        sides, origins = entry.neighbours.array[:, :2].T, entry.origins.array
        behind, in_front = (Vec3(_constant(centroids - origins[side])) for side in sides)
        lengths = np.linalg.norm(origins[sides[1]] - origins[sides[0]], axis=1)
        return cls(
            len(origins),
            sides,
            (behind, in_front),
            np.maximum(lengths, 0.1 * np.sqrt(areas))[:, None],
            areas[:, None],
            Vec3(_constant(normals)),
            Mat3(_constant(moments)),
            np.einsum("pii->p", moments)[:, None],
        )

    def strains(self, displacements: SpatialVector) -> SpatialVector:
        a, b = (gather(displacements, side) for side in self.sides)
        relative = SpatialVector(b.at(self.arms[1]) - a.at(self.arms[0]), b.angular - a.angular)
        return relative.times(1 / self.lengths)

    def resistance(self, strains: SpatialVector) -> SpatialVector:
        """The wrench on each chunk that holds these strains."""
        force = strains.linear * self.areas
        moment = strains.angular * self.polar_moments - self.second_moments.apply(strains.angular)
        a, b = (
            scatter_add(SpatialVector(force, moment + arm.cross(force)), side, self.chunks)
            for arm, side in zip(self.arms, self.sides, strict=True)
        )
        return b.plus(a, -1.0)

    def compliances(self) -> tuple[Array, Array]:
        """Each chunk's mean compliance to a force and to a torque, if its neighbours were fixed."""

        def summed(*of_sides: Array | np.ndarray) -> Array:
            each = zip(of_sides, self.sides, strict=True)
            a, b = (scatter_add(jnp.asarray(own / self.lengths), s, self.chunks) for own, s in each)
            return safe_math.divide(1.0, a + b, a + b > 0, 0.0)

        turning = (2 / 3 * (self.polar_moments + arm.dot(arm) * self.areas) for arm in self.arms)
        return summed(self.areas, self.areas), summed(*turning)

    def peak_stress(self, strains: SpatialVector) -> Array:
        """The largest principal stress in each patch, in Pa.

        Bending and torsion act at sqrt(3) radii of gyration, which is the edge of a rectangle.
        """
        slope = self.normals.cross(strains.angular)
        bending = safe_math.sqrt(3 * slope.dot(self.second_moments.apply(slope)) / self.areas)
        normal = strains.linear.dot(self.normals) + bending
        torsion = abs(strains.angular.dot(self.normals)) * np.sqrt(
            3 * self.polar_moments / self.areas
        )
        shear = strains.linear.without(self.normals).length() + torsion
        return normal / 2 + safe_math.sqrt(normal**2 / 4 + shear**2)


def equilibrium(
    beds: SpringBeds,
    intact: Array,
    free: Array,
    loads: SpatialVector,
    scale: SpatialVector,
    guess: SpatialVector,
) -> SpatialVector:
    """The strains that balance the loads on the `free` chunks, by conjugate gradients.

    The loads on a loose piece must sum to zero. The tolerance is relative to `scale`. The iteration
    keeps strains and not displacements, whose differences float32 would lose in a slender beam.
    """
    linear, angular = (compliance * free for compliance in beds.compliances())

    def preconditioned(wrench: SpatialVector) -> SpatialVector:
        return SpatialVector(wrench.linear * linear, wrench.angular * angular)

    def dot(a: SpatialVector, b: SpatialVector) -> Array:
        return total(a.linear.dot(b.linear) + a.angular.dot(b.angular), 0)[None]

    limit = TOLERANCE**2 * dot(scale, preconditioned(scale))
    Carry = tuple[SpatialVector, SpatialVector, SpatialVector, Array, int]

    def iterate(carry: Carry) -> Carry:
        strains, residual, direction, size, number = carry
        change = beds.strains(direction)
        resistance = beds.resistance(change.times(intact))
        curvature = dot(direction, resistance)
        step = safe_math.divide(size, curvature, (size > limit) & (curvature > 0), 0.0)
        residual = residual.plus(resistance, -step)
        descent = preconditioned(residual)
        new_size = dot(residual, descent)
        direction = descent.plus(direction, safe_math.divide(new_size, size, size > limit, 0.0))
        return strains.plus(change, step), residual, direction, new_size, number + 1

    def unfinished(carry: Carry) -> Array:
        return any_world(carry[3] > limit) & (carry[4] < ITERATIONS_PER_CHUNK * beds.chunks)

    residual = loads.plus(beds.resistance(guess.times(intact)), -1.0)
    descent = preconditioned(residual)
    start = guess, residual, descent, dot(residual, descent), 0
    return jax.lax.while_loop(unfinished, iterate, start)[0]


def _constant(values: np.ndarray) -> Array:
    return jnp.asarray(values[..., None], float)
