"""Parsing the units in column headers, such as "z (mm)", "speed [km/h]" and "t_ms"."""

import math
import re

UNITS: dict[str | None, dict[str, float]] = {
    "length": {"m": 1, "mm": 1e-3, "cm": 0.01, "km": 1e3, "um": 1e-6, "µm": 1e-6, "nm": 1e-9}
    | {"in": 0.0254, "ft": 0.3048, "mph": 0.44704},
    "time": {"s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9, "min": 60, "h": 3600},
    "angle": {"rad": 1, "deg": math.pi / 180, "°": math.pi / 180, "rpm": math.pi / 30},
    "force": {"N": 1, "kN": 1e3},
    "energy": dict.fromkeys(("Nm", "N m", "N.m", "N*m", "N·m", "J"), 1),
    "pressure": {"Pa": 1, "hPa": 100, "kPa": 1e3},
    "mass": {"kg": 1},
    None: {"-": 1, "1": 1, "%": 0.01},
}
"""The size in SI of each unit, by what it measures, apart from any division by time."""
WORDS = {"meter": "m", "millimeter": "mm", "centimeter": "cm", "kilometer": "km"}
WORDS |= {"inch": "in", "inche": "in", "foot": "ft", "feet": "ft", "newton": "N"}
WORDS |= {"sec": "s", "second": "s", "msec": "ms", "millisecond": "ms", "microsecond": "us"}
WORDS |= {"nanosecond": "ns", "minute": "min", "hour": "h"}
WORDS |= {"deg": "deg", "degree": "deg", "radian": "rad"}
PIXEL_UNITS = ("px", "pixel", "pixels")

_DIMENSIONS = {symbol: kind for kind, units in UNITS.items() for symbol in units}
_BRACKETED = re.compile(r"(.+?)\s*(?:\((.+)\)|\[([^\d\]][^\]]*)\])")
_APPENDED = re.compile(r"(.+?)\s*[_/ ]\s*(\w+(?:/s(?:\^?2|²)?)?)", re.IGNORECASE)
_SQUARED = re.compile(r"/\s*([^\W\d²]+)(?:\^?2|²|\*\*2)")


def si_factor(unit: str) -> float | None:
    """The factor that converts a value in this unit to SI, or None if the unit is not known."""
    numerator, *denominators = map(_symbol, _SQUARED.sub(r"/\1/\1", unit).split("/"))
    if numerator not in _DIMENSIONS or any(own not in UNITS["time"] for own in denominators):
        return None
    size = UNITS[_DIMENSIONS[numerator]][numerator]
    return size / math.prod(UNITS["time"][own] for own in denominators)


def dimension(unit: str) -> str | None:
    """What the unit's numerator measures, such as "length". None if that is nothing, or unknown."""
    return _DIMENSIONS.get(_symbol(unit.partition("/")[0]))


def is_pixels(unit: str) -> bool:
    return unit.lower() in PIXEL_UNITS


def split_unit(header: str) -> tuple[str, str]:
    """Split a header into its name, in lower case with underscores, and its unit or ""."""
    name, unit = header, ""
    if match := _BRACKETED.fullmatch(header):
        name, unit = match[1], match[2] or match[3]
    elif (match := _APPENDED.fullmatch(header)) and _is_suffix(match[1], match[2]):
        name, unit = match[1], match[2]
    return re.sub(r"\s+", "_", name.strip().lower()), unit.strip()


def _is_suffix(name: str, word: str) -> bool:
    """Whether a header's last word is its unit. In "x_CM" it stands for the centre of mass."""
    is_label = word.isdigit() or word.lower() in ("foot", "feet") or word in ("H", "n", "j")
    is_label |= word in ("CM", "IN", "In") and not name.isupper()
    return not is_label and si_factor(word) is not None


def _symbol(unit: str) -> str:
    """The symbol of a unit that is spelled out, or in another case if only one symbol fits that."""
    unit = unit.strip()
    alike = [symbol for symbol in _DIMENSIONS if symbol.casefold() == unit.casefold()]
    word = unit.lower().removesuffix("s").replace("metre", "meter")
    return alike[0] if len(alike) == 1 else WORDS.get(word, unit)
