"""The compiler's intermediate form: a graph of scalars and of flat vectors of items.

An array of the jaxpr is a NumPy array of references to elements of nodes. Reshaping, slicing and
other static indexing therefore happen at compile time and generate no code.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

Refs: TypeAlias = np.ndarray
"""References. That of a scalar node is its id, and that of item i is `id + (i + 1) * ITEM`."""
Extent = tuple[int, int]
"""The items of a node, as rows times columns. Each row is padded to whole SIMD registers."""

ITEM = 1 << 32
SCALAR: Extent = (1, 1)
BOOL, INDEX = "b1", "i4"
LOADS = frozenset({"constant", "variable", "view", "row"})
"""Operations that only read memory. They are repeated at each use, and never stored."""
FEW_CONSTANTS = 64
"""A constant array of up to this size has a node for each element, so that its zeros fold."""


def type_code(dtype: Any) -> str:
    """NumPy's short name for a type, such as "f4"."""
    return np.dtype(dtype).str[1:]


class Region:
    """The whole kernel, the body of a loop, or one branch."""

    def __init__(self, parent: Region | None = None, loop: bool = False) -> None:
        self.path: tuple[Region, ...] = (*parent.path, self) if parent else (self,)
        self.depth = len(self.path) - 1
        outer = parent.hoisted if parent else ()
        if parent:
            outer = tuple(own if own is not parent or loop else self for own in outer)
        self.hoisted: tuple[Region, ...] = (*outer, self)
        """Where an operation in this region goes, by the depth of its deepest argument. It leaves
        every loop that it does not vary in, and a branch only to leave a loop."""
        self.nodes: list[Node] = []

    def encloses(self, other: Region) -> bool:
        return self.depth <= other.depth and other.path[self.depth] is self


class Node:
    """An operation on each item of its extent. A scalar argument stands for all items."""

    __slots__ = ("args", "attribute", "dtype", "extent", "id", "op", "region", "uniform", "value")

    def __init__(
        self, op: str, dtype: str, args: tuple[Node, ...], attribute: Any, extent: Extent
    ) -> None:
        self.op, self.dtype, self.args = op, dtype, args
        self.attribute, self.extent = attribute, extent
        self.id: int
        self.region: Region
        self.uniform = False
        """Whether it is known to be the same in all worlds."""
        self.value: Any = None
        """The number, if it is a scalar constant."""

    @property
    def size(self) -> int:
        return self.extent[0] * self.extent[1]


