"""The system for springs between bodies."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from jax import Array

from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Motion, SpatialVector
from diffphys.rigid.model import Model
from diffphys.rigid.observables import Observable, Readout, part_readouts
from diffphys.rigid.parts import check_joins_bodies
from diffphys.rigid.stability import check_stable, inverse_masses, stored_value
from diffphys.rigid.start_pose import start_pose
from diffphys.rigid.visual import Visual
from diffphys.scene.named_pytree import field_of
from diffphys.scene.parts import Part, Parts, of_type
from diffphys.scene.settings import Settings
from diffphys.scene.state import Params, State
from diffphys.scene.system import SceneSpec, System
from diffphys.scene.topology import Topology
from diffphys.systems.springs.drawing import SpringVisual
from diffphys.systems.springs.forces import SpringModel, SpringState, spring_load, spring_state
from diffphys.systems.springs.parts import Spring, SpringEnds

STABILITY_LIMIT = 2.0
"""Verlet's stability limit on angular frequency times h, and on damping rate times h."""


@dataclass(frozen=True)
class SpringSystem(System[SpringModel]):
    name = "springs"
    parts = (Spring,)

    ends: tuple[SpringEnds, ...]

    @classmethod
    def complete(cls, part: Part, parts: Parts, settings: Settings) -> Part:
        assert isinstance(part, Spring)
        check_joins_bodies(part, parts)
        if part.rest_length is not None:
            return part
        a, b = start_pose(parts, part.a), start_pose(parts, part.b)
        length = np.linalg.norm(b.to_world(part.anchor_b) - a.to_world(part.anchor_a))
        return replace(part, rest_length=float(length))

    @classmethod
    def build(cls, spec: SceneSpec) -> Self | None:
        ends = tuple(SpringEnds(n, own.a, own.b) for n, own in of_type(spec.parts, Spring).items())
        return cls(ends) if ends else None

    def initialize(self, parts: Parts, state: State, params: Params) -> State:
        masses = inverse_masses(params)

        def inverse_mass(body: str, anchor: str) -> float:
            """The inverse effective mass at an anchor, in the direction where it is largest."""
            linear, angular, center, _ = (field[params._static.index[body]] for field in masses)
            lever = np.cross(np.eye(3), stored_value(params, anchor) - center)
            return float(linear + np.linalg.eigvalsh(lever @ angular @ lever.T)[-1])

        for name, a, b in self.ends:
            both = inverse_mass(a, f"{name}.anchor_a") + inverse_mass(b, f"{name}.anchor_b")
            for field in ("stiffness", "damping"):
                where = f'the spring between "{a}" and "{b}"'
                check_stable(params, f"{name}.{field}", where, both, STABILITY_LIMIT)
        return state

    def ties(self, topology: Topology) -> list[tuple[int, int]]:
        return [(topology.index[a], topology.index[b]) for _, a, b in self.ends]

    def derive(self, model: Model) -> SpringModel:
        values = partial(field_of, model.wide_params, [own.name for own in self.ends])
        a, b = np.array(self.ties(model.topology)).T
        anchors = Vec3(values("anchor_a")), Vec3(values("anchor_b"))
        return SpringModel(
            a, b, *anchors, values("stiffness"), values("damping"), values("rest_length")
        )

    def passive_load(self, model: Model, motion: Motion) -> SpatialVector:
        return spring_load(model.arrays(self), model.bodies, motion)

    def readouts(self, topology: Topology) -> Mapping[str, Readout]:
        fields: dict[str, Observable] = {
            "length": lambda model, motion, _: self._spring_state(model, motion).length,
            "tension": lambda model, motion, _: self._spring_state(model, motion).tension,
        }
        return part_readouts((own.name for own in self.ends), fields)

    def energy(self, model: Model, motion: Motion, state: State) -> Iterator[Array]:
        springs = model.arrays(self)
        extension = self._spring_state(model, motion).length - springs.rest_length
        yield (springs.stiffness * extension**2 / 2).sum(0)

    def visual(self, params: Params) -> Visual:
        return SpringVisual(self.ends)

    def start_dependent_fields(self) -> Iterable[str]:
        return "anchor_a", "anchor_b", "rest_length"

    def _spring_state(self, model: Model, motion: Motion) -> SpringState:
        return spring_state(model.arrays(self), model.bodies, motion)
