"""Fits a robot to its logged efforts by inverse dynamics, which needs no simulation.

The joints' positions are low-pass filtered and differenced, and give the model's efforts. Those and
the logged ones then pass through the same lower filter, and are decimated (Gautier, Janot and
Vandanjon 2013).
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from diffphys.fitting.comparison import Comparison, compare_channels
from diffphys.fitting.objective import Objective
from diffphys.fitting.observations import Observations, ShootingSegment
from diffphys.fitting.parameter_space import ParameterSpace
from diffphys.robotics.joint_space import JointSpace
from diffphys.scene.errors import DiffphysError, located, quoted
from diffphys.scene.named_pytree import split_name
from diffphys.scene.state import Params, State
from diffphys.scene.trajectory import Trajectory, check_single

DEFAULT_CUTOFF, MAX_CUTOFF = 20.0, 0.2
"""The default cutoff in Hz, and the highest as a fraction of the recording's rate."""
POSITION_CUTOFF, MODEL_RATE, DECIMATION = 2.5, 10.0, 4
"""The positions' cutoff and the rate at which the model is evaluated, as multiples of the efforts'
cutoff, and the factor by which the filtered efforts are thinned."""
TAPS, ROWS = 21, 32
"""The length of the efforts' filter, and the decimated rows in each segment."""
SEGMENT_LENGTH = (ROWS - 1) * DECIMATION + TAPS


class EffortModel(NamedTuple):
    """The static arguments of a comparison of efforts."""

    loss: str

    def compare(self, data: Any, unknowns: Any) -> Comparison:
        params, states, accelerations, observed, normalization = data
        space = JointSpace(params)

        def efforts(values: dict[str, Any], states: State, accelerations: Any) -> Any:
            return space.inverse_dynamics(states, params.replace(values), accelerations)

        model = _decimate(jax.vmap(efforts)(unknowns[1], states, accelerations))
        channels = {name: model[..., space.effort_names.index(name)] for name in observed}
        none = jnp.zeros(model.shape[:2], bool)
        return compare_channels(self.loss, channels, observed, normalization, none, none)


class InverseDynamicsObjective(Objective):
    """The loss of the filtered efforts. It has no shifts."""

    def __init__(
        self,
        scene: tuple[State, Params],
        space: ParameterSpace,
        recordings: Sequence[Any],
        training: int,
        observe: Sequence[str] | None,
        weights: Mapping[str, float] | None,
        loss: str,
        cutoff: float | None,
    ) -> None:
        joints = JointSpace(scene[1])
        _check_robot(*scene, joints, space)
        segments, motions = [], []
        for number, recording in enumerate(recordings):
            with located(f"recording {number}"):
                for data, motion in _pieces(joints, recording, cutoff):
                    segments.append(ShootingSegment(number, data))
                    motions.append(motion)
        fitted = sum(segment.recording < training for segment in segments)
        logged = [n for n in joints.effort_names if any(n in own.data for own in segments[:fitted])]
        observe = logged if observe is None else observe
        observations = Observations(segments, fitted, observe, weights, ())
        if others := observations.rows.keys() - set(logged):
            raise DiffphysError(f"Inverse dynamics compares efforts, and not {quoted(others)}.")
        super().__init__(scene, space, segments, fitted, observations, (), loss)
        positions, velocities, self.accelerations = np.stack(motions, 1)
        place = jax.jit(jax.vmap(jax.vmap(lambda *own: joints.set(scene[0], *own))))
        self.states = jax.device_get(place(positions, velocities))
        self.model = EffortModel(loss)

    def data(self, segments: np.ndarray) -> Any:
        rows = {name: own[:, :ROWS] for name, own in self.observations.rows.items()}
        own = jax.tree.map(lambda leaf: leaf[segments], (self.states, self.accelerations, rows))
        return self.scene[1], *own, self.observations.normalization

    def predictions(self, comparison: Comparison, recordings: Sequence[Any]) -> list[Trajectory]:
        """The model's filtered efforts. They are NaN at the ends, which the filter drops."""
        paths = []
        for number, recording in enumerate(recordings):
            own = [i for i, segment in enumerate(self.segments) if segment.recording == number]
            time, rows = np.unique([self.segments[i].data.time for i in own], return_index=True)
            channels = {
                name: np.interp(recording.time, time, model[own].ravel()[rows], np.nan, np.nan)
                for name, model in comparison.model.items()
            }
            paths.append(Trajectory(recording.time, channels))
        return paths


