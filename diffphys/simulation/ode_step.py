"""A step by one of the classic ODE integrators, which handle forces but no constraints."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from diffphys.backend.operations import remat
from diffphys.math.vectors import Vec3
from diffphys.rigid import integrators
from diffphys.rigid.bodies import Motion, SpatialVector
from diffphys.rigid.integrators import MotionRate, RateHistory
from diffphys.rigid.model import Model
from diffphys.rigid.stages import Memories, Stages
from diffphys.rigid.system import HISTORY_KEYS
from diffphys.scene.controls import Control
from diffphys.scene.state import State


def integrate(model: Model, state: State, control: Control, motion: Motion) -> State:
    """The `Integrator` for every method but Verlet."""
    name, substeps, h = model.topology.integrator, model.topology.substeps, model.topology.h
    stages = Stages.of(model, state, control, motion)

    @remat
    def substep(
        carry: tuple[Motion, Memories, RateHistory | None], number: Array
    ) -> tuple[Any, None]:
        start, memories, history = carry

        def forces(motion: Motion, elapsed: ArrayLike) -> tuple[SpatialVector, Memories]:
            now = stages.after(number + elapsed)
            data = now.at_pose(motion, memories)
            ended = now.end_substep(motion, data, jnp.ones_like(motion.position.x))
            return now.acceleration(motion, data)[0], now.carried(ended)

        if method := integrators.EULER_METHODS.get(name):
            return (*method(model.bodies, start, forces, h), None), None
        return integrators.runge_kutta(
            name, model.bodies, start, forces, h, memories, history
        ), None

    first = motion, stages.unpack(motion), _unpack_history(state)
    numbers = jnp.arange(substeps, dtype=motion.position.x.dtype)
    (motion, memories, history), _ = jax.lax.scan(substep, first, numbers)
    state = stages.pack(motion, memories)
    if history:
        rates = jnp.stack(jax.tree.leaves(history.rate))
        state = state._with(dict(zip(HISTORY_KEYS, (rates, history.known), strict=True)))
    return state


def _unpack_history(state: State) -> RateHistory | None:
    if HISTORY_KEYS[0] not in state._tables:
        return None
    rates, known = (state._tables[key] for key in HISTORY_KEYS)
    vectors = [Vec3(rate) for rate in rates]
    return RateHistory(MotionRate(SpatialVector(*vectors[:2]), SpatialVector(*vectors[2:])), known)
