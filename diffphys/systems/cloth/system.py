"""The `System` that connects cloths and soft bodies to the engine."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.rigid.bodies import Motion
from diffphys.rigid.model import Model
from diffphys.rigid.observables import Observable, Readout, part_readouts
from diffphys.rigid.parts import Body
from diffphys.rigid.visual import Visual
from diffphys.scene.controls import Control, Shapes
from diffphys.scene.errors import DiffphysError, located
from diffphys.scene.named_pytree import Table
from diffphys.scene.parts import Part, Parts, of_type
from diffphys.scene.settings import RIGID_ONLY, Settings
from diffphys.scene.state import Params, State
from diffphys.scene.system import SceneSpec, System
from diffphys.scene.topology import Topology
from diffphys.systems.cloth import setup
from diffphys.systems.cloth.derive import ClothArrays, derive_cloths
from diffphys.systems.cloth.drawing import ClothVisual
from diffphys.systems.cloth.observables import READOUTS, read_cloth
from diffphys.systems.cloth.parts import Cloth, Deformable, SoftBody
from diffphys.systems.cloth.stage import ClothStage
from diffphys.systems.cloth.state import LOAD, cloth_tables
from diffphys.systems.cloth.structure import ClothStructure
from diffphys.systems.cloth.substep_count import choose_substeps, resolution_warnings


@dataclass(frozen=True)
class ClothSystem(System[ClothArrays]):
    name = "cloth"
    parts = (Cloth, SoftBody)

    structure: ClothStructure

    @classmethod
    def complete(cls, part: Part, parts: Parts, settings: Settings) -> Part:
        assert isinstance(part, Deformable)
        settings.require_verlet(RIGID_ONLY, "Leave those out")
        with located(part.label):
            return setup.complete_part(part, of_type(parts, Body))

    @classmethod
    def build(cls, spec: SceneSpec) -> Self | None:
        if of_type(spec.parts, Deformable):
            return cls(setup.cloth_structure(spec.parts, spec.topology.shapes))
        if spec.settings.cloth_substeps:
            raise DiffphysError(
                "cloth_substeps would do nothing, as there is no cloth or soft body."
            )
        return None

    def refine(self, params: Params, settings: Settings) -> Self:
        return replace(
            self, structure=choose_substeps(self.structure, params, settings.cloth_substeps)
        )

    def initialize(self, parts: Parts, state: State, params: Params) -> State:
        tables = {}
        for name, part in of_type(parts, Deformable).items():
            points = setup.start_points(part)[None]
            tables[f"{name}.positions"] = jnp.asarray(points)
            tables[f"{name}.velocities"] = jnp.asarray(np.zeros_like(points) + part.velocity)
        return state._with(tables)

    def tables(self, topology: Topology) -> list[Table]:
        return cloth_tables(self.structure, len(topology.bodies))

    def controls(self, topology: Topology) -> Shapes:
        return {f"{entry.name}.wind": (3,) for entry in self.structure.entries if not entry.solid}

    @property
    def inner_substeps(self) -> int:
        return self.structure.substeps

    @property
    def batch_items(self) -> int:
        return self.structure.offsets[-1]

    def derive(self, model: Model) -> ClothArrays:
        return derive_cloths(self.structure, model.params)

    def stage(self, model: Model, control: Control) -> ClothStage:
        return ClothStage(self.structure, model.arrays(self), model, control)

    def readouts(self, topology: Topology) -> Mapping[str, Readout]:
        of_cloths = {
            f"{entry.name}.{field}": Readout(partial(self._read, number, field))
            for number, entry in enumerate(self.structure.entries)
            for field in READOUTS
            if field != "detail_positions" or entry.detail
        }
        on_bodies: dict[str, Observable] = {
            "cloth_force": lambda _, __, state: state._tables[LOAD][0]
        }
        return of_cloths | part_readouts((body.name for body in topology.bodies), on_bodies)

    def energy(self, model: Model, motion: Motion, state: State) -> Iterator[Array]:
        for number in range(len(self.structure.entries)):
            yield self._read(number, "energy", model, motion, state)

    def warnings(self, params: Params, fitted: Collection[str]) -> list[str]:
        return resolution_warnings(self.structure, params)

    def visual(self, params: Params) -> Visual:
        return ClothVisual(self.structure.entries)

    def _read(self, number: int, field: str, model: Model, _: Motion, state: State) -> Array:
        return read_cloth(self.structure, model.arrays(self), number, field, model, state)
