"""Finding the time of each row of a table: from seconds, from a clock, or from a frame rate."""

import re
from contextlib import suppress
from datetime import datetime

import numpy as np

from diffphys.io.columns import ColumnMapper
from diffphys.io.csv_dialect import CLOCK
from diffphys.io.csv_header import FRAME_HEADER, TIME_HEADERS
from diffphys.io.table import DataTable
from diffphys.io.units import dimension, si_factor, split_unit
from diffphys.scene.errors import DiffphysError, quoted, warn

WALL_CLOCK_THRESHOLD = 1e6
"""Times that start at or above this, in s, are wall-clock times, and are shifted to start at 0."""
MAX_SECONDS = 1e11
"""Times that start above this cannot be in seconds."""
LONG_STEP, MANY_ROWS = 2.0, 100
"""Times with no unit are doubted if their step is this long, or is 1 over this many rows."""


def read_time(mapper: ColumnMapper, header: str | None, fps: float | None) -> np.ndarray:
    """The time of each row in s. `header` and `fps` are the user's, if given."""
    table = mapper.table
    headers = (
        [header] if header else [h for h, bare in mapper.unused.items() if bare in TIME_HEADERS]
    )
    if len(headers) > 1:
        headers = [h for h in headers if dimension(split_unit(h)[1]) in ("time", None)]
    if rate := fps or table.layout.fps:
        time = _from_frames(mapper, rate)
        if fps and len(headers) == 1:
            _warn_of_conflict(table, headers[0], time, fps)
        return time
    if len(headers) != 1:
        raise DiffphysError(
            f'needs one column "t" or "time" in seconds, but has {quoted(table.headers)}. '
            'Name it with columns={"time": header}, or give the frames a second as fps=.'
        )
    header = table.find(headers[0])
    if (seconds := _from_clock(table, header)) is not None:
        mapper.used[header] = "time, from its first row"
        return _check_increasing(table, seconds, header)
    time = _check_increasing(table, mapper.column("time", header), header)
    remedy = 'Give its unit in its header, as in "t (ms)" or "t (s)", or with headers=.'
    if time[0] > MAX_SECONDS:
        raise DiffphysError(f'"{header}" starts at {time[0]:g}, which cannot be seconds. {remedy}')
    step = np.median(np.diff(time)) if len(time) > 1 else 0.0
    if not split_unit(header)[1] and (step >= LONG_STEP or (step == 1 and len(time) >= MANY_ROWS)):
        warn(f'"{header}" is taken as seconds, but rises by {step:g} in a row. {remedy}')
    if time[0] < WALL_CLOCK_THRESHOLD:
        return time
    mapper.used[header] += f", less {time[0]:.6f} s"
    return time - time[0]


def _from_frames(mapper: ColumnMapper, fps: float) -> np.ndarray:
    meaning = f"frames at {fps:g} Hz"
    header = next((h for h, bare in mapper.unused.items() if bare == FRAME_HEADER), None)
    if header is None:
        mapper.used["the rows"] = meaning
        return np.arange(len(mapper.table.lines)) / fps
    counts = mapper.column(meaning, header)
    return _check_increasing(mapper.table, counts - counts[0], FRAME_HEADER) / fps


def _from_clock(table: DataTable, header: str) -> np.ndarray | None:
    """Seconds from the first row, if the column has ISO 8601 times, with or without a date."""
    cells = table.cells(header)
    if not CLOCK.fullmatch(cells[0]):
        return None
    moments, seconds = [], []
    for cell, line in zip(cells, table.lines, strict=True):
        dated = re.sub(r"^\d\d?(?=:)", lambda hour: f"2000-01-01T{hour[0]:0>2}", cell)
        try:
            moments.append(datetime.fromisoformat(dated))
            seconds.append((moments[-1] - moments[0]).total_seconds())
        except (ValueError, TypeError):
            raise DiffphysError(
                f'line {line}: "{header}" is "{cell}", but must be an ISO 8601 time like the first.'
            ) from None
    return np.array(seconds)


def _warn_of_conflict(table: DataTable, header: str, time: np.ndarray, fps: float) -> None:
    with suppress(DiffphysError):  # a column that cannot be read contradicts nothing
        own = _from_clock(table, table.find(header))
        own = table.column(header) * (si_factor(split_unit(header)[1]) or 1) if own is None else own
        apart = np.nan_to_num(abs(own - own[0] - time)).max()
        if apart > 0.5 / fps + 0.002 * time[-1]:
            warn(
                f'fps={fps:g} is used, but differs from the time in "{header}" by up to '
                f"{apart:.3g} s. Leave fps out to use that column."
            )


def _check_increasing(table: DataTable, time: np.ndarray, header: str) -> np.ndarray:
    wrong = np.flatnonzero(~(np.diff(time, prepend=-np.inf) > 0))
    if len(wrong):
        raise DiffphysError(
            f'line {table.lines[wrong[0]]}: "{header}" is {time[wrong[0]]:g}, but every row needs '
            "a time that is later than the one before."
        )
    return time
