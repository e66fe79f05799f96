"""Running MuJoCo's model compiler on an MJCF file. MuJoCo never does the dynamics."""

import warnings
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, NamedTuple

import mujoco
import numpy as np

from diffphys.geometry.mesh_files import SUFFIXES, read_mesh
from diffphys.io.robots.mesh_search import MeshSearch
from diffphys.math.scipy_rotation import as_rotation
from diffphys.presets.robot.description import make_transform
from diffphys.scene.errors import DiffphysError, located

VISIBLE_GROUPS = 3
"""MuJoCo draws the geoms whose group is below this."""


class UnreadMesh(NamedTuple):
    """A mesh geom that is only drawn, and so is kept from the compiler."""

    body: int
    frame: np.ndarray
    file: Path | None
    scale: np.ndarray


class Compiled(NamedTuple):
    model: Any
    """MuJoCo's `MjModel`."""
    unread: list[UnreadMesh]
    fuses_static: bool
    mesh_files: dict[str, tuple[Path | None, np.ndarray]]
    """The file and the scale of each mesh, by name."""


def compile_mjcf(path: Path, text: str, meshes: MeshSearch) -> Compiled:
    """Compile a file whose text has been decoded. Only the meshes that matter are read."""
    name = str(path) if path.suffix == ".xml" else f"{path}.xml"  # MuJoCo goes by the suffix
    try:
        with warnings.catch_warnings(action="ignore"):
            spec = mujoco.MjSpec.from_file(name, include={name: text.encode()})
            fuses_static = bool(spec.compiler.fusestatic)
            spec.compiler.fusestatic = spec.compiler.discardvisual = False
            _drop_cosmetics(spec)
            files = {
                mesh.name: (_file_name(spec, mesh), np.array(mesh.scale)) for mesh in spec.meshes
            }
            stand_ins = _replace_unread_meshes(spec, meshes)
            model = spec.compile()
    except (ValueError, mujoco.FatalError) as error:
        if isinstance(error, DiffphysError):
            raise
        raise DiffphysError(
            f"MuJoCo's compiler refuses it: {' '.join(str(error).split())}"
        ) from None
    found = {
        name: (meshes.find(file) if file else None, scale) for name, (file, scale) in files.items()
    }
    unread = [
        UnreadMesh(
            int(model.geom_bodyid[geom.id]),
            frame_of(model.geom_pos[geom.id], model.geom_quat[geom.id]),
            *found[name],
        )
        for geom, name in stand_ins
    ]
    return Compiled(model, unread, fuses_static, found)


def codes(enumeration: Any) -> Any:
    """One of MuJoCo's enumerations as plain integers, without the prefix of their names."""
    members = enumeration.__members__.items()
    return SimpleNamespace(**{name.partition("_")[2]: int(code) for name, code in members})


def frame_of(position: np.ndarray, orientation: np.ndarray) -> np.ndarray:
    return make_transform(position, as_rotation(orientation))


def name_of(model: Any, kind: str, number: int, default: str) -> str:
    """The name of a body, a joint and so on. One without gets a default that no other has."""
    code = getattr(mujoco.mjtObj, f"mjOBJ_{kind.upper()}")
    if name := mujoco.mj_id2name(model, code, int(number)):
        return str(name)
    while mujoco.mj_name2id(model, code, default) >= 0:
        default += f"_{kind}"
    return default


def is_disabled(model: Any, *flags: str) -> bool:
    bits = (int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}")) for flag in flags)
    return bool(model.opt.disableflags & sum(bits))


def _drop_cosmetics(spec: Any) -> None:
    """Textures and skins are not drawn, and so their files need not be there."""
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for light in spec.lights:
        light.texture = ""
    for element in (*spec.textures, *spec.skins):
        spec.delete(element)


def _file_name(spec: Any, mesh: Any) -> str:
    return (
        str(PurePosixPath(mesh.compiler.meshdir.replace("\\", "/"), mesh.file)) if mesh.file else ""
    )


def _replace_unread_meshes(spec: Any, meshes: MeshSearch) -> list[tuple[Any, str]]:
    """Put a sphere with no effect in the place of each mesh geom that is only drawn, or is skipped.

    Returns those that are drawn, each with the name of its mesh.
    """
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    geoms = [geom for geom in spec.geoms if geom.meshname]
    needed = {
        geom.meshname
        for geom in geoms
        if geom.contype or geom.conaffinity or geom.name in paired or _gives_mass(geom)
    }
    unread = set()
    for mesh in spec.meshes:
        if mesh.file and not (mesh.name in needed and _locate(spec, mesh, meshes)):
            unread.add(mesh.name)
            spec.delete(mesh)
    drawn = []
    for geom in (geom for geom in geoms if geom.meshname in unread):
        if geom.meshname not in needed and geom.group < VISIBLE_GROUPS:
            drawn.append((geom, geom.meshname))
        geom.type, geom.meshname, geom.size = mujoco.mjtGeom.mjGEOM_SPHERE, "", [1e-9] * 3
        geom.contype, geom.conaffinity, geom.mass, geom.group = 0, 0, 0.0, 5
    return drawn


def _gives_mass(geom: Any) -> bool:
    body, compiler = (
        geom.parent,
        geom.parent.compiler,
    )
    source = compiler.inertiafromgeom
    from_geoms = source == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE or (
        source == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO and not body.explicitinertial
    )
    first, last = compiler.inertiagrouprange
    has_mass = geom.density > 0 if np.isnan(geom.mass) else geom.mass > 0
    return bool(from_geoms and has_mass and first <= geom.group <= last and body.name != "world")


def _locate(spec: Any, mesh: Any, meshes: MeshSearch) -> bool:
    """Point a mesh at its file, or give it the file's triangles if MuJoCo cannot read that kind."""
    with located(f'mesh "{mesh.name}"'):
        path = meshes.require(_file_name(spec, mesh), (*SUFFIXES, ".msh"))
    if path and path.suffix.lower() == ".msh":
        mesh.file = str(path)
    elif path:
        vertices, faces = read_mesh(path)
        mesh.file, mesh.uservert, mesh.userface = "", vertices.ravel(), faces.ravel()
    return path is not None
