"""`Robot`, the preset that reads its parts from a URDF or MJCF file."""

import math
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

from diffphys.io.robots.mesh_search import MeshSearch
from diffphys.io.robots.urdf import read_urdf
from diffphys.io.robots.xml import parse_xml, xml_text
from diffphys.math.scipy_rotation import as_rotation
from diffphys.presets.robot.description import RobotModel, make_transform
from diffphys.presets.robot.to_parts import PartBuilder
from diffphys.scene.errors import DiffphysError, located, suggestion, warn
from diffphys.scene.parts import Part, Preset
from diffphys.scene.schema import (
    FLAG,
    IDENTITY_QUAT,
    ORIENTATION,
    ZERO,
    Choice,
    Instance,
    ruled,
    vector,
)
from diffphys.scene.settings import Settings

SUFFIXES = (".urdf", ".xml", ".mjcf")
MAX_WARNINGS = 40
MAX_SUBSTEPS = 32


@dataclass(frozen=True)
class Robot(Preset):
    """The parts in a URDF or MJCF file, moved by `position` and `orientation`.

    `base`, `merge_fixed` and `self_collision` default to what the format or the file says. `prefix`
    is put before every name. `packages` maps the package names in "package://" paths to folders.
    `overrides` gives the parts fields by name, as in `{"elbow.armature": 0.1}`, also those that
    the file has no word for.
    """

    kind = "robot"
    _path_fields = ("file",)
    file: Any = ruled(Instance(str | os.PathLike, "the path of a URDF or MJCF file"))
    """The path of a URDF or MJCF file."""
    _: KW_ONLY
    prefix: str = ruled(Instance(str, "text"), "")
    """The text that is put before every name."""
    position: Any = ruled(vector("m"), ZERO)
    """Moves all that the file has, in m."""
    orientation: Any = ruled(ORIENTATION, IDENTITY_QUAT)
    """Turns it, as a quaternion w, x, y, z."""
    base: str | None = ruled(Choice(("fixed", "floating")), None)
    """It is "fixed" or "floating". By default fixed for URDF, and as an MJCF file says."""
    merge_fixed: bool | None = ruled(FLAG, None)
    """Whether links without a joint join their parents. By default on for URDF."""
    self_collision: bool | None = ruled(FLAG, None)
    """Whether links that no joint ties can touch. By default on for MJCF only."""
    scenery: bool = ruled(FLAG, True)
    """Whether MJCF's floor and other geoms of the world are kept."""
    packages: Mapping[str, Any] | None = ruled(Instance(Mapping, "a dict of folders by name"), None)
    """A folder for each package. By default they are looked for around the file."""
    skip_missing_meshes: bool = ruled(FLAG, False)
    """Whether to go on without meshes that cannot be read."""
    overrides: Mapping[str, Any] | None = ruled(Instance(Mapping, "a dict of values by name"), None)
    """Fields of its parts by name. By default none."""

    def parts(self) -> list[Part]:
        return self._read()[0]

    def _read(self) -> tuple[list[Part], RobotModel]:
        """The parts, and the description that they were made from."""
        checked, path = self.checked(), Path(self.file).absolute()
        with located(self.file):
            meshes = MeshSearch(path.parent, self.packages or {}, self.skip_missing_meshes)
            root = parse_xml(text := xml_text(path))
            if root.tag not in ("robot", "mujoco"):
                raise DiffphysError(f"starts with <{root.tag}>, but must with <robot> or <mujoco>.")
            if root.tag == "robot":
                model = read_urdf(root, meshes)
            else:
                from diffphys.io.robots.mjcf import read_mjcf  # MuJoCo is slow to import

                model = read_mjcf(path, text, meshes)
            self._apply_options(model)
            base = make_transform(checked.position, as_rotation(checked.orientation))
            overrides = _flattened(self.overrides or {})
            parts = _overridden(PartBuilder(model, base, self.prefix, overrides).parts, overrides)
            _emit_warning(model.warnings, meshes.skipped)
        return parts, model

    def _apply_options(self, model: RobotModel) -> None:
        model.scenery *= self.scenery
        model.merge_fixed = model.merge_fixed if self.merge_fixed is None else self.merge_fixed
        model.self_collision = (
            model.self_collision if self.self_collision is None else self.self_collision
        )
        for link in model.links:
            if self.base and link.parent is None and not link.axes:
                link.floating = self.base == "floating"


def _flattened(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads an unquoted elbow.armature as a table inside a table."""
    flat: dict[str, Any] = {}
    for key, value in overrides.items():
        nested = isinstance(value, Mapping) and "." not in str(key)
        flat |= {f"{key}.{field}": own for field, own in value.items()} if nested else {key: value}
    return flat


def _overridden(parts: list[Part], overrides: Mapping[str, Any]) -> list[Part]:
    by_name = {vars(part)["name"]: part for part in parts} if overrides else {}
    changed: dict[int, Part] = {}
    for key, value in overrides.items():
        name, _, field = str(key).rpartition(".")
        part = by_name.get(name)
        if part is None or field not in part.__dataclass_fields__:
            known = [f"{n}.{f}" for n, own in by_name.items() for f in own.__dataclass_fields__]
            raise DiffphysError(
                f'overrides has "{key}", which is unknown. {suggestion(key, known)}'
            )
        changed[id(part)] = replace(changed.get(id(part), part), **{field: value})
    return [changed.get(id(part), part) for part in parts]


def file_settings(model: RobotModel, dt: float) -> dict[str, Any]:
    """The settings that a file asks for, if it is the whole scene.

    A time step that is shorter than the default substep marks a stiff model, and is kept.
    """
    settings: dict[str, Any] = {} if model.gravity is None else {"gravity": model.gravity}
    if model.timestep and 0 < model.timestep < Settings.dt / Settings.substeps:
        needed = math.ceil(dt / model.timestep)
        settings["substeps"] = min(max(needed, Settings.substeps), MAX_SUBSTEPS)
    return settings


def _emit_warning(warnings: list[str], skipped: list[str]) -> None:
    """One warning, with a line for each thing that changes the physics."""
    lines = [f"These meshes are left out: {', '.join(dict.fromkeys(skipped))}."] * bool(skipped)
    lines += dict.fromkeys(warnings)
    if (rest := len(lines) - MAX_WARNINGS) > 0:
        lines[MAX_WARNINGS:] = [f"There are {rest} more."]
    if lines:
        warn("\n".join(lines))
