"""The stage that advances the fluids within each substep of the bodies.

The bodies feel the fluids' last load as an ordinary force, so that their contacts and joints can
bear it. Only its change is then applied as an impulse, which makes the two momenta add up exactly.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.colliders import Colliders, Poses
from diffphys.math.indexing import padded
from diffphys.math.vectors import Tree, Vec3
from diffphys.rigid.bodies import Motion, SpatialVector, lever_arm, response
from diffphys.rigid.model import Model
from diffphys.rigid.stage import BodySweep, MemoryOnly, MemoryStage
from diffphys.scene.batch_layout import each_world
from diffphys.scene.controls import Control
from diffphys.scene.fields import OVERFLOW
from diffphys.scene.state import State
from diffphys.systems.fluid.solids import Solids
from diffphys.systems.fluid.state import Particles, pack_fluid, unpack_load, unpack_particles
from diffphys.systems.fluid.structure import FluidStructure, Material
from diffphys.systems.fluid.substep import FluidSubsteps, NeighbourList, list_neighbours


class FluidMemory(NamedTuple):
    particles: Particles
    neighbours: NeighbourList
    load: SpatialVector
    """On each body, each plane and the world."""


@dataclass(frozen=True)
class FluidStage(MemoryStage[FluidMemory]):
    structure: FluidStructure
    material: Material
    model: Model

    def unpack(self, state: State, motion: Motion) -> FluidMemory:
        particles = unpack_particles(self.structure, state)
        neighbours = each_world(partial(list_neighbours, self.structure), particles.position)
        return FluidMemory(particles, neighbours, unpack_load(state))

    def load(
        self, motion: Motion, data: MemoryOnly[FluidMemory], control: Control
    ) -> SpatialVector:
        return self._of_bodies(data.memory.load)

    def advance(
        self, sweep: BodySweep, data: MemoryOnly[FluidMemory]
    ) -> tuple[MemoryOnly[FluidMemory], SpatialVector]:
        model, old = self.model, data.memory
        given = self.material, model.gravity, model.colliders, self._solids(sweep, old.load)
        memory = each_world(self._advance_world, *given, old.particles, old.neighbours)
        change = self._of_bodies(memory.load.plus(old.load, -1.0))
        return MemoryOnly(memory), response(model.bodies, sweep.start, change).times(
            model.topology.h / 2
        )

    def pack(self, state: State, memory: FluidMemory) -> Mapping[str, Array]:
        flags = state._tables["flags"]
        overflow = jnp.where(memory.neighbours.overflow, 1.0, flags[OVERFLOW])
        tables = pack_fluid(self.structure, memory.particles, memory.load)
        return tables | {"flags": flags.at[OVERFLOW].set(overflow)}

    def _of_bodies(self, of_parts: Tree) -> Tree:
        return jax.tree.map(lambda rows: rows[: len(self.model.topology.bodies)], of_parts)

    def _solids(self, sweep: BodySweep, load: SpatialVector) -> Solids:
        bodies, start = self.model.bodies, sweep.start
        of_bodies = Solids(
            Poses(start.position, start.axes),
            -lever_arm(-start.position, start.offset(bodies)),
            sweep.mean.plus(sweep.velocity_gain, -1.0),
            sweep.velocity_gain.times(2 / self.model.topology.h),
            load,
            bodies.inverse_mass,
            start.axes @ bodies.inverse_inertia @ start.axes.transposed(),
        )
        return jax.tree.map(lambda own: padded(own, len(load.linear.x)), of_bodies)

    def _advance_world(
        self,
        material: Material,
        gravity: Vec3,
        colliders: Colliders,
        solids: Solids,
        particles: Particles,
        neighbours: NeighbourList,
    ) -> FluidMemory:
        structure = self.structure
        colliders, solids = jax.tree.map(lambda leaf: leaf[..., None], (colliders, solids))
        gravity = Vec3(gravity.array.T * np.isin(range(3), structure.axes)[:, None])
        substeps = FluidSubsteps(
            structure,
            self.model.topology,
            material.of_particles(structure),
            gravity,
            colliders,
            solids,
        )
        particles, neighbours, load = substeps.advance(particles, neighbours)
        return FluidMemory(particles, neighbours, jax.tree.map(lambda leaf: leaf[..., 0], load))
