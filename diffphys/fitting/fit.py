"""Fitting the values of a scene to recordings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from diffphys.core.errors import DiffphysError
from diffphys.core.records import Count
from diffphys.fitting.descent import descend
from diffphys.fitting.free import Free, Space
from diffphys.fitting.objective import Objective
from diffphys.fitting.predict import check_one_world
from diffphys.fitting.progress import stage
from diffphys.fitting.search import search
from diffphys.simulation.cloth.substeps import warn_if_unresolved
from diffphys.simulation.contact.overflow import warn_if_overflowed
from diffphys.simulation.reset import reset
from diffphys.simulation.state import Params, State
from diffphys.simulation.trajectory import Trajectory


@dataclass(frozen=True)
class FitResult:
    """What `fit` found."""

    values: dict[str, Any]
    """The fitted number, or list of numbers, for each key of `free`."""
    errors: dict[str, float]
    """For each observed channel, the model's mean distance from the data, in its own unit."""
    loss: float
    params: Params = field(repr=False)
    """The scene's params, with the fitted values."""
    states: list[State] = field(repr=False)
    """The start of each recording."""
    predictions: list[Trajectory] = field(repr=False)
    """The model's values of the observed channels, at the times of each recording."""
    losses: list[float] = field(repr=False)
    """The loss at each iteration of the descent."""


def fit(
    state: State,
    params: Params,
    recordings: Trajectory | Iterable[Trajectory],
    free: Mapping[str, tuple[float, float] | Free],
    *,
    observe: Sequence[str] | None = None,
    starts: int | None = None,
    optimizer: Any = None,
    iterations: int = 200,
    seed: int = 0,
    progress: bool = True,
) -> FitResult:
    """Find the values within bounds that best explain all recordings.

    Each recording starts from its own first row. Velocities that were not measured are estimated
    along with the values, and what a recording does not tell of comes from `state`.

    Args:
        free: bounds by name, as `(low, high)` or `Free`.
        observe: the channels to compare. By default, all.
        starts: the candidates in each round of the search: by default 256, or down to 64 for many
            recordings. With 1 there is no search, and the descent starts from `params`.
        optimizer: any optax optimiser. By default, Adam with a rate that falls to zero.
        iterations: the steps of the descent.
        seed: of the search. The same seed gives the same result.
        progress: whether to show progress on standard error.
    """
    check_one_world(state, params)
    several = isinstance(recordings, Iterable) and not isinstance(recordings, Trajectory | str)
    listed: list[Any] = list(recordings) if several else [recordings]
    if not listed:
        raise DiffphysError("There are no recordings to fit. Give at least one.")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise DiffphysError(f"optimizer is {optimizer!r}, but must be like optax.adam(0.1).")
    starts = Count().check(
        "starts", min(max(4096 // len(listed), 64), 256) if starts is None else starts
    )
    iterations, seed = (
        Count(low=0).check("iterations", iterations),
        Count(low=0).check("seed", seed),
    )

    space = Space(state, params, free)
    objective = Objective(reset(state, params), params, listed, space, observe)
    with stage("Searching ", progress and starts > 1) as report:
        valley = search(objective, starts, seed, report)
    with stage("Descending", progress) as report:
        point, shifts, comparison, losses = descend(
            objective, valley, optimizer, iterations, report
        )

    warn_if_overflowed(comparison.overflow, params)
    fitted = space.in_scene(point)
    shared = {name: value for name, value in fitted.items() if name in state}
    own = {
        name: np.asarray(rows + shifts.get(name, 0.0))
        for name, rows in objective.data.starts.items()
    }
    params = params.replace({name: fitted[name] for name in fitted.keys() - shared.keys()})
    warn_if_unresolved(params)
    start = jax.jit(lambda values: reset(state, params, values | shared))
    model = jax.device_get(comparison.model)
    return FitResult(
        values={key: plain(value) for key, value in space.values(point).items()},
        errors=objective.mean_errors(comparison),
        loss=float(np.nanmin(losses)),
        params=params,
        states=[start({name: rows[i] for name, rows in own.items()}) for i in range(len(listed))],
        predictions=[
            Trajectory(data.time, objective.channels(model, i, len(data)), data.controls)
            for i, data in enumerate(listed)
        ],
        losses=losses,
    )


def plain(value: Any) -> Any:
    """An array as Python floats, each with the fewest digits that still identify it."""
    return np.asarray(value).astype(str).astype(float).tolist()
