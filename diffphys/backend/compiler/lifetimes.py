"""When each stored value is written, and how long it is needed.

A step takes four ticks, so that a block may overwrite what each item has read at its own place.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from diffphys.backend.compiler.graph import LOADS, Node
from diffphys.backend.compiler.schedule import Block, Control, Step, is_elementwise_use

TICKS = 4
WRITE_ANYWHERE, READ_OWN, WRITE_OWN, READ_ANYWHERE = range(TICKS)


def storage_of(node: Node) -> Node:
    return node.attribute if node.op == "variable" else node


@dataclass
class Span:
    """The ticks in which a place in memory holds a value that is still needed."""

    first: int
    last: int


class Write(NamedTuple):
    tick: int
    source: Node | None
    """The storage that it copies, if that is all it does."""


@dataclass
class _Loop:
    start: int
    carried: set[Node]
    outer: list[Span] = field(default_factory=list)
    """Values from before the loop, which are needed until it ends."""
    updates: list[tuple[Node, int]] = field(default_factory=list)


class Lifetimes:
    """A node that has no spans is used in its own block alone, and stays in a register."""

    def __init__(self, steps: list[Step], inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.spans: dict[Node, list[Span]] = {}
        self.writes: dict[Node, list[Write]] = defaultdict(list)
        self.delayed: dict[Node, list[Node]] = {}
        """For each loop, the updates that are stored apart until the iteration ends."""
        self._computed: dict[Node, int] = dict.fromkeys(inputs, 0)
        self._loops: list[_Loop] = []
        self._now = 0
        self._visit(steps)
        self._now += TICKS
        for node in (*inputs, *outputs):
            self._stored(storage_of(node))
        for node in outputs:
            self._read(node, READ_OWN)
        self.groups = self._coalesced()
        """The stored nodes, in groups that can share a place, which makes copies vanish."""

    def _coalesced(self) -> list[list[Node]]:
        groups = {node: [node] for node in sorted(self.spans, key=lambda node: node.id)}
        for node in groups:
            for _, source in self.writes[node]:
                own, other = groups[node], groups.get(source) if source else None
                if other and other is not own and not self._interfere(own, other):
                    other += own
                    groups.update(dict.fromkeys(own, other))
        return [group for node, group in groups.items() if group[0] is node]

    def _interfere(self, first: list[Node], second: list[Node]) -> bool:
        """Whether either is written while the other is needed, unless by a copy (Chaitin, 1981)."""
        both = {*first, *second}
        return any(
            span.first <= tick <= span.last
            for writers, others in ((first, second), (second, first))
            for writer in writers
            for tick, source in self.writes[writer]
            if source not in both
            for other in others
            for span in self.spans[other]
        )

    def _stored(self, storage: Node) -> Span:
        if storage not in self.spans:
            self._write(storage, self._computed[storage])
        return self.spans[storage][-1]

    def _write(self, storage: Node, tick: int, value: Node | None = None) -> Span:
        copies = value is not None and value.extent == storage.extent
        self.writes[storage].append(Write(tick, storage_of(value) if value and copies else None))
        self.spans.setdefault(storage, []).append(span := Span(tick, tick))
        return span

    def _read(self, node: Node, tick: int) -> None:
        if node.op in ("view", "row"):
            for source in node.args:
                self._read(source, READ_ANYWHERE)
        elif node.op != "constant" and node.dtype:
            storage = storage_of(node)
            span = self._stored(storage)
            span.last = max(span.last, self._now + tick)
            for loop in self._loops:
                if span.first < loop.start and storage not in loop.carried:
                    loop.outer.append(span)
                    break

    def _visit(self, steps: list[Step]) -> None:
        for step in steps:
            self._now += TICKS
            if isinstance(step, Block):
                self._visit_block(step)
            elif step.node.op == "loop":
                self._visit_loop(step)
            else:
                self._visit_switch(step)

    def _visit_block(self, block: Block) -> None:
        written = self._now + WRITE_OWN
        self._computed |= dict.fromkeys(block.nodes, written)
        loaded = {
            (arg, is_elementwise_use(node, place) and not block.sequential)
            for node in block.nodes
            for place, arg in enumerate(node.args)
            if arg.op in LOADS or self._computed[arg] != written
        }
        if block.prefix:
            loaded.add((block.prefix.count, False))
        for node, own in loaded:
            self._read(node, READ_OWN if own else READ_ANYWHERE)
        for node in block.nodes:
            if not node.dtype:
                self._visit_write(node)

    def _visit_write(self, node: Node) -> None:
        target, written = node.attribute, self._now + WRITE_OWN
        if node.op == "update":
            self._loops[-1].updates.append((node, written))
        elif node.op == "assign":
            if len(node.args) > 1:  # the worlds outside its mask keep what they have
                self._read(target, READ_OWN)
            self._write(target, written, node.args[0])
        elif node.op == "assign_row":
            self._loops[-1].outer.append(self._write(target, self._loops[-1].start))
            self.writes[target].append(Write(self._now + WRITE_ANYWHERE, None))
        else:
            self._read(target[0], READ_ANYWHERE)
            self.writes[target[0]].append(Write(self._now + WRITE_ANYWHERE, None))

    def _visit_switch(self, switch: Control) -> None:
        """What a branch assigns to its results must last until it ends."""
        for mask, region in zip(switch.node.args, switch.regions, strict=True):
            self._now += TICKS
            self._read(mask, READ_OWN)
            self._visit(region)
            self._now += TICKS
            for block in (step for step in region if isinstance(step, Block)):
                for node in block.nodes:
                    if node.op == "assign" and switch.node in node.attribute.args:
                        self._read(node.attribute, READ_OWN)

    def _visit_loop(self, control: Control) -> None:
        carried = {start.attribute for start in control.node.attribute.starts}
        self._read(control.node.attribute.going, READ_OWN)
        self._loops.append(loop := _Loop(self._now, carried))
        self._visit(control.regions[0])
        self._loops.pop()
        self._now += TICKS
        delayed = self.delayed[control.node] = []
        for update, tick in loop.updates:
            variable = update.attribute
            if self.spans[variable][-1].last < tick:
                self.spans[variable][-1].last = max(self.spans[variable][-1].last, loop.start)
                self._write(variable, tick, update.args[0])
            else:
                delayed.append(update)
                loop.outer.append(self._write(update, tick))
                self.writes[variable].append(Write(self._now + WRITE_ANYWHERE, None))
        for span in (*loop.outer, *(self.spans[own][-1] for own in carried if own in self.spans)):
            span.last = self._now + READ_ANYWHERE
