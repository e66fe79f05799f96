"""A table of numbers with named columns, read from a text file or made from arrays."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from diffphys.io.csv_dialect import SEPARATORS, CsvRow, decimal_mark, split_rows
from diffphys.io.csv_header import TableLayout, detect_layout
from diffphys.io.exports import export_layout
from diffphys.io.units import split_unit
from diffphys.scene.atomic_io import GIVE_ENCODING, PathLike, read_text
from diffphys.scene.errors import DiffphysError, suggestion

NOT_OBSERVED = ("", "na", "n/a", "null", "none")


@dataclass(frozen=True)
class DataTable:
    layout: TableLayout
    decimal: str = "."

    @staticmethod
    def read(
        path: PathLike,
        headers: Sequence[str] | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> "DataTable":
        rows, separator = split_rows(read_text(path, encoding, GIVE_ENCODING))
        layout = (export_layout(rows) if headers is None else None) or detect_layout(rows, headers)
        names = [header.removeprefix("'") for header in layout.headers]
        while names and not names[-1]:
            names.pop()
        if not layout.data_rows:
            raise DiffphysError("has no data under its headers.")
        for line, cells in layout.data_rows:
            if len(cells) < len(names) or any(cells[len(names) :]):
                raise DiffphysError(
                    f"line {line} has {len(cells)} cells, but there are {len(names)} headers."
                    + (" The file may be cut off." if line == layout.data_rows[-1].line else "")
                )
        decimal = decimal or decimal_mark(layout.data_rows)
        kind = f"{layout.kind} separated by {SEPARATORS[separator]}"
        kind += ", with decimal commas" if decimal == "," else ""
        return DataTable(layout._replace(headers=names, kind=kind), decimal)

    @staticmethod
    def from_arrays(arrays: Any, headers: Sequence[str] | None) -> "DataTable":
        """Make a table from a dict of arrays, a structured array or a 2D array.

        A named array with several columns gets the headers "name[0]", "name[1]" and so on.
        """
        columns = {}
        for name, given in _named_arrays(arrays).items():
            array = np.asarray(given)
            if array.ndim and array.dtype.kind in "biuf":
                for index in np.ndindex(array.shape[1:]):
                    suffix = "".join(f"[{i}]" for i in index) * (array[0:1].size > 1)
                    columns[f"{name}{suffix}"] = array[:, *index]
        lengths = sorted({len(column) for column in columns.values()})
        if len(lengths) != 1 or 0 in lengths:
            raise DiffphysError(f"need numbers in rows, as many for each, but have {lengths} rows.")
        if len(headers or columns) != len(columns) or (headers is None and "[0]" in columns):
            raise DiffphysError(
                f'need a name for each of {len(columns)} columns, as in headers="t z".'
            )
        cells = np.stack([*columns.values()], 1, dtype=float).astype(str).tolist()
        rows = [CsvRow(*row) for row in enumerate(cells)]
        return DataTable(TableLayout(list(headers or columns), rows, "arrays"))

    @property
    def headers(self) -> list[str]:
        return self.layout.headers

    @cached_property
    def lines(self) -> list[int]:
        """The line number in the file of each row of data."""
        return [row.line for row in self.layout.data_rows]

    def find(self, name: str) -> str:
        """The header that equals `name`, or else matches it apart from case and unit."""
        indices = self._column_indices.get(name) or self._column_indices.get(
            f" {split_unit(name)[0]}"
        )
        if not indices:
            raise DiffphysError(f'has no column "{name}". {suggestion(name, self.headers)}')
        if len(indices) > 1:
            raise DiffphysError(f'has two columns "{name}". Rename one.')
        return self.headers[indices[0]]

    def components(self, name: str) -> list[str]:
        """The headers "name[0]", "name[1]" and so on if the table has them, and else `[name]`."""
        several = [header for header in self.headers if header.startswith(f"{name}[")]
        return several if name not in self.headers and f"{name}[0]" in several else [name]

    def cells(self, name: str) -> list[str]:
        (index,) = self._column_indices[self.find(name)]
        return [row.cells[index] for row in self.layout.data_rows]

    def column(self, name: str) -> np.ndarray:
        """The numbers in a column, without unit conversion, and with NaN for empty cells."""
        header = self.find(name)
        cells = zip(self.cells(header), self.lines, strict=True)
        return np.array([self._parse_number(cell, line, header) for cell, line in cells])

    @cached_property
    def _column_indices(self) -> dict[str, list[int]]:
        """The indices of the columns, by header and by name without case or unit.

        Keys of the second kind start with a space. No header does, so the two cannot collide.
        """
        indices: dict[str, list[int]] = {}
        for index, header in enumerate(self.headers):
            for key in (header, f" {split_unit(header)[0]}"):
                indices.setdefault(key, []).append(index)
        return indices

    def _parse_number(self, cell: str, line: int, header: str) -> float:
        if cell.lower() in NOT_OBSERVED:
            return math.nan
        grouping = "." if self.decimal == "," else ","
        plain = re.sub(rf"(?<=\d)[{grouping}](?=\d{{3}}\b)", "", cell) if grouping in cell else cell
        plain = "bad" if grouping in plain or "_" in plain else plain.replace(",", ".")
        try:
            number = float(plain.replace("\u2212", "-"))
        except ValueError:
            number = math.inf
        if math.isinf(number):
            raise DiffphysError(
                f'line {line}: "{header}" is "{cell}", but must be a finite number, or empty.'
            )
        return number


def _named_arrays(arrays: Any) -> dict[Any, Any]:
    if hasattr(arrays, "keys"):
        return dict(arrays)
    if not hasattr(arrays, "dtype") or not (arrays.dtype.names or arrays.ndim == 2):
        raise DiffphysError(
            "expected the path of one file, a dict of arrays, or an array with rows and columns."
        )
    return {name: arrays[name] for name in arrays.dtype.names or ()} or {"": arrays}
