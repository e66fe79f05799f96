"""Building the render mesh of each body from its shapes."""

import dataclasses
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from diffphys.backend.static_array import StaticArray
from diffphys.geometry.meshes import unit_grid
from diffphys.geometry.render_mesh import RenderMesh, merge_meshes
from diffphys.geometry.shape import ShapeSpec, primitive, shape_mesh
from diffphys.math.scipy_rotation import as_rotation
from diffphys.rigid.visual import Visual
from diffphys.scene.fields import POSE
from diffphys.scene.state import Params


@dataclass(frozen=True)
class BodyVisual(Visual):
    params: Params

    def body_meshes(self) -> dict[int, RenderMesh]:
        """The mesh of each body with a shape of its own. Equal shapes share one mesh object."""
        shapes, pieces = self.params._static.shapes, dict[int, list[RenderMesh]]()
        for body, spec in shapes.specs:
            unbreakable = (
                shapes.has_own_mass[body] and shapes.parts[body].material == shapes.parts[body].name
            )
            if unbreakable and (spec.triangles or not spec.points):
                pieces.setdefault(body, []).append(_mesh_in_body_frame(self.params, spec))
        return {body: merge_meshes(*own) for body, own in pieces.items()}


def _mesh_in_body_frame(params: Params, spec: ShapeSpec) -> RenderMesh:
    def value(field: str | None) -> np.ndarray:
        return np.asarray(params[f"{spec.prefix}.{field}"], float)

    if spec.is_primitive:
        fields = [value(field.name) for field in dataclasses.fields(primitive(spec.kind))]
        mesh = shape_mesh(spec.kind, *np.hstack(fields).tolist())
    else:
        points = value(spec.points)
        if spec.kind == "heightfield":
            points = np.c_[unit_grid(*points.shape) * value("size"), points.ravel()]
        scale = value("scale") if f"{spec.prefix}.scale" in params else 1.0
        mesh = _flat_shaded_mesh(spec.kind, StaticArray(points * scale, float), spec.triangles)
    if "." not in spec.prefix:
        return mesh
    return _transform_mesh(mesh, *(StaticArray(value(field), float) for field in POSE))


@lru_cache(maxsize=256)
def _flat_shaded_mesh(kind: str, points: StaticArray, triangles: StaticArray) -> RenderMesh:
    vertices, faces = points.array, triangles.array
    faces = np.vstack([faces, faces[:, ::-1]]) if kind == "mesh" else faces
    return RenderMesh(vertices, faces, np.zeros(len(faces), bool), smooth=False)


@lru_cache(maxsize=1024)
def _transform_mesh(
    mesh: RenderMesh, position: StaticArray, orientation: StaticArray
) -> RenderMesh:
    rotated = as_rotation(orientation.array).apply(np.array(mesh.vertices))
    return dataclasses.replace(mesh, vertices=rotated + position.array)
