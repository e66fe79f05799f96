"""Reading and writing whole files, with errors that users can act on."""

import os
import secrets
from pathlib import Path

from diffphys.scene.errors import DiffphysError

PathLike = str | os.PathLike[str]
LARGEST_FILE = 256 * 2**20


def read_text(path: PathLike) -> str:
    """The text of a UTF-8 file, or of a UTF-16 file that starts with a byte order mark."""
    return decode(read_bytes(path))


def read_bytes(path: PathLike) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise DiffphysError("expected the path of one file.")
    try:
        with Path(path).open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise DiffphysError(f"cannot be read: {error.strerror}.") from None
    if len(content) > LARGEST_FILE:
        raise DiffphysError(f"is over {LARGEST_FILE // 2**20} MiB. Split it, or thin it out.")
    return content


def decode(content: bytes, encoding: str | None = None) -> str:
    unicode = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        return content.decode(encoding or unicode)
    except (UnicodeDecodeError, LookupError):
        raise DiffphysError(
            f"is not {encoding or 'UTF-8'} text. Save it with that encoding."
        ) from None


def make_folder(path: PathLike) -> None:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DiffphysError(f"{path}: cannot be made a folder: {error.strerror}.") from None


def write_file(path: PathLike, content: str | bytes) -> None:
    """Write atomically: whatever happens, the file is either as it was or complete."""
    target = Path(path)
    make_folder(target.parent)
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise DiffphysError(f"{path}: cannot be written: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)


def check_format(version: object, newest: int) -> None:
    if isinstance(version, bool) or not isinstance(version, int | float) or version < 1:
        raise DiffphysError(f"format is {version!r}, but must be {newest}.")
    if version > newest:
        raise DiffphysError(
            f"format is {version:g}, but this diffphys reads up to {newest}. Upgrade diffphys."
        )
