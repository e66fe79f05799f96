"""The `System` that adds destructibles to a scene."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.rigid.clusters import PERSISTENT_IMPULSES
from diffphys.rigid.model import Model, in_each_world
from diffphys.rigid.observables import Readout
from diffphys.rigid.stage import Integrator
from diffphys.rigid.visual import Visual
from diffphys.scene.controls import Shapes
from diffphys.scene.errors import DiffphysError
from diffphys.scene.named_pytree import Table
from diffphys.scene.parts import Part, of_type
from diffphys.scene.settings import Settings
from diffphys.scene.state import Params, State
from diffphys.scene.system import SceneSpec, System
from diffphys.scene.topology import Topology
from diffphys.systems.destruction.clusters import align_chunks, cluster_model
from diffphys.systems.destruction.drawing import ChunkVisual
from diffphys.systems.destruction.observables import destructible_readouts
from diffphys.systems.destruction.parts import Destructible
from diffphys.systems.destruction.setup import DestructibleEntries, expand_to_chunks
from diffphys.systems.destruction.state import CONTROLS, destructible_tables
from diffphys.systems.destruction.step import integrate_with_breaks


@dataclass(frozen=True)
class DestructionSystem(System[None]):
    name = "destruction"
    parts = (Destructible,)

    entries: DestructibleEntries

    @classmethod
    def expand(cls, part: Part, settings: Settings) -> Sequence[Part]:
        assert isinstance(part, Destructible)
        if settings.contact != "impulse" or settings.integrator != "verlet":
            raise DiffphysError(
                f'{part.label}: damage comes from impacts, so it needs contact="impulse" and '
                'integrator="verlet".'
            )
        return expand_to_chunks(part)

    @classmethod
    def build(cls, spec: SceneSpec) -> Self | None:
        wholes = of_type(spec.parts, Destructible).items()
        entries = tuple(own.shape.entry._replace(body=spec.topology.index[n]) for n, own in wholes)
        return cls(entries) if entries else None

    def tables(self, topology: Topology) -> list[Table]:
        tables = [table for entry in self.entries for table in destructible_tables(entry)]
        if any(entry.patches for entry in self.entries):
            tables.append(Table(PERSISTENT_IMPULSES, (len(topology.bodies), 6)))
        return tables

    def controls(self, topology: Topology) -> Shapes:
        return {
            f"{e.name}.{field}": shape for e in self.entries for field, shape in CONTROLS.items()
        }

    def derive(self, model: Model) -> None:
        """The pieces depend on the state, so `clustered` derives them."""

    def wrap(self, integrate: Integrator) -> Integrator:
        return partial(integrate_with_breaks, self.entries, integrate)

    def reset(self, names: tuple[str, ...], params: Params, state: State, old: State) -> State:
        return _align_chunks(self, params, state)

    def readouts(self, topology: Topology) -> Mapping[str, Readout]:
        return dict(destructible_readouts(self.entries))

    def removed_bodies(self, model: Model, state: State) -> Array:
        removed = jnp.zeros(model.bodies.mass.shape, bool)
        for entry in self.entries:
            removed = removed.at[entry.rows].set(state._tables[f"{entry.name}.removed"][0] != 0)
        return removed

    def clustered(self, model: Model, state: State) -> Model:
        return cluster_model(self.entries, model, state)

    def visual(self, params: Params) -> Visual:
        return ChunkVisual(self.entries, params)


@partial(jax.jit, static_argnums=0)
def _align_chunks(system: DestructionSystem, params: Params, state: State) -> State:
    return in_each_world(partial(align_chunks, system.entries), params, state)
