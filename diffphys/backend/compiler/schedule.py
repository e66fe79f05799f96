"""From a graph to an order of execution: dead code elimination, loop fusion and FMA contraction.

Nodes of one extent fuse into a block, which is one loop over their items. Values pass between
blocks through memory.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from diffphys.backend.compiler.demand import Prefix, demanded
from diffphys.backend.compiler.graph import LOADS, Extent, Graph, Node, Region

LONGEST_BLOCK = 1000
"""LLVM's time grows faster than the length of a block, so longer ones are cut."""
FEW_ITEMS, LONGEST_BODY = 64, 128
"""A loop over up to so many items is cut into pieces of this length. The processor overlaps their
turns, which hides the latency of long chains, and what passes between them stays in the cache."""
WRITES = frozenset({"assign", "assign_row", "update", "scatter"})


class Block(NamedTuple):
    extent: Extent
    sequential: bool
    """Whether items must be taken one at a time, as in a scatter, where they can collide."""
    prefix: Prefix | None
    """The items that are needed, unless all are."""
    nodes: list[Node]


class Control(NamedTuple):
    """A loop or a switch, with the steps of each of its regions."""

    node: Node
    regions: list[list[Step]]


Step = Block | Control


def schedule(graph: Graph, outputs: Sequence[Node]) -> tuple[list[Step], set[Node]]:
    """The steps that compute the outputs, and the nodes that are live."""
    uses = _count_uses(graph, outputs)
    live = set(uses) - _contract(uses)
    return _Scheduler(live, demanded(graph, live, outputs)).region(graph.root)[0], live


def _count_uses(graph: Graph, outputs: Sequence[Node]) -> Counter[Node]:
    uses = Counter(outputs)
    pending = list(uses)
    while pending:
        node = pending.pop()
        for other in (*node.args, *graph.needs.get(node, ())):
            if other not in uses:
                pending.append(other)
            uses[other] += 1
    return uses


def _contract(uses: Counter[Node]) -> set[Node]:
    """Fuse each product that has one use into its sum, and return those products.

    Doing it here and not in LLVM gives the same rounding at every SIMD width, and whether or not a
    loop around the product lets it be hoisted.
    """
    fused = set()
    for node in uses:
        if node.op in ("add", "sub") and node.dtype[0] == "f":
            for side in (1, 0):
                term = node.args[side]
                if term.op == "mul" and uses[term] == 1 and term.extent == node.extent:
                    node.attribute = (
                        node.op == "sub" and side == 1,
                        node.op == "sub" and side == 0,
                    )
                    node.op, node.args = "fma", (*term.args, node.args[1 - side])
                    fused.add(term)
                    break
    return fused


def is_elementwise_use(node: Node, place: int) -> bool:
    """Whether each item of a node needs only the same item of this argument."""
    return (node.op, place) not in (("gather", 0), ("assign_row", 1))


