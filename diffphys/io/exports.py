"""The headers of files from motion capture and video tracking programs."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from diffphys.io.csv_dialect import NUMBER, CsvRow
from diffphys.io.csv_header import MAX_HEADER_ROW, TableLayout
from diffphys.scene.errors import DiffphysError, warn

HELICAL = ("helical_x", "helical_y", "helical_z")
"""The headers of a rotation vector, which Vicon calls a helical angle."""
VICON_PREFIX = re.compile(r"^Global Angle (\(.*?\) )?")


def export_layout(rows: list[CsvRow]) -> TableLayout | None:
    """The layout of a known program's export, or None for any other table."""
    first_cells = [row.cells[0] for row in rows]
    readers = {"NO_OF_FRAMES": _qualisys, "PathFileType": _trc, "#multi:": _tracker_masses}
    if first_cells[:1] == ["Format Version"]:
        return _motive(rows)
    for start, cell in enumerate(first_cells[:MAX_HEADER_ROW]):
        if cell in readers:
            return readers[cell](rows[start:])
        if cell == "scorer" and "bodyparts" in first_cells[start + 1 : start + 3]:
            return _deeplabcut(rows[start:])
    if "Trajectories" in first_cells:
        return _vicon(rows[first_cells.index("Trajectories") + 1 :])
    if "Objects" in first_cells[:-4] and first_cells[first_cells.index("Objects") + 3] == "Frame":
        return _vicon(rows[first_cells.index("Objects") + 1 :])
    return None


def _incomplete(program: str) -> DiffphysError:
    return DiffphysError(f"looks like an export of {program}, but its header lines are not whole.")


def _filled(names: Sequence[str], length: int) -> list[str]:
    """A name for each column, where a name stands only above the first of its columns."""
    filled = [""]
    for name in [*names, *[""] * length][:length]:
        filled.append(name or filled[-1])
    return filled[1:]


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))


def _frame_rate(cell: str, program: str) -> float:
    rate = float(cell.replace(",", ".").replace("\u2212", "-")) if NUMBER.fullmatch(cell) else 0.0
    if not 0 < rate < float("inf"):
        raise _incomplete(program)
    return rate


def _motive(rows: list[CsvRow]) -> TableLayout:
    metadata = dict(zip(rows[0].cells[::2], rows[0].cells[1::2], strict=False))
    header_row = next((i for i, row in enumerate(rows[:10]) if row.cells[0] == "Frame"), 0)
    labelled = {row.cells[1]: row.cells for row in rows[1:header_row] if len(row.cells) > 1}
    if not {"Type", "Name"} <= labelled.keys() or "Length Units" not in metadata:
        raise _incomplete("Motive")
    headers = rows[header_row].cells[:2]
    tracks = dict[str, None]()
    rigid_tracks = dict[str, None]()
    columns = labelled["Type"], labelled["Name"], rows[header_row - 1].cells, rows[header_row].cells
    for kind, name, measure, axis in list(zip(*columns, strict=False))[2:]:
        name += " model" if kind.endswith(" Marker") else ""
        if measure == "Position":
            tracks[name] = None
            headers.append(f"{name} {axis.lower()} ({metadata['Length Units']})")
        elif measure == "Rotation" and metadata.get("Rotation Type") == "Quaternion":
            rigid_tracks[name] = None
            headers.append(f"{name} q{axis.lower()}")
        elif measure == "Rotation":
            raise DiffphysError("has its rotations as angles. Export them as quaternions.")
        else:
            headers.append(f"{name} {measure}")
    data_rows = rows[header_row + 1 :]
    return TableLayout(
        headers, data_rows, "an export of Motive", None, (*tracks,), (*rigid_tracks,), up="y"
    )


def _vicon(rows: list[CsvRow]) -> TableLayout:
    """`rows` are the rows after the section's title, "Trajectories" or "Objects"."""
    if len(rows) < 5 or rows[2].cells[0] != "Frame":
        raise _incomplete("Vicon")
    axes = rows[2].cells
    titles, units = _filled(rows[1].cells, len(axes)), [*rows[3].cells, *[""] * len(axes)]
    headers, names = axes[:2], [VICON_PREFIX.sub("", title) for title in titles]
    doubted = set[str]()
    for title, name, axis, unit in list(zip(titles, names, axes, units, strict=False))[2:]:
        quantity = axis.lower().removeprefix("t")
        if axis.startswith("R") and (title, "RW") in zip(titles, axes, strict=True):
            quantity, unit = f"q{quantity[1:]}", ""
        elif axis.startswith("R") and unit == "rad" and "euler" not in title.lower():
            quantity = f"helical_{quantity[1:]}"
        elif axis.startswith("R") and name not in doubted:
            doubted.add(name)
            warn(
                f'the rotation of "{name}" may be in Euler angles, and is not read as its '
                "orientation. Export it as a quaternion, or as helical angles in rad."
            )
        headers.append(axis and f"{name} {quantity}" + f" ({unit})" * bool(unit))
    data_rows = list(takewhile(lambda row: row.number_count, rows[4:]))
    fps = _frame_rate(rows[0].cells[0], "Vicon")
    return TableLayout(headers, data_rows, "an export of Vicon", fps, _distinct(names))


