"""The input of a renderer, in NumPy: mesh instances, deforming surfaces, points and lines."""

from typing import NamedTuple

import numpy as np

from diffphys.geometry.render_mesh import RenderMesh

Colour = tuple[int, int, int]
LINK = (70, 74, 84)
"""The colour of lines that join bodies."""
OUT_OF_SIGHT = 1e4
"""What is removed from a scene is held this far below where it was, in m. Cameras ignore it."""


class Instances(NamedTuple):
    """Copies of one mesh."""

    mesh: RenderMesh
    opacity: float
    position: np.ndarray
    """`(frames, copies, 3)`."""
    orientation: np.ndarray
    colours: np.ndarray


class DeformingSurface(NamedTuple):
    """A surface whose vertices move. It is seen from both sides."""

    name: str
    vertices: np.ndarray
    """`(frames, vertices, 3)`."""
    faces: np.ndarray
    marked: np.ndarray
    """The faces that are drawn lighter, so that stretch and folds show."""
    colour: Colour
    opacity: float
    flat_shading: bool


class Points(NamedTuple):
    """Discs that face the camera, and whose colours change."""

    position: np.ndarray
    """`(frames, points, 3)`, as are the colours."""
    colours: np.ndarray
    radius: float
    opacity: float


Surface = Instances | DeformingSurface | Points


class Lines(NamedTuple):
    colour: Colour
    ends: np.ndarray
    """`(frames, segments, 2, 3)`, with one frame if they never change. NaN hides a segment."""

    def at(self, frame: int) -> np.ndarray:
        ends = self.ends[min(frame, len(self.ends) - 1)]
        return ends[np.isfinite(ends).all((1, 2))]


def polyline(points: np.ndarray) -> np.ndarray:
    """The segments that join consecutive points of `(frames, points, 3)`."""
    return np.stack([points[:, :-1], points[:, 1:]], axis=2)
