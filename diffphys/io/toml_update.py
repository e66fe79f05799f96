"""Writing new values into the text of a scene file, while keeping its comments and layout."""

import copy
import tomllib
from collections.abc import Mapping
from typing import Any

import tomlkit

from diffphys.geometry.compound import Piece
from diffphys.geometry.mesh_files import read_mesh
from diffphys.io.scene import FORMAT, SceneFile
from diffphys.rigid.parts import Body
from diffphys.scene.keyframe import Keyframe
from diffphys.scene.parts import Part
from diffphys.scene.schema import Record
from diffphys.scene.settings import Settings


def update_scene_text(
    file: SceneFile, values: Mapping[str, Any], afterwards: Mapping[str, Any] | None = None
) -> str:
    """The file's text with these values set. Their names must be whole, without an index.

    Each is written in its part's table where possible. The values in `afterwards` always go in
    [values], which is applied after the scene is built. The paths of mesh files are made absolute,
    so that the text can be saved in any folder.
    """
    document: dict[str, Any] = {"format": FORMAT} | copy.deepcopy(file.document)
    parts = SceneFile(file.path, document).parts()
    tables: dict[str, tuple[Record, dict[str, Any]]] = {"": (Settings(), document)}
    tables |= {
        vars(part)["name"]: (part, table)
        for part, table in parts
        if isinstance(part, Part) and not isinstance(part, Keyframe)
    }
    for name, value in values.items():
        owner, *pieces, field = name.split(".") if "." in name else ("", name)
        if owner in tables and _set_field(*tables[owner], pieces, field, value):
            document.get("values", {}).pop(name, None)
        else:
            document.setdefault("values", {})[name] = value
    if afterwards:
        document.setdefault("values", {}).update(afterwards)
    text = tomlkit.parse(file.text)
    _apply_changes(text, tomllib.loads(file.text), document)
    return tomlkit.dumps(text)


def _apply_changes(text: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
    """Change only the entries that differ, so that the rest keeps its comments and layout."""
    for key in old.keys() - new.keys():
        del text[key]
    for key, value in new.items():
        before = old.get(key)
        if isinstance(before, dict):
            _apply_changes(text[key], before, value)
        elif isinstance(before, list) and before and isinstance(before[0], dict):
            for tables in zip(text[key], before, value, strict=True):
                _apply_changes(*tables)
        elif before != value:
            text[key] = value


def _set_field(
    part: Record, table: dict[str, Any], pieces: list[str], field: str, value: Any
) -> bool:
    """Set a field in a part's table or in its shape's. Returns False if neither can hold it."""
    if pieces:
        table = table["shape"]["pieces"][int(pieces[0])]
    is_own_field = field in (Piece if pieces else part).__dataclass_fields__
    if not is_own_field and ("shape" not in table or (isinstance(part, Body) and part._breakable)):
        return False
    target = table if is_own_field else table["shape"]
    if field == "vertices" and "file" in target:
        target["faces"] = read_mesh(target.pop("file"))[1].tolist()
    target[field] = value
    for given, converted in part._converted_fields.items() if isinstance(part, Part) else ():
        if set(converted) <= table.keys():
            table.pop(given, None)
    return True
