"""NumPy arithmetic on measured poses, which have gaps and noise, and whose times need float64."""

from collections.abc import Mapping, Sequence

import numpy as np

from diffphys.math.scipy_rotation import as_rotation
from diffphys.scene.errors import DiffphysError
from diffphys.scene.named_pytree import split_name

POSE_OF_RATE = {
    "velocity": "position",
    "angular_velocity": "orientation",
    "offset_rate": "offset",
    "angle_rate": "angle",
}
"""For each velocity field, the field that it is the rate of change of."""
SPATIAL_FIELDS = {"position", "orientation", "velocity", "angular_velocity", "force", "torque"}
"""The fields that change with the choice of the world's axes."""
SPATIAL_FIELDS |= {"positions", "velocities"}


def normalize_quaternions(name: str, rows: np.ndarray, lines: Sequence[int]) -> np.ndarray:
    """Scale each row to length 1, to undo rounding. A row that lacks a component becomes NaN."""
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


def rotate_vectors(quaternions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Rotate each vector by its quaternion. The result has shape `(rows, 3)`.

    A component of the result is NaN only if it depends on a missing value.
    """
    known = np.isfinite(quaternions).all(1)
    result = np.full_like(vectors, np.nan)
    rotations = as_rotation(quaternions[known]).as_matrix()
    result[known] = np.where(rotations == 0, 0.0, rotations * vectors[known][:, None]).sum(2)
    return result


def cumulative_displacement(poses: np.ndarray) -> np.ndarray:
    """The displacement at each row, whose time derivative is the velocity.

    Positions are returned as they are. For quaternions it is the cumulative sum of the rotation
    vectors from row to row, in rad and in world axes, with shape `(rows, 3)`.
    """
    if poses.shape[1] != 4:
        return poses
    known = np.isfinite(poses).all(1)
    displacement = np.full((len(poses), 3), np.nan)
    if known.sum() > 1:
        rotations = as_rotation(poses[known][1:]) * as_rotation(poses[known][:-1]).inv()
        displacement[known] = np.vstack([np.zeros(3), rotations.as_rotvec().cumsum(0)])
    return displacement


def noise_level(values: np.ndarray) -> float:
    """Estimate the standard deviation of white noise on a smooth series.

    This is the robust median-absolute-deviation estimate, applied to third differences, which
    cancel the smooth part. They amplify the noise by sqrt(20), and the median absolute value of a
    standard normal variable is 0.6745.
    """
    differences = np.abs(np.diff(values, 3))
    differences = differences[np.isfinite(differences)]
    return float(np.median(differences) / (0.6745 * np.sqrt(20))) if len(differences) else 0.0


def to_z_up(channels: Mapping[str, np.ndarray], up: str) -> dict[str, np.ndarray]:
    """Convert channels whose axis `up` points up. The world and each body turn alike about x."""
    converted = dict(channels)
    for name, rows in channels.items():
        field = split_name(name)[0].rpartition(".")[2]
        if field in SPATIAL_FIELDS and rows.shape[1:] in ((3,), (4,)):
            y, z = rows[:, -2], rows[:, -1]
            turned = {"z": (y, z), "y": (-z, y), "-z": (-y, -z), "-y": (z, -y)}[up]
            converted[name] = np.column_stack([rows[:, :-2], *turned])
    return converted