def _check_robot(state: State, params: Params, joints: JointSpace, space: ParameterSpace) -> None:
    if not joints.position_names or any(state._shape(name) for name in joints.position_names):
        raise DiffphysError(
            "Inverse dynamics needs a robot of hinges and sliders on a fixed base, and no other "
            'body that moves. Use method="simulation".'
        )
    fields = {f for system in params._static.systems for f in system.start_dependent_fields()}
    for name in [*space.targets, *space.each]:
        if name in state or split_name(name)[0].rpartition(".")[2] in fields:
            raise DiffphysError(f'Inverse dynamics cannot fit "{name}". Use method="simulation".')


def _pieces(
    joints: JointSpace, recording: Any, cutoff: float | None
) -> list[tuple[Trajectory, np.ndarray]]:
    """Each segment's decimated rows, and its positions, rates and accelerations before decimation.

    The last segment overlaps the one before it, so that all are equally long.
    """
    check_single(recording, fewest=2)
    if missing := [name for name in joints.position_names if name not in recording.channels]:
        raise DiffphysError(f"inverse dynamics needs the channels {quoted(missing)}.")
    efforts = [name for name in joints.effort_names if name in recording]
    if not efforts:
        raise DiffphysError(f"it has none of the controls {quoted(joints.effort_names)}.")
    time = np.asarray(recording.time, float)
    rate = (len(time) - 1) / np.ptp(time)
    cutoff = min(DEFAULT_CUTOFF, MAX_CUTOFF * rate) if cutoff is None else cutoff
    if cutoff > 1.001 * MAX_CUTOFF * rate:
        raise DiffphysError(
            f"cutoff is {cutoff:g} Hz, but must be at most {MAX_CUTOFF * rate:.3g}, for a "
            f"recording at {rate:.4g} Hz."
        )
    grid = np.arange(time[0], time[-1], 1 / (MODEL_RATE * cutoff))
    if len(grid) < SEGMENT_LENGTH:
        raise DiffphysError(
            f"it lasts {np.ptp(time):g} s, but a cutoff of {cutoff:g} Hz needs "
            f"{SEGMENT_LENGTH / (MODEL_RATE * cutoff):g} s. Raise the cutoff, or record for longer."
        )
    positions = _smoothed(recording, joints.position_names, POSITION_CUTOFF * cutoff / rate)
    motion = np.stack([positions(grid, order) for order in range(3)])
    logged = _smoothed(recording, efforts, POSITION_CUTOFF * cutoff / rate)(grid)
    names = [*joints.position_names, *joints.velocity_names, *efforts]
    columns = np.hstack([*motion[:2], logged])
    last = len(grid) - SEGMENT_LENGTH
    pieces = []
    for first in [*range(0, last, ROWS * DECIMATION), last]:
        rows = slice(first, first + SEGMENT_LENGTH)
        channels = dict(zip(names, _decimate(columns[rows]).T, strict=True))
        pieces.append((Trajectory(_decimate(grid[rows, None])[:, 0], channels), motion[:, rows]))
    return pieces


def _smoothed(recording: Trajectory, names: Sequence[str], cutoff: float) -> Any:
    """A cubic spline through the filtered series. `cutoff` is a fraction of the recording's rate.

    Uneven times and missing samples are interpolated first.
    """
    from scipy.interpolate import CubicSpline  # slow to import
    from scipy.signal import butter, sosfiltfilt

    time = np.asarray(recording.time, float)
    even, columns = np.linspace(time[0], time[-1], len(time)), []
    for name in names:
        series = np.asarray(recording[name], float)
        known = np.flatnonzero(np.isfinite(series[: len(time)]))
        if len(known) < len(time) / 2:
            raise DiffphysError(f'"{name}" is missing in over half of the rows.')
        columns.append(CubicSpline(time[known], series[known])(even))
    sections = butter(4, min(cutoff, 0.45), fs=1.0, output="sos")
    return CubicSpline(even, sosfiltfilt(sections, np.transpose(columns), axis=0))


def _decimate(rows: Any) -> Any:
    """Filter `(..., SEGMENT_LENGTH, n)` by a windowed sinc, and keep `ROWS` of them."""
    taps = np.sinc((np.arange(TAPS) - TAPS // 2) * 2 / MODEL_RATE) * np.hamming(TAPS)
    matrix = np.zeros((ROWS, SEGMENT_LENGTH))
    for row in range(ROWS):
        matrix[row, row * DECIMATION :][:TAPS] = taps / taps.sum()
    return (
        matrix @ rows
        if isinstance(rows, np.ndarray)
        else jnp.matmul(matrix, rows, precision="highest")
    )