def _qualisys(rows: list[CsvRow]) -> TableLayout:
    """Lengths are in mm. The row of headers is optional, and so are the frame and the time."""
    top = list(takewhile(lambda row: row.cells[0].isidentifier() and row.cells[0] != "NULL", rows))
    metadata = {row.cells[0]: [cell for cell in row.cells[1:] if cell] for row in top}
    names, data_rows = metadata.get("MARKER_NAMES", metadata.get("BODY_NAMES")), rows[len(top) :]
    if not names or not metadata.get("FREQUENCY") or not data_rows:
        raise _incomplete("Qualisys")
    if data_rows[0].cells[0] == f"{names[0]} X":
        top.append(data_rows.pop(0))
    given = [" ".join(cell.split()) for cell in top[-1].cells]
    if f"{names[0]} X" not in given:
        given = [f"{name} {axis}" for name in names for axis in "XYZ"]
        filled = len([cell for cell in data_rows[0].cells if cell])
        given = ["Frame", "Time"] * (filled == len(given) + 2) + given
    owners = _filled([h[:-2] if h[:-2] in names else "" for h in given], len(given))
    headers = []
    for owner, header in zip(owners, given, strict=True):
        quantity = header.removeprefix(f"{owner} ")
        unit = " (mm)" if quantity in ("X", "Y", "Z") else ""
        headers.append(f"{owner} {quantity.lower()}{unit}" if owner and header else header)
    for first in (i for i, header in enumerate(headers) if header.endswith(" x (mm)")):
        for _, cells in data_rows:  # Qualisys writes zeros for what it did not see
            if all(re.fullmatch(r"0+[.,]?0*", cell) for cell in cells[first : first + 3]):
                cells[first : first + 3] = [""] * len(cells[first : first + 3])
    fps = _frame_rate(metadata["FREQUENCY"][0], "Qualisys")
    return TableLayout(headers, data_rows, "an export of Qualisys", fps, _distinct(names))


def _trc(rows: list[CsvRow]) -> TableLayout:
    metadata = dict(zip(rows[1].cells, rows[2].cells, strict=False)) if len(rows) > 5 else {}
    if not {"DataRate", "Units"} <= metadata.keys() or rows[3].cells[0] != "Frame#":
        raise _incomplete("markers in TRC")
    names = [name for name in rows[3].cells[2:] if name]
    headers = [f"{name} {axis} ({metadata['Units']})" for name in names for axis in "xyz"]
    fps = _frame_rate(metadata["DataRate"], "markers in TRC")
    return TableLayout(
        ["Frame", "Time", *headers], rows[5:], "a TRC file", fps, _distinct(names), up="y"
    )


def _deeplabcut(rows: list[CsvRow]) -> TableLayout:
    """With several animals, an object is named "individual:part"."""
    top = {row.cells[0]: row.cells[1:] for row in rows[:4] if not row.cells[0].isdigit()}
    if not {"bodyparts", "coords"} <= top.keys():
        raise _incomplete("DeepLabCut")
    labels = [top[key] for key in ("individuals", "bodyparts") if key in top]
    names = [":".join(parts) for parts in zip(*labels, strict=False)]
    headers = [
        f"{name} {axis}" + " (px)" * (axis in ("x", "y"))
        for name, axis in zip(names, top["coords"], strict=False)
    ]
    kind, tracks = "an export of DeepLabCut", _distinct(names)
    return TableLayout(["frame", *headers], rows[len(top) :], kind, None, tracks, up="-y")


def _tracker_masses(rows: list[CsvRow]) -> TableLayout:
    if len(rows) < 4:
        raise _incomplete("Tracker")
    names = _filled(rows[1].cells, len(rows[2].cells))
    headers = [
        f"{name} {header}" if name and header and column else header
        for column, (name, header) in enumerate(zip(names, rows[2].cells, strict=True))
    ]
    kind = "an export of Tracker"
    return TableLayout(headers, rows[3:], kind, None, _distinct(names), up="y", has_momentum=True)
