"""Reading and writing whole files, with errors that users can act on."""

import os
import re
import secrets
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from diffphys.scene.errors import DiffphysError

PathLike = str | os.PathLike[str]
LARGEST_FILE = 256 * 2**20
SAVE_AGAIN = "Save it with that encoding."
GIVE_ENCODING = 'Save it with that encoding, or give its own, as in encoding="cp1252".'
PARTIAL = re.compile(r"\.[0-9a-f]{16}\.partial")
LOCK_SECONDS = 5.0
"""An empty partial file that is younger than this may be about to be locked by its writer."""


def read_text(path: PathLike, encoding: str | None = None, remedy: str = SAVE_AGAIN) -> str:
    """By default the file is UTF-8, or UTF-16 that starts with a byte order mark."""
    return decode(read_bytes(path), encoding, remedy)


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


def decode(content: bytes, encoding: str | None = None, remedy: str = SAVE_AGAIN) -> str:
    unicode = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8"
    try:
        return content.decode(encoding or unicode).removeprefix("\ufeff")
    except (ValueError, LookupError):
        raise DiffphysError(f"is not {encoding or 'UTF-8'} text. {remedy}") from None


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
        _remove_abandoned(target.parent)
        with ExitStack() as held:
            with partial.open("xb") as file:
                with suppress(OSError):  # not every file system has locks
                    _lock(file.fileno(), held)
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
    except OSError as error:
        raise DiffphysError(f"{path}: cannot be written: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    """Remove the partial files of writers that were killed. A living writer holds a lock."""
    for path in folder.glob(".*.partial"):
        with suppress(OSError), ExitStack() as held:
            status = path.stat()
            settled = status.st_size or time.time() > status.st_mtime + LOCK_SECONDS
            if PARTIAL.fullmatch(path.name) and path.is_file() and settled:
                with path.open("rb") as file:
                    _lock(file.fileno(), held)
                path.unlink()


def _lock(descriptor: int, held: ExitStack) -> None:
    """Lock a file until `held` closes. Windows needs no lock, as it removes no open file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        held.callback(os.close, os.dup(descriptor))


def check_format(version: object, newest: int) -> None:
    if isinstance(version, bool) or not isinstance(version, int | float) or version < 1:
        raise DiffphysError(f"format is {version!r}, but must be {newest}.")
    if version > newest:
        raise DiffphysError(
            f"format is {version:g}, but this diffphys reads up to {newest}. Upgrade diffphys."
        )