class _Scheduler:
    """Each node runs as late as it can, in the nearest block of its extent."""

    def __init__(self, live: set[Node], prefixes: dict[Node, Prefix]) -> None:
        self.live, self.prefixes = live, prefixes
        self._producers: dict[Node, tuple[Node, ...]] = {}

    def region(self, region: Region) -> tuple[list[Step], set[Node]]:
        """The steps, and the nodes of outer regions that they need. It works from the end."""
        steps: list[Step] = []
        blocks: dict[tuple[Extent, bool, Prefix | None], list[int]] = {}
        distance: dict[Node, int] = {}
        outer: set[Node] = set()
        for node in reversed(region.nodes):
            if node not in self.live:
                continue
            needed = list(self._dependencies(node))
            if node.op in ("loop", "switch"):
                inner = [node.attribute.body] if node.op == "loop" else node.attribute
                found = [self.region(own) for own in inner]
                starts = node.attribute.starts if node.op == "loop" else []
                needed += [(other, False) for _, others in found for other in others]
                needed += [(start, False) for start in starts]
                place = len(steps)
                steps.append(Control(node, [own for own, _ in found]))
            else:
                kind = node.extent, node.op == "scatter", self.prefixes.get(node)
                places = blocks.setdefault(kind, [])
                nearest = bisect_left(places, distance.get(node, 0))
                if nearest == len(places):
                    places.append(len(steps))
                    steps.append(Block(*kind, []))
                place = places[nearest]
            distance[node] = place
            for other, fusible in needed:
                if other.region is not region:
                    outer.add(other)
                elif distance.get(other, 0) < place + (not fusible):
                    distance[other] = place + (not fusible)

        for node in region.nodes:
            if node in self.live and isinstance(step := steps[self._home(node, distance)], Block):
                step.nodes.append(node)
        return [piece for step in reversed(steps) for piece in _pieces(step)], outer

    def _home(self, node: Node, distance: dict[Node, int]) -> int:
        """An assignment goes with its value, which then need not be stored twice."""
        if node.op in ("assign", "assign_row"):
            value = node.args[0]
            if (
                value.op not in LOADS
                and value.region is node.region
                and value.extent == node.extent
            ):
                return distance[value]
        return distance[node]

    def _dependencies(self, node: Node) -> Iterator[tuple[Node, bool]]:
        """What must run first, and whether it may do so in the same block."""
        uses = [(arg, is_elementwise_use(node, place)) for place, arg in enumerate(node.args)]
        if prefix := self.prefixes.get(node):
            uses.append((prefix.count, False))
        for arg, fusible in uses:
            if arg.op in LOADS:
                for producer in self._behind(arg):
                    yield producer, False
            else:
                yield arg, fusible

    def _behind(self, load: Node) -> tuple[Node, ...]:
        """The nodes that write the memory that a load reads."""
        if load not in self._producers:
            each = (self._behind(arg) if arg.op in LOADS else (arg,) for arg in load.args)
            self._producers[load] = tuple({producer for own in each for producer in own})
        return self._producers[load]


def _pieces(step: Step) -> list[Step]:
    if isinstance(step, Control):
        return [step]
    nodes = _with_early_updates(_depth_first(step.nodes))
    is_short_loop = 1 < math.prod(step.extent) <= FEW_ITEMS
    count = -(-len(nodes) // (LONGEST_BODY if is_short_loop else LONGEST_BLOCK))
    cuts = [len(nodes) * piece // count for piece in range(1, count + 1)]
    return [step._replace(nodes=nodes[a:b]) for a, b in zip([0, *cuts], cuts, strict=False)]


def _with_early_updates(nodes: list[Node]) -> list[Node]:
    """Update each carried variable as soon as its old value is read, which frees a register."""
    places: dict[Node, float] = {}
    last_read: dict[Node, int] = {}
    for place, node in enumerate(nodes):
        places[node] = place
        for arg in node.args:
            for source in (arg, *arg.args) if arg.op in LOADS else ():
                last_read[source] = place
    for node in nodes:
        if node.op == "update" and node.args[0] in places:
            places[node] = max(places[node.args[0]], last_read.get(node.attribute, 0)) + 0.5
    return sorted(nodes, key=places.__getitem__)


def _depth_first(nodes: list[Node]) -> list[Node]:
    """An order that keeps fewer values in registers than that of whole arrays does."""
    waiting = set(nodes)
    used = {arg for node in nodes if node.op not in WRITES for arg in node.args}
    writes: dict[Node, list[Node]] = {}
    for node in nodes:
        if node.op in ("assign", "assign_row") and node.args[0] in waiting:
            writes.setdefault(node.args[0], []).append(node)
    order = []
    for root in (node for node in nodes if node not in used):
        stack = [root]
        while stack:
            node = stack[-1]
            if node not in waiting:
                stack.pop()
            elif first := [arg for arg in node.args if arg in waiting]:
                stack += reversed(first)
            else:
                waiting.remove(stack.pop())
                order.append(node)
                stack += writes.get(node, ())
    return order
