"""The `Appearance` part, and the meshes that it draws. Its files are read only to draw them."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from diffphys.geometry.mesh_files import read_mesh
from diffphys.geometry.meshes import FILE
from diffphys.geometry.render_mesh import RenderMesh, merge_meshes
from diffphys.geometry.shape import Primitive, shape_mesh
from diffphys.math.scipy_rotation import as_rotation
from diffphys.rigid.model import Model
from diffphys.rigid.parts import Body
from diffphys.rigid.visual import Visual
from diffphys.scene.errors import DiffphysError, suggestion, warn
from diffphys.scene.parts import Part, Parts, of_type
from diffphys.scene.schema import (
    IDENTITY_QUAT,
    ORIENTATION,
    ZERO,
    Instance,
    Numbers,
    PartName,
    ruled,
    vector,
)
from diffphys.scene.settings import Settings
from diffphys.scene.state import Params
from diffphys.scene.system import SceneSpec, System


@dataclass(frozen=True)
class Appearance(Part):
    """A primitive `shape` or a mesh `file`, placed in a body's frame, that is only drawn.

    A body that has any is drawn by them in place of its own shape. Its numbers are no parameters.
    """

    kind = "appearance"
    _path_fields = ("file",)
    name: str = ruled(PartName())
    body: str = ruled(PartName())
    """The name of the body that it shows."""
    _: KW_ONLY
    shape: Primitive | None = ruled(Instance(Primitive, "a shape such as Sphere(0.1)"), None)
    """A primitive shape, in place of a file."""
    file: Any = ruled(FILE, None)
    """The path of a mesh file."""
    scale: Any = ruled(Numbers(shapes=((), (3,))), 1.0)
    """A factor on the mesh, or one for each axis."""
    position: Any = ruled(vector("m"), ZERO)
    """In the body's frame, in m."""
    orientation: Any = ruled(ORIENTATION, IDENTITY_QUAT)
    """A quaternion w, x, y, z, in the body's frame."""

    def numbers(self) -> Iterator[tuple[str, Numbers, Any]]:
        return iter(())

    def _check_together(self) -> None:
        if (self.shape is None) == (self.file is None):
            raise DiffphysError("give it either a shape or a file.")


class PlacedMesh(NamedTuple):
    """An `Appearance` in a form that can be hashed."""

    body: int
    source: str | tuple[Any, ...]
    """The path of a file, or the kind and the sizes of a primitive."""
    scale: tuple[float, ...]
    position: tuple[float, ...]
    orientation: tuple[float, ...]

    def mesh(self) -> RenderMesh:
        if isinstance(self.source, str):
            vertices, faces = read_mesh(self.source)
            mesh = RenderMesh(vertices, faces, np.zeros(len(faces), bool), smooth=False)
        else:
            mesh = shape_mesh(*self.source)
        vertices = as_rotation(self.orientation).apply(mesh.vertices * self.scale) + self.position
        mirrored = np.prod(self.scale) < 0
        return replace(mesh, vertices=vertices, faces=mesh.faces[:, :: -1 if mirrored else 1])


@dataclass(frozen=True)
class AppearanceSystem(System[None], Visual):
    name = "appearance"
    parts = (Appearance,)
    meshes: tuple[PlacedMesh, ...]

    @classmethod
    def complete(cls, part: Part, parts: Parts, settings: Settings) -> Part:
        assert isinstance(part, Appearance)
        if part.body not in (bodies := of_type(parts, Body)):
            raise DiffphysError(
                f'{part.label}: there is no body "{part.body}". {suggestion(part.body, bodies)}'
            )
        return part

    @classmethod
    def build(cls, spec: SceneSpec) -> Self | None:
        parts = of_type(spec.parts, Appearance).values()
        meshes = tuple(_placed(part, spec.topology.index[part.body]) for part in parts)
        return cls(meshes) if meshes else None

    def derive(self, model: Model) -> None:
        """It has no arrays."""

    def visual(self, params: Params) -> Visual:
        return self

    def body_meshes(self) -> dict[int, RenderMesh]:
        return _body_meshes(self.meshes)


def _placed(part: Appearance, body: int) -> PlacedMesh:
    numbers = np.ones(3) * part.scale, part.position, part.orientation
    source: Any = part.file and str(Path(part.file).absolute())
    if part.shape:
        source = part.shape.kind, *np.hstack([v for *_, v in part.shape.numbers()]).tolist()
    return PlacedMesh(body, source, *(tuple(own.tolist()) for own in numbers))


@lru_cache(maxsize=4)
def _body_meshes(placed: tuple[PlacedMesh, ...]) -> dict[int, RenderMesh]:
    meshes: dict[int, list[RenderMesh]] = {}
    for own in placed:
        try:
            mesh = own.mesh()
        except DiffphysError as error:
            warn(f"{error} It is not drawn.")
        else:
            meshes.setdefault(own.body, []).append(mesh)
    return {body: merge_meshes(*own) for body, own in meshes.items()}
