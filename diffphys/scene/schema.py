"""Frozen records whose fields state their own unit, shape and range.

Python calls and TOML files make the same records, so `checked` is the only validation for both.
"""

import dataclasses
import math
import numbers
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import jax
import numpy as np

from diffphys.scene.errors import DiffphysError, located, quoted, suggestion

LARGEST = 1e18  # its square still fits float32


class Rule(Protocol):
    def check(self, name: str, value: Any) -> Any:
        """The value in its standard form, or an error that says what is wrong with it."""


def ruled(rule: Rule, default: Any = dataclasses.MISSING) -> Any:
    """A dataclass field that `rule` validates. With a default of None, it may be left out."""
    return dataclasses.field(default=default, metadata={"rule": rule})


@dataclass(frozen=True)
class Numbers:
    """A finite number or array in a range."""

    unit: str = ""
    shapes: tuple[tuple[int, ...], ...] | None = ((),)
    """The allowed shapes, in which -1 stands for any length. None allows every shape."""
    low: float = -math.inf
    high: float = math.inf
    positive: bool = False

    def check(self, name: str, value: Any) -> Any:
        array = self._as_array(name, value)
        if not np.all(np.abs(array) < LARGEST):
            raise self._error(name, array, f"finite and below {LARGEST:g} in size")
        if self.positive and np.any(array.astype(np.float32) <= 0):
            raise self._error(name, array, "above 0")
        if np.any(array < self.low) or np.any(array > self.high):
            bounded = self.high < math.inf
            wanted = f"from {self.low:g} to {self.high:g}" if bounded else f"at least {self.low:g}"
            raise self._error(name, array, wanted)
        return array

    def _as_array(self, name: str, value: Any) -> np.ndarray:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            raise DiffphysError(
                f"{name} is traced by JAX, but must be a plain number here. Build the scene once, "
                "and change its values inside jit or grad with params.replace or state.replace."
            )
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.asarray(None)
        fits = not self.shapes or any(_fits(array.shape, shape) for shape in self.shapes)
        if array.dtype.kind not in "iuf" or not fits:
            wanted = " or ".join(map(describe_shape, self.shapes)) if self.shapes else "numbers"
            raise self._error(name, value, wanted)
        return array.astype(float)

    def _error(self, name: str, value: Any, wanted: str) -> DiffphysError:
        small = isinstance(value, np.ndarray) and value.size < 10
        shown = textwrap.shorten(repr(value.tolist() if small else value), 200, placeholder=" ...")
        unit = f" ({self.unit})" if self.unit else ""
        return DiffphysError(f"{name} is {shown}, but must be {wanted}{unit}.")


@dataclass(frozen=True)
class Direction(Numbers):
    """A vector or quaternion of any length but zero, which is scaled to length 1."""

    example: str = ""

    def check(self, name: str, value: Any) -> Any:
        array = super().check(name, value)
        length = np.linalg.norm(array)
        if length < 1e-9:
            raise self._error(name, array, f"of a length above 0, such as {self.example}")
        return array / length


@dataclass(frozen=True)
class Count:
    """A whole number."""

    low: int = 1
    high: float = math.inf

    def check(self, name: str, value: Any) -> int:
        whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        if not whole or not self.low <= value <= self.high:
            bounded = self.high < math.inf
            wanted = f"from {self.low} to {self.high}" if bounded else f"of at least {self.low}"
            raise DiffphysError(f"{name} is {value!r}, but must be a whole number {wanted}.")
        return int(value)


@dataclass(frozen=True)
class Choice:
    """One of a few words."""

    words: tuple[str, ...]

    def check(self, name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in self.words:
            raise DiffphysError(f"{name} is {value!r}, but must be one of {quoted(self.words)}.")
        return value


@dataclass(frozen=True)
class Instance:
    """An object of a given type."""

    kind: Any
    wanted: str

    def check(self, name: str, value: Any) -> Any:
        if not isinstance(value, self.kind):
            raise DiffphysError(f"{name} is {value!r}, but must be {self.wanted}.")
        return value.checked() if isinstance(value, Record) else value


class PartName:
    """Text that can stand before the dot in "part.field"."""

    def check(self, name: str, value: Any) -> str:
        usable = isinstance(value, str) and value.isprintable() and value == value.strip()
        if not usable or not value or set(value) & set(".[]"):
            raise DiffphysError(
                f"{name} is {value!r}, but must be text without dots, brackets or outer spaces."
            )
        return value


FLAG = Instance(bool, "true or false")
ORIENTATION = Direction("w, x, y, z", shapes=((4,),), example="(1, 0, 0, 0)")
STIFFNESS = Numbers("N/m", low=0)
DAMPING = Numbers("N s/m", low=0)
DISSIPATION = Numbers("s/m", low=0)
ZERO, IDENTITY_QUAT = (0.0, 0.0, 0.0), (1.0, 0.0, 0.0, 0.0)


def vector(unit: str, positive: bool = False) -> Numbers:
    return Numbers(unit, shapes=((3,),), positive=positive)


def describe_shape(shape: tuple[int, ...]) -> str:
    sizes = ["n" if size < 0 else str(size) for size in shape]
    return " x ".join(sizes) + " numbers" if shape else "a number"


def _fits(shape: tuple[int, ...], pattern: tuple[int, ...]) -> bool:
    pairs = zip(shape, pattern, strict=False)
    return len(shape) == len(pattern) and all(wanted in (size, -1) for size, wanted in pairs)


@dataclass(frozen=True)
class Record:
    """The base of parts, shapes and settings."""

    kind: ClassVar[str]
    """What files and messages call this type of record."""
    _path_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that can name a file. In a scene file, such a path is relative to its folder."""

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        for key in keywords:
            if key not in known:
                name = keywords.get("name", args[0] if args and cls._named_first() else None)
                raise DiffphysError(
                    f'{cls._label(name)}: unknown key "{key}". {suggestion(key, known)}'
                )
        return super().__new__(cls)

    @classmethod
    def _named_first(cls) -> bool:
        return getattr(cls, "__match_args__", ())[:1] == ("name",)

    @classmethod
    def _label(cls, name: object) -> str:
        return f'{cls.kind} "{name}"' if isinstance(name, str) else cls.kind

    @property
    def label(self) -> str:
        """What messages call this record."""
        return self._label(getattr(self, "name", None))

    def checked(self) -> Self:
        """Validate the record, and return a copy with every field in its standard form."""
        with located(self.label):
            fields = {name: rule.check(name, value) for name, rule, value in self._given()}
            record = dataclasses.replace(self, **fields)
            record._check_together()
        return record

    def numbers(self) -> Iterator[tuple[str, Numbers, Any]]:
        """The name, rule and value of each numeric field that is set, in nested records too."""
        for name, rule, value in self._given():
            if isinstance(rule, Numbers):
                yield name, rule, value
            elif isinstance(value, Record):
                yield from value.numbers()

    def _given(self) -> Iterator[tuple[str, Rule, Any]]:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                yield field.name, field.metadata["rule"], value

    def _check_together(self) -> None:
        """Raise an error if fields that are each valid contradict one another."""
