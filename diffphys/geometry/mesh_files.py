"""Reading the triangles of OBJ, STL, glTF and COLLADA files."""

import io
import os
from functools import lru_cache
from pathlib import Path

import numpy as np

from diffphys.scene.errors import DiffphysError, located, quoted

SUFFIXES = (".obj", ".stl", ".gltf", ".glb", ".dae")
LARGEST_FILE = 64 * 2**20
MeshData = tuple[np.ndarray, np.ndarray, np.ndarray | None]


def read_mesh(file: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and triangles of all that a file holds, in its own axes and units.

    A COLLADA file names its unit, and so is converted to m.
    """
    return _read(file)[:2]


def read_uv(file: str | os.PathLike[str]) -> np.ndarray | None:
    """The texture coordinates of the vertices that `read_mesh` gives, if the file has any."""
    return _read(file)[2]


def _read(file: str | os.PathLike[str]) -> MeshData:
    path = Path(file)
    with located(path):
        if path.suffix.lower() not in SUFFIXES:
            raise DiffphysError(f"a mesh file must end in one of {quoted(SUFFIXES)}.")
        try:
            with path.open("rb") as opened:
                content = opened.read(LARGEST_FILE + 1)
        except OSError as error:
            raise DiffphysError(f"cannot be read: {error.strerror}.") from None
        if len(content) > LARGEST_FILE:
            raise DiffphysError(f"is over {LARGEST_FILE // 2**20} MiB. Simplify the mesh.")
        return _parse_cached(content, path.resolve(), path.suffix.lower()[1:])


def _parse_cached(content: bytes, path: Path, kind: str) -> MeshData:
    if kind == "gltf":  # its buffers can be files of their own, so its text does not identify it
        return _parse.__wrapped__(content, path, kind)
    return _parse(content, path, kind)


@lru_cache(maxsize=4)
def _parse(content: bytes, path: Path, kind: str) -> MeshData:
    import trimesh  # slow to import

    if kind == "obj" or _is_text_stl(content, kind):
        content = _plain_text(content)
    try:
        scene = trimesh.load_scene(
            io.BytesIO(content),
            file_type=kind,
            resolver=trimesh.resolvers.FilePathResolver(str(path)),
            skip_materials=True,
            process=False,
        )
        mesh = scene.to_mesh()
        if kind == "dae" and (units := next((own.units for own in scene.geometry.values()), None)):
            mesh.apply_scale(trimesh.units.unit_conversion(units, "meters"))
    except Exception as error:  # the parsers raise all kinds
        raise DiffphysError(f"is not a valid {kind} file ({error!r}). Export it again.") from None
    vertices, faces = np.array(mesh.vertices, float), np.array(mesh.faces, int)
    if not faces.size:
        raise DiffphysError("holds no triangles. Export it again, with its faces.")
    if kind == "stl":  # it repeats a vertex for each triangle
        vertices, same = np.unique(vertices, axis=0, return_inverse=True)
        faces = same.ravel()[faces]
    uv = getattr(mesh.visual, "uv", None)
    return vertices, faces, None if uv is None else np.array(uv, float)


def _is_text_stl(content: bytes, kind: str) -> bool:
    triangles = int.from_bytes(content[80:84], "little")
    return kind == "stl" and len(content) != 84 + 50 * triangles and b"\0\0" not in content


def _plain_text(content: bytes) -> bytes:
    """Normalise a text file to UTF-8 with single spaces and no comments.

    The parsers skip a line that starts with a byte order mark or a space, or has tabs.
    """
    wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    lines = content.decode("utf-16" if wide else "utf-8-sig", errors="replace").splitlines()
    return "\n".join(" ".join(line.partition("#")[0].split()) for line in [*lines, ""]).encode()
