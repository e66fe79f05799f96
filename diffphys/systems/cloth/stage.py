"""The stage that advances the particles within each rigid-body substep.

The coupling is staggered. The particles take their substeps once the bodies' motion over the
substep is known. The bodies feel the particles' previous load as an ordinary force, so that their
contacts and joints can support it. Only the change in that load is then applied to them as an
impulse.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.colliders import Poses
from diffphys.collision.signed_distance import Distances, distances
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Motion, SpatialVector, lever_arm, response, with_world
from diffphys.rigid.model import Model
from diffphys.rigid.stage import BodySweep, MemoryOnly, MemoryStage
from diffphys.scene.batch_layout import each_world
from diffphys.scene.controls import Control
from diffphys.scene.state import State
from diffphys.systems.cloth.constraint import RigidBodies
from diffphys.systems.cloth.derive import ClothArrays
from diffphys.systems.cloth.particles import ParticleEnvironment, ParticleState, ParticleSystem
from diffphys.systems.cloth.state import ClothMemory, pack_cloth, unpack_cloth
from diffphys.systems.cloth.structure import ClothStructure
from diffphys.systems.cloth.substep import advance


@dataclass(frozen=True)
class ClothStage(MemoryStage[ClothMemory]):
    structure: ClothStructure
    cloths: ClothArrays
    model: Model
    control: Control
    now: State | None = None

    def unpack(self, state: State, motion: Motion) -> ClothMemory:
        return unpack_cloth(self.structure, state)

    def at_time(self, now: State) -> Self:
        return replace(self, now=now)

    def load(
        self, motion: Motion, data: MemoryOnly[ClothMemory], control: Control
    ) -> SpatialVector:
        return data.memory.load

    def advance(
        self, sweep: BodySweep, data: MemoryOnly[ClothMemory]
    ) -> tuple[MemoryOnly[ClothMemory], SpatialVector]:
        assert self.now
        model = self.model
        particles, load = data.memory
        h = self.model.topology.h
        names = [name for name in self.control if name.endswith(".wind")]
        winds = {name.partition(".")[0]: self.control[name] for name in names}
        time = self.now._tables["time"] + self.now._tables["steps"] * model.topology.dt
        given = self.cloths, self._rigid_bodies(sweep, load), particles, time, model.gravity, winds
        memory = ClothMemory(*each_world(self._advance_world, *given))
        change = response(model.bodies, sweep.start, memory.load.plus(load, -1.0))
        return MemoryOnly(memory), change.times(h / 2)

    def pack(self, state: State, memory: ClothMemory) -> Mapping[str, Array]:
        return pack_cloth(self.structure, memory)

    def _rigid_bodies(self, sweep: BodySweep, load: SpatialVector) -> RigidBodies:
        bodies, start = self.model.bodies, sweep.start
        center = -lever_arm(-start.position, start.offset(bodies))
        return RigidBodies(
            start.position,
            start.axes,
            center,
            sweep.mean.plus(sweep.velocity_gain, -1.0),
            sweep.velocity_gain.times(2 / self.model.topology.h),
            response(bodies, start, load),
            bodies.inverse_mass,
            start.axes @ bodies.inverse_inertia @ start.axes.transposed(),
        )

    def _advance_world(
        self,
        cloths: ClothArrays,
        bodies: RigidBodies,
        particles: ParticleState,
        time: Array,
        gravity: Vec3,
        winds: dict[str, Array],
    ) -> tuple[ParticleState, SpatialVector]:
        topology, shapes = self.model.topology, self.model.topology.shapes
        colliders, poses = jax.tree.map(
            lambda x: x[..., None], (cloths.colliders, Poses(*bodies[:2]))
        )
        kinds = [spec.kind for _, spec in shapes.pieces]
        planes = len(topology.planes)
        terrains = [body for body, _ in shapes.terrains]

        def measure(points: Vec3, reach: Array) -> Distances:
            return distances(colliders, kinds, poses, points, reach)

        environment = ParticleEnvironment(
            time[0],
            Vec3(gravity.array.T),
            winds,
            jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), with_world(bodies)),
            bool(topology.moves("dynamic").any()),
            not topology.moves("static").all(),
            measure,
            colliders.pieces and colliders.world_pieces(poses),
            np.r_[shapes.owners, shapes.bodies + np.arange(planes), terrains].astype(int),
            cloths.friction,
        )
        system = ParticleSystem.of(
            self.structure, cloths.fabrics, environment, particles, topology.h
        )
        particles, load = advance(system)
        return particles, jax.tree.map(lambda leaf: leaf.T[:-1], load)
