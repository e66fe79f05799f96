"""The substeps of one world's fluids within one substep of the bodies.

Each drifts halfway, updates the pressures from the velocities and then the velocities from the
pressures, and drifts on. The bodies' velocities follow the fluid's load meanwhile, which keeps a
light body stable. Values of bodies have a row for each body, each plane and the world, and a last
axis of size 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world, remat, saved, total
from diffphys.collision.colliders import Colliders, Poses
from diffphys.collision.manifold import FAR
from diffphys.math import safe_math
from diffphys.math.indexing import gather, scatter_add
from diffphys.math.vectors import Mat3, Quat, Tree, Vec3, without_gradient
from diffphys.rigid.bodies import SpatialVector, at_bodies
from diffphys.scene.topology import Topology
from diffphys.systems.fluid.interactions import Pairs, Vector, dot, surface_vector
from diffphys.systems.fluid.neighbours import Slots, find_neighbours
from diffphys.systems.fluid.side_walls import side_wall_drag
from diffphys.systems.fluid.state import Particles
from diffphys.systems.fluid.structure import FluidStructure, Material
from diffphys.systems.fluid.walls import Walls, measure, shape_parts

DIFFUSION = 0.1
"""The δ of δ-SPH: the pressure diffuses at δ times the smoothing length times the sound speed."""
BULK_DAMPING = 0.4
"""The bulk viscosity that damps sound, as a time in smoothing lengths over the sound speed."""
MAX_TENSION = 2e-3
"""The fluid tears where its pressure would fall below minus this fraction of the bulk modulus."""
MAX_TRAVEL = 0.35
"""The neighbours are listed again once a particle has moved this many spacings against the mean."""


class NeighbourList(NamedTuple):
    slots: Slots
    position: Vec3
    """Where the particles were when it was made."""
    overflow: Array


class Solids(NamedTuple):
    """The bodies and planes at the start of the bodies' substep."""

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


class Progress(NamedTuple):
    particles: Particles
    velocity: SpatialVector
    """That of the solids."""
    displacement: SpatialVector
    impulse: SpatialVector
    """What the solids have received so far."""


