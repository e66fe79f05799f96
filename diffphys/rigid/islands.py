"""Simulation islands: the connected components of the graph of contacts and joints.

The bodies of an island share one time of impact, so they stay synchronised within a substep. The
components are found by propagating the least label along the edges, with pointer jumping.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.math.indexing import Index, gather, look_up, per_item, scatter_add, scatter_min

Edges = tuple[tuple[Index, ...], Array]
"""The bodies on each side of some contacts or joints, and whether each of those joins them now."""
NO_LABEL = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Islands:
    moving: np.ndarray
    """For each body, whether it is dynamic or kinematic. The others are in no island."""
    ties: np.ndarray
    """`(2, n)`: pairs of bodies that are always in one island."""

    def moves(self, side: Index) -> Index:
        """Whether each indexed body is dynamic or kinematic. The world, -1, is neither."""
        return per_item(np.append(self.moving, False), side) & (side >= 0).reshape(len(side), -1)

    @cached_property
    def groups(self) -> np.ndarray:
        """For each body, the lowest row among the moving bodies that ties connect it to."""
        groups = np.arange(len(self.moving))
        for a, b in self.ties.T[np.append(self.moving, False)[self.ties].all(0)]:
            low, high = sorted((groups[a], groups[b]))
            groups[groups == high] = low
        return groups

    @property
    def count(self) -> int:
        """The largest number of islands that there can be."""
        return len(np.unique(self.groups[self.moving]))

    def labels(self, links: Sequence[Edges], worlds: int) -> Index | None:
        """Label each body with the lowest row in its island.

        The labels are `(bodies, 1, worlds)`, or known beforehand if only ties can join bodies. The
        result is None if no two moving bodies can ever be joined.
        """
        edges, count = [], len(self.moving)
        for sides, joined in links if self.count > 1 else ():
            if len(sides) == 2 and len(sides[0]):
                both = self.moves(sides[0]) & self.moves(sides[1])
                a, b = (look_up(self.groups, side.clip(0)) for side in sides)
                if not isinstance(both, np.ndarray) or (both[:, 0] & (a != b)).any():
                    edges += [(a, b, joined & both), (b, a, joined & both)]
        if not edges:
            return None if (self.groups == np.arange(count)).all() else self.groups

        def propagate(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            old = carry[0]
            neighbours = (
                scatter_min(jnp.where(joined, gather(old, a), NO_LABEL), b, count, count)
                for a, b, joined in edges
            )
            new = reduce(jnp.minimum, neighbours, old)
            return gather(new, new[:, None]), (new != old).any()

        own_rows = jnp.broadcast_to(jnp.arange(count, dtype=np.int32)[:, None], (count, worlds))
        labels, _ = jax.lax.while_loop(
            lambda carry: carry[1], propagate, (own_rows, jnp.array(True))
        )
        return gather(labels, self.groups)[:, None]

    def min_per_body(self, sides: tuple[Index, ...], values: Array, ceiling: float) -> Array:
        """For each moving body, the least value of the items that act on any body of its group.

        That is at most `ceiling`, which the other bodies get.
        """
        count = max(self.count, 1)
        numbers = np.searchsorted(np.unique(self.groups[self.moving]), self.groups) % count
        each = (
            scatter_min(
                jnp.where(self.moves(side), values, np.inf), look_up(numbers, side), count, ceiling
            )
            for side in sides
        )
        return jnp.where(self.moving[:, None], gather(reduce(jnp.minimum, each), numbers), ceiling)

    def sizes(self, labels: Index | None) -> Array:
        """For each body, how many groups of tied bodies its island has."""
        if labels is None or isinstance(labels, np.ndarray):
            return jnp.ones((len(self.moving), 1))
        firsts = jnp.zeros(labels[:, 0].shape) + (self.groups == np.arange(len(labels)))[:, None]
        return gather(scatter_add(firsts, labels, len(labels)), labels)

    def min_per_island(self, values: Array, labels: Index | None) -> Array:
        """For each body, the least of the values in its island."""
        if labels is None:
            return values
        count = len(values)
        if isinstance(labels, np.ndarray):
            distinct, labels = np.unique(labels, return_inverse=True)
            count = len(distinct)
        return gather(scatter_min(values, labels, count, np.inf), labels)
