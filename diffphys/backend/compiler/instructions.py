"""LLVM IR as text: types, constants, and the instructions of each elementwise operation."""

import struct
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from diffphys.backend.compiler.graph import BOOL, INDEX, Node
from diffphys.backend.compiler.memory import CACHE_LINE, stored_bytes

TYPES = {"b1": "i1", "u1": "i8", "f4": "float", "f8": "double"}
TYPES |= {"i4": "i32", "u4": "i32", "i8": "i64", "u8": "i64"}
ARITHMETIC = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
}
"""The instruction for floats, for signed integers, and for unsigned ones and flags."""
KINDS = {"f": 0, "i": 1, "u": 2, "b": 2}


class Places(NamedTuple):
    """An address for each lane: `base`, plus the lane's own offset in bytes, plus `start`."""

    base: str
    offsets: str
    start: int = 0


class Module:
    """What all the code of a kernel shares: names, declarations, and tables of constants."""

    def __init__(self) -> None:
        self.names = count()
        self.declarations: set[str] = set()
        self.tables = bytearray()
        self._offsets: dict[bytes, int] = {}

    def table(self, array: np.ndarray) -> int:
        """The offset of an array among the tables."""
        data = array.tobytes()
        if data not in self._offsets:
            self._offsets[data] = len(self.tables)
            self.tables += data + bytes(-len(data) % CACHE_LINE)
        return self._offsets[data]


def type_of(dtype: str, width: int = 1) -> str:
    return TYPES[dtype] if width == 1 else f"<{width} x {TYPES[dtype]}>"


def literal(number: Any, dtype: str, width: int = 1) -> str:
    if dtype[0] == "f":
        text = "0x" + struct.pack(">d", number).hex()
    else:
        text = str(number).lower() if dtype == BOOL else str(number)
    return text if width == 1 else f"splat ({TYPES[dtype]} {text})"


def integers(numbers: Iterable[int]) -> str:
    return "<" + ", ".join(f"i32 {number}" for number in numbers) + ">"


def in_memory(dtype: str) -> str:
    return INDEX if dtype == BOOL else dtype


