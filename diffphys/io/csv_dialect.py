"""Splitting delimited text into cells, and detecting its separator and its decimal mark."""

import csv
import io
import re
from collections.abc import Iterable
from typing import NamedTuple

from diffphys.scene.errors import DiffphysError

SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", " ": "spaces"}
NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan", re.IGNORECASE)
CLOCK = re.compile(r"(\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d([.,]\d+)?(Z|[-+]\d\d:?\d\d)?")
THOUSANDS_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)|```")
"""Matches the start of a comment line, but not a spreadsheet's error value such as #DIV/0!."""
SAMPLE_LINES = 20
"""The separator is detected from this many lines at the end of the file."""


class CsvRow(NamedTuple):
    line: int
    cells: list[str]

    @property
    def number_count(self) -> int:
        """How many of the cells are numbers."""
        return sum(bool(NUMBER.fullmatch(cell)) for cell in self.cells)


def split_rows(text: str) -> tuple[list[CsvRow], str]:
    """The non-empty rows, and the separator that makes the largest share of cells numbers."""
    sample = "\n".join(
        line for line in text.rstrip().splitlines()[-SAMPLE_LINES:] if line[:1] != "#"
    )

    def score(separator: str) -> tuple[bool, float]:
        try:
            rows = _split(sample, separator)
        except DiffphysError:
            return False, 0.0
        has_columns = any(len(row.cells) > 1 and row.number_count for row in rows)
        filled = sum(bool(cell) for row in rows for cell in row.cells)
        clocks = sum(bool(CLOCK.fullmatch(cell)) for row in rows for cell in row.cells)
        return has_columns, (sum(row.number_count for row in rows) + clocks) / max(filled, 1)

    best = max(SEPARATORS, key=score)
    best = best if score(best)[0] else ","
    return _split(text, best), best


def _split(text: str, separator: str) -> list[CsvRow]:
    lines: Iterable[str] = io.StringIO(text, newline="")
    lines = (line.strip() for line in lines) if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [CsvRow(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise DiffphysError(f"line {reader.line_num} is not valid CSV: {error}.") from None
    return [row for row in rows if any(row.cells)]


def decimal_mark(rows: list[CsvRow]) -> str:
    """Detect whether the decimal mark is "." or ",". It is an error if that is ambiguous."""
    commas = [(line, c) for line, cells in rows for c in cells if "," in c and NUMBER.fullmatch(c)]
    if not commas:
        return "."
    points = any("." in c and NUMBER.fullmatch(c) for row in rows for c in row.cells)
    if points or all(THOUSANDS_GROUPED.fullmatch(cell) for _, cell in commas):
        raise DiffphysError(
            f'line {commas[0][0]} has "{commas[0][1]}", whose comma may mark decimals or '
            'thousands. Give decimal="," or decimal=".".'
        )
    return ","