def list_neighbours(structure: FluidStructure, position: Vec3) -> NeighbourList:
    position = without_gradient(position)
    slots, overflow = find_neighbours(structure.grid, _components(structure, position))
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
        """Also returns the mean load on each body and plane."""
        zero = jax.tree.map(jnp.zeros_like, self.solids.velocity)
        start = Progress(particles, self.solids.velocity, zero, zero), neighbours
        end, neighbours = _repeat(self._block, start, self.structure.blocks)
        return end.particles, neighbours, end.impulse.times(1 / self.topology.h)

    @property
    def _dt(self) -> float:
        return self.topology.h / self.structure.substeps

    def _block(self, carry: tuple[Progress, NeighbourList]) -> tuple[Progress, NeighbourList]:
        """Substeps that share the neighbours and the walls' normals."""
        progress, neighbours = carry
        neighbours = saved(self._refreshed(neighbours, progress.particles.position))
        gap, normal, softness = self._walls(progress)

        def substep(carry: tuple[Progress, Array, Array]) -> tuple[Progress, Array, Array]:
            progress, gap, drifts = carry
            progress = self._drift(progress)
            relative = self._relative_velocity(progress, self._parts)
            gap += relative.dot(normal) * (drifts * self._dt / 2 / self.structure.spacing)
            walls = Walls.at(self.structure.kernel, gap, normal, softness)
            progress = self._kick(progress, neighbours.slots, walls, relative)
            return self._drift(progress), gap, jnp.full_like(drifts, 2)

        start = progress, gap, jnp.ones((), gap.dtype)
        return _repeat(substep, start, self.structure.block_length)[0], neighbours

    def _refreshed(self, neighbours: NeighbourList, position: Vec3) -> NeighbourList:
        position = without_gradient(position)
        travel = (position - neighbours.position).map(lambda own: own - own.mean(1, keepdims=True))
        is_stale = travel.dot(travel).max() > (MAX_TRAVEL * self.structure.spacing) ** 2

        def listed() -> NeighbourList:
            new = list_neighbours(self.structure, position)
            return new._replace(overflow=new.overflow | neighbours.overflow)

        return jax.lax.cond(any_world(is_stale), listed, lambda: neighbours)

    @property
    def _parts(self) -> np.ndarray:
        """The part of each shape. A scene without shapes has one of the world's, far away."""
        parts = shape_parts(self.topology)
        return parts if len(parts) else np.array([-1])

    def _walls(self, progress: Progress) -> tuple[Array, Vec3, Array]:
        structure, solids, position = self.structure, self.solids, progress.particles.position
        if not len(shape_parts(self.topology)):
            return jnp.full_like(position.x, FAR)[None], (position * 0.0)[None], jnp.ones((1, 1))
        shift, turn = progress.displacement
        rotation = Quat.exp_small(turn)
        origin = solids.center + shift + rotation.rotate(solids.poses.position - solids.center)
        poses = Poses(origin, rotation.matrix() @ solids.poses.axes)
        reach, planar = structure.kernel.support * structure.spacing, bool(structure.thickness)
        gap, normal = measure(self.topology, self.colliders, poses, position, reach, planar)
        meets = np.array([entry.meets for entry in structure.entries]).T[self._parts]
        gap = jnp.where(meets[:, structure.owners], gap / structure.spacing, FAR)
        return gap, normal, self._softness(without_gradient((progress, gap, normal)))

    def _softness(self, given: tuple[Progress, Array, Vec3]) -> Array:
        """Soften the walls of a body that is lighter than the layer of particles which wets it."""
        progress, gap, normal = given
        if not self.topology.moves("dynamic").any():
            return jnp.ones((len(gap), 1), gap.dtype)
        solids, parts = without_gradient(self.solids), self._parts
        lever = self._arms(progress, parts).cross(normal)
        inverse_mass = gather(solids.inverse_mass, parts)
        inverse_mass += lever.dot(gather(solids.inverse_inertia, parts).apply(lever))
        mass = without_gradient(self.material.density) * self.structure.volume
        wetted = (2 * self.structure.kernel.wall_sums(gap).slope) ** 2
        ratio = (mass * wetted * inverse_mass).sum(1, keepdims=True)
        return 1 / safe_math.at_least(
            gather(scatter_add(ratio, parts, len(solids.inverse_mass)), parts), 1.0
        )

    def _arms(self, progress: Progress, parts: np.ndarray) -> Vec3:
        centers = self.solids.center + progress.displacement.linear
        return progress.particles.position - at_bodies(centers, parts)

    def _relative_velocity(self, progress: Progress, parts: np.ndarray) -> Vec3:
        """That of each particle against each of these parts."""
        of_parts = at_bodies(progress.velocity, parts).at(self._arms(progress, parts))
        return progress.particles.velocity - of_parts

    def _drift(self, progress: Progress) -> Progress:
        particles, half = progress.particles, self._dt / 2
        return progress._replace(
            particles=particles._replace(position=particles.position + particles.velocity * half),
            displacement=progress.displacement.plus(progress.velocity, half),
        )

    def _kick(self, progress: Progress, slots: Slots, walls: Walls, relative: Vec3) -> Progress:
        structure, material, dt = self.structure, self.material, self._dt
        position, velocity, pressure, profile = progress.particles
        spacing, modulus = structure.spacing, material.bulk_modulus
        owners = jnp.asarray(structure.owners, jnp.int32) if structure.entries[1:] else None
        pairs = Pairs(
            structure.kernel, slots, _components(structure, position * (1 / spacing)), owners
        )
        crossing = structure.smoothing_length / material.sound_speed

        viscosities = material.viscosity, material.added_viscosity(structure)
        first = pairs.velocity_sums(_components(structure, velocity), *viscosities)
        rate = (
            -modulus / spacing * (first.divergence + walls.divergence(relative, pressure / modulus))
        )
        pressure += dt * rate
        stress = pressure + BULK_DAMPING * crossing * rate

        surface = None
        if structure.has_surface_tension:
            gradient = _vector(structure, first.colour_gradient) + walls.colour_gradient
            tension = material.surface_tension / spacing
            surface = surface_vector(structure.kernel, _components(structure, gradient), tension)
        second = pairs.pressure_sums(stress, modulus.min(), surface)
        weight = self.gravity * (material.density * spacing)
        of_walls = walls.pressure_force(stress, weight, modulus)
        force = _vector(structure, second.force) + total(of_walls, 0)

        # The second term cancels the first for a linear pressure, also next to a surface.
        laplacian = 2 * (
            second.laplacian + dot(_components(structure, force), first.colour_gradient)
        )
        diffusivity = DIFFUSION * structure.smoothing_length * material.sound_speed
        pressure += dt * diffusivity / spacing**2 * laplacian
        pressure = safe_math.at_least(pressure, -MAX_TENSION * modulus)

        shear = _in_plane(structure, walls.viscous_force(relative, material.viscosity / spacing, material.density))
        force += _vector(structure, first.viscous_force) * (1 / spacing) + total(shear, 0)
        velocity += force * (dt / spacing / material.density) + self.gravity * dt
        progress = progress._replace(particles=Particles(position, velocity, pressure, profile))
        impulses = (of_walls + shear) * (-dt * structure.volume / spacing)
        received = self._on_parts(progress, impulses, self._parts)
        if profile:
            progress, dragged = self._with_side_walls(progress, profile)
            received = received.plus(dragged)
        return self._with_impulse(progress, received)

    def _with_side_walls(self, progress: Progress, profile: Vec3) -> tuple[Progress, SpatialVector]:
        structure, (density, viscosity, *_) = self.structure, self.material
        assert structure.thickness
        part, particles = np.array([structure.side_walls]), progress.particles
        relative = _in_plane(structure, self._relative_velocity(progress, part))[0]
        decay = viscosity / density * (self._dt / structure.thickness**2)
        change, profile = side_wall_drag(relative, profile, decay)
        received = self._on_parts(progress, (change * (-density * structure.volume))[None], part)
        particles = particles._replace(velocity=particles.velocity + change, profile=profile)
        return progress._replace(particles=particles), received

    def _on_parts(self, progress: Progress, impulses: Vec3, parts: np.ndarray) -> SpatialVector:
        """The sum for each part, of impulses at the particles. The world's go to the last row."""
        each = SpatialVector(impulses, self._arms(progress, parts).cross(impulses))
        sums = jax.tree.map(lambda own: own.sum(-1, keepdims=True), each)
        count = len(self.solids.inverse_mass)
        return scatter_add(sums, parts % count, count)

    def _with_impulse(self, progress: Progress, received: SpatialVector) -> Progress:
        solids = self.solids
        force, torque = received.plus(solids.load, -self._dt)
        change = SpatialVector(force * solids.inverse_mass, solids.inverse_inertia.apply(torque))
        velocity = progress.velocity.plus(change).plus(solids.acceleration, self._dt)
        return progress._replace(velocity=velocity, impulse=progress.impulse.plus(received))


def _repeat(function: Callable[[Tree], Tree], start: Tree, count: int) -> Tree:
    if count == 1:
        return function(start)
    return jax.lax.scan(remat(lambda carry, _: (function(carry), None)), start, length=count)[0]


def _components(structure: FluidStructure, vector: Vec3) -> Vector:
    return [vector.array[axis] for axis in structure.axes]


def _vector(structure: FluidStructure, components: Vector) -> Vec3:
    return (
        Vec3.of(components[0], 0.0, components[1]) if structure.thickness else Vec3.of(*components)
    )


def _in_plane(structure: FluidStructure, vector: Vec3) -> Vec3:
    return Vec3.of(vector.x, 0.0, vector.z) if structure.thickness else vector
