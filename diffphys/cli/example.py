"""`diffphys example`: lists or copies the example scenes."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from diffphys.scene.atomic_io import write_file
from diffphys.scene.errors import DiffphysError, suggestion

PACKAGE = Path(__file__).parents[1]
FOLDER = PACKAGE / "examples" if (PACKAGE / "examples").is_dir() else PACKAGE.parent / "configs"
"""The example scenes. A wheel ships the repository's `configs` folder as `examples`."""


def example_command(
    name: Annotated[str | None, Argument(help="The scene to copy. Without it, list them.")] = None,
    out: Annotated[Path, Option(help="The folder to copy it to.")] = Path(),
) -> None:
    """List the example scenes, or copy one, with any sample recording of it."""
    scenes = {file.stem: file for file in sorted(FOLDER.glob("*.*"))}
    if name is None:
        for stem, file in scenes.items():
            print(f"{stem:16} {_summary(file)}")
        return
    if Path(name).stem not in scenes:
        raise DiffphysError(f'There is no example "{name}". {suggestion(name, scenes)}')
    scene = scenes[Path(name).stem]
    copies = {out / file.name: file for file in (scene, *FOLDER.glob(f"samples/{scene.stem}_*"))}
    for copy, file in copies.items():
        if copy.exists() and not (copy.is_file() and copy.read_bytes() == file.read_bytes()):
            raise DiffphysError(f"{copy} exists, and differs. Move it, or choose another --out.")
    for copy, file in copies.items():
        write_file(copy, file.read_bytes())
        print(f"Wrote {copy}")


def _summary(file: Path) -> str:
    """The first sentence of the file's first comment."""
    comment = re.search(r"(?:# |<!--)(.*?)(?:\.\s|:\s|-->)", file.read_text("utf-8"), re.S)
    return " ".join(comment[1].replace("#", "").split()) if comment else ""
