"""Copying between XLA's buffers, which have a row for each world, and a kernel's workspace.

The code walks a table of runs, so that it does not grow with the number of values. Lanes past the
last world repeat that world, and a buffer with one row is shared by all. With several worlds in a
register, consecutive numbers go in square tiles, which are transposed in registers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diffphys.backend.compiler.graph import BOOL, INDEX
from diffphys.backend.compiler.handler import read_buffer
from diffphys.backend.compiler.instructions import Code, Module, Places, integers, literal, type_of

FIELDS = ("buffer", "row", "element", "element_step", "offset", "offset_step", "count")
"""The columns of a table of runs. Lengths are in bytes. In a run of tiles, `offset` is that of a
table with a row for each tile: its place in the buffer, and its numbers' in the workspace."""
RAW = {1: BOOL, 4: "i4", 8: "i8"}
"""The type that carries an element of each size."""
TILED = "tile"


class Transfer(NamedTuple):
    """The elements of one buffer that a kernel uses, and where they lie in its workspace."""

    itemsize: int
    size: int
    elements: np.ndarray
    offsets: np.ndarray


def runs(buffer: int, transfer: Transfer) -> list[tuple[int, ...]]:
    """Cover the elements with runs that have constant steps on both sides."""
    order = np.argsort(transfer.offsets, kind="stable")
    places = np.stack([transfer.elements * transfer.itemsize, transfer.offsets], 1)[order]
    steps = np.diff(places, axis=0, append=places[-1:])
    ends = np.append(np.flatnonzero((steps[1:] != steps[:-1]).any(1)) + 1, len(places) - 1)
    found: list[tuple[int, ...]] = []
    first = 0
    while first < len(places):
        last = int(ends[np.searchsorted(ends[:-1], first, "right")])
        (element, offset), (element_step, offset_step) = places[first], steps[first]
        row = transfer.size * transfer.itemsize
        found.append((buffer, row, element, element_step, offset, offset_step, last - first + 1))
        first = last + 1
    return found


def tiles(transfer: Transfer, width: int) -> tuple[np.ndarray, Transfer]:
    """The table of a buffer's tiles, of which the last can overlap, and the elements in none."""
    count = len(transfer.elements)
    if width == 1 or transfer.itemsize != 4 or count < width:
        return np.zeros((0, 1 + width), INDEX), transfer
    members = np.arange(0, count, width).clip(0, count - width)[:, None] + np.arange(width)
    members = members[np.ptp(transfer.elements[members], axis=1) == width - 1]
    table = np.hstack([4 * transfer.elements[members[:, :1]], transfer.offsets[members]])
    elements, offsets = (np.delete(own, members) for own in (transfer.elements, transfer.offsets))
    return table.astype(INDEX), transfer._replace(elements=elements, offsets=offsets)


def transfer_function(
    module: Module, name: str, transfers: Sequence[Transfer], width: int, reading: bool
) -> str:
    """`name(buffers, workspace, tables, first world)`."""
    tables: dict[str, list[tuple[int, ...]]] = {kind: [] for kind in (TILED, *RAW.values())}
    for number, transfer in enumerate(transfers):
        tiled, rest = tiles(transfer, width)
        if len(tiled):
            row = transfer.size * transfer.itemsize
            tables[TILED].append((number, row, 0, 0, module.table(tiled), 0, len(tiled)))
        if len(rest.elements):
            tables[RAW[transfer.itemsize]] += runs(number, rest)
    loops = [
        _walk(module, np.array(table, np.int64), kind, width, reading)
        for kind, table in tables.items()
        if table
    ]
    head = f"define internal void @{name}(ptr %buffers, ptr %m, ptr %c, i64 %first) nounwind {{"
    return "\n".join([head, *loops, "ret void\n}"])


def _walk(module: Module, table: np.ndarray, p: str, width: int, reading: bool) -> str:
    """The loop over the runs of one kind, `p`, which is also the prefix of its names."""
    fields = "\n".join(
        f"%{p}.{field}.at = getelementptr i64, ptr %{p}.run, i64 {place}\n"
        f"%{p}.{field} = load i64, ptr %{p}.{field}.at"
        for place, field in enumerate(FIELDS)
    )
    module.declarations.add("declare i64 @llvm.umin.i64(i64, i64)")
    code = Code(module, width)
    room = code.splat(INDEX, code.emit(f"trunc i64 %{p}.room to i32"))
    row = code.splat(INDEX, code.emit(f"trunc i64 %{p}.row to i32"))
    lanes = integers(range(width)) if width > 1 else "0"
    offsets = code.binary("mul", INDEX, code.intrinsic("umin", INDEX, lanes, room), row)
    if p == TILED:
        copies = _copy_tiles(module, width, reading, offsets)
    else:
        single = f"%{p}.single" if width > 1 else "true"
        copies = f"""br i1 {single}, label %{p}.one, label %{p}.several
{_copy(module, p, "one", width, reading, None)}
{_copy(module, p, "several", width, reading, offsets if width > 1 else None)}"""
    setup = "\n".join(code.lines)
    return f"""
br label %{p}.start
{p}.start:
%{p}.table = getelementptr i8, ptr %c, i64 {module.table(table)}
br label %{p}.each
{p}.each:
%{p}.number = phi i64 [0, %{p}.start], [%{p}.next, %{p}.done]
%{p}.run = getelementptr [{len(FIELDS)} x i64], ptr %{p}.table, i64 %{p}.number
{fields}
%{p}.slot = getelementptr ptr, ptr %buffers, i64 %{p}.buffer
%{p}.header = load ptr, ptr %{p}.slot
{read_buffer(f"%{p}.header", f"%{p}.data", f"%{p}.rows")}
%{p}.last = sub i64 %{p}.rows, 1
%{p}.world = call i64 @llvm.umin.i64(i64 %first, i64 %{p}.last)
%{p}.left = sub i64 %{p}.last, %{p}.world
%{p}.room = call i64 @llvm.umin.i64(i64 %{p}.left, i64 {width})
%{p}.skipped = mul i64 %{p}.world, %{p}.row
%{p}.own = getelementptr i8, ptr %{p}.data, i64 %{p}.skipped
%{p}.outer = getelementptr i8, ptr %{p}.own, i64 %{p}.element
%{p}.inner = getelementptr i8, ptr %m, i64 %{p}.offset
%{p}.single = icmp eq i64 %{p}.left, 0
{setup}
{copies}
{p}.done:
%{p}.next = add i64 %{p}.number, 1
%{p}.more = icmp ne i64 %{p}.next, {len(table)}
br i1 %{p}.more, label %{p}.each, label %{p}.end
{p}.end:"""


