"""Plausibility checks of a recording. Each returns the text of a warning, or None."""

from collections.abc import Mapping

import numpy as np

from diffphys.io.poses import POSE_OF_RATE, cumulative_displacement, noise_level
from diffphys.scene.fields import VELOCITIES

GRAVITY = 9.81
MAX_SPEED = 300.0
"""In m/s. A position with a higher median speed was probably not measured in metres."""
SMALLER_UNITS = {"centimetres": 0.01, "millimetres": 0.001}


def scale_warning(name: str, time: np.ndarray, rows: np.ndarray) -> str | None:
    """A warning if a position's acceleration or speed suggests that it is not in metres."""
    if not name.endswith(".position"):
        return None
    speed, accelerations = (_median_derivative(time, rows, order) for order in (1, 2))
    for unit, size in SMALLER_UNITS.items():
        if any(_is_gravity(acceleration * size) for acceleration in accelerations):
            return (
                f'"{name}" falls at {-accelerations.min():.0f} m/s^2, so it may be in {unit}. '
                f"If so, give scale={size}. If it is in metres, give scale=1."
            )
    if speed.max() > MAX_SPEED:
        return (
            f'"{name}" moves at {speed.max():.0f} m/s. If it is in millimetres or pixels, give '
            "scale=, in m for each. If it is in metres, and its time in seconds, give scale=1."
        )
    return None


def up_axis_warning(
    name: str, time: np.ndarray, channels: Mapping[str, np.ndarray], default_up: str
) -> str | None:
    """A warning if a position seems to have been recorded with another axis up than z."""
    if not name.endswith(".position"):
        return None
    planar = list(np.isfinite(channels[name]).any(0)) == [True, True, False]
    planar &= name.replace(".position", ".orientation") not in channels
    acceleration = _median_derivative(time, channels[name], 2)
    reasons = {
        "falls along y": _is_gravity(acceleration[1]),
        "falls upwards along y": _is_gravity(-acceleration[1]),
        "falls upwards along z": _is_gravity(-acceleration[2]),
        "comes from a program whose y points down": default_up == "-y",
        "has x and y but no z": planar,
        "comes from a program that has y up by default": default_up == "y",
    }
    reason = next((text for text, holds in reasons.items() if holds), None)
    remedy = 'give up="y" or up="z", or up="-y" or up="-z" for an axis that points down'
    return reason and f'"{name}" {reason}. z was taken as up: {remedy}.'


def upward_fall_warning(
    name: str, time: np.ndarray, rows: np.ndarray, up: str, in_pixels: bool
) -> str | None:
    """A warning if a position, now with z up, falls upwards.

    The scale of pixels may be a guess, so there it is enough that the acceleration shapes the path.
    """
    if not name.endswith(".position") or np.isnan(rows[:, 2]).all():
        return None
    rise = _median_derivative(time, rows, 2)[2]
    extent = np.nanmax(rows[:, 2]) - np.nanmin(rows[:, 2])
    if _is_gravity(-rise) or (in_pixels and 0 < extent < rise * np.ptp(time) ** 2 < 10 * extent):
        opposite = f"-{up}".removeprefix("--")
        return f'"{name}" falls upwards. If that is wrong, give up="{opposite}".'
    return None


def _is_gravity(acceleration: float) -> bool:
    """Whether an acceleration is within 25% of free fall."""
    return abs(acceleration / GRAVITY + 1) < 0.25


def _median_derivative(time: np.ndarray, rows: np.ndarray, order: int) -> np.ndarray:
    """The median speed (`order` 1) or acceleration (`order` 2) along each axis.

    The finite differences span several rows, to suppress noise.
    """
    medians = []
    for series in rows.T:
        known = np.flatnonzero(np.isfinite(series))
        known = known[:: int(np.clip(len(known) // 12, 1, 8))]
        at, values = time[known], series[known]
        for _ in range(order):
            at, values = (at[1:] + at[:-1]) / 2, np.diff(values) / np.diff(at)
        medians.append(np.median(abs(values) if order == 1 else values) if len(values) > 2 else 0.0)
    return np.array(medians)


def velocity_warning(
    name: str, time: np.ndarray, channels: Mapping[str, np.ndarray], in_body_frame: bool
) -> str | None:
    """A warning if the integral of a velocity disagrees with the change of its pose.

    The integral is taken by the trapezoidal rule.
    """
    body, _, field = name.rpartition(".")
    pose = f"{body}.{POSE_OF_RATE.get(field)}"
    if pose not in channels:
        return None
    mismatch = size = 0.0
    poses, rates = (channels[key].reshape(len(time), -1) for key in (pose, name))
    for displacement, rate in zip(cumulative_displacement(poses).T, rates.T, strict=False):
        known = np.isfinite(displacement + rate)
        if known.sum() < 10:
            continue
        displacement = displacement[known]
        rate = rate[known]
        stride = max(1, min(known.sum() // 10, 10))
        integral = np.cumsum(np.append(0, np.diff(time[known]) * (rate[1:] + rate[:-1]) / 2))
        measured, claimed = np.diff(displacement[::stride]), np.diff(integral[::stride])
        mismatch += np.maximum(
            np.abs(measured - claimed) - 4 * noise_level(displacement) - 1e-4, 0
        ).sum()
        size += np.maximum(np.abs(measured), np.abs(claimed)).sum()
    if mismatch <= 0.35 * size:
        return None
    advice = f'"{name}" contradicts the changes of "{pose}". Check its units and sign'
    if field not in VELOCITIES:
        return advice + "."
    frame = "take it out of body_frame" if in_body_frame else f'give body_frame=["{name}"]'
    return f"{advice}, and if it is in the {'world' if in_body_frame else 'body'}'s frame, {frame}."
