"""The code of one block: a loop over its items, a register of them at a time.

`%m` points to the workspace, and `%c` to the tables of constants.
"""

from typing import NamedTuple

import numpy as np

from diffphys.backend.compiler.demand import Prefix
from diffphys.backend.compiler.graph import BOOL, INDEX, SCALAR, Node
from diffphys.backend.compiler.instructions import (
    Code,
    Module,
    Places,
    in_memory,
    integers,
    literal,
)
from diffphys.backend.compiler.lifetimes import storage_of
from diffphys.backend.compiler.memory import Workspace, stored_bytes
from diffphys.backend.compiler.schedule import Block

MOST_RUNS = 3


class Run(NamedTuple):
    """A load of consecutive items, or of one item for all lanes."""

    starts: np.ndarray
    """Its address in each turn."""
    width: int
    lanes: np.ndarray
    """`(turns, lanes)`: where its values are used."""


class BlockCode(Code):
    def __init__(self, module: Module, workspace: Workspace, block: Block) -> None:
        self.workspace, self.lanes, self.extent = workspace, workspace.lanes, block.extent
        self.across = 1 if block.sequential else self.lanes.across(block.extent)
        """The items in a register."""
        self.padding = -block.extent[1] % self.across
        self.turns = block.extent[0] * (block.extent[1] + self.padding) // self.across
        super().__init__(module, self.lanes.worlds * self.across)
        self._values: dict[Node, str] = {}
        self._pointers: dict[tuple[str, int] | int, str] = {}
        nodes = [node for node in block.nodes if not workspace.is_in_place(node)]
        self._offsets: dict[tuple[Node, int], str] = {}
        self._inputs: dict[int, list[Node]] = {}
        """By their offsets, the stored values that the block reads."""
        for arg in dict.fromkeys(arg for node in nodes for arg in node.args):
            if arg.extent == block.extent and storage_of(arg) in workspace.offsets:
                self._inputs.setdefault(workspace.offset(arg), []).append(arg)
        self._own_nodes = set(nodes)

        loop = f"l{next(module.names)}"
        self.turn = f"%{loop}.turn"
        if self.turns == 1 or not nodes:
            self._run_all(nodes)
        elif block.prefix:
            self._loop_over_prefix(loop, block.prefix, nodes)
        else:
            self._loop(loop, nodes)

    def value(self, node: Node) -> str:
        if node not in self._values:
            self._values[node] = self._loaded(node)
        return self._values[node]

    def _loop(self, loop: str, nodes: list[Node]) -> None:
        self.lines += [
            f"br label %{loop}.start\n{loop}.start:\nbr label %{loop}\n{loop}:",
            f"{self.turn} = phi i64 [0, %{loop}.start], [%{loop}.next, %{loop}]",
        ]
        self._run_all(nodes)
        self.lines += [
            f"%{loop}.next = add nuw i64 {self.turn}, 1",
            f"%{loop}.more = icmp ne i64 %{loop}.next, {self.turns}",
            f"br i1 %{loop}.more, label %{loop}, label %{loop}.end\n{loop}.end:",
        ]

    def _loop_over_prefix(self, loop: str, prefix: Prefix, nodes: list[Node]) -> None:
        """Take the turns in the order of their least ranks, while any world's count is larger."""
        ranks = self._by_turn(prefix.ranks).min(1)
        order = np.argsort(ranks, kind="stable")
        table = np.r_[np.c_[ranks[order], order], [[np.iinfo(np.int64).max, 0]]]
        dtype, count = prefix.count.dtype, self.value(prefix.count)
        count, first = self.largest(dtype, count), self.moved("%c", self.module.table(table))
        self.lines += [
            f"br label %{loop}.start\n{loop}.start:\nbr label %{loop}\n{loop}:",
            f"%{loop}.row = phi ptr [{first}, %{loop}.start], [%{loop}.next, %{loop}.body]",
            f"%{loop}.rank = load i64, ptr %{loop}.row",
            f"%{loop}.more = icmp slt i64 %{loop}.rank, {count}",
            f"br i1 %{loop}.more, label %{loop}.body, label %{loop}.end\n{loop}.body:",
        ]
        self.lines.append(f"{self.turn} = load i64, ptr {self.moved(f'%{loop}.row', 8)}")
        self._run_all(nodes)
        self.lines += [
            f"%{loop}.next = getelementptr i8, ptr %{loop}.row, i64 16",
            f"br label %{loop}\n{loop}.end:",
        ]

    def _run_all(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._run(node)

    def _run(self, node: Node) -> None:
        if not node.dtype:
            self._write(node)
            return
        if node.op == "gather":
            result = self._take(node.args[0], self._place(*node.args))
        else:
            result = self.operation(node, [self.value(arg) for arg in node.args])
        self._values[node] = result
        if node in self.workspace.offsets:
            self.store(node.dtype, result, self._target(node.dtype, self.workspace.offsets[node]))

    def _write(self, node: Node) -> None:
        if node.op == "scatter":
            self._put(node)
            return
        target, value = node.attribute, self.value(node.args[0])
        dtype, offsets = target.dtype, self.workspace.offsets
        if node.op == "assign_row":
            self.store(dtype, value, self._row(target, node.args[1], node))
            return
        pointer = self._target(dtype, offsets.get(node, offsets[target]))
        if len(node.args) > 1:
            old = self.load(dtype, pointer, self.width)
            value = self.select(dtype, self.value(node.args[1]), value, old)
        self.store(dtype, value, pointer)

    def _target(self, dtype: str, offset: int) -> str:
        """Where to store. What lies there is loaded first, if later nodes need it."""
        for node in self._inputs.pop(offset, ()):
            if node not in self._own_nodes:
                self.value(node)
        return self._own(dtype, offset)

    def _loaded(self, node: Node) -> str:
        if node.op == "constant":
            return self._constant(node)
        if node.op == "view":
            return self._view(node)
        if node.op == "row":
            pointer = self._row(node.args[0], node.args[1], node)
        elif node.extent == SCALAR:
            pointer = self.moved("%m", self.workspace.offset(node))
        else:
            pointer = self._own(node.dtype, self.workspace.offset(node))
        return self.load(node.dtype, pointer, self._lanes_of(node))

    def _lanes_of(self, node: Node) -> int:
        return self.lanes.worlds if node.extent == SCALAR else self.width

    def _stepping(self, base: str, stride: int) -> str:
        """A pointer that moves on by so many bytes in each turn."""
        if self.turns == 1 or not stride:
            return base
        if (base, stride) not in self._pointers:
            offset = self.emit(f"mul i64 {self.turn}, {stride}")
            self._pointers[base, stride] = self.moved(base, offset)
        return self._pointers[base, stride]

    def _own(self, dtype: str, offset: int, base: str = "%m") -> str:
        """Where this turn's items of a node lie."""
        return self.moved(self._stepping(base, self.width * stored_bytes(dtype)), offset)

    def _row(self, rows: Node, counter: Node, like: Node) -> str:
        size = self.lanes.node_bytes(rows.dtype, like.extent)
        if rows.extent[0] == 1:
            size = like.size * self.lanes.item_bytes(rows.dtype)
        key = f"row {counter.id}", size
        if key not in self._pointers:
            number = self.emit(f"load i32, ptr {self.moved('%m', self.workspace.offset(counter))}")
            self._pointers[key] = self._indexed("%m", number, size)
        if like.extent == SCALAR:
            return self.moved(self._pointers[key], self.workspace.offset(rows))
        return self._own(rows.dtype, self.workspace.offset(rows), self._pointers[key])

    def _indexed(self, base: str, number: str, size: int) -> str:
        return self.emit(f"getelementptr [{size} x i8], ptr {base}, i32 {number}")

    def _by_turn(self, items: np.ndarray) -> np.ndarray:
        """`(turns, across)`. The padding of a row repeats its last item."""
        rows = items.reshape(self.extent)
        if self.padding:
            rows = np.concatenate([rows, rows[:, -1:].repeat(self.padding, 1)], 1)
        return rows.reshape(self.turns, self.across)

    def _from_table(self, rows: np.ndarray) -> str:
        """A pointer to this turn's row of a table."""
        return self.moved(self._stepping("%c", rows[0].nbytes), self.module.table(rows))

    def _constant(self, node: Node) -> str:
        if node.extent == SCALAR:
            return literal(node.value, node.dtype, self.width)
        numbers = -node.attribute.astype(INDEX) if node.dtype == BOOL else node.attribute
        return self.load(node.dtype, self._from_table(self._by_turn(numbers)), self.across)

    def _view(self, node: Node) -> str:
        dtype, size = node.dtype, stored_bytes(node.dtype)
        addresses = self.workspace.addresses(np.frombuffer(node.attribute, np.int64))
        if node.extent == SCALAR:
            return self.load(dtype, self.moved("%m", int(addresses[0])), self.lanes.worlds)
        addresses = self._by_turn(addresses)
        apart = addresses - addresses[:, :1]
        if not apart.any():
            return self.load(dtype, self._at(addresses[:, 0]), self.lanes.worlds)
        if np.array_equal(apart, self._by_turn(np.indices(self.extent)[1] % self.across * size)):
            return self.load(dtype, self._at(addresses[:, 0]), self.width)
        windows = self._windows(addresses, size)
        if len(windows) <= self.width // 2 or (apart == apart[0]).all():
            return self._shuffled(dtype, addresses, windows)
        if self.lanes.worlds == 1 and (runs := self._runs(addresses, size)):
            return self._blended(dtype, runs)
        lowest = int(addresses.min())
        table = self._from_table((addresses - lowest).astype(INDEX))
        return self.gather(dtype, Places("%m", self.load(INDEX, table, self.width), lowest))

    def _at(self, addresses: np.ndarray) -> str:
        """A pointer into the workspace, given its offset in each turn."""
        first, strides = int(addresses[0]), np.diff(addresses)
        if (strides == strides[:1]).all():
            return self.moved(self._stepping("%m", int(strides[:1].sum())), first)
        table = (addresses - first).astype(INDEX)[:, None]
        if (key := self.module.table(table)) not in self._pointers:
            offset = self.emit(f"load i32, ptr {self._from_table(table)}")
            self._pointers[key] = self._indexed("%m", offset, 1)
        return self.moved(self._pointers[key], first)

    def _windows(self, addresses: np.ndarray, size: int) -> list[tuple[int, np.ndarray]]:
        """Loads of one register that cover the items in every turn.

        Each is the lane at whose item it starts, and each lane's place in it, or -1 for none.
        """
        is_padding = self._columns() >= self.extent[1]
        windows, missing = [], np.ones(self.width, bool)
        while missing.any():
            first = int(np.flatnonzero(missing)[addresses[0, missing].argmin()])
            apart = addresses - addresses[:, first, None]
            places, rest = np.divmod(apart[0], size)
            steady = ((apart == apart[0]) | is_padding).all(0)
            covered = missing & steady & (places < self.width) & (rest == 0)
            windows.append((first, np.where(covered, places, -1)))
            missing &= ~covered
        return windows

    def _shuffled(
        self, dtype: str, addresses: np.ndarray, windows: list[tuple[int, np.ndarray]]
    ) -> str:
        stored, lanes, result = in_memory(dtype), np.arange(self.width), "poison"
        for first, places in windows:
            alone = places.max() == 0
            loaded = self.load(stored, self._at(addresses[:, first]), 1 if alone else self.width)
            chosen = np.where(places >= 0, self.width + (lanes if alone else places), lanes)
            result = self.shuffle(stored, result, loaded, chosen.tolist())
        return self.from_memory(dtype, result)

    def _runs(self, addresses: np.ndarray, size: int) -> list[Run]:
        """A few loads that cover the items in every turn, as in a concatenation. It can fail."""
        runs, lanes = [], np.arange(self.width)
        missing = self._columns() < self.extent[1]
        values, counts = np.unique(addresses[missing], return_counts=True)
        if counts.max() > 1:
            repeated = values[counts.argmax()]
            runs.append(Run(np.full(self.turns, repeated), 1, addresses == repeated))
            missing &= addresses != repeated
        starts = addresses - lanes * size
        while missing.any():
            first = starts[np.arange(self.turns), missing.argmax(1)]
            first = np.where(missing.any(1), first, 0)
            if len(runs) == MOST_RUNS or first.min() < 0:
                return []
            runs.append(Run(first, self.width, missing & (starts == first[:, None])))
            missing &= ~runs[-1].lanes
        return runs

    def _columns(self) -> np.ndarray:
        """The column of each lane in each turn. In padding it is past the end of the row."""
        numbers = np.arange(self.turns * self.across).reshape(self.turns, -1)
        return numbers % (self.extent[1] + self.padding)

    def _blended(self, dtype: str, runs: list[Run]) -> str:
        first, *others = (self.load(dtype, self._at(run.starts), run.width) for run in runs)
        for run, loaded in zip(runs[1:], others, strict=True):
            bits = (run.lanes << np.arange(self.width)).sum(1).astype(np.uint16)[:, None]
            first = self.select(dtype, self.load_flags(self._from_table(bits)), loaded, first)
        return first

    def _place(self, table: Node, index: Node) -> str | Places:
        """Where the indexed item lies: one pointer, unless the lanes have different items."""
        start, size = self.workspace.offset(table), self.lanes.item_bytes(table.dtype)
        number = self.value(index)
        if self.across == 1 and (index.uniform or self.width == 1):
            return self._indexed(self.moved("%m", start), self.lane(INDEX, number, 0), size)
        if (index, size) not in self._offsets:
            offsets = self.binary("mul", INDEX, number, literal(size, INDEX, self.width))
            if self.lanes.worlds > 1:
                own = integers(range(0, size, stored_bytes(table.dtype)))
                offsets = self.binary("add", INDEX, offsets, own)
            self._offsets[index, size] = offsets
        return Places("%m", self._offsets[index, size], start)

    def _take(self, table: Node, place: str | Places) -> str:
        if isinstance(place, Places):
            return self.gather(table.dtype, place)
        return self.load(table.dtype, place, self.width)

    def _put(self, node: Node) -> None:
        (table, how), new = node.attribute, self.value(node.args[1])
        place = self._place(table, node.args[0])
        if how != "set":
            new = self.combine(how, table.dtype, self._take(table, place), new)
        if isinstance(place, Places):
            self.scatter(table.dtype, new, place)
        else:
            self.store(table.dtype, new, place)