def _copy(
    module: Module, dtype: str, label: str, width: int, reading: bool, offsets: str | None
) -> str:
    """The loop over one run. Without `offsets`, all lanes are one world."""
    p, q, code = dtype, f"{dtype}.{label}", Code(module, width)
    raw = "u1" if dtype == BOOL else dtype
    places = Places(f"%{q}.a", offsets) if offsets else None
    if reading:
        value = code.gather(raw, places) if places else code.load(raw, f"%{q}.a", 1)
        if dtype == BOOL:
            value = code.binary("ne", raw, value, literal(0, raw, width))
        code.store(dtype, value, f"%{q}.b")
    else:
        value = code.cast("zext", dtype, code.load(dtype, f"%{q}.b", width), raw)
        if places:
            code.scatter(raw, value, places)
        else:
            code.lines.append(f"store {type_of(raw)} {code.lane(raw, value, 0)}, ptr %{q}.a")
    body = "\n".join(code.lines)
    return f"""{q}:
%{q}.count = phi i64 [%{p}.count, %{p}.each], [%{q}.rest, %{q}]
%{q}.a = phi ptr [%{p}.outer, %{p}.each], [%{q}.next_a, %{q}]
%{q}.b = phi ptr [%{p}.inner, %{p}.each], [%{q}.next_b, %{q}]
{body}
%{q}.next_a = getelementptr i8, ptr %{q}.a, i64 %{p}.element_step
%{q}.next_b = getelementptr i8, ptr %{q}.b, i64 %{p}.offset_step
%{q}.rest = sub i64 %{q}.count, 1
%{q}.more = icmp ne i64 %{q}.rest, 0
br i1 %{q}.more, label %{q}, label %{p}.done"""


def _copy_tiles(module: Module, width: int, reading: bool, offsets: str) -> str:
    """The loop over one run of tiles. `offsets` are those of the worlds' rows."""
    p, code = TILED, Code(module, width)
    first, *places = (
        code.emit(f"load i32, ptr {code.moved(f'%{p}.entry', 4 * n)}") for n in range(1 + width)
    )
    rows = code.lane_pointers(Places(f"%{p}.outer", offsets))
    outer = [code.emit(f"getelementptr i8, ptr {row}, i32 {first}") for row in rows]
    inner = [code.emit(f"getelementptr i8, ptr %m, i32 {place}") for place in places]
    sources, targets = (outer, inner) if reading else (inner, outer)
    values = _transposed(code, [code.load("f4", source, width) for source in sources])
    for value, target in zip(values, targets, strict=True):
        code.store("f4", value, target)
    body = "\n".join(code.lines)
    return f"""%{p}.entries = getelementptr i8, ptr %c, i64 %{p}.offset
br label %{p}.copy
{p}.copy:
%{p}.togo = phi i64 [%{p}.count, %{p}.each], [%{p}.rest, %{p}.copy]
%{p}.entry = phi ptr [%{p}.entries, %{p}.each], [%{p}.following, %{p}.copy]
{body}
%{p}.following = getelementptr i32, ptr %{p}.entry, i64 {1 + width}
%{p}.rest = sub i64 %{p}.togo, 1
%{p}.again = icmp ne i64 %{p}.rest, 0
br i1 %{p}.again, label %{p}.copy, label %{p}.done"""


def _transposed(code: Code, rows: list[str]) -> list[str]:
    """Transpose a square of registers, by swapping blocks of 1, 2, 4 and more lanes."""
    width, lanes = len(rows), np.arange(len(rows))
    for size in (1 << power for power in range(width.bit_length() - 1)):
        low = np.where(lanes & size, width + lanes - size, lanes)
        rows = [
            code.shuffle("f4", rows[n & ~size], rows[n | size], (low + (n & size)).tolist())
            for n in range(width)
        ]
    return rows
