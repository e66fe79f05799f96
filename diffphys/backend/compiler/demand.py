"""Demanded elements: which items of a node are needed, if a list is only partly in use.

A list of fixed capacity has the mask `arange(capacity) < count`. What a select, an `and` or a
scatter discards by that mask need not be computed, nor need anything that leads only to it. A block
then visits only the items in use. No result changes.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from diffphys.backend.compiler.algebra import FOLDS
from diffphys.backend.compiler.graph import ITEM, SCALAR, Graph, Node, item_numbers
from diffphys.backend.compiler.indexing import identity

NEVER = np.iinfo(np.int32).max
"""The rank of an item that no count includes."""
FEWEST_ITEMS = 32
"""A shorter list is computed whole."""


@dataclass(frozen=True, eq=False)
class Prefix:
    """The items of a node whose rank is below a count. Equal prefixes are one object."""

    count: Node
    ranks: np.ndarray

    def is_known_at(self, node: Node) -> bool:
        """Whether the count is computed before the node, and is the same whenever that runs."""
        (source,) = self.count.args if self.count.op == "view" else (self.count,)
        return source.id < node.id and source.region.encloses(node.region)


class Padded(NamedTuple):
    """All items of a node beyond the prefix have this value."""

    prefix: Prefix
    value: Any


def demanded(graph: Graph, live: set[Node], outputs: Sequence[Node]) -> dict[Node, Prefix]:
    """The nodes of which only a prefix is needed."""
    analysis = _Analysis(graph)
    for node in graph.nodes:
        if node.extent != SCALAR and node in live and (found := analysis.padding(node)):
            analysis.padded[node] = found
    return analysis.demands(outputs) if analysis.padded else {}


class _Analysis:
    """A demand of None is for all items."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.padded: dict[Node, Padded] = {}
        self._prefixes: dict[tuple[Node, bytes], Prefix] = {}

    def padding(self, node: Node) -> Padded | None:
        """What is known of a node's unused items, from those of its arguments."""
        args, padded = node.args, self.padded
        if _is_mask(node):
            return Padded(self._prefix(args[1], args[0].attribute), False)
        if not any(arg in padded for arg in args):
            return None
        if node.op == "view":
            return self._padding_of_view(node) if all(arg in padded for arg in args) else None
        if node.op == "row":
            prefix, value = padded[args[0]]
            return Padded(self._in_any_row(prefix, node), value)
        if node.op == "and" and (mask := self._mask(args[0]) or self._mask(args[1])):
            return Padded(mask, False)
        if node.op == "select" and (flag := padded.get(args[0])):
            return self._folded(node, (args[0], args[1 if flag.value else 2]), lambda _, own: own)
        fold = np.asarray if node.op == "copy" else FOLDS.get(node.op)
        return fold and self._folded(node, args, fold)

    def demands(self, outputs: Sequence[Node]) -> dict[Node, Prefix]:
        """Propagate demands from the outputs backwards, until those of loops have settled."""
        found: dict[Node, Prefix | None] = dict.fromkeys(outputs)
        pending = sorted({-node.id for node in outputs})
        waiting = set(outputs)
        while pending:
            waiting.remove(node := self.graph.nodes[-heapq.heappop(pending)])
            if node.op == "scatter":
                found[node] = self._scattered(node)
            for other, demand in self._passed_on(node, found[node]):
                if demand and not self._can_limit(other, demand):
                    demand = None
                if other in found and (demand := self._union(found[other], demand)) is found[other]:
                    continue
                found[other] = demand
                if other not in waiting:
                    waiting.add(other)
                    heapq.heappush(pending, -other.id)
        return {node: demand for node, demand in found.items() if demand}

    def _passed_on(self, node: Node, demand: Prefix | None) -> Iterator[tuple[Node, Prefix | None]]:
        """What a node needs of the others."""
        args = node.args
        for other in self.graph.needs.get(node, ()):
            if demand and other.op == "assign_row":
                yield other, self._in_any_row(demand, other)
            else:
                yield other, demand
        if node.op == "view" and demand:
            yield from self._of_sources(node, demand)
        elif node.op == "row" and demand:
            rows = args[0].size // node.size
            yield args[0], self._prefix(demand.count, np.tile(demand.ranks, rows))
            yield args[1], None
        elif node.op in ("view", "row", "variable"):
            yield from ((arg, None) for arg in args)
        elif node.op in ("gather", "scatter"):
            table = 0 if node.op == "gather" else 2
            yield from ((arg, None if n == table else demand) for n, arg in enumerate(args))
        else:
            kept, mask = self._masked_argument(node)
            for place, arg in enumerate(args):
                yield arg, self._intersection(demand, mask) if place == kept else demand

    def _masked_argument(self, node: Node) -> tuple[int, Prefix | None]:
        """The place of an argument that matters only within a mask, and the mask."""
        if node.op == "select" and (flag := self.padded.get(node.args[0])):
            return 2 if flag.value else 1, flag.prefix
        if node.op == "and":
            first, second = map(self._mask, node.args)
            return (1, first) if first else (0, second)
        return -1, None

    def _can_limit(self, node: Node, demand: Prefix) -> bool:
        """A variable needs the count before the loop or switch that writes it begins."""
        if node.op in ("view", "row", "constant"):
            return node.extent != SCALAR
        writers = (*node.args, *self.graph.needs.get(node, ())) if node.op == "variable" else ()
        return node.extent != SCALAR and all(map(demand.is_known_at, (node, *writers)))

    def _scattered(self, scatter: Node) -> Prefix | None:
        """The updates that can change the table."""
        (table, how), updates = scatter.attribute, self.padded.get(scatter.args[1])
        if updates and how != "set" and updates.value == identity(how, table.dtype):
            return updates.prefix
        return None

    def _mask(self, node: Node) -> Prefix | None:
        padded = self.padded.get(node)
        return padded.prefix if padded and padded.value is False else None

    def _folded(self, node: Node, args: Sequence[Node], fold: Callable[..., Any]) -> Padded | None:
        """The padding that a function gives, if each argument is padded alike or is one number."""
        known = [self.padded[arg] for arg in args if arg in self.padded]
        values = [self.padded[arg].value if arg in self.padded else arg.value for arg in args]
        if None in values or any(own.prefix is not known[0].prefix for own in known):
            return None
        with np.errstate(all="ignore"):
            value = fold(*(np.array(v, arg.dtype) for v, arg in zip(values, args, strict=True)))
            return Padded(known[0].prefix, value.astype(node.dtype).item())

    def _padding_of_view(self, view: Node) -> Padded | None:
        (first, value), ranks = self.padded[view.args[0]], np.empty(view.size, np.int32)
        for source, places, items in _sources(view):
            prefix, own = self.padded[source]
            if prefix.count is not first.count or own != value:
                return None
            ranks[places] = prefix.ranks[items]
        return Padded(self._prefix(first.count, ranks), value)

    def _of_sources(self, view: Node, demand: Prefix) -> Iterator[tuple[Node, Prefix]]:
        for source, places, items in _sources(view):
            ranks = np.full(source.size, NEVER, np.int32)
            np.minimum.at(ranks, items, demand.ranks[places])
            yield source, self._prefix(demand.count, ranks)

    def _in_any_row(self, of_stack: Prefix, row: Node) -> Prefix:
        return self._prefix(of_stack.count, of_stack.ranks.reshape(-1, row.size).min(0))

    def _union(self, a: Prefix | None, b: Prefix | None) -> Prefix | None:
        if not (a and b and a.count is b.count):
            return None
        return a if a is b else self._prefix(a.count, np.minimum(a.ranks, b.ranks))

    def _intersection(self, a: Prefix | None, b: Prefix | None) -> Prefix | None:
        """With two counts, it is the second prefix, which includes the intersection."""
        if a and b and a is not b and a.count is b.count:
            return self._prefix(a.count, np.maximum(a.ranks, b.ranks))
        return b or a

    def _prefix(self, count: Node, ranks: np.ndarray) -> Prefix:
        ranks = ranks.astype(np.int32, copy=False)
        return self._prefixes.setdefault((count, ranks.tobytes()), Prefix(count, ranks))


def _is_mask(node: Node) -> bool:
    """Whether a node compares known ranks with one count."""
    if node.op != "lt" or node.size < FEWEST_ITEMS:
        return False
    ranks, count = node.args
    is_integer = ranks.op == "constant" and ranks.dtype[0] == "i"
    return (
        is_integer and count.extent == SCALAR and abs(ranks.attribute.astype(float)).max() < NEVER
    )


def _sources(view: Node) -> Iterator[tuple[Node, np.ndarray | slice, np.ndarray]]:
    """Each node that a view reads, the places of the view that do, and the items that they read."""
    refs = np.frombuffer(view.attribute, np.int64)
    ids, items = refs & (ITEM - 1), item_numbers(refs)
    for source in view.args:
        places = ids == source.id if len(view.args) > 1 else slice(None)
        yield source, places, items[places]
