"""The recordings of a fit, split into segments and stacked as `(segments, samples, ...)`."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from diffphys.fitting.markers import find_vertex_markers
from diffphys.fitting.predict import pad_and_stack
from diffphys.fitting.sensors import Marker, Sensors, sensor_shape
from diffphys.scene.errors import DiffphysError, located, suggestion
from diffphys.scene.fields import FLAGS
from diffphys.scene.schema import Numbers
from diffphys.scene.state import Params, State
from diffphys.scene.trajectory import Trajectory, check_single, whole_channels
from diffphys.simulation.observables import read

MIN_SCALE = {"position": 1e-3, "velocity": 0.05, "orientation": 0.5, "angular_velocity": 1.0}
MIN_SCALE |= {"positions": MIN_SCALE["position"], "velocities": MIN_SCALE["velocity"]}
"""The smallest scale of each field, in its own unit. It keeps a channel that hardly varies, and so
is all noise, from dominating the loss."""
MIN_WINDOW_ROWS = 4
"""A window must span at least this many rows."""


class ShootingSegment(NamedTuple):
    """A recording, or one window of it. Its channels are whole vectors, not single components."""

    recording: int
    data: Trajectory


def split_into_segments(
    state: State, params: Params, recordings: Sequence[Any], sensors: Sensors, window: float | None
) -> list[ShootingSegment]:
    """Check the recordings, and split them for multiple shooting if `window` is given.

    A recording's windows are about equally long, and each ends on the row with which the next
    begins.
    """
    shapes = {name: sensor_shape(sensor, state, params) for name, sensor in sensors}

    def shape(name: str) -> tuple[int, ...] | None:
        if name not in shapes and name not in ("time", *FLAGS):
            shapes[name] = state._shape(name) if name in state else read(state, params, name).shape
        return shapes.get(name)

    segments = []
    for number, recording in enumerate(recordings):
        with located(f"recording {number}"):
            check_single(recording, fewest=2)
            time = np.asarray(recording.time, float)
            whole = Trajectory(time, whole_channels(recording, shape), recording.controls)
            count = 1 if window is None else max(round(np.ptp(time) / window), 1)
            if count > 1 and count * (MIN_WINDOW_ROWS - 1) >= len(time):
                raise DiffphysError(
                    f"window is {window:g} s, but must span {MIN_WINDOW_ROWS} rows."
                )
        ends = np.unique(np.searchsorted(time, np.linspace(time[0], time[-1], count + 1)))
        segments += [ShootingSegment(number, whole[a : b + 1]) for a, b in pairwise(ends)]
    return segments


class Observations:
    """The channels to compare. Their scales come from the first `fitted` segments alone."""

    def __init__(
        self,
        segments: Sequence[ShootingSegment],
        fitted: int,
        observe: Sequence[str] | None,
        weights: Mapping[str, float] | None,
        sensors: Sensors,
    ) -> None:
        shapes = {
            name: rows.shape[1:]
            for _, data in segments[:fitted]
            for name, rows in data.channels.items()
            if np.isfinite(rows[1:]).any()
        }
        wanted = _check_channel_names("observe", shapes if observe is None else observe, shapes)
        if not wanted:
            raise DiffphysError("The recordings have no observations after their first rows.")
        whole = {name: _stack_channel(segments, name, shapes[name]) for name in wanted}
        self.vertices = find_vertex_markers(whole)
        self.rows = whole | {
            n: whole[n][:, :, markers.rows] for n, markers in self.vertices.items()
        }
        """For each channel, `(segments, samples, ...)`, with NaN for what was not observed."""
        marker_names = [name for name, sensor in sensors if isinstance(sensor, Marker)]
        self.scales = {
            name: _channel_scale(".position" if name in marker_names else name, rows[:fitted])
            for name, rows in self.rows.items()
        }
        if weights is not None and not isinstance(weights, Mapping):
            raise DiffphysError(f"weights is {weights!r}, but must map channels to numbers.")
        given = dict.fromkeys(wanted, 1.0) | dict(weights or {})
        _check_channel_names("weights", given, wanted)
        self.sample_count = int(
            sum(observed_mask(rows[:fitted]).sum() for rows in self.rows.values())
        )
        self.scalar_count = int(
            sum(np.isfinite(rows[:fitted]).sum() for rows in self.rows.values())
        )
        self.weights = {
            name: float(Numbers(positive=True).check(f'the weight of "{name}"', weight))
            / self.sample_count
            for name, weight in given.items()
        }
        """For each channel, the weight of one sample's loss in the total loss."""

    @property
    def normalization(self) -> dict[str, tuple[float, float]]:
        return {name: (scale, self.weights[name]) for name, scale in self.scales.items()}


def observed_mask(rows: np.ndarray) -> np.ndarray:
    """`(segments, samples)`: whether any component of a channel was observed."""
    return np.isfinite(rows).reshape(*rows.shape[:2], -1).any(2)


def _check_channel_names(option: str, given: Any, known: Any) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if name not in known:
            raise DiffphysError(
                f'{option} has "{name}", but no such channel is there to compare. '
                f"{suggestion(name, known)}"
            )
    return names


def _stack_channel(
    segments: Sequence[ShootingSegment], name: str, shape: tuple[int, ...]
) -> np.ndarray:
    each = [data.channels.get(name, np.full((len(data), *shape), np.nan)) for _, data in segments]
    return pad_and_stack(each, np.nan)


def _channel_scale(name: str, observed: np.ndarray) -> float:
    """How much a channel varies within a recording, as a root mean square."""
    rows = np.ma.masked_invalid(observed.reshape(*observed.shape[:2], -1))
    if name.endswith(".orientation"):
        # The mean of the outer products has 1 as its largest eigenvalue if nothing rotates.
        outer = (rows[..., None] * rows[..., None, :]).mean(1)
        largest = np.linalg.eigvalsh(outer[~np.ma.getmaskarray(outer).any((1, 2))].filled())[:, -1]
        spread = 2 * np.sqrt(max(1 - largest.mean(), 0.0))
    else:
        spread = np.sqrt(((rows - rows.mean(1, keepdims=True)) ** 2).sum(-1).mean())
    return float(max(spread, MIN_SCALE.get(name.rpartition(".")[2], 1e-3 * abs(rows).max() + 1e-9)))
