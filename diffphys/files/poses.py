"""NumPy arithmetic on measured poses, which have gaps, noise and times that need float64."""

from collections.abc import Mapping, Sequence

import numpy as np

from diffphys.core.errors import DiffphysError
from diffphys.core.turns import as_rotation

POSE_OF_RATE = {
    "velocity": "position",
    "angular_velocity": "orientation",
    "offset_rate": "offset",
    "angle_rate": "angle",
}


def unit_quaternions(name: str, rows: np.ndarray, lines: Sequence[int]) -> np.ndarray:
    """Scale away rounding. A row with a component missing is missing as a whole."""
    length = np.linalg.norm(rows, axis=1)
    if np.isnan(length).all() and not np.isnan(rows).all():
        raise DiffphysError(f'"{name}" needs all four of qw, qx, qy and qz.')
    wrong = np.flatnonzero(np.abs(length - 1) > 0.1)
    if len(wrong):
        raise DiffphysError(
            f'line {lines[wrong[0]]}: "{name}" has length {length[wrong[0]]:.3g}, but a quaternion '
            "must have length 1. Leave the cells empty where it was not measured."
        )
    return rows / length[:, None]


def rotated(quaternions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """A component is unknown only where an unknown one turns into it."""
    known = np.isfinite(quaternions).all(1)
    result, turns = np.full_like(vectors, np.nan), as_rotation(quaternions[known]).as_matrix()
    result[known] = np.where(turns == 0, 0.0, turns * vectors[known][:, None]).sum(2)
    return result


def travelled(poses: np.ndarray) -> np.ndarray:
    """The way covered since the first row: a position itself, or the sum of turns in world axes."""
    if poses.shape[1] != 4:
        return poses
    known = np.isfinite(poses).all(1)
    way = np.full((len(poses), 3), np.nan)
    if known.sum() > 1:
        turns = as_rotation(poses[known][1:]) * as_rotation(poses[known][:-1]).inv()
        way[known] = np.vstack([np.zeros(3), turns.as_rotvec().cumsum(0)])
    return way


def noise_level(values: np.ndarray) -> float:
    """The standard deviation of the noise on smooth series, from their third differences."""
    jolts = np.abs(np.diff(values, 3))
    jolts = jolts[np.isfinite(jolts)]
    return float(np.median(jolts) / (0.6745 * np.sqrt(20))) if len(jolts) else 0.0


def contradiction(
    name: str, time: np.ndarray, channels: Mapping[str, np.ndarray], turned: bool
) -> str | None:
    """What is wrong, if a velocity does not add up to the change of the pose that it belongs to."""
    body, _, field = name.rpartition(".")
    pose = f"{body}.{POSE_OF_RATE.get(field)}"
    if pose not in channels:
        return None
    mismatch = size = 0.0
    poses, rates = (channels[key].reshape(len(time), -1) for key in (pose, name))
    for way, rate in zip(travelled(poses).T, rates.T, strict=False):
        known = np.isfinite(way + rate)
        if known.sum() < 10:
            continue
        way, rate, stride = way[known], rate[known], max(1, min(known.sum() // 10, 10))
        summed = np.cumsum(np.append(0, np.diff(time[known]) * (rate[1:] + rate[:-1]) / 2))
        measured, claimed = np.diff(way[::stride]), np.diff(summed[::stride])
        mismatch += np.maximum(np.abs(measured - claimed) - 4 * noise_level(way) - 1e-4, 0).sum()
        size += np.maximum(np.abs(measured), np.abs(claimed)).sum()
    if mismatch <= 0.35 * size:
        return None
    advice = f'"{name}" contradicts the changes of "{pose}". Check its units and sign'
    if field not in ("velocity", "angular_velocity"):
        return advice + "."
    frame = "take it out of body_frame" if turned else f'give body_frame=["{name}"]'
    return f"{advice}, and if it is in the {'world' if turned else 'body'}'s frame, {frame}."
