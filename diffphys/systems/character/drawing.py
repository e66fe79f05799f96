"""Characters in a drawing, and their sliders in the live viewer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from diffphys.geometry.drawing import OUT_OF_SIGHT, Instances
from diffphys.geometry.render_mesh import RenderMesh
from diffphys.rigid.visual import Canvas, Frames, SliderSpec, Visual, body_meshes
from diffphys.scene.batch_layout import add_batch_axis, worlds_last
from diffphys.systems.character.state import CharacterEntry, character_shape

SLIDERS = {
    "move[0]": SliderSpec(-3, 3, keys=("K", "I")),
    "move[1]": SliderSpec(-3, 3, keys=("L", "J")),
    "jump": SliderSpec(0, 1, keys=("space",), whole=True),
    "crouch": SliderSpec(0, 1, keys=("C",), whole=True),
}
HIDE = np.array([0, 0, -OUT_OF_SIGHT])


@dataclass(frozen=True)
class CharacterVisual(Visual):
    entries: tuple[CharacterEntry, ...]

    def values(self) -> list[str]:
        return [f"{name}.crouched" for name, _ in self.entries]

    def mesh_offsets(self, frames: Frames) -> dict[int, np.ndarray]:
        """A character has a standing and a crouched mesh, of which one is out of sight."""
        return {row: HIDE * _is_crouched(frames, name) for name, row in self.entries}

    def surfaces(self, canvas: Canvas) -> Iterator[Instances]:
        frames = canvas.frames
        params, meshes = worlds_last(add_batch_axis(frames.params)), body_meshes(frames.params)
        for name, row in (entry for entry in self.entries if canvas.shown[entry.body]):
            shape = character_shape(params, name)
            mesh = _squashed(meshes[row], *(float(x[0]) for x in (*shape.core, shape.scale)))
            position = frames.position[:, row] + HIDE * ~_is_crouched(frames, name)
            orientation, colours = frames.orientation[:, [row]], np.array([canvas.colours[name]])
            yield Instances(mesh, canvas.opacity, position[:, None], orientation, colours)

    def sliders(self) -> dict[str, SliderSpec]:
        return {
            f"{name}.{field}": own for name, _ in self.entries for field, own in SLIDERS.items()
        }


def _is_crouched(frames: Frames, name: str) -> np.ndarray:
    return frames.values[f"{name}.crouched"][:, None] > 0.5


@lru_cache(maxsize=64)
def _squashed(mesh: RenderMesh, low: float, high: float, scale: float) -> RenderMesh:
    """The mesh with the part between two heights scaled along z."""
    drop = (1 - scale) * mesh.vertices[:, 2].clip(low, high)
    return replace(mesh, vertices=mesh.vertices - np.outer(drop, (0, 0, 1)))
