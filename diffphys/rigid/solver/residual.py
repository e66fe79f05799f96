"""The record of the solver's residual in the state, and its readouts."""

import jax.numpy as jnp
from jax import Array

from diffphys.rigid.observables import Readout
from diffphys.rigid.solver.newton import tolerance
from diffphys.scene.named_pytree import Table
from diffphys.scene.state import State

TABLE = Table("solver_residual", (2,), cleared=True, added=True)
"""The largest residual of the last step, and 1 if any solve since `reset` has not converged."""


def record_residual(state: State, residual: Array) -> State:
    if TABLE.key not in state._tables:
        return state
    flag = jnp.where(residual <= tolerance(residual.dtype), state._tables[TABLE.key][1], 1.0)
    return state._with({TABLE.key: jnp.stack([residual, flag])})


def residual_readouts() -> dict[str, Readout]:
    def rows(_: object, __: object, state: State) -> Array:
        return state._tables[TABLE.key]

    return {"solver_residual": Readout(rows, (0,)), "unconverged": Readout(rows, (1,))}