class Code:
    """Instructions on values of `width` lanes. Each method returns the name of its result."""

    def __init__(self, module: Module, width: int) -> None:
        self.module, self.width = module, width
        self.lines: list[str] = []
        self._selected: set[str] = set()
        self._lanes: dict[tuple[str, str], list[str]] = {}

    def emit(self, instruction: str) -> str:
        name = f"%v{next(self.module.names)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def call(self, result: str, function: str, *args: tuple[str, str]) -> str:
        """Each argument is a type and a value."""
        self.module.declarations.add(
            f"declare {result} @{function}({', '.join(kind for kind, _ in args)})"
        )
        instruction = f"call {result} @{function}({', '.join(map(' '.join, args))})"
        if result != "void":
            return self.emit(instruction)
        self.lines.append(instruction)
        return ""

    def intrinsic(self, name: str, dtype: str, *args: str) -> str:
        kind = type_of(dtype, self.width)
        return self.call(kind, f"llvm.{name}.{self._suffix(dtype)}", *((kind, a) for a in args))

    def moved(self, pointer: str, offset: int | str) -> str:
        return self.emit(f"getelementptr i8, ptr {pointer}, i64 {offset}") if offset else pointer

    def load(self, dtype: str, pointer: str, width: int) -> str:
        """A load of one lane fills all."""
        value = self.emit(f"load {type_of(in_memory(dtype), width)}, ptr {pointer}, align 1")
        return self.from_memory(dtype, value if width > 1 else self.splat(in_memory(dtype), value))

    def load_flags(self, pointer: str) -> str:
        """A flag for each lane, from as many bits."""
        bits = self.emit(f"load i{self.width}, ptr {pointer}, align 1")
        return self.emit(f"bitcast i{self.width} {bits} to {type_of(BOOL, self.width)}")

    def store(self, dtype: str, value: str, pointer: str) -> None:
        """A select is frozen, or LLVM may make a masked store of it, which is slow on AMD's Zen."""
        if value in self._selected:
            value = self.emit(f"freeze {type_of(dtype, self.width)} {value}")
        kind = type_of(in_memory(dtype), self.width)
        self.lines.append(f"store {kind} {self.to_memory(dtype, value)}, ptr {pointer}, align 1")

    def gather(self, dtype: str, places: Places) -> str:
        """A load for each lane. Those with one index share their address arithmetic."""
        stored, value = in_memory(dtype), "poison"
        for lane, pointer in enumerate(self.lane_pointers(places)):
            number = self.emit(f"load {TYPES[stored]}, ptr {pointer}, align 1")
            value = self.insert(stored, value, number, lane)
        return self.from_memory(dtype, value)

    def scatter(self, dtype: str, value: str, places: Places) -> None:
        stored, value = in_memory(dtype), self.to_memory(dtype, value)
        for lane, pointer in enumerate(self.lane_pointers(places)):
            number = self.lane(stored, value, lane)
            self.lines.append(f"store {TYPES[stored]} {number}, ptr {pointer}, align 1")

    def splat(self, dtype: str, scalar: str) -> str:
        if self.width == 1:
            return scalar
        first = self.insert(dtype, "poison", scalar, 0)
        return self.shuffle(dtype, first, "poison", [0] * self.width)

    def shuffle(self, dtype: str, a: str, b: str, lanes: Sequence[int]) -> str:
        kind, mask = type_of(dtype, self.width), type_of(INDEX, self.width)
        return self.emit(f"shufflevector {kind} {a}, {kind} {b}, {mask} {integers(lanes)}")

    def insert(self, dtype: str, vector: str, scalar: str, lane: int) -> str:
        if self.width == 1:
            return scalar
        kind = type_of(dtype, self.width)
        return self.emit(f"insertelement {kind} {vector}, {TYPES[dtype]} {scalar}, i32 {lane}")

    def lane(self, dtype: str, vector: str, lane: int) -> str:
        if self.width == 1:
            return vector
        return self.emit(f"extractelement {type_of(dtype, self.width)} {vector}, i32 {lane}")

    def largest(self, dtype: str, vector: str) -> str:
        """The largest lane of a vector of integers, in 64 bits."""
        if self.width > 1:
            name = f"llvm.vector.reduce.smax.{self._suffix(dtype)}"
            vector = self.call(TYPES[dtype], name, (type_of(dtype, self.width), vector))
        return vector if dtype == "i8" else self.emit(f"sext i32 {vector} to i64")

    def from_memory(self, dtype: str, value: str) -> str:
        if dtype != BOOL:
            return value
        return self.binary("lt", INDEX, value, literal(0, INDEX, self.width))

    def to_memory(self, dtype: str, value: str) -> str:
        return self.cast("sext", BOOL, value, INDEX) if dtype == BOOL else value

    def binary(self, op: str, dtype: str, a: str, b: str) -> str:
        return self.emit(f"{ARITHMETIC[op][KINDS[dtype[0]]]} {type_of(dtype, self.width)} {a}, {b}")

    def negated(self, dtype: str, a: str) -> str:
        if dtype[0] == "f":
            return self.emit(f"fneg {type_of(dtype, self.width)} {a}")
        return self.binary("sub", dtype, literal(0, dtype, self.width), a)

    def select(self, dtype: str, condition: str, yes: str, no: str) -> str:
        kind = type_of(dtype, self.width)
        flags = type_of(BOOL, self.width)
        result = self.emit(f"select {flags} {condition}, {kind} {yes}, {kind} {no}")
        self._selected.add(result)
        return result

    def cast(self, how: str, source: str, value: str, dtype: str) -> str:
        kinds = type_of(source, self.width), type_of(dtype, self.width)
        return (
            value if kinds[0] == kinds[1] else self.emit(f"{how} {kinds[0]} {value} to {kinds[1]}")
        )

    def combine(self, how: str, dtype: str, old: str, new: str) -> str:
        """The operation of a scatter."""
        if dtype == BOOL:
            return self.binary("or" if how in ("add", "maximum") else "and", dtype, old, new)
        if how in ARITHMETIC:
            return self.binary(how, dtype, old, new)
        name = {"f": how, "i": "s" + how[:3], "u": "u" + how[:3]}[dtype[0]]
        return self.intrinsic(name, dtype, old, new)

    def operation(self, node: Node, args: list[str]) -> str:
        op, dtype, source = node.op, node.dtype, node.args[0].dtype
        if op in ARITHMETIC:
            return self.binary(op, source, *args)
        if op == "fma":
            for place, negate in zip((0, 2), node.attribute, strict=True):
                args[place] = self.negated(dtype, args[place]) if negate else args[place]
            return self.intrinsic("fmuladd", dtype, *args)
        if op == "select":
            return self.select(dtype, *args)
        if op == "neg":
            return self.negated(dtype, *args)
        if op in ("copy", "bitcast", "convert"):
            how = _conversion(source, dtype) if op == "convert" else "bitcast"
            return self.cast(how, source, args[0], dtype)
        if op == "call":
            result = "poison"
            for lane in range(self.width):
                own = [("double", self.lane(dtype, arg, lane)) for arg in args]
                result = self.insert(dtype, result, self.call("double", node.attribute, *own), lane)
            return result
        return self.intrinsic(op, dtype, *args)

    def lane_pointers(self, places: Places) -> list[str]:
        key = base, offsets = places[:2]
        if key not in self._lanes:
            each = (self.lane(INDEX, offsets, lane) for lane in range(self.width))
            self._lanes[key] = [self.emit(f"getelementptr i8, ptr {base}, i32 {o}") for o in each]
        return [self.moved(pointer, places.start) for pointer in self._lanes[key]]

    def _suffix(self, dtype: str) -> str:
        scalar = ("f" if dtype[0] == "f" else "i") + str(8 * stored_bytes(dtype))
        return scalar if self.width == 1 else f"v{self.width}{scalar}"


def _conversion(source: str, dtype: str) -> str:
    wider = dtype[1] > source[1]
    if source[0] == "f":
        return {"f": "fpext" if wider else "fptrunc", "i": "fptosi", "u": "fptoui"}[dtype[0]]
    sign = "s" if source[0] == "i" else "u"
    if dtype[0] == "f":
        return sign + "itofp"
    return {"s": "sext", "u": "zext"}[sign] if wider else "trunc"
