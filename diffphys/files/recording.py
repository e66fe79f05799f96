"""Reading a measured trajectory from a CSV file."""

import re
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from diffphys.core.errors import DiffphysError, DiffphysWarning, located, quoted, suggestion
from diffphys.core.named import split_name
from diffphys.files import trajectory
from diffphys.files.disk import PathLike
from diffphys.files.poses import contradiction, rotated, unit_quaternions
from diffphys.files.table import Table, assemble, component_count, may_be_single
from diffphys.simulation.cloth.storage import is_of_vertices
from diffphys.simulation.trajectory import Trajectory

USUAL_HEADERS = {
    "position": ("x", "y", "z"),
    "orientation": ("qw", "qx", "qy", "qz"),
    "velocity": ("vx", "vy", "vz"),
    "angular_velocity": ("wx", "wy", "wz"),
}
YAW, YAW_RATE, TILTS = "yaw", "yaw_rate", {"roll", "pitch"}
Headers = Mapping[str, str | Sequence[str]]


def read_trajectory(
    path: PathLike,
    *,
    body: str | None = None,
    columns: Headers | None = None,
    controls: Headers | None = None,
    body_frame: Sequence[str] = (),
) -> Trajectory:
    """Read a CSV file in SI units, with a row of headers and a column `t` or `time`.

    Empty cells, and components that have no column, become NaN. A header such as
    "ball.position[2]" names its own channel. A CSV or NPZ file from `write_trajectory` is read back
    as it was written, and the other arguments do not apply to it.

    Args:
        body: the body that the headers x, y, z, qw, qx, qy, qz, vx, vy, vz, wx, wy and wz describe,
            or in a level plane yaw and yaw_rate.
        columns: the header, or one for each component, of any other channel, or of "time".
        controls: the same for controls.
        body_frame: vectors that the file has in their body's frame. They are turned into the
            world's by the orientation in the file.
    """
    with located(path):
        if str(path).lower().endswith(".npz"):
            return trajectory.from_archive(path)
        table = Table.read(path)
        if trajectory.VERSION in table.headers:
            trajectory.check_whole(table)
            return trajectory.from_table(table)
        named, steering = _single_headers(columns, "columns"), _single_headers(controls, "controls")
        time_header = named.pop("time", None) or _time_header(table)
        claimed = {time_header, *named.values(), *steering.values()}
        free = [header for header in table.headers if header not in claimed]
        found = _own_headers(free) | _body_headers(free, body)
        channels, inputs = assemble(table, found | named), assemble(table, steering)
        channels = _level_turns(table, free, body) | channels
        if not channels and not inputs:
            fix = "columns= to say what they hold" if body else "body= for x, y, z, or columns="
            raise DiffphysError(f"none of the columns {quoted(free)} is known. Give {fix}.")

        time = _time(table, time_header)
        for name, rows in channels.items():
            if name.endswith(".orientation"):
                channels[name] = unit_quaternions(name, rows, table.lines)
        for name in _names(body_frame):
            _to_world(name, inputs if name in inputs else channels, channels)
    for name in channels:
        if message := contradiction(name, time, channels, turned=name in body_frame):
            warnings.warn(f"{path}: {message}", DiffphysWarning, stacklevel=2)
    return Trajectory(time, channels, inputs)


def _single_headers(given: Headers | None, what: str) -> dict[str, str]:
    """One header for each number: a list of headers becomes "name[0]", "name[1]" and so on."""
    if given is not None and not isinstance(given, Mapping):
        raise DiffphysError(f"{what} is {given!r}, but must map names to headers.")
    single: dict[str, str] = {}
    for name, headers in (given or {}).items():
        listed, size = _names(headers), component_count(name)
        if size not in (None, len(listed)) and not (len(listed) == 1 and may_be_single(name)):
            raise DiffphysError(
                f'{what} gives "{name}" {len(listed)} headers, but it has {size} components. Name '
                f'single ones by index, as in "{name}[2]".'
            )
        indexed = {f"{name}[{i}]": header for i, header in enumerate(listed)}
        single |= {name: listed[0]} if len(listed) == 1 else indexed
    return single


