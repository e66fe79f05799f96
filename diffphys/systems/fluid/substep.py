"""The substeps of one world's fluids within one substep of the bodies: drift, kick and drift."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world, remat, saved
from diffphys.collision.colliders import Colliders
from diffphys.collision.manifold import FAR
from diffphys.math import safe_math
from diffphys.math.vectors import Tree, Vec3, without_gradient
from diffphys.rigid.bodies import SpatialVector
from diffphys.scene.topology import Topology
from diffphys.systems.fluid.forces import kick
from diffphys.systems.fluid.neighbours import Slots, find_neighbours
from diffphys.systems.fluid.side_walls import side_wall_drag
from diffphys.systems.fluid.solids import SolidMotion, Solids
from diffphys.systems.fluid.state import Particles
from diffphys.systems.fluid.structure import FluidStructure, Material
from diffphys.systems.fluid.walls import Walls, measure, shape_parts

MAX_TRAVEL = 0.35
"""The neighbours are listed again once a particle has moved this many spacings against the mean."""
Matter = tuple[Particles, SolidMotion]


class NeighbourList(NamedTuple):
    slots: Slots
    position: Vec3
    """Where the particles were when it was made."""
    overflow: Array


def list_neighbours(structure: FluidStructure, position: Vec3) -> NeighbourList:
    position = without_gradient(position)
    slots, overflow = find_neighbours(structure.grid, structure.components(position))
    return NeighbourList(slots, position, overflow)


@dataclass(frozen=True)
class FluidSubsteps:
    structure: FluidStructure
    topology: Topology
    material: Material
    """That of the particles."""
    gravity: Vec3
    colliders: Colliders
    solids: Solids

    def advance(
        self, particles: Particles, neighbours: NeighbourList
    ) -> tuple[Particles, NeighbourList, SpatialVector]:
        """Also returns the mean load on each solid."""
        start = (particles, self.solids.start()), neighbours
        (particles, motion), neighbours = _repeat(self._block, start, self.structure.blocks)
        return particles, neighbours, motion.impulse.times(1 / self.topology.h)

    @property
    def _dt(self) -> float:
        return self.topology.h / self.structure.substeps

    @property
    def _parts(self) -> np.ndarray:
        """The part of each shape. A scene without shapes has one of the world's, far away."""
        parts = shape_parts(self.topology)
        return parts if len(parts) else np.array([-1])

    def _block(self, carry: tuple[Matter, NeighbourList]) -> tuple[Matter, NeighbourList]:
        """Substeps that share the neighbours and the walls' normals."""
        structure, (matter, neighbours) = self.structure, carry
        neighbours = saved(self._refreshed(neighbours, matter[0].position))
        gap, normal = self._distances(*matter)
        softness = self._softness(*matter, gap, normal)

        def substep(carry: tuple[Matter, Array, Array]) -> tuple[Matter, Array, Array]:
            matter, gap, half_drifts = carry
            particles, motion = self._half_drift(*matter)
            relative = self._relative_velocity(particles, motion, self._parts)
            gap += relative.dot(normal) * (half_drifts * self._dt / 2 / structure.spacing)
            walls = Walls.at(structure.kernel, gap, normal, relative, softness)
            particles, impulses = kick(
                structure, self.material, self.gravity, self._dt, particles, neighbours.slots, walls
            )
            motion = self.solids.hit(motion, self._parts, particles.position, impulses)
            matter = self._with_side_walls(particles, self.solids.accelerated(motion, self._dt))
            return self._half_drift(*matter), gap, jnp.full_like(half_drifts, 2)

        start = matter, gap, jnp.ones((), gap.dtype)
        return _repeat(substep, start, structure.block_length)[0], neighbours

    def _refreshed(self, neighbours: NeighbourList, position: Vec3) -> NeighbourList:
        position = without_gradient(position)
        travel = (position - neighbours.position).map(lambda own: own - own.mean(1, keepdims=True))
        is_stale = travel.dot(travel).max() > (MAX_TRAVEL * self.structure.spacing) ** 2

        def listed() -> NeighbourList:
            new = list_neighbours(self.structure, position)
            return new._replace(overflow=new.overflow | neighbours.overflow)

        return jax.lax.cond(any_world(is_stale), listed, lambda: neighbours)

    def _distances(self, particles: Particles, motion: SolidMotion) -> tuple[Array, Vec3]:
        """The gaps in spacings, and the normals."""
        structure, position = self.structure, particles.position
        if not len(shape_parts(self.topology)):
            return jnp.full_like(position.x, FAR)[None], (position * 0.0)[None]
        reach, planar = structure.kernel.support * structure.spacing, bool(structure.thickness)
        poses = self.solids.poses_after(motion)
        gap, normal = measure(self.topology, self.colliders, poses, position, reach, planar)
        meets = np.array([entry.meets for entry in structure.entries]).T[self._parts]
        return jnp.where(meets[:, structure.owners], gap / structure.spacing, FAR), normal

    def _softness(
        self, particles: Particles, motion: SolidMotion, gap: Array, normal: Vec3
    ) -> Array:
        """Soften the walls of a body that is lighter than the layer of particles which wets it."""
        if not self.topology.moves("dynamic").any():
            return jnp.ones((len(gap), 1), gap.dtype)
        wetted = (2 * self.structure.kernel.wall_sums(gap).slope) ** 2
        masses = self.material.density * self.structure.volume * wetted
        ratios = self.solids.mass_ratios(motion, self._parts, particles.position, normal, masses)
        return 1 / safe_math.at_least(ratios, 1.0)

    def _relative_velocity(
        self, particles: Particles, motion: SolidMotion, parts: np.ndarray
    ) -> Vec3:
        of_parts = self.solids.velocities(motion, parts, particles.position)
        return self.structure.in_plane(particles.velocity - of_parts)

    def _half_drift(self, particles: Particles, motion: SolidMotion) -> Matter:
        position = particles.position + particles.velocity * (self._dt / 2)
        return particles._replace(position=position), motion.drifted(self._dt / 2)

    def _with_side_walls(self, particles: Particles, motion: SolidMotion) -> Matter:
        structure, (density, viscosity, *_) = self.structure, self.material
        if not (particles.profile and structure.thickness):
            return particles, motion
        part = np.array([structure.side_walls])
        relative = self._relative_velocity(particles, motion, part)[0]
        decay = viscosity / density * (self._dt / structure.thickness**2)
        change, profile = side_wall_drag(relative, particles.profile, decay)
        impulses = (change * (-density * structure.volume))[None]
        motion = self.solids.hit(motion, part, particles.position, impulses)
        return particles._replace(velocity=particles.velocity + change, profile=profile), motion


def _repeat(function: Callable[[Tree], Tree], start: Tree, count: int) -> Tree:
    if count == 1:
        return function(start)
    return jax.lax.scan(remat(lambda carry, _: (function(carry), None)), start, length=count)[0]