class Graph:
    """Nodes are created in the current region. Equal pure operations share one node."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.root = self.region = Region()
        self.needs: dict[Node, Sequence[Node]] = {}
        """Nodes that must be kept if another is, besides its arguments."""
        self.flat: set[int] = set()
        """The ids of nodes that hold a whole array, and so suggest no layout for it."""
        self._known: dict[Any, Node] = {}
        self.active = self.constant(True, BOOL)
        """The worlds for which the current region runs."""

    @contextmanager
    def inside(self, region: Region, active: Node) -> Iterator[None]:
        outer = self.region, self.active
        self.region, self.active = region, active
        yield
        self.region, self.active = outer

    def pure(
        self,
        op: str,
        dtype: str,
        args: tuple[Node, ...],
        attribute: Any = None,
        extent: Extent = SCALAR,
    ) -> Node:
        """An operation without side effects, placed outside all loops that it does not vary in."""
        key = op, dtype, args, attribute, extent
        node = self._known.get(key)
        if node is not None and node.region.encloses(self.region):
            return node
        depth, uniform = 0, True
        for arg in args:
            if arg.region.depth > depth:
                depth = arg.region.depth
            uniform = uniform and arg.uniform
        region = self.region.hoisted[depth]
        node = self._known[key] = self._add(Node(op, dtype, args, attribute, extent), region)
        node.uniform = uniform
        return node

    def statement(
        self, op: str, args: tuple[Node, ...], attribute: Any, extent: Extent = SCALAR
    ) -> Node:
        """A write to a variable, a loop or a branch."""
        return self._add(Node(op, "", args, attribute, extent), self.region)

    def variable(
        self, dtype: str, extent: Extent, after: Node | None = None, storage: Node | None = None
    ) -> Node:
        """Memory that statements write, as it is `after` one. It may share another's `storage`."""
        node = Node("variable", dtype, (after,) if after else (), storage, extent)
        node.attribute = storage or node
        return self._add(node, self.region)

    def constant(self, values: Any, dtype: str, extent: Extent = SCALAR) -> Node:
        array = np.asarray(values, dtype)
        data = array.tobytes()
        if array.size > 1 and data == data[: array.itemsize] * array.size:
            data = data[: array.itemsize]
        if len(data) == array.itemsize:
            extent = SCALAR
        node = self._known.get(key := (dtype, data, extent))
        if node is None:
            node = Node("constant", dtype, (), np.frombuffer(data, dtype), extent)
            node.uniform, node.value = True, node.attribute.item() if extent == SCALAR else None
            self._known[key] = self._add(node, self.root)
        return node

    def undefined(self, dtype: str) -> Node:
        """A zero that any value may stand in for, as for the residuals of a branch not taken."""
        if dtype not in self._known:
            zero = self.constant(0, dtype)
            node = Node("constant", dtype, (), zero.attribute, SCALAR)
            node.uniform, node.value = True, zero.value
            self._known[dtype] = self._add(node, self.root)
        return self._known[dtype]

    def is_undefined(self, node: Node) -> bool:
        return node is self._known.get(node.dtype)

    def stored(self, node: Node, extent: Extent) -> Node:
        """The same values, in memory of their own with this extent."""
        if node.extent == extent and (node.op == "variable" or node.op not in LOADS):
            return node
        return self.pure("copy", node.dtype, (node,), None, extent)

    def literal(self, array: Any) -> Refs:
        array = np.asarray(array)
        dtype = type_code(array.dtype)
        if array.size <= FEW_CONSTANTS:
            ids = [self.constant(number, dtype).id for number in array.flat]
            return np.array(ids, np.int64).reshape(array.shape)
        node = self.constant(array, dtype, (1, array.size))
        self.flat.add(node.id)
        return self.refs(node, array.size).reshape(array.shape)

    def refs(self, node: Node, size: int) -> Refs:
        """The references to the `size` items of a node."""
        if node.op == "view":
            return np.broadcast_to(np.frombuffer(node.attribute, np.int64), size)
        if node.extent == SCALAR:
            return np.full(size, node.id, np.int64)
        return node.id + ITEM * np.arange(1, size + 1, dtype=np.int64)

    def values(self, refs: Refs) -> np.ndarray | None:
        """The numbers that a non-empty array refers to, if all are known."""
        if self.nodes[refs.flat[0] % ITEM].op != "constant":
            return None
        sources, which = self.sources(refs.ravel())
        if any(source.op != "constant" for source in sources):
            return None
        starts = np.cumsum([0, *(source.size for source in sources)])
        numbers = np.concatenate([source.attribute for source in sources])
        return numbers[starts[which] + item_numbers(refs.ravel())].reshape(refs.shape)

    def sources(self, refs: Refs) -> tuple[list[Node], np.ndarray]:
        """The nodes that flat references point into, and the place of each one's in that list."""
        ids = refs & (ITEM - 1)
        if (ids == ids[0]).all():
            return [self.nodes[ids[0]]], np.zeros(len(ids), int)
        distinct, which = np.unique(ids, return_inverse=True)
        return [self.nodes[i] for i in distinct.tolist()], which

    def collect(self, refs: Refs, extent: Extent) -> Node:
        """A node whose items are those of flat references, or a scalar if they are all one."""
        first = int(refs[0])
        node = self.nodes[first % ITEM]
        if first == refs[-1] and (refs == first).all():
            if first < ITEM:
                return node
            refs, extent = refs[:1], SCALAR
        elif node.extent == extent and np.array_equal(refs, self.refs(node, len(refs))):
            return node
        if (numbers := self.values(refs)) is not None:
            return self.constant(numbers, node.dtype, extent)
        sources, which = self.sources(refs)
        held = [self.stored(source, source.extent) for source in sources]
        if held != sources:
            refs = refs - refs % ITEM + np.array([source.id for source in held])[which]
        return self.pure("view", node.dtype, tuple(held), refs.tobytes(), extent)

    def _add(self, node: Node, region: Region) -> Node:
        node.id, node.region = len(self.nodes), region
        self.nodes.append(node)
        if node.op not in LOADS:
            region.nodes.append(node)
        return node


def item_numbers(refs: Refs) -> np.ndarray:
    return np.maximum((refs >> 32) - 1, 0)