def _names(given: object) -> list[str]:
    listed = [given] if isinstance(given, str) else given
    if not isinstance(listed, list | tuple) or not all(isinstance(name, str) for name in listed):
        raise DiffphysError(f"expected a name or a list of names, but found {given!r}.")
    return list(listed)


def _time_header(table: Table) -> str:
    found = [header for header in table.headers if header.lower() in ("t", "time")]
    if len(found) != 1:
        raise DiffphysError(
            f'needs one column "t" or "time" in seconds, but has {quoted(table.headers)}. Name it '
            'with columns={"time": header}.'
        )
    return found[0]


def _own_headers(headers: list[str]) -> dict[str, str]:
    """The headers that are names of channels."""
    bases = {header: split_name(header)[0] for header in headers if "." in header}
    return {h: h for h, base in bases.items() if component_count(base) or is_of_vertices(base)}


def _body_headers(headers: list[str], body: str | None) -> dict[str, str]:
    if body is None:
        return {}
    names = {
        header: f"{body}.{field}[{i}]"
        for field, usual in USUAL_HEADERS.items()
        for i, header in enumerate(usual)
    }
    found: dict[str, str] = {}
    for header in headers:
        bare = re.split(r"\s*[(\[/]", header.lower())[0]
        if bare in names and bare != header.lower():
            raise DiffphysError(
                f'the header "{header}" seems to have a unit, and units are not converted. If it '
                f'is SI, rename it "{bare}", or give columns={{"{names[bare]}": "{header}"}}.'
            )
        if bare in names and found.setdefault(names[bare], header) != header:
            raise DiffphysError(f'has both "{found[names[bare]]}" and "{header}". Rename one.')
    return found


def _level_turns(table: Table, headers: list[str], body: str | None) -> dict[str, np.ndarray]:
    """Of a body that turns about z alone."""
    given = {header.lower(): header for header in headers}
    if body is None or YAW not in given or TILTS & given.keys():
        return {}
    yaw = table.column(given[YAW])
    if np.nanmax(abs(np.diff(np.unwrap(yaw[np.isfinite(yaw)]))), initial=0) > 1:
        raise DiffphysError(f'"{given[YAW]}" turns by over 1 rad in a row. It must be in radians.')
    turns = {f"{body}.orientation": np.c_[np.cos(yaw / 2), 0 * yaw, 0 * yaw, np.sin(yaw / 2)]}
    if YAW_RATE in given:
        turns[f"{body}.angular_velocity"] = table.column(given[YAW_RATE])[:, None] * (
            np.nan,
            np.nan,
            1,
        )
    return turns


def _time(table: Table, header: str) -> np.ndarray:
    time = table.column(header)
    wrong = np.flatnonzero(~(np.diff(time, prepend=-np.inf) > 0))
    if len(wrong):
        raise DiffphysError(
            f'line {table.lines[wrong[0]]}: "{header}" is {time[wrong[0]]:g}, but every row needs '
            "a time that is later than the one before."
        )
    return time


def _to_world(name: str, holder: dict[str, np.ndarray], channels: dict[str, np.ndarray]) -> None:
    orientation = f"{name.rpartition('.')[0]}.orientation"
    if name not in holder or holder[name].shape[1:] != (3,):
        vectors = [name for name, rows in holder.items() if rows.shape[1:] == (3,)]
        raise DiffphysError(
            f'body_frame has "{name}", which is no vector of the file. {suggestion(name, vectors)}'
        )
    if orientation not in channels:
        raise DiffphysError(
            f'body_frame has "{name}", but the file has no "{orientation}" to turn it by.'
        )
    holder[name] = rotated(channels[orientation], holder[name])
