"""Continuity between the windows of a recording, as a quadratic penalty on their gaps.

A gap is the state at the end of one window minus that at the start of the next. Every coordinate of
a later window is then an unknown, whether the recording shows it or not.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys import rotations
from diffphys.fitting.losses import DELTA
from diffphys.fitting.observations import Observations, ShootingSegment
from diffphys.io.poses import POSE_OF_RATE
from diffphys.robotics.joint_space import JointSpace
from diffphys.scene.state import Params, State

DEFAULT_SCALES = {"position": 0.1, "offset": 0.1, "orientation": 0.5, "angle": 0.5}
"""The scale of a pose, in m or rad, if no channel of its kind is compared."""
FIRST_CONTINUITY = 1e-3
"""The descent starts with ties this loose, and tightens them tenfold at a time. Tight ties would
give it the local minima of one long simulation."""
FILTER_FIELDS = ("activation", "lagged_steering", "lagged_throttle")
"""The states of first-order filters. They are tied too, and have a scale of 1."""


def tied_scales(
    state: State, params: Params, segments: Sequence[ShootingSegment], observations: Observations
) -> dict[str, float]:
    """The scale of each name that is tied: the generalised coordinates, and filtered controls.

    A name that is not compared takes the mean scale of those of its kind. A rate takes that of its
    pose over the length of a window.
    """
    space, known = JointSpace(params), observations.scales
    duration = np.median([np.ptp(segment.data.time) for segment in segments])

    def scale(name: str) -> float:
        part, _, field = name.rpartition(".")
        if name in known:
            return known[name]
        if field in POSE_OF_RATE:
            return scale(f"{part}.{POSE_OF_RATE[field]}") / duration
        alike = [own for other, own in known.items() if other.endswith(f".{field}")]
        return float(np.mean(alike or DEFAULT_SCALES.get(field, 1.0)))

    filters = [name for name in state.names() if name.rpartition(".")[2] in FILTER_FIELDS]
    return {
        name: scale(name)
        for name in sorted([*space.position_names, *space.velocity_names, *filters])
    }


def have_predecessors(segments: Sequence[ShootingSegment]) -> np.ndarray:
    """For each segment, whether it continues the one before it."""
    return np.diff([segment.recording for segment in segments], prepend=-1) == 0


class Ties:
    """The gaps between windows. Its arrays have a row for each segment, and a column for each
    shift.

    With a `continuity` of 1, a gap costs as much as that error in all samples of one window.
    """

    def __init__(
        self,
        segments: Sequence[ShootingSegment],
        observations: Observations,
        fitted: int,
        scales: np.ndarray,
        sigmas: np.ndarray,
        continuity: float,
    ) -> None:
        weight = continuity / (fitted * len(observations.weights) * DELTA)
        self.full_weights = (
            np.roll(have_predecessors(segments), -1)[:, None] * np.sqrt(weight) / scales
        )
        self.loosening = 0
        """The weight in force is smaller than the full one by this power of 10."""
        self.first_loosening = max(round(np.log10(continuity / FIRST_CONTINUITY)), 0)
        self.next_sigmas = np.roll(sigmas, -1, 0)

    @property
    def weights(self) -> np.ndarray:
        """The factors on the gaps, which are the square roots of their weights in the loss."""
        return self.full_weights * 10 ** (-self.loosening / 2)

    def gaps(self, segments: np.ndarray, ends: Any, shifts: Any) -> Any:
        """The weighted gap after each segment, whose loss is half its square.

        `ends` and `shifts` are `(..., segments, shifts)`, and the segments are whole recordings.
        """
        following = shifts[..., np.roll(np.arange(len(segments)), -1), :]
        return (ends - following * self.next_sigmas[segments]) * self.weights[segments]


def end_offsets(ends: Mapping[str, Array], next_starts: Mapping[str, Array]) -> Array:
    """The shifts, in their own units, that would take the next segments' starts to these ends."""

    def offset(name: str) -> Array:
        if name.endswith(".orientation"):
            undone = rotations.inverse(next_starts[name])
            return rotations.log(rotations.multiply(ends[name], undone))
        return (ends[name] - next_starts[name]).reshape(len(ends[name]), -1)

    return jnp.concatenate([offset(name) for name in sorted(next_starts)], 1)
