"""The `Visual` interface, through which a system draws itself, and the data that it draws from."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from diffphys.geometry.drawing import Colour, Lines, Surface
from diffphys.geometry.render_mesh import RenderMesh
from diffphys.math.scipy_rotation import as_rotation
from diffphys.scene.state import Params, State


class Frames(NamedTuple):
    """The recorded values of one world at each frame of an animation."""

    params: Params
    """The params, with NumPy arrays as tables."""
    position: np.ndarray
    """The bodies' positions in m, `(frames, bodies, 3)`."""
    orientation: np.ndarray
    recorded: np.ndarray
    """For each body, whether the trajectory had its pose."""
    particles: dict[str, np.ndarray]
    """The positions `(frames, particles, 3)` of each part whose particles were recorded."""
    values: dict[str, np.ndarray]
    """The other values of the state that are drawn, by name."""

    def rotation(self, body: int) -> Any:
        """The SciPy rotation of a body in each frame. Body -1 is the world."""
        identity = np.tile(np.eye(4)[0], (len(self.position), 1))
        return as_rotation(identity if body < 0 else self.orientation[:, body])

    def point(self, body: int, local: Any) -> np.ndarray:
        """The world position `(frames, 3)` of a point that is fixed in a body."""
        return (
            self.rotation(body).apply(np.array(local, float)) + (body >= 0) * self.position[:, body]
        )


class Canvas(NamedTuple):
    """One world to draw, and its style."""

    frames: Frames
    state: State
    """It supplies the values that the frames lack."""
    shown: np.ndarray
    """For each body, whether it is drawn."""
    colours: Mapping[str, Colour]
    """The colour of each body, and of each part with particles, by name."""
    opacity: float
    size: float
    """The size of debug marks such as a joint's axes, in m."""
    contacts: bool
    """Whether points of contact are marked."""


class SliderSpec(NamedTuple):
    """A slider of the live viewer."""

    low: float
    high: float
    start: float = 0.0
    keys: tuple[str, ...] = ()
    """Two keys that lower and raise it, or one that holds it at `high` while it is pressed."""
    whole: bool = False
    """Whether it takes whole numbers only."""
    drives: str = ""
    """Another control that it sets. If the user has a slider for that, this one is left out."""


class Visual:
    """The drawing of one system in one world. Each method draws nothing unless it is overridden."""

    def values(self) -> Iterable[str]:
        """The names in the state that it needs in `Frames.values`."""
        return ()

    def body_meshes(self) -> Mapping[int, RenderMesh]:
        """The meshes that it supplies for bodies, by the body's row."""
        return {}

    def mesh_offsets(self, frames: Frames) -> Mapping[int, np.ndarray]:
        """The offset `(frames, 3)` of each mesh that is drawn away from its body, by row."""
        return {}

    def surfaces(self, canvas: Canvas) -> Iterable[Surface]:
        """The surfaces that it draws besides bodies, such as cloth or wheels."""
        return ()

    def lines(self, canvas: Canvas) -> Iterable[Lines]:
        """The lines that it draws. They are left out of a ghost (a see-through recording)."""
        return ()

    def camera_scales(self) -> Mapping[int, float]:
        """Factors on the distance from which a camera follows a body, by the body's row."""
        return {}

    def sliders(self) -> Mapping[str, SliderSpec]:
        """The controls that the live viewer offers without being asked."""
        return {}


def visuals(params: Params) -> list[Visual]:
    return [visual for system in params._static.systems if (visual := system.visual(params))]


def body_meshes(params: Params) -> dict[int, RenderMesh]:
    return {row: mesh for visual in visuals(params) for row, mesh in visual.body_meshes().items()}
