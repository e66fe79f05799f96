"""The joints as kinematic trees, whose nodes each have at most one axis.

A joint with several axes is a chain of nodes, of which only the last has mass. A floating base is
joined to the ground by six nodes. A joint that would close a loop gets its own copy of a body, with
a share of the mass, and the copy is then welded to the original. All of this is NumPy, and is fixed
when the scene is built.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffphys.rigid.solver.links import Links

GROUND = -1


class JointEdge(NamedTuple):
    """A joint as an edge of the graph of bodies. Each end is a dynamic body, or `GROUND`."""

    a: int
    b: int
    axes: tuple[int, ...] = ()
    """Those of the joint's six axes that are not rigidly locked."""
    closes_loop: bool = False
    """Whether it is to be taken last, when the other edges have reached all that they can."""


class TraversedEdge(NamedTuple):
    joint: int
    parent: int
    child: int
    closes: bool
    """Whether the child had been reached before, so that the edge closes a loop."""


class _TreeNode(NamedTuple):
    parent: int
    level: int
    joint: int
    axis: int
    """Which of the joint's six axes the node has, or -1 for none."""
    first: bool


@dataclass(frozen=True, eq=False)
class KinematicForest:
    """All kinematic trees of a scene, with their nodes sorted by level, which is their depth.

    Each level is padded to the same number of places, called lanes. Unless said otherwise, an array
    has a row for each node. -1 stands for "none".
    """

    parents: np.ndarray
    """The lane of each node's parent in the level before, `(levels, lanes)`."""
    joint: np.ndarray
    axis: np.ndarray
    """Which of the joint's six axes the node has, or of the world's six if it has no joint."""
    first: np.ndarray
    """Whether the node is the first in its joint's chain."""
    body: np.ndarray
    sign: np.ndarray
    """For each joint, 1 if its child is b, and -1 if that is a."""
    child: np.ndarray
    """For each joint, the body on the side away from the root."""
    end: np.ndarray
    """For each joint, its last node."""
    axes: np.ndarray
    """The axes that are not rigidly locked, each as 6 x joint + axis."""
    welds: np.ndarray
    """The pairs of nodes that are copies of one body, `(n, 2)`."""

    @property
    def node_of_axis(self) -> np.ndarray:
        return indices_of(self.axes, self.number)

    @property
    def moves(self) -> np.ndarray:
        """A mask `(joints, 6)` of `axes`."""
        return np.isin(np.arange(6 * len(self.end)), self.axes).reshape(-1, 6)

    @cached_property
    def parent_node(self) -> np.ndarray:
        levels, lanes = self.parents.shape
        return (self.parents + lanes * np.arange(-1, levels - 1)[:, None]).ravel().clip(-1)

    @cached_property
    def link_nodes(self) -> np.ndarray:
        """The nodes that have mass, which are the links."""
        return np.flatnonzero(self.body >= 0)

    @cached_property
    def link_of_joint(self) -> np.ndarray:
        return indices_of(self.end, self.link_nodes)

    @cached_property
    def links(self) -> Links:
        above = self.parent_node[self.link_nodes]
        while (between := (above >= 0) & (self.body[above] < 0)).any():
            above = np.where(between, self.parent_node[above], above)
        roots = np.flatnonzero(self.joint[self.link_nodes] < 0)
        parent, axis_link = indices_of(above, self.link_nodes), self.link_of_joint[self.axes // 6]
        return Links(self.body[self.link_nodes], parent, roots, axis_link)

    @cached_property
    def node_of_coordinate(self) -> np.ndarray:
        """The node of each generalised coordinate: the axes, and then six for each root."""
        chain = [self.link_nodes[self.links.roots]]
        for _ in range(5):
            chain.insert(0, self.parent_node[chain[0]])
        return np.r_[self.node_of_axis, np.stack(chain, 1).ravel()]

    @property
    def number(self) -> np.ndarray:
        """Each node's axis, numbered as 6 x joint + axis."""
        return np.where((self.joint < 0) | (self.axis < 0), -1, 6 * self.joint + self.axis)


def indices_of(wanted: Iterable[int], among: np.ndarray) -> np.ndarray:
    """The index of each wanted number in `among`. It is -1 for a missing or negative number."""
    found = {number: place for place, number in enumerate(among.tolist()) if number >= 0}
    return np.array([found.get(int(number), -1) for number in wanted], int)


def breadth_first_edges(
    edges: Sequence[JointEdge], roots: Iterable[int]
) -> Iterator[TraversedEdge]:
    """Yield each edge once, by breadth-first search from the roots.

    The search then restarts from end a of each edge that it has not reached.
    """
    incident: dict[int, list[int]] = {}
    for joint, edge in enumerate(edges):
        for end in () if edge.closes_loop else {edge.a, edge.b}:
            incident.setdefault(end, []).append(joint)
    reached, visited = set[int](), set[int]()
    for sources in [list(roots), *([edge.a] for edge in edges if not edge.closes_loop)]:
        queue = deque(body for body in sources if body not in reached)
        reached.update(queue)
        while queue:
            parent = queue.popleft()
            for joint in (joint for joint in incident.get(parent, ()) if joint not in visited):
                child = edges[joint].a + edges[joint].b - parent
                yield TraversedEdge(joint, parent, child, child in reached)
                visited.add(joint)
                if child not in reached:
                    reached.add(child)
                    queue.append(child)
    for joint, (a, b, _, last) in enumerate(edges):
        if last:
            parent, child = (b, a) if b == GROUND else (a, b)
            yield TraversedEdge(joint, parent, child, closes=True)


def build_forest(edges: Sequence[JointEdge]) -> KinematicForest:
    nodes: list[_TreeNode] = []
    body_nodes: dict[int, list[int]] = {GROUND: [-1]}

    def add_nodes(body: int, parent: int, joint: int, axes: Sequence[int]) -> int:
        for place, axis in enumerate(axes or [-1]):
            level = nodes[parent].level + 1 if parent >= 0 else 0
            nodes.append(_TreeNode(parent, level, joint, axis, first=place == 0 and joint >= 0))
            parent = len(nodes) - 1
        body_nodes.setdefault(body, []).append(parent)
        return parent

    def node_of(body: int) -> int:
        return body_nodes[body][0] if body in body_nodes else add_nodes(body, -1, -1, range(6))

    ends, children = np.zeros((2, len(edges)), int)
    for joint, parent, child, _ in breadth_first_edges(edges, [GROUND]):
        if edges[joint].closes_loop:
            node_of(child)
        ends[joint] = add_nodes(child, node_of(parent), joint, edges[joint].axes)
        children[joint] = child
    del body_nodes[GROUND]

    row, parents = _assign_lanes(nodes)

    def by_row(field: str, filler: int) -> np.ndarray:
        values = np.full(parents.size, filler)
        values[row] = [getattr(node, field) for node in nodes]
        return values

    owner = np.full(parents.size, -1)
    for body, copies in body_nodes.items():
        owner[row[copies]] = body
    welds = [(copies[0], copy) for copies in body_nodes.values() for copy in copies[1:]]
    return KinematicForest(
        parents=parents,
        joint=by_row("joint", -1),
        axis=by_row("axis", -1),
        first=by_row("first", False),
        body=owner,
        sign=np.where(children == [edge.b for edge in edges], 1, -1),
        child=children,
        end=row[ends],
        axes=np.array([6 * j + axis for j, edge in enumerate(edges) for axis in edge.axes], int),
        welds=row[np.array(welds, int).reshape(-1, 2)],
    )


def _assign_lanes(nodes: list[_TreeNode]) -> tuple[np.ndarray, np.ndarray]:
    """Each node's row, and the parents' lanes. A node stays in its parent's lane if it can."""
    levels = np.array([node.level for node in nodes])
    width = np.bincount(levels).max()
    lanes = np.zeros(len(nodes), int)
    parents = np.tile(np.arange(width), (levels.max() + 1, 1))
    for level, above in enumerate(parents):
        members = np.flatnonzero(levels == level)
        wanted = [lanes[nodes[i].parent] if level else lane for lane, i in enumerate(members)]
        spare = (lane for lane in range(width) if lane not in set(wanted))
        for place, (node, lane) in enumerate(zip(members, wanted, strict=True)):
            lanes[node] = next(spare) if lane in wanted[:place] else lane
            above[lanes[node]] = lane
    return levels * width + lanes, parents
