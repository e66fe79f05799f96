"""The default integrator: velocity Verlet with constraints (RATTLE; Andersen 1983)."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import remat
from diffphys.rigid.bodies import Motion, SpatialVector, kick
from diffphys.rigid.energy_balance import Ledger
from diffphys.rigid.model import Model
from diffphys.rigid.solver.residual import record_residual
from diffphys.rigid.stage import BodySweep
from diffphys.rigid.stages import Memories, Solved, Stages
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
    ledger: Ledger | None


def first_half(stages: Stages, solved: Solved, ledger: Ledger | None) -> VerletCarry:
    """Go from the start of a substep to its new pose: impacts, half kick, position pass, drift."""
    start, data = solved.motion, stages.begin_substep(solved.motion, solved.data)
    motion, data, time_fraction, of_impact, coasting_work = stages.resolve_impacts(start, data)
    before, balance = motion.velocity, stages.balance
    acceleration, data = stages.acceleration(motion, data)
    change = _half_kick(stages, acceleration, time_fraction)
    ledger = balance.supplied(ledger, change, coasting_work)
    motion, data, of_pass = stages.position_pass(kick(motion, change), data, time_fraction)
    motion, data = balance.before_drift(ledger, before, motion, data)
    data, changes = stages.advance(_sweep(start, before, motion, time_fraction), data)
    for change in changes:
        motion, ledger = kick(motion, change), balance.supplied(ledger, change)
    velocity_gain = motion.velocity.plus(before, -1.0)
    safe = stages.safe_drift(motion, data, time_fraction)
    motion = stages.drift(motion, data, time_fraction * safe)
    ledger = ledger and ledger._replace(drifted=safe)
    residual = jnp.maximum(solved.residual, jnp.maximum(of_impact, of_pass))
    return VerletCarry(motion, stages.carried(data), velocity_gain, time_fraction, residual, ledger)


def second_half(stages: Stages, carry: VerletCarry) -> tuple[Solved, Ledger | None]:
    """Finish the substep at the new pose: half kick, velocity pass, and energy balance."""
    motion, memories, velocity_gain, time_fraction, so_far, ledger = carry
    data, before = stages.at_pose(motion, memories), motion.velocity.plus(velocity_gain, -1.0)
    predicted = kick(motion, velocity_gain)  # dampers and drag need the final velocity
    acceleration, data = stages.acceleration(predicted, data)
    change = _half_kick(stages, acceleration, time_fraction)
    ledger, ran = stages.balance.supplied(ledger, change), (time_fraction > 0).any(0)
    motion, data, residual = stages.velocity_pass(kick(motion, change), data, time_fraction)
    data = stages.end_substep(motion, data, time_fraction)
    motion, data, ledger = stages.balance.end_substep(ledger, before, motion, data, ran)
    return Solved(motion, data, jnp.maximum(so_far, residual)), ledger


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
        solved, ledger = second_half(now, carry)
        motion, data, residual = solved

        def last() -> VerletCarry:
            memories = now.carried(data)
            return carry._replace(
                motion=motion, memories=memories, residual=residual, ledger=ledger
            )

        return jax.lax.cond(number < substeps, partial(first_half, now, solved, ledger), last), None

    zero, ledger = jnp.zeros_like(motion.position.x), stages.balance.unpack(state, motion)
    start = VerletCarry(motion, stages.unpack(motion), motion.velocity, zero, zero.sum(0), ledger)
    end, _ = jax.lax.scan(at_pose, start, jnp.arange(substeps + 1, dtype=motion.position.x.dtype))
    state = stages.balance.pack(stages.pack(end.motion, end.memories), end.ledger)
    return record_residual(state, end.residual)


def _half_kick(stages: Stages, acceleration: SpatialVector, time_fraction: Array) -> SpatialVector:
    return acceleration.times(stages.model.topology.h * time_fraction / 2)


def _sweep(
    start: Motion, after_impact: SpatialVector, motion: Motion, time_fraction: Array
) -> BodySweep:
    mean = start.velocity.times(1 - time_fraction).plus(motion.velocity, time_fraction)
    return BodySweep(start, mean, motion.velocity.plus(after_impact, -1.0))
