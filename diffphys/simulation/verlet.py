"""The default integrator: velocity Verlet with constraints (RATTLE; Andersen 1983)."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import remat
from diffphys.rigid.bodies import Motion, SpatialVector, kick
from diffphys.rigid.model import Model
from diffphys.rigid.solver.residual import record_residual
from diffphys.rigid.stage import BodySweep
from diffphys.rigid.stages import Memories, Solved, Stages, memories_of
from diffphys.scene.controls import Control
from diffphys.scene.state import State


class VerletCarry(NamedTuple):
    """What the loop carries from one pose to the next."""

    motion: Motion
    memories: Memories
    velocity_gain: SpatialVector
    """The velocity that the first half of the substep added."""
    time_fraction: Array
    """The fraction of the substep that each body had left after any impact."""
    residual: Array
    """The solver's largest residual so far."""


def first_half(stages: Stages, solved: Solved) -> VerletCarry:
    """Go from the start of a substep to its new pose: impacts, half kick, position pass, drift."""
    start, data = solved.motion, stages.begin_substep(solved.motion, solved.data)
    (motion, data, of_impact), time_fraction = stages.resolve_impacts(start, data)
    before = motion.velocity
    acceleration, data = stages.acceleration(motion, data)
    motion = _half_kick(stages, motion, acceleration, time_fraction)
    motion, data, of_pass = stages.position_pass(motion, data, time_fraction)
    motion, data = stages.advance(_sweep(start, before, motion, time_fraction), motion, data)
    velocity_gain = motion.velocity.plus(before, -1.0)
    motion = stages.drift(motion, data, time_fraction)
    residual = jnp.maximum(solved.residual, jnp.maximum(of_impact, of_pass))
    return VerletCarry(motion, memories_of(data), velocity_gain, time_fraction, residual)


def second_half(stages: Stages, carry: VerletCarry) -> Solved:
    """Finish the substep at the new pose: half kick, and velocity pass."""
    motion, memories, velocity_gain, time_fraction, so_far = carry
    data = stages.at_pose(motion, memories)
    predicted = kick(motion, velocity_gain)  # dampers and drag need the final velocity
    acceleration, data = stages.acceleration(predicted, data)
    motion = _half_kick(stages, motion, acceleration, time_fraction)
    motion, data, residual = stages.velocity_pass(motion, data, time_fraction)
    data = stages.end_substep(motion, data, time_fraction)
    return Solved(motion, data, jnp.maximum(so_far, residual))


def integrate(model: Model, state: State, control: Control, motion: Motion) -> State:
    """The `Integrator` for Verlet.

    The loop runs over poses, and a step has one more pose than it has substeps. Each iteration ends
    one substep and begins the next. Both then share the collision detection, and the compiled
    program holds one copy of it. The substep that ends at the first pose has zero length.
    """
    stages, substeps = Stages.of(model, state, control, motion), model.topology.substeps

    @remat
    def at_pose(carry: VerletCarry, number: Array) -> tuple[VerletCarry, None]:
        now = stages.after(number)
        solved = second_half(now, carry)
        last = carry._replace(
            motion=solved.motion, memories=memories_of(solved.data), residual=solved.residual
        )
        return jax.lax.cond(number < substeps, partial(first_half, now, solved), lambda: last), None

    zero = jnp.zeros_like(motion.position.x)
    start = VerletCarry(motion, stages.unpack(motion), motion.velocity, zero, zero.sum(0))
    end, _ = jax.lax.scan(at_pose, start, jnp.arange(substeps + 1, dtype=motion.position.x.dtype))
    return record_residual(stages.pack(end.motion, end.memories), end.residual)


def _half_kick(
    stages: Stages, motion: Motion, acceleration: SpatialVector, time_fraction: Array
) -> Motion:
    return kick(motion, acceleration, stages.model.topology.h * time_fraction / 2)


def _sweep(
    start: Motion, after_impact: SpatialVector, motion: Motion, time_fraction: Array
) -> BodySweep:
    mean = start.velocity.times(1 - time_fraction).plus(motion.velocity, time_fraction)
    return BodySweep(start, mean, motion.velocity.plus(after_impact, -1.0))
