"""One step of the simulation: the one place that knows the order of the stages."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.core.kernels import fence, not_one_kernel, recomputed
from diffphys.core.merging import forward_as_one_kernel
from diffphys.core.vectors import select
from diffphys.dynamics.bodies import Motion, Spatial, drift, kick
from diffphys.dynamics.joints.system import Joints
from diffphys.dynamics.system import Course, System, Touch, run_pass
from diffphys.simulation import packing
from diffphys.simulation.character.moves import walked
from diffphys.simulation.character.storage import as_they_stand
from diffphys.simulation.classic import integrate
from diffphys.simulation.cloth.storage import particle_names
from diffphys.simulation.cloth.system import ClothSystem
from diffphys.simulation.contact.overflow import reported
from diffphys.simulation.controls import Control, as_arrays, whole_controls, with_velocities
from diffphys.simulation.destruction.breaking import with_breaks
from diffphys.simulation.functions import user_constraints
from diffphys.simulation.joints.derive import actuated, steered
from diffphys.simulation.loads import accelerate, light_efforts
from diffphys.simulation.model import Model, derive
from diffphys.simulation.state import Params, State, check_together, later
from diffphys.simulation.topology import FLAGS, MOTION_FIELDS, Topology
from diffphys.simulation.vehicle.system import Vehicles
from diffphys.simulation.worlds import (
    count_worlds,
    each_world,
    lifted,
    only_world,
    spread,
    worlds_first,
    worlds_last,
)

RUNAWAY = 1e12
"""A world in which any number of the state is beyond this has diverged."""


def step(state: State, params: Params, control: Mapping[str, Any] | None = None) -> State:
    """The state `params.dt` later.

    `control` is a dict by name, such as `{"ball.force": (1, 0, 0)}`, and holds for this step alone.
    Any of the three may be a batch.
    """
    check_together(state, params)
    return reported(_step(state, params, as_arrays(control, "control")), params)


@jax.jit
def _step(state: State, params: Params, given: dict[str, Array]) -> State:
    known = params._static.controls
    control = whole_controls(given, known, [(), ("worlds",)])
    ranks = [value.ndim - len(known.get(name, ())) for name, value in given.items()]
    batched = state._leading() or params._leading() or any(ranks)
    state, params = lifted(state), lifted(params)
    worlds = count_worlds(state=state, params=params, **control)
    state, params, control = worlds_last((spread(state, worlds), params, control))
    state = worlds_first(advance(derive(params, worlds), state, control))
    return state if batched else only_world(state)


class Passing(NamedTuple):
    """What passes from one pose to the next."""

    motion: Motion
    memories: list[Any]
    gained: Spatial
    """The velocity that the first half of the substep added."""
    left: Array
    """The fraction of the substep that each body had left after any impact."""


def advance(model: Model, state: State, control: Control) -> State:
    """One step, with worlds last."""
    control = actuated(model.params, control)
    moved = _driven(model, state, control)
    if model.topology.characters:
        moved, control = walked(model, moved, control)
        model = derive(as_they_stand(model.params, moved), state._tables["time"].shape[-1])
    substeps = _verlet if model.topology.integrator == "verlet" else integrate
    if model.topology.destructibles:
        moved = with_breaks(substeps, model, moved, control)
    else:
        moved = substeps(model, moved, control, packing.unpack_motion(moved, model.bodies))
    return later(_unless_diverged(model.topology, state, _released(model, state, moved)), 1.0)


def _verlet(model: Model, state: State, control: Control, motion: Motion) -> State:
    """The state with the motion and the memory that it has a step after `motion`.

    A step visits one more pose than it has substeps. At each it ends one substep and begins the
    next, so that both share the work of finding contacts, and the program holds one copy of it.
    The substeps before the first pose and after the last have no length.
    """
    substeps = model.topology.substeps

    @recomputed
    def visit(arriving: Passing, pose: Array) -> tuple[Passing, None]:
        arriving, pose = fence((arriving, not_one_kernel(pose) if model.joints else pose))
        now = later(state, pose / substeps)
        systems = _systems(model, control, now)
        stages = Stages(model, systems, partial(accelerate, model, systems, control, now))
        return stages.begin_substep(*stages.end_substep(arriving), wanted=pose < substeps), None

    memories = packing.unpack_memories(model, state, motion)
    start = Passing(motion, memories, motion.velocity, jnp.zeros_like(motion.position.x))
    poses = jnp.arange(substeps + 1, dtype=start.left.dtype)
    every_pose = partial(jax.lax.scan, visit)
    end, _ = (forward_as_one_kernel(every_pose) if model.topology.small else every_pose)(
        start, poses
    )
    moved = packing.pack_motion(state, model.bodies, end.motion)
    return packing.pack_memories(model, moved, end.memories)


class Stages(NamedTuple):
    """Velocity Verlet with constraints (RATTLE), at one pose."""

    model: Model
    systems: list[System]
    forces: Callable[[Motion, list[Touch]], Spatial]
    """The acceleration of the bodies."""

    def begin_substep(self, motion: Motion, touches: list[Touch], wanted: Array) -> Passing:
        model, systems, forces = self
        left = wanted * jnp.ones_like(motion.position.x)
        start = motion
        touches = [s.prepare(motion, t, wanted) for s, t in self._with(touches)]
        if model.impacts:
            steady = partial(forces, motion, touches)
            motion, touches, left = model.impacts.strike(systems, motion, touches, steady, wanted)
        span, before = model.topology.h * left, motion.velocity
        motion = kick(motion, forces(motion, touches), span / 2)
        passes = [s.position_pass(motion, touch, left) for s, touch in self._with(touches)]
        motion, touches = run_pass(passes, motion, touches)
        shared = model.pieces.summed if model.pieces else lambda change: change
        for number, system in enumerate(systems if model.cloths else ()):
            mean = start.velocity.times(1 - left).plus(motion.velocity, left)
            course = Course(start, mean, motion.velocity.plus(before, -1.0), wanted)
            if followed := system.follow(course, touches[number]):
                motion = kick(motion, shared(followed[0]))
                touches[number] = followed[1]
        memories = [touch.memory for touch in touches]
        gained = motion.velocity.plus(before, -1.0)
        for system, touch in self._with(touches):
            share = system.drift_share(motion, touch, left)
            span = span if share is None else span * share
        return Passing(drift(model.bodies, motion, span), memories, gained, left)

    def end_substep(self, arriving: Passing) -> tuple[Motion, list[Touch]]:
        """Dampers and drag need the final velocity, which the first half foretells."""
        motion, memories, gained, left = arriving
        touches = [system.touch(motion, memory) for system, memory in self._with(memories)]
        acceleration = self.forces(kick(motion, gained), touches)
        motion = kick(motion, acceleration, self.model.topology.h * left / 2)
        passes = [s.velocity_pass(motion, touch, left) for s, touch in self._with(touches)]
        motion, touches = run_pass(passes, motion, touches)
        motion = self.model.pieces.follow(motion) if self.model.pieces else motion
        return motion, [s.settle(motion, touch, left) for s, touch in self._with(touches)]

    def _with(self, each: list[Any]) -> list[tuple[System, Any]]:
        return list(zip(self.systems, each, strict=True))


def _systems(model: Model, control: Control, now: State) -> list[System]:
    """Contact, cloth, vehicles, and then joints, which so have the last word in each pass."""
    systems: list[System] = [model.contact] if model.contact else []
    systems += [ClothSystem(model, control, now)] if model.cloths else []
    systems += [Vehicles(model, control)] if model.fleet else []
    if model.joints is None or model.topology.structure is None:
        return systems

    def gauge(motion: Motion, elapsed: Array) -> tuple[Array, Array]:
        seen = packing.as_seen(model, now._with({"time": now._tables["time"] + elapsed}), motion)
        return each_world(user_constraints, seen, model.params)

    joints = steered(model.joints, model.topology.structure, control)
    if model.topology.constraints:
        joints = replace(joints, couplings=joints.couplings._replace(gauge=gauge))
    return [*systems, Joints(joints, partial(light_efforts, model, control, now))]


def _driven(model: Model, state: State, control: Control) -> State:
    """The state with the velocities that kinematic and static bodies have during this step."""
    static = model.topology.moves("static")[:, None, None]
    fields = ("velocity", "angular_velocity") if static.any() else ()
    still = {field: jnp.where(static, 0.0, state._tables[field]) for field in fields}
    return with_velocities(state._with(still), control)


def _released(model: Model, old: State, new: State) -> State:
    """The new state, with the stored velocities of kinematic bodies as they were."""
    kinematic = model.topology.moves("kinematic")[:, None, None]
    kinematic[[entry.body for entry in model.topology.characters]] = False
    fields = ("velocity", "angular_velocity") if kinematic.any() else ()
    return new._with({f: jnp.where(kinematic, old._tables[f], new._tables[f]) for f in fields})


def _unless_diverged(topology: Topology, old: State, new: State) -> State:
    """Hold a world that has blown up at its last sound state, and flag it."""
    row, tables = FLAGS.index("diverged"), new._tables
    sound = old._tables["flags"][row] == 0
    of_bodies = jnp.concatenate([tables[field] for field in MOTION_FIELDS], axis=1)
    spins = [tables[f"{entry.name}.wheel_speed"] for entry in topology.vehicles]
    for numbers in (of_bodies, *spins, *(tables[n][0] for n in particle_names(topology.cloth))):
        sound &= (jnp.abs(numbers) < RUNAWAY).all((0, 1))
    state = select(sound, new, old)
    return state._with({"flags": state._tables["flags"].at[row].set(~sound)})
