"""The errors and warnings that users see, and helpers for wording them."""

import difflib
import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LOCATION = ContextVar("place", default="")


class DiffphysError(ValueError):
    """Bad input. The message names the cause and the fix."""


class UnknownNameError(DiffphysError, KeyError):
    """A lookup by a name that does not exist."""

    __str__ = DiffphysError.__str__  # KeyError would wrap the message in quotes


class DiffphysWarning(UserWarning):
    """Input that can be used, but is probably not what was meant."""


def quoted(names: Iterable[object], limit: int = 12) -> str:
    """The names in quotes, cut short after `limit` of them."""
    listed = [f'"{name}"' for name in names]
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to a wrong one."""
    choices = list(dict.fromkeys(known))
    nearest = difflib.get_close_matches(str(name), choices, n=3, cutoff=0.6)
    if nearest:
        return "Did you mean " + " or ".join(f'"{near}"' for near in nearest) + "?"
    return f"Choose from {quoted(choices)}." if choices else "There are none to choose from."


@contextmanager
def located(where: object) -> Iterator[None]:
    """Prefix a file or a part to the message of any error or `warn` within the block."""
    outer = _LOCATION.set(f"{_LOCATION.get()}{where}: ")
    try:
        yield
    except DiffphysError as error:
        raise type(error)(f"{where}: {error}") from None
    finally:
        _LOCATION.reset(outer)


def warn(message: str) -> None:
    """Issue a `DiffphysWarning` that points at the user's line that called into the package."""
    frame, modules = inspect.currentframe(), []
    while frame:
        modules.append(frame.f_globals.get("__name__", ""))
        frame = frame.f_back
    outermost = max(i for i, name in enumerate(modules) if name.startswith("diffphys."))
    warnings.warn(_LOCATION.get() + message, DiffphysWarning, stacklevel=outermost + 2)
