"""The surfaces of cloths and soft bodies, whose vertices move from frame to frame."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from diffphys.cloth.detail import driven
from diffphys.cloth.model import rest_shape
from diffphys.cloth.structure import Entry
from diffphys.core.vectors import Vec3
from diffphys.view.marks import Colour
from diffphys.view.poses import Poses

CHECKS = 8
"""The squares of the pattern along a sheet's longest side."""


class Sheet(NamedTuple):
    """It is seen from both sides."""

    entry: Entry
    vertices: np.ndarray
    """`(frames, vertices, 3)`."""
    faces: np.ndarray
    marked: np.ndarray
    """The faces that are drawn lighter, so that stretch and folds show."""
    colour: Colour
    opacity: float


def sheets(poses: Poses, colours: Sequence[Colour], opacity: float) -> Iterator[Sheet]:
    params, structure = poses.params, poses.params._static.cloth
    for entry, colour in zip(structure.entries if structure else (), colours, strict=True):
        if (vertices := poses.vertices.get(entry.name)) is None:
            continue
        field = "size" if entry.resolution else "vertices"
        shape = rest_shape(entry, {field: params[f"{entry.name}.{field}"]})
        rest, faces = np.asarray(shape.array).T, entry.surface
        if entry.detail:
            fine = np.asarray(_driven(entry, rest, np.concatenate([rest[None], vertices])))
            rest, vertices, faces = fine[0], fine[1:], entry.detail.faces
        yield Sheet(entry, vertices, faces.array, _checkered(rest[faces.array]), colour, opacity)


@partial(jax.jit, static_argnums=0)
def _driven(entry: Entry, rest: Array, frames: Array) -> Array:
    def one(frame: Array) -> Array:
        assert entry.detail
        return driven(entry.detail, entry.cells.array, Vec3(rest.T), Vec3(frame.T)).array.T

    return jax.lax.map(one, frames)


def _checkered(corners: np.ndarray) -> np.ndarray:
    """By the box around each triangle, so that both halves of a square are alike."""
    low, high = corners.min(1), corners.max(1)
    edge = np.median(np.sort(high - low)[:, 1:].mean(1))
    side = edge * max(round((high.max(0) - low.min(0)).max() / CHECKS / edge), 1)
    return np.floor(((low + high) / 2 - low.min(0)) / side + 1e-3).sum(1) % 2 > 0
