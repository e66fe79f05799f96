"""CSV files of numbers under a row of headers, and the channels that their columns make up."""

import csv
import io
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from diffphys.core.errors import DiffphysError, suggestion
from diffphys.core.named import split_name
from diffphys.files.disk import PathLike, read_text
from diffphys.simulation.cloth.storage import is_of_vertices
from diffphys.simulation.joints.structure import EFFORTS, POSITIONS, RATES
from diffphys.simulation.topology import MOTION_FIELDS

COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")
"""A spreadsheet's error, such as #DIV/0!, is a bad cell and no comment."""
LONGEST = 1000
"""The highest index of a channel that has fewer columns than that."""


@dataclass(frozen=True)
class Table:
    headers: list[str]
    lines: list[int]
    """The line of the file on which each row stands."""
    rows: list[list[str]]

    @staticmethod
    def read(path: PathLike) -> "Table":
        reader = csv.reader(io.StringIO(read_text(path), newline=""), skipinitialspace=True)
        try:
            rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
        except csv.Error as error:
            raise DiffphysError(f"line {reader.line_num} is not valid CSV: {error}.") from None
        rows = [(line, row) for line, row in rows if not COMMENT.match(row[0])]
        if len(rows) < 2:
            raise DiffphysError("has no data. It needs a row of headers, and then rows of numbers.")
        (first, headers), *body = rows
        if len(headers) == 1:
            raise DiffphysError(
                f'line {first} is "{headers[0][:60]}", but must be headers separated by commas.'
            )
        for line, row in body:
            if len(row) != len(headers):
                raise DiffphysError(
                    f"line {line} has {len(row)} cells, but there are {len(headers)} headers."
                    + (" The file may be cut off." if line == body[-1][0] else "")
                )
        headers = [header.strip().removeprefix("'") for header in headers]
        return Table(headers, [line for line, _ in body], [row for _, row in body])

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for index, header in enumerate(self.headers):
            places.setdefault(header, []).append(index)
        return places

    def column(self, header: str) -> np.ndarray:
        """The numbers under a header, with NaN for empty cells."""
        if header not in self._places:
            raise DiffphysError(f'has no column "{header}". {suggestion(header, self.headers)}')
        if len(self._places[header]) > 1:
            raise DiffphysError(f'has two columns "{header}". Rename one.')
        (index,) = self._places[header]
        cells = zip(self.lines, self.rows, strict=True)
        return np.array([_number(row[index].strip(), line, header) for line, row in cells])


def _number(cell: str, line: int, header: str) -> float:
    try:
        number = float(cell or "nan")
    except ValueError:
        number = math.inf
    if math.isinf(number):
        raise DiffphysError(
            f'line {line}: "{header}" is "{cell}", but must be a finite number, or empty.'
        )
    return number


def assemble(
    table: Table, headers: Mapping[str, str], markers: bool = True
) -> dict[str, np.ndarray]:
    """Join the columns of single numbers into whole channels.

    With `markers`, each vertex of a cloth is a channel, as a file does not say how many it has.
    """
    parts: dict[str, dict[tuple[int, ...], np.ndarray]] = {}
    for name, header in headers.items():
        base, index = split_name(name)
        if markers and is_of_vertices(base) and index:
            base, index = f"{base}[{index[0]}]", index[1:]
        parts.setdefault(base, {})[index] = table.column(header)
    channels = {}
    for name, numbers in parts.items():
        size = None if () in numbers and may_be_single(name) else component_count(name)
        longest = max(len(numbers), LONGEST)
        extents = tuple(min(max(axis) + 1, longest) for axis in zip(*numbers, strict=False))
        shape = (size,) if size else extents
        channels[name] = np.full((len(table.rows), *shape), np.nan)
        for index, values in numbers.items():
            if len(index) != len(shape) or not all(
                0 <= i < n for i, n in zip(index, shape, strict=True)
            ):
                raise DiffphysError(f'"{name}" has no component {list(index)}.')
            np.moveaxis(channels[name], 0, -1)[index] = values
    return channels


def component_count(name: str) -> int | None:
    """The number of components of a channel, if its name tells."""
    base, index = split_name(name)
    vector = may_be_single(name) or (is_of_vertices(base) and len(index) == 1)
    return 3 if vector else MOTION_FIELDS.get(name.rpartition(".")[2])


def may_be_single(name: str) -> bool:
    """Whether this is a vector that is one number for a joint with one axis."""
    return name.rpartition(".")[2] in (*EFFORTS, *POSITIONS, *RATES)
