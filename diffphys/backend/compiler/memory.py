"""Where each stored value lies in a kernel's workspace. A dead value's place is used again."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from diffphys.backend.compiler.graph import BOOL, Extent, Graph, Node, Refs, item_numbers
from diffphys.backend.compiler.lifetimes import TICKS, Lifetimes, storage_of

CACHE_LINE = 64
OVERRUN = 128
"""The most bytes that the load of a register can reach beyond the items that it needs."""


class Lanes(NamedTuple):
    """What the lanes of a SIMD register hold: several worlds, or several items of one world."""

    worlds: int
    items: int

    def across(self, extent: Extent) -> int:
        """How many items of an extent share a register."""
        return min(self.items, 1 << (extent[1] - 1).bit_length())

    def columns(self, extent: Extent) -> int:
        """The length of a row with its padding."""
        return extent[1] + -extent[1] % self.across(extent)

    def item_bytes(self, dtype: str) -> int:
        return self.worlds * stored_bytes(dtype)

    def node_bytes(self, dtype: str, extent: Extent) -> int:
        return extent[0] * self.columns(extent) * self.item_bytes(dtype)


def stored_bytes(dtype: str) -> int:
    """A flag is stored as a mask of 32 bits."""
    return 4 if dtype == BOOL else int(dtype[1])


class Workspace:
    """Two values share a place if one is a copy of the other, or if no step needs both."""

    def __init__(self, graph: Graph, lifetimes: Lifetimes, lanes: Lanes) -> None:
        self.graph, self.lanes, self.delayed = graph, lanes, lifetimes.delayed
        self.offsets: dict[Node, int] = {}
        self.size = self._allocate(lifetimes)

    def addresses(self, refs: Refs) -> np.ndarray:
        """The offset of each of some flat references to stored nodes."""
        sources, which = self.graph.sources(refs)
        table = [(self.offset(s), s.extent[1], self.lanes.columns(s.extent)) for s in sources]
        start, columns, padded = np.array(table)[which].T
        row, column = np.divmod(item_numbers(refs), columns)
        return start + (row * padded + column) * self.lanes.item_bytes(sources[0].dtype)

    def offset(self, node: Node) -> int:
        return self.offsets[storage_of(node)]

    def bytes_of(self, node: Node) -> int:
        dtype = node.attribute.dtype if node.op == "update" else node.dtype
        return self.lanes.node_bytes(dtype, node.extent)

    def is_in_place(self, node: Node) -> bool:
        """Whether a statement copies a value to where it is already."""
        if node.op not in ("assign", "update") or node in self.offsets:
            return False
        return self.offsets.get(storage_of(node.args[0])) == self.offsets[node.attribute]

    def _allocate(self, lifetimes: Lifetimes) -> int:
        groups, events = lifetimes.groups, []
        for number, group in enumerate(groups):
            spans = [span for node in group for span in lifetimes.spans[node]]
            events.append((min(span.first for span in spans) // TICKS, False, number))
            events.append((max(span.last for span in spans) // TICKS, True, number))
        free: dict[int, list[int]] = defaultdict(list)
        end = OVERRUN
        for _, dies, number in sorted(events):
            group = groups[number]
            size = self.bytes_of(group[0])
            if dies:
                free[size].append(self.offsets[group[0]])
                continue
            if not free[size]:
                free[size].append(end + -end % min(size & -size, CACHE_LINE))
                end = free[size][0] + size
            self.offsets |= dict.fromkeys(group, free[size].pop())
        return end + -end % CACHE_LINE + OVERRUN
