"""The `System` that connects fluids to the engine."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.rigid.bodies import Motion
from diffphys.rigid.model import Model
from diffphys.rigid.observables import Readout
from diffphys.rigid.visual import Visual
from diffphys.scene.controls import Control
from diffphys.scene.named_pytree import Table
from diffphys.scene.parts import Part, Parts, of_type
from diffphys.scene.settings import Settings
from diffphys.scene.state import Params, State
from diffphys.scene.system import SceneSpec, System
from diffphys.scene.topology import Topology
from diffphys.systems.fluid import setup
from diffphys.systems.fluid.drawing import FluidVisual
from diffphys.systems.fluid.observables import fluid_readouts, fluid_total
from diffphys.systems.fluid.parts import Fluid
from diffphys.systems.fluid.stage import FluidStage
from diffphys.systems.fluid.start import hydrostatic_pressures, starts
from diffphys.systems.fluid.state import fluid_tables
from diffphys.systems.fluid.structure import FluidStructure, Material

HIDDEN_VISCOSITY = 5.0
"""A physical viscosity cannot be fitted if the artificial one is this many times as large."""


@dataclass(frozen=True)
class FluidSystem(System[Material]):
    name = "fluid"
    parts = (Fluid,)

    structure: FluidStructure

    @classmethod
    def complete(cls, part: Part, parts: Parts, settings: Settings) -> Part:
        assert isinstance(part, Fluid)
        settings.require_verlet("cannot move a fluid", "Leave the fluid out")
        return setup.with_defaults(part, parts, settings)

    @classmethod
    def build(cls, spec: SceneSpec) -> Self | None:
        return cls(setup.fluid_structure(spec)) if of_type(spec.parts, Fluid) else None

    def initialize(self, parts: Parts, state: State, params: Params) -> State:
        fluids, found, tables = of_type(parts, Fluid), starts(parts, params), {}
        pressures = hydrostatic_pressures(fluids, found, np.asarray(params["gravity"], float))
        for name, fluid in fluids.items():
            points = found[name].lattice.points
            tables[f"{name}.positions"] = points
            tables[f"{name}.velocities"] = np.zeros_like(points) + fluid.velocity
            tables[f"{name}.pressures"] = pressures[name]
        return state._with({key: jnp.asarray(table[None]) for key, table in tables.items()})

    def tables(self, topology: Topology) -> list[Table]:
        return fluid_tables(self.structure, len(topology.shapes.parts) + 1)

    @property
    def inner_substeps(self) -> int:
        return self.structure.substeps

    @property
    def batch_items(self) -> int:
        return len(self.structure.owners)

    def derive(self, model: Model) -> Material:
        return Material.of(self.structure, model.params)

    def stage(self, model: Model, control: Control) -> FluidStage:
        return FluidStage(self.structure, model.arrays(self), model)

    def readouts(self, topology: Topology) -> Mapping[str, Readout]:
        return fluid_readouts(self.structure, topology)

    def energy(self, model: Model, motion: Motion, state: State) -> Iterator[Array]:
        for name in self.structure.names:
            yield fluid_total(self.structure, name, "energy", model, motion, state)

    def overflow_warning(self) -> str:
        return (
            f"A fluid's particle may have had over {self.structure.grid.slots} neighbours, so that "
            "some were dropped. Raise its sound_speed if it is being squeezed, or its neighbors."
        )

    def warnings(self, params: Params, fitted: Collection[str]) -> Iterator[str]:
        structure = self.structure
        if (needed := setup.stable_substeps(structure, params)) > 1.25 * structure.substeps:
            yield f"These values may make the fluid unstable. Build it with substeps={needed}."
        material = setup.host_material(structure, params)
        ratios = material.added_viscosity(structure) / (material.viscosity + 1e-12)
        for name, ratio in zip(structure.names, ratios.tolist(), strict=True):
            if f"{name}.viscosity" in fitted and ratio > HIDDEN_VISCOSITY:
                yield (
                    f'"{name}.viscosity" is hidden by the artificial viscosity, which is '
                    f"{ratio:.3g} times as large, so its fitted value means little. Only a finer "
                    "spacing helps."
                )

    def visual(self, params: Params) -> Visual:
        return FluidVisual(self.structure)
