"""Batches: states and params with worlds on the first axis of every leaf."""

from collections.abc import Mapping
from typing import Any

import jax
from jax import Array

from diffphys.core.errors import DiffphysError, UnknownNameError, suggestion
from diffphys.core.named import Named, split_name
from diffphys.simulation.controls import as_arrays
from diffphys.simulation.reset import reset
from diffphys.simulation.state import Params, State, check_together
from diffphys.simulation.vehicle.starting import moves_wheels
from diffphys.simulation.worlds import NamedT, count_worlds, lifted, spread


def batch(state: State, params: Params, vary: Mapping[str, Any]) -> tuple[State, Params]:
    """Many worlds that differ in the values of `vary`, which has one row for each world."""
    check_together(state, params)
    state, params = varied(state, params, as_vary(params, vary))
    return spread((state, params), count_worlds(state=state, params=params))


def as_vary(params: Params, vary: Mapping[str, Any] | None) -> dict[str, Array]:
    return as_arrays(dict(params._unbundled({} if vary is None else vary)), "vary")


def varied(
    state: State, params: Params, vary: dict[str, Array], follow: bool = False
) -> tuple[State, Params]:
    """State and params with a world axis, of size 1 in the tables that `vary` leaves alone.

    If `vary` has a joint's position or rate, or with `follow`, jointed bodies move as in `reset`.
    So do the wheels of a vehicle whose velocity it has.
    """
    for name, rows in vary.items():
        _check_rows(state, params, name, rows)
    state, params = lifted(state), lifted(params)
    worlds = count_worlds(state=state, params=params, **vary)

    def own(named: Named) -> dict[str, Array]:
        return spread({name: rows for name, rows in vary.items() if name in named}, worlds)

    def apply(named: NamedT) -> NamedT:
        keys = {named._find(name)[0].key for name in own(named)}
        keys |= {"steps"} if "time" in own(named) else set()
        widened = named._with(spread({key: named._tables[key] for key in keys}, worlds))
        return widened.replace(own(named))

    params, joints = apply(params), state._static.coordinates
    jointed = joints and (follow or any(split_name(name)[0] in joints for name in vary))
    if jointed or moves_wheels(params._static, vary):
        return reset(*spread((state, params), worlds), own(state)), params
    return apply(state), params


def _check_rows(state: State, params: Params, name: str, rows: jax.Array) -> None:
    base = split_name(name)[0]
    if name not in state and name not in params and base not in dict(params._layout.absent):
        if base in params._static.controls:
            raise DiffphysError(f'"{name}" is a control. Vary it in rollout_batch or step.')
        known = [*state.names(), *params.names(), *params._static.controls]
        raise UnknownNameError(f'vary has "{name}", which is unknown. {suggestion(base, known)}')
    shape = (state if name in state else params)._shape(name)
    if rows.ndim == 0 or rows.shape[1:] != shape:
        wanted = ", ".join(["worlds", *map(str, shape)])
        raise DiffphysError(f'vary gives "{name}" the shape {rows.shape}, but needs ({wanted}).')
