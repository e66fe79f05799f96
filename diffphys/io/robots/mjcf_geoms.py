"""Translating the geoms of a compiled MJCF model: those that collide, and those that are drawn."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from diffphys.geometry.meshes import Heightfield
from diffphys.geometry.primitives import Box, Capsule, Cylinder, Ellipsoid, Sphere
from diffphys.geometry.shape import Shape
from diffphys.io.robots.mesh_search import hull_around
from diffphys.io.robots.mjcf_compile import VISIBLE_GROUPS, Compiled, codes, frame_of
from diffphys.presets.robot.description import Attachment, Geom, RobotModel, Surface
from diffphys.scene.errors import located

GEOM = codes(mujoco.mjtGeom)
DEFAULT_SOLREF, DEFAULT_SOLIMP = (0.02, 1.0), (0.9, 0.95, 0.001, 0.5, 2.0)


def read_geoms(compiled: Compiled, links: list[str | None], robot: RobotModel) -> None:
    """Add the geoms to the links, whose names `links` has by MuJoCo's rows, and to the scenery."""
    model, poses = compiled.model, _body_frames(compiled.model)
    collides = (model.geom_contype | model.geom_conaffinity) > 0
    collides[np.r_[model.pair_geom1, model.pair_geom2]] = True
    for row in np.flatnonzero(collides | (model.geom_type == GEOM.PLANE)).tolist():
        body, name = model.geom_bodyid[row], model.geom(row).name
        if model.geom_type[row] == GEOM.SDF:
            robot.drop(f'The signed distance field of geom "{name or row}"', "its hull collides")
        with located(f'geom "{name}"' if name else f'a geom of "{links[body] or "world"}"'):
            shape = _shape(model, row)
            geom = Geom(
                shape and shape.checked(),
                _frame(model, row),
                name,
                _surface(model, row),
                links[body],
                row,
            )
        is_ground = shape is None or isinstance(shape, Heightfield)
        if is_ground and model.body_dofnum[model.body_weldid[body]]:
            robot.drop(f'A heightfield on the moving body "{links[body]}"', "it does not collide")
        elif is_ground or not body:
            robot.scenery.append(geom._replace(frame=poses[body] @ geom.frame))
        else:
            robot.links[body - 1].geoms.append(geom)
    for row in range(model.npair):
        sliding, across, spinning, rolling, _ = model.pair_friction[row]
        ends = frozenset((int(model.pair_geom1[row]), int(model.pair_geom2[row])))
        robot.explicit_pairs[ends] = Surface(sliding, spinning, rolling, int(model.pair_dim[row]))
        if sliding != across and model.pair_dim[row] > 1:
            robot.drop("Anisotropic friction", "a pair's first coefficient holds in all directions")
    for signature in model.exclude_signature.tolist():
        robot.excluded_pairs.add(frozenset(links[body] for body in divmod(signature, 2**16)))
    robot.appearances += _appearances(compiled, links, collides)
    if robot.contact_enabled:
        _report_dropped(model, collides, robot)


def _body_frames(model: Any) -> list[np.ndarray]:
    frames = [np.eye(4)]
    for body in range(1, model.nbody):
        own = frame_of(model.body_pos[body], model.body_quat[body])
        frames.append(frames[model.body_parentid[body]] @ own)
    return frames


def _surface(model: Any, row: int) -> Surface:
    bits = int(model.geom_contype[row]), int(model.geom_conaffinity[row])
    sliding, spinning, rolling = model.geom_friction[row].tolist()
    dimensions, priority = int(model.geom_condim[row]), int(model.geom_priority[row])
    return Surface(sliding, spinning, rolling, dimensions, priority, bits)


def _has_mesh(model: Any, row: int) -> bool:
    return model.geom_type[row] in (GEOM.MESH, GEOM.SDF)


def _recentring(model: Any, row: int) -> np.ndarray:
    """The frame, in a mesh's file, to which the compiler has moved its vertices."""
    mesh = model.geom_dataid[row]
    return frame_of(model.mesh_pos[mesh], model.mesh_quat[mesh])


def _frame(model: Any, row: int) -> np.ndarray:
    frame = frame_of(model.geom_pos[row], model.geom_quat[row])
    return frame @ np.linalg.inv(_recentring(model, row)) if _has_mesh(model, row) else frame


def _shape(model: Any, row: int) -> Shape | None:
    kind, size, data = model.geom_type[row], model.geom_size[row].copy(), model.geom_dataid[row]
    if _has_mesh(model, row):
        first, frame = model.mesh_vertadr[data], _recentring(model, row)
        vertices = model.mesh_vert[first : first + model.mesh_vertnum[data]]
        return hull_around(vertices @ frame[:3, :3].T + frame[:3, 3])
    if kind == GEOM.HFIELD:
        field = model.hfield(data)
        return Heightfield(field.data.T * field.size[2], 2 * field.size[:2])
    primitives: dict[int, Shape] = {
        GEOM.SPHERE: Sphere(size[0]),
        GEOM.CAPSULE: Capsule(size[0], 2 * size[1]),
        GEOM.CYLINDER: Cylinder(size[0], 2 * size[1]),
        GEOM.BOX: Box(2 * size),
        GEOM.ELLIPSOID: Ellipsoid(size),
    }
    return primitives.get(kind)


def _appearances(
    compiled: Compiled, links: list[str | None], collides: np.ndarray
) -> Iterator[Attachment]:
    """What MuJoCo draws of each body that does not look like its colliding geoms."""
    model = compiled.model
    visible = (model.geom_group < VISIBLE_GROUPS) & (model.geom_rgba[:, 3] > 0)
    visible &= ~np.isin(model.geom_type, [GEOM.PLANE, GEOM.HFIELD])
    for body in range(1, model.nbody):
        rows = np.flatnonzero(visible & (model.geom_bodyid == body)).tolist()
        drawn: list[tuple[np.ndarray, dict[str, Any]]] = [
            (own.frame, {"file": own.file, "scale": own.scale})
            for own in compiled.unread
            if own.body == body
        ]
        if not drawn and all(collides[row] and not _has_mesh(model, row) for row in rows):
            continue
        for row in rows:
            if _has_mesh(model, row):
                file, scale = compiled.mesh_files[model.mesh(model.geom_dataid[row]).name]
                drawn.append((_frame(model, row), {"file": file, "scale": scale}))
            else:
                drawn.append((_frame(model, row), {"shape": _shape(model, row)}))
        if all(fields.get("file") or fields.get("shape") for _, fields in drawn):
            for number, own in enumerate(drawn):
                yield Attachment(f"{links[body]}_visual{number}", links[body], *own)


def _report_dropped(model: Any, collides: np.ndarray, robot: RobotModel) -> None:
    if margin := np.r_[model.geom_margin[collides], model.pair_margin].max(initial=0.0):
        robot.drop(
            "The margin of contact",
            f"shapes come up to {1e3 * margin:g} mm closer before they push",
        )
    softness = np.c_[model.geom_solref, model.geom_solimp][collides]
    if not np.allclose(softness, (*DEFAULT_SOLREF, *DEFAULT_SOLIMP)):
        robot.drop("Contact softness (solref and solimp)", "contact is hard, and does not bounce")
    if model.geom_adhesion[collides].any():
        robot.drop("The adhesion of geoms", "they do not stick")
    if model.geom_surfacevel[collides].any():
        robot.drop("The surface velocity of geoms", "their surfaces move with their bodies")
    if model.geom_fluid[:, 0].any() and robot.medium:
        robot.drop("The ellipsoid fluid model", "bodies feel the drag of a box, and no lift")
