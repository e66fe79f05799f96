"""Running the stages of all systems together. Their memory and data are dicts by system name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from diffphys.backend.operations import any_world, total
from diffphys.rigid.bodies import Motion, SpatialVector, acceleration, drift
from diffphys.rigid.energy_balance import EnergyBalance
from diffphys.rigid.forces import control_load, with_force_laws
from diffphys.rigid.impact_participant import ImpactParticipant
from diffphys.rigid.model import Model
from diffphys.rigid.push_out import push_out
from diffphys.rigid.solver import gauss_seidel
from diffphys.rigid.stage import BodySweep, Pass, Stage
from diffphys.rigid.state import pack_motion
from diffphys.rigid.time_of_impact import AfterImpacts, ImpactSolver
from diffphys.scene.controls import Control
from diffphys.scene.state import State, advance_time

Memories = dict[str, Any]
"""The `Memory` of each stage."""
AllData = dict[str, Any]
"""The `Data` of each stage."""


class Solved(NamedTuple):
    motion: Motion
    data: AllData
    residual: Array
    """That of the solver, for each world."""


@dataclass(frozen=True)
class Stages:
    model: Model
    control: Control
    now: State
    """The step's first state, with the time of the present pose."""
    stages: Mapping[str, Stage[Any, Any]]

    @classmethod
    def of(cls, model: Model, state: State, control: Control, motion: Motion) -> Self:
        each = (system.stages(model, control) for system in model.topology.systems)
        stages = {name: stage.for_step(motion) for own in each for name, stage in own.items()}
        return cls(model, control, state, stages)

    @property
    def balance(self) -> EnergyBalance:
        return EnergyBalance(self.model, self.stages)

    def unpack(self, motion: Motion) -> Memories:
        return {name: stage.unpack(self.now, motion) for name, stage in self.stages.items()}

    def pack(self, motion: Motion, memories: Memories) -> State:
        state = pack_motion(self.now, self.model.bodies, motion)
        for name, stage in self.stages.items():
            state = state._with(stage.pack(state, memories[name]))
        return state

    def after(self, substeps: ArrayLike) -> Self:
        """The stages at the time that is this many substeps into the step."""
        now = advance_time(self.now, substeps / self.model.topology.substeps)
        return replace(self, now=now, stages={n: s.at_time(now) for n, s in self.stages.items()})

    def at_pose(self, motion: Motion, memories: Memories) -> AllData:
        return {name: stage.at_pose(motion, memories[name]) for name, stage in self.stages.items()}

    def begin_substep(self, motion: Motion, data: AllData) -> AllData:
        return {n: stage.begin_substep(motion, data[n]) for n, stage in self.stages.items()}

    def resolve_impacts(self, motion: Motion, data: AllData) -> AfterImpacts:
        """The rest of the substep is cut short for bodies that their constraints cannot follow."""
        model, topology = self.model, self.model.topology
        solver = ImpactSolver(
            model.bodies,
            topology.moves("dynamic"),
            model.islands,
            topology.restitution_threshold,
            topology.h,
            self._participants(),
            data,
            passive_supports=not (topology.links or topology.moves("kinematic").any()),
        )
        after = solver.resolve_impacts(motion, lambda: self.acceleration(motion, data)[0])
        data = data | after.data
        time_fraction = solver.resolved_time(after.motion, data, after.time_fraction)
        return after._replace(data=data, time_fraction=time_fraction)

    def acceleration(self, motion: Motion, data: AllData) -> tuple[SpatialVector, AllData]:
        """The acceleration of every body from all loads, and the data with the controls noted."""
        model = self.model
        control = with_force_laws(model, self.control, self.now, motion)
        data = {name: stage.actuate(data[name], control) for name, stage in self.stages.items()}
        each = [control_load(model.topology, control, motion.position.x.dtype)]
        each += [stage.load(motion, data[name], control) for name, stage in self.stages.items()]
        each += [system.passive_load(model, motion) for system in model.topology.systems]
        loads = [load for load in each if load]
        if model.clusters and loads:
            loads = [model.clusters.sum_per_cluster(reduce(SpatialVector.plus, loads))]
        return acceleration(model.bodies, motion, loads, model.gravity), data

    def position_pass(self, motion: Motion, data: AllData, time_fraction: Array) -> Solved:
        each = self.stages.items()
        passes = {name: own.position_pass(motion, data[name], time_fraction) for name, own in each}
        return self._solve(passes, motion, data)

    def advance(self, sweep: BodySweep, data: AllData) -> tuple[AllData, list[SpatialVector]]:
        """Also returns the changes that systems make to the bodies' velocities."""
        clusters, data, changes = self.model.clusters, dict(data), []
        for name, stage in self.stages.items():
            data[name], change = stage.advance(sweep, data[name])
            if change:
                changes.append(clusters.sum_per_cluster(change) if clusters else change)
        return data, changes

    def safe_drift(self, motion: Motion, data: AllData, time_fraction: Array) -> Array:
        """For each body, the fraction of its drift that it can take without tunnelling."""
        each = (s.safe_drift(motion, data[n], time_fraction) for n, s in self.stages.items())
        whole = jnp.ones_like(time_fraction)
        return reduce(jnp.multiply, (own for own in each if own is not None), whole)

    def drift(self, motion: Motion, data: AllData, time_fraction: Array) -> Motion:
        bodies, topology = self.model.bodies, self.model.topology
        drifted, dynamic = (
            drift(bodies, motion, topology.h * time_fraction),
            topology.moves("dynamic"),
        )
        return push_out(bodies, dynamic, topology.h, self._participants(), data, motion, drifted)

    def velocity_pass(self, motion: Motion, data: AllData, time_fraction: Array) -> Solved:
        each = self.stages.items()
        passes = {name: own.velocity_pass(motion, data[name], time_fraction) for name, own in each}
        motion, data, residual = self._solve(passes, motion, data)
        for name, stage in self.stages.items():
            motion, data[name] = stage.project(motion, data[name])
        clusters = self.model.clusters
        return Solved(clusters.follow(motion) if clusters else motion, data, residual)

    def end_substep(self, motion: Motion, data: AllData, time_fraction: Array) -> AllData:
        return {n: s.end_substep(motion, data[n], time_fraction) for n, s in self.stages.items()}

    def carried(self, data: AllData) -> Memories:
        return {name: stage.carried(data[name]) for name, stage in self.stages.items()}

    def _participants(self) -> dict[str, ImpactParticipant[Any, Any, Any]]:
        return {n: own for n, own in self.stages.items() if isinstance(own, ImpactParticipant)}

    def _solve(
        self, passes: Mapping[str, Pass[Any] | None], motion: Motion, data: AllData
    ) -> Solved:
        """Solve the passes of all systems together, unless no world needs any."""
        present = {name: own for name, own in passes.items() if own is not None}
        zero = total(jnp.zeros_like(motion.position.x), 0)
        if not present:
            return Solved(motion, dict(data), zero)

        def solve() -> tuple[SpatialVector, Memories, Array]:
            constraints = {name: own.constraints() for name, own in present.items()}
            change, impulses, residual = gauss_seidel.solve(
                self.model.bodies, self.model.topology.moves("dynamic"), motion, constraints
            )
            memories = {name: own.solved(change, impulses[name]) for name, own in present.items()}
            return motion.velocity.plus(change), memories, zero if residual is None else residual

        def skip() -> tuple[SpatialVector, Memories, Array]:
            return motion.velocity, {name: own.skipped() for name, own in present.items()}, zero

        needed = reduce(jnp.logical_or, (own.needed for own in present.values()))
        velocity, memories, residual = jax.lax.cond(any_world(needed), solve, skip)
        changed = {name: data[name]._replace(memory=own) for name, own in memories.items()}
        return Solved(motion._replace(velocity=velocity), data | changed, residual)
