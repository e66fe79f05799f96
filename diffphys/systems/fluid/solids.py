"""The bodies as one world's fluids see them, within one substep of the bodies.

Their velocities follow the fluid's load in each of its substeps, which keeps a light body stable.
Values have a row for each body, each plane and the world, and a last axis of size 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.colliders import Poses
from diffphys.math.indexing import gather, scatter_add
from diffphys.math.vectors import Mat3, Quat, Vec3
from diffphys.rigid.bodies import SpatialVector


class SolidMotion(NamedTuple):
    velocity: SpatialVector
    displacement: SpatialVector
    impulse: SpatialVector
    """What they have received so far."""

    def drifted(self, duration: float) -> "SolidMotion":
        return self._replace(displacement=self.displacement.plus(self.velocity, duration))


class Solids(NamedTuple):
    """The bodies at the start of their substep. `parts` are rows, in which -1 is the world."""

    poses: Poses
    center: Vec3
    velocity: SpatialVector
    acceleration: SpatialVector
    """The one that they are expected to have, if the fluid's load stays as it was."""
    load: SpatialVector
    """That last load."""
    inverse_mass: Array
    inverse_inertia: Mat3
    """In the world's axes."""

    def start(self) -> SolidMotion:
        zero = jax.tree.map(jnp.zeros_like, self.velocity)
        return SolidMotion(self.velocity, zero, zero)

    def poses_after(self, motion: SolidMotion) -> Poses:
        shift, turn = motion.displacement
        rotation = Quat.exp_small(turn)
        origin = self.center + shift + rotation.rotate(self.poses.position - self.center)
        return Poses(origin, rotation.matrix() @ self.poses.axes)

    def arms(self, motion: SolidMotion, parts: np.ndarray, points: Vec3) -> Vec3:
        """`(parts, 3, points)`: from each part's centre of mass to each point."""
        return points - gather(self.center + motion.displacement.linear, self._rows(parts))

    def velocities(self, motion: SolidMotion, parts: np.ndarray, points: Vec3) -> Vec3:
        return gather(motion.velocity, self._rows(parts)).at(self.arms(motion, parts, points))

    def mass_ratios(
        self, motion: SolidMotion, parts: np.ndarray, points: Vec3, normal: Vec3, masses: Array
    ) -> Array:
        """For each of `parts`, all masses that push on it along normals, over its own."""
        rows, lever = self._rows(parts), self.arms(motion, parts, points).cross(normal)
        inverse_mass, inverse_inertia = gather((self.inverse_mass, self.inverse_inertia), rows)
        ratios = masses * (inverse_mass + lever.dot(inverse_inertia.apply(lever)))
        return gather(scatter_add(ratios.sum(1, keepdims=True), rows, len(self.inverse_mass)), rows)

    def hit(
        self, motion: SolidMotion, parts: np.ndarray, points: Vec3, impulses: Vec3
    ) -> SolidMotion:
        """The motion after each part has received its impulses at the points."""
        each = SpatialVector(impulses, self.arms(motion, parts, points).cross(impulses))
        sums = jax.tree.map(lambda own: own.sum(-1, keepdims=True), each)
        received = scatter_add(sums, self._rows(parts), len(self.inverse_mass))
        velocity = motion.velocity.plus(self._response(received))
        return motion._replace(velocity=velocity, impulse=motion.impulse.plus(received))

    def accelerated(self, motion: SolidMotion, duration: float) -> SolidMotion:
        """Add the expected acceleration, less the part of it that is due to the fluid."""
        acceleration = self.acceleration.plus(self._response(self.load), -1.0)
        return motion._replace(velocity=motion.velocity.plus(acceleration, duration))

    def _response(self, load: SpatialVector) -> SpatialVector:
        return SpatialVector(
            load.linear * self.inverse_mass, self.inverse_inertia.apply(load.angular)
        )

    def _rows(self, parts: np.ndarray) -> np.ndarray:
        return parts % len(self.inverse_mass)
