"""How far the model is from the recordings, for many candidates at once."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys import rotations
from diffphys.core.errors import DiffphysError, located, suggestion
from diffphys.core.named import split_name
from diffphys.fitting.free import Space
from diffphys.fitting.markers import find_markers
from diffphys.fitting.predict import Schedule, make_schedule, padded, sample
from diffphys.fitting.starts import Start, estimate_start
from diffphys.simulation.cloth.storage import is_of_vertices
from diffphys.simulation.readouts import read
from diffphys.simulation.state import Params, State
from diffphys.simulation.topology import FLAGS
from diffphys.simulation.trajectory import Trajectory, check_single, whole_channels

KNEE = 0.05
"""The loss is quadratic in errors below this fraction of a channel's scale, and linear above."""
LEAST_SCALE = {"position": 1e-3, "velocity": 0.05, "orientation": 0.5, "angular_velocity": 1.0}
LEAST_SCALE |= {"positions": LEAST_SCALE["position"], "velocities": LEAST_SCALE["velocity"]}
"""Keeps a channel that hardly varies, and so is all noise, from ruling the loss."""


class Data(NamedTuple):
    """The arrays of a fit. Each has recordings first, and samples next if it has any."""

    schedule: Schedule
    observed: dict[str, Array]
    """With NaN for what was not observed."""
    progress: Array
    """How far through its recording each sample is, from 0 to 1."""
    starts: dict[str, Array]


class Comparison(NamedTuple):
    """The model against the data, for each recording and sample."""

    model: dict[str, Array]
    errors: dict[str, Array]
    """With one more axis, for the components."""
    losses: Array
    """They sum to the whole loss."""
    diverged: Array
    overflow: Array


class Objective:
    def __init__(
        self,
        state: State,
        params: Params,
        recordings: Sequence[Trajectory],
        space: Space,
        observe: Sequence[str] | None,
    ) -> None:
        self.state, self.params, self.space = state, params, space
        times, channels = [], []
        for number, recording in enumerate(recordings):
            with located(f"recording {number}"):
                check_single(recording, fewest=2)
                times.append(np.asarray(recording.time, float))
                channels.append(_whole_channels(state, params, recording))
        observed = _observed(channels, observe)
        self.markers = find_markers(observed)
        observed |= {name: observed[name][:, :, own.rows] for name, own in self.markers.items()}
        self.scales = {name: _scale(name, rows) for name, rows in observed.items()}
        self.count = int(sum(_seen(rows).sum() for rows in observed.values()))

        told = zip(times, channels, (recording.controls for recording in recordings), strict=True)
        starts = _stacked(state, [estimate_start(state, *each) for each in told])
        self.doubts = {name: start.doubt for name, start in starts.items() if start.doubt.any()}
        """For the parts of the starts that are to be fitted, the scale of their error."""
        values = {name: start.value for name, start in starts.items()}
        values["time"] = np.array([time[0] for time in times])
        progress = padded([(time - time[0]) / (time[-1] - time[0]) for time in times], np.inf)
        self.steps, schedule = make_schedule(recordings, params)
        self.data = Data(schedule, *jax.tree.map(jnp.asarray, (observed, progress, values)))

    def compare(self, data: Data, points: Array, shifts: dict[str, Array]) -> Comparison:
        """With a point of the free space for each recording."""
        vary = data.starts | {name: data.starts[name] + shift for name, shift in shifts.items()}
        vary = _overlaid(vary, self.space.in_scene(points))
        each = (
            self.markers[name].names if name in self.markers else [name] for name in data.observed
        )
        names = tuple(chain.from_iterable(each))
        found, flags = sample(self.state, self.params, vary, data.schedule, self.steps, names)
        found |= {name: own.stacked(found) for name, own in self.markers.items()}
        model = {name: found[name] for name in data.observed}
        errors = {name: _error(name, model[name], rows) for name, rows in data.observed.items()}
        ratios = jnp.stack([(e**2).sum(-1) / self.scales[name] ** 2 for name, e in errors.items()])
        # sqrt(ratio + KNEE^2) - KNEE, in a form that does not cancel for small errors
        losses = (ratios / (jnp.sqrt(ratios + KNEE**2) + KNEE)).sum(0) / self.count
        return Comparison(model, errors, losses, **flags)

    def compare_many(self, data: Data, points: Array) -> tuple[dict[str, Array], Array]:
        """The errors and losses, with candidates first. The loss is infinite once one diverges."""
        count, recordings = len(points), len(data.progress)
        tiled = jax.tree.map(lambda leaf: jnp.tile(leaf, (count, *[1] * (leaf.ndim - 1))), data)
        _, errors, losses, diverged, _ = self.compare(tiled, jnp.repeat(points, recordings, 0), {})
        found = errors, jnp.where(diverged | jnp.isnan(losses), jnp.inf, losses)
        return jax.tree.map(lambda leaf: leaf.reshape(count, recordings, *leaf.shape[1:]), found)

    def mean_errors(self, comparison: Comparison) -> dict[str, float]:
        """The mean distance of each channel from its observations, in its own unit."""
        means = {}
        for name, observed in self.data.observed.items():
            distance = np.linalg.norm(np.asarray(comparison.errors[name])[_seen(observed)], axis=-1)
            if is_of_vertices(name):
                each = np.linalg.norm(np.reshape(comparison.errors[name], observed.shape), axis=-1)
                distance = each[np.isfinite(observed).any(-1)]
            if name.endswith(".orientation"):
                distance = 2 * np.arcsin(np.minimum(distance / 2, 1))
            means[name] = float(distance.mean())
        return means

    def channels(self, model: dict[str, np.ndarray], number: int, count: int) -> dict[str, Any]:
        """The first samples of a comparison's model for one recording, as whole channels."""
        own = {name: rows[number, :count] for name, rows in model.items()}
        return own | {name: markers.whole(own[name]) for name, markers in self.markers.items()}


