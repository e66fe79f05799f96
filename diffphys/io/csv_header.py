"""Finding the column headers of a plain table."""

from collections.abc import Sequence
from typing import NamedTuple

from diffphys.io.csv_dialect import COMMENT, CsvRow
from diffphys.io.units import is_pixels, si_factor, split_unit
from diffphys.scene.errors import DiffphysError

TIME_HEADERS, FRAME_HEADER = ("t", "time", "timestamp"), "frame"
MAX_HEADER_ROW = 100
"""The headers are looked for in this many rows at the top of the file."""
TUM_HEADERS = "t x y z qx qy qz qw"
"""The columns of a trajectory in the format of the TUM RGB-D benchmark."""


class TableLayout(NamedTuple):
    headers: list[str]
    data_rows: list[CsvRow]
    kind: str = "a table"
    """The file's format, in words for the user."""
    fps: float | None = None
    tracks: tuple[str, ...] = ()
    """The names of the objects in a motion capture. Their headers are "object x" and so on."""
    rigid_tracks: tuple[str, ...] = ()
    """The tracked objects that have an orientation as well as a position."""
    up: str = "z"
    """The axis that points up by default in the program that wrote the file."""
    has_momentum: bool = False
    """Whether it looks like a file of Tracker, in which px and py are the momentum."""


def detect_layout(rows: list[CsvRow], headers: Sequence[str] | None) -> TableLayout:
    """Separate the headers from the data. Any given `headers` replace those of the file."""
    comments = [row for row in rows if COMMENT.match(row.cells[0])]
    rows = [row for row in rows if not COMMENT.match(row.cells[0])]
    if not any(row.number_count for row in rows):
        raise DiffphysError("has no data. It needs a row of headers, and then rows of numbers.")
    header_row = _find_header_row(rows)
    if header_row is None:
        return TableLayout(list(headers or _headers_from_comment(comments, rows[0])), rows)
    file_headers, data_rows = rows[header_row].cells, rows[header_row + 1 :]
    if data_rows and _is_unit_row(data_rows[0]):
        units = (unit.strip("()[]") for unit in data_rows.pop(0).cells + [""] * len(file_headers))
        file_headers = [
            f"{name} ({u})" if u.strip("-") else name
            for name, u in zip(file_headers, units, strict=False)
        ]
    has_title = header_row == 1 and not any(rows[0].cells[1:])
    from_tracker = has_title and file_headers[0] == "t" and not headers
    from_tracker &= not {"z", "pz"} & {*file_headers}
    return TableLayout(list(headers or file_headers), data_rows, has_momentum=from_tracker)


def _find_header_row(rows: list[CsvRow]) -> int | None:
    """The index of the row of headers, or None if there is none above the data.

    It is the first row without numbers that names a time or an axis. Failing that, it is the first
    row without numbers that is followed by numbers.
    """
    top = rows[:MAX_HEADER_ROW]
    text_rows = [i for i, row in enumerate(top) if not row.number_count]
    known = {*TIME_HEADERS, FRAME_HEADER, *"xyz"}
    named = [i for i in text_rows if known & {split_unit(cell)[0] for cell in top[i].cells}]
    followed = [i for i in text_rows if any(row.number_count for row in rows[i + 1 : i + 2])]
    followed = [i - (i - 1 in text_rows and _is_unit_row(top[i])) for i in followed]
    header_row = next(iter(named + followed), None)
    if header_row is None or any(row.number_count == len(row.cells) for row in top[:header_row]):
        return None
    return header_row


def _is_unit_row(row: CsvRow) -> bool:
    units = [cell.strip("()[]") for cell in row.cells]
    return not row.number_count and any(is_pixels(unit) or si_factor(unit) for unit in units)


def _headers_from_comment(comments: list[CsvRow], first: CsvRow) -> list[str]:
    """The headers in the last comment line above the first row of data."""
    above = [row.cells for row in comments if row.line < first.line][-1:]
    names = [name for cells in above for name in (cells[0].lstrip("# "), *cells[1:]) if name]
    if len(names) != len(first.cells):
        example = (
            f'"{TUM_HEADERS}", if it is in the TUM format' if len(first.cells) == 8 else '"t x y z"'
        )
        raise DiffphysError(
            f"has {len(first.cells)} columns and no headers. Name them, as in headers={example}."
        )
    return names
