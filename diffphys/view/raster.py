"""Triangles to pixels, with a depth for each, in NumPy."""

import numpy as np

BATCH = 4_000_000
"""About the most pixels that are worked on at a time."""


def nearest_triangles(corners: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel, the triangle that it shows, or -1, and that one's nearness, or 0.

    `corners` is `(triangles, 3, 3)`: x and y in pixels, and the nearness, which is 1 / depth.
    """
    width, height = size
    sides = corners[:, 1:] - corners[:, :1]
    normal = np.cross(sides[:, 0], sides[:, 1])
    real = np.abs(normal[:, 2]) > 1e-9
    slope = -normal[:, :2] / np.where(real, normal[:, 2], 1.0)[:, None]
    top, bottom = (_first_pixel(end(corners[..., 1], axis=1), height) for end in (np.min, np.max))
    owner, y = _runs(top, (bottom - top) * real)
    left, right = (_first_pixel(x, width) for x in _crossings(corners[owner], y + 0.5))
    offset = np.c_[left, y] + 0.5 - corners[owner, 0, :2]
    start = corners[owner, 0, 2] + (offset * slope[owner]).sum(1)

    best = np.zeros(width * height, np.int64)  # the nearness in its upper half, and the triangle
    batch = np.cumsum(right - left) // BATCH
    for spans in np.split(np.arange(len(y)), np.flatnonzero(np.diff(batch)) + 1):
        span, along = _runs(np.zeros(len(spans), int), (right - left)[spans])
        row = spans[span]
        nearness = (start[row] + along * slope[owner[row], 0]).astype(np.float32).clip(0)
        keys = nearness.view(np.int32).astype(np.int64) << 32 | (owner[row] + 1)
        np.maximum.at(best, y[row] * width + left[row] + along, keys)
    rows = best.reshape(height, width)
    return (rows & 0xFFFFFFFF) - 1, (rows >> 32).astype(np.int32).view(np.float32)


def _first_pixel(place: np.ndarray, count: int) -> np.ndarray:
    """The first whose middle is past this place."""
    return np.ceil(place - 0.5).clip(0, count).astype(int)


def _runs(firsts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The whole numbers of several runs in one list, after the run that each is in."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) + (firsts - np.cumsum(lengths) + lengths)[run]


def _crossings(corners: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each level line enters and leaves its triangle."""
    a, b, y = corners, np.roll(corners, 1, axis=1), y[:, None]
    crosses = (a[..., 1] <= y) != (b[..., 1] <= y)
    share = (y - a[..., 1]) / np.where(crosses, b[..., 1] - a[..., 1], 1.0)
    x = a[..., 0] + share * (b[..., 0] - a[..., 0])
    left = np.where(crosses, x, np.inf).min(1)
    return left, np.maximum(np.where(crosses, x, -np.inf).max(1), left)