def _overlaid(starts: dict[str, Array], free: dict[str, Array]) -> dict[str, Array]:
    """The starts with the free values, which win where both set a part of the state."""
    merged = dict(starts)
    for name, rows in free.items():
        base, index = split_name(name)
        merged |= {base: merged[base].at[:, *index].set(rows)} if base in starts else {name: rows}
    return merged


def _error(name: str, model: Array, observed: Array) -> Array:
    """For orientations, a vector of length 2 sin(angle / 2), whichever sign a quaternion has."""
    known = jnp.isfinite(observed)
    if name.endswith(".orientation"):
        whole = known.all(-1, keepdims=True)
        turn = rotations.multiply(rotations.inverse(jnp.where(whole, observed, 0.0)), model)
        return 2 * turn[..., 1:]
    error = jnp.where(known, model - jnp.where(known, observed, 0.0), 0.0)
    return error.reshape(*error.shape[:2], -1)


def _seen(observed: Array | np.ndarray) -> np.ndarray:
    return np.isfinite(np.asarray(observed)).reshape(*observed.shape[:2], -1).any(2)


def _whole_channels(state: State, params: Params, recording: Trajectory) -> dict[str, np.ndarray]:
    def shape(name: str) -> tuple[int, ...] | None:
        if name in ("time", *FLAGS):
            return None
        return state._shape(name) if name in state else read(state, params, name).shape

    return whole_channels(recording, shape)


def _observed(
    channels: list[dict[str, np.ndarray]], observe: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """The channels to compare, for all recordings."""
    shapes = {
        n: rows.shape[1:]
        for each in channels
        for n, rows in each.items()
        if np.isfinite(rows[1:]).any()
    }
    wanted = list(shapes) if observe is None else [observe] if isinstance(observe, str) else observe
    for name in wanted:
        if name not in shapes:
            raise DiffphysError(
                f'observe has "{name}", but no recording has. {suggestion(name, shapes)}'
            )
    if not wanted:
        raise DiffphysError("The recordings have no observations after their first rows.")
    lengths = [max(map(len, each.values()), default=0) for each in channels]
    return {
        name: padded(
            [
                each.get(name, np.full((n, *shapes[name]), np.nan))
                for each, n in zip(channels, lengths, strict=True)
            ],
            np.nan,
        )
        for name in wanted
    }


def _scale(name: str, observed: np.ndarray) -> float:
    """How much a channel varies within a recording, as a root mean square."""
    rows = np.ma.masked_invalid(observed.reshape(*observed.shape[:2], -1))
    if name.endswith(".orientation"):
        # The mean of the outer products has 1 as its largest eigenvalue if nothing turns.
        outer = (rows[..., None] * rows[..., None, :]).mean(1)
        steady = np.linalg.eigvalsh(outer[~np.ma.getmaskarray(outer).any((1, 2))].filled())[:, -1]
        spread = 2 * np.sqrt(max(1 - steady.mean(), 0.0))
    else:
        spread = np.sqrt(((rows - rows.mean(1, keepdims=True)) ** 2).sum(-1).mean())
    return float(
        max(spread, LEAST_SCALE.get(name.rpartition(".")[2], 1e-3 * abs(rows).max() + 1e-9))
    )


def _stacked(state: State, starts: list[dict[str, Start]]) -> dict[str, Start]:
    stacked = {}
    for name in sorted({name for each in starts for name in each}):
        default = Start(np.asarray(state[name], float), np.zeros(state._shape(name)))
        stacked[name] = Start(
            *map(np.stack, zip(*(each.get(name, default) for each in starts), strict=True))
        )
    return stacked
