"""The list of each world's active points, with their Jacobians in joint coordinates.

A robot has many points that can touch something, and few that do. They are listed once in a solve,
and its iterations visit only that list.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.linear_algebra import matmul
from diffphys.backend.loops import scan_first
from diffphys.backend.operations import product
from diffphys.math.indexing import concatenate, gather, look_up
from diffphys.math.vectors import Tree, Vec3, select
from diffphys.rigid.bodies import SpatialVector, gather_sides
from diffphys.rigid.solver.links import Articulations, to_spatial
from diffphys.rigid.solver.point_rows import PointRows

Carry = TypeVar("Carry")
Results = TypeVar("Results")


class ActivePoint(NamedTuple):
    """One entry of the list. Its rows and values are those of one slot with one point."""

    number: Array
    """Its place among all points, or -1 in a world whose list has ended. It then has no links."""
    rows: PointRows
    values: Any
    jacobian: Array
    """`(rows, coordinates, worlds)`."""

    def speed(self, velocity: Array) -> Array:
        """The velocity along its rows at a generalised velocity."""
        return matmul(self.jacobian.swapaxes(0, 1), velocity[:, None])[None, None, :, 0]

    def force(self, impulse: Array) -> Array:
        """The generalised force of an impulse along its rows."""
        return matmul(self.jacobian, impulse[0, 0, :, None])[:, 0]

    def add_gain(self, columns: list[Array], gain: Array) -> list[Array]:
        """Add J^T G J to a matrix. As a list of columns, a loop updates it in place."""
        weighted = matmul(self.jacobian, gain[0, 0].swapaxes(0, 1)).swapaxes(0, 1)
        added = jnp.unstack(matmul(self.jacobian, weighted), axis=1)
        return [old + new for old, new in zip(columns, added, strict=True)]


@dataclass(frozen=True)
class ActivePoints:
    count: Array
    points: ActivePoint
    """The stacked entries. There is room for all points."""
    shapes: list[tuple[int, ...]]
    """The slots, and the points in each, of each group of constraints."""

    def scan(
        self,
        visit: Callable[[Carry, ActivePoint, Any], tuple[Carry, Results]],
        start: Carry,
        others: Any = None,
    ) -> tuple[Carry, Results]:
        """Visit the entries, each with its row of `others`, under the rules of `scan_first`."""
        items = self.points, others
        return scan_first(lambda carry, own: visit(carry, *own), start, items, self.count)

    def expanded(self, impulses: Array, links: int) -> tuple[list[Array], Array]:
        """The entries' impulses at each group's points, and the wrench that they add to each link.

        The values must be the points' `PointLaw`.
        """

        def add(sums: Any, point: ActivePoint, impulse: Array) -> tuple[Any, None]:
            at_points, on_links = sums
            wrenches = point.rows.side_wrenches(point.values.unapplied(impulse))
            for link, wrench in zip(point.rows.links, wrenches, strict=True):
                on_links += jnp.where(link == np.arange(links)[:, None, None], wrench[0], 0.0)
            here = point.number == np.arange(len(at_points))[:, None, None]
            return (jnp.where(here, impulse[0], at_points), on_links), None

        capacity, _, _, rows, worlds = impulses.shape
        shapes = (capacity, rows, worlds), (links, 6, worlds)
        start = tuple(jnp.zeros(shape, impulses.dtype) for shape in shapes)
        (at_points, on_links), _ = self.scan(add, start, impulses)
        groups = jnp.split(at_points, np.cumsum(np.prod(self.shapes, 1))[:-1])
        each = zip(groups, self.shapes, strict=True)
        return [own.reshape(*shape, rows, worlds) for own, shape in each], on_links


def list_active(
    trees: Articulations, groups: list[PointRows], active: list[Array], values: list[Any], rows: int
) -> ActivePoints:
    """List the points that are marked `active`, with their `values`, which are pytrees."""
    worlds, sides = trees.inertia.array.shape[-1], max(len(own.links) for own in groups)
    shapes = [own.shape[:2] for own in active]
    each = zip(groups, active, values, shapes, strict=True)
    flags, *table = concatenate(
        [_by_point((a, _with_sides(g, sides), v), shape, worlds) for g, a, v, shape in each]
    )
    ranks = jnp.cumsum(flags[:, 0], 0, dtype=np.int32)
    subspace, positions = to_spatial(trees.subspace_at_origin()), trees.positions()
    first, last = (ends[trees.links.coordinate_link, None] for ends in trees.links.subtree_ranges)
    places = np.r_[trees.links.subtree_ranges[0], -1]

    def entry(_: None, rank: Array) -> tuple[None, ActivePoint]:
        exists = rank < ranks[-1]
        number = jnp.where(exists, (ranks <= rank).sum(0, dtype=np.int32), -1)
        own, own_values = gather(table, number[None, None])
        own = own._replace(links=tuple(jnp.where(exists, link, -1) for link in own.links))

        # A coordinate that moves both sides, or neither, does not move them against each other.
        at = [look_up(places, link[0]) for link in own.links]
        a, *b = ((first <= place) & (place <= last) for place in at)
        origins = gather_sides(own.links, positions)
        point, *other = ((origin + arm)[0] for origin, arm in zip(origins, own.arms, strict=True))
        sign = a.astype(point.array.dtype)
        if b:
            point, sign = select(a, point, other[0]), sign - b[0]
        twist = SpatialVector(subspace.at(point), subspace.angular)
        jacobian = product(own.along_rows(twist, rows)[0], sign[:, None]).swapaxes(0, 1)
        return None, ActivePoint(number, own, own_values, jacobian)

    _, points = scan_first(entry, None, jnp.arange(len(flags), dtype=np.int32), ranks[-1])
    return ActivePoints(ranks[-1], points, shapes)


def _with_sides(rows: PointRows, sides: int) -> PointRows:
    """The same rows with this many sides, and with links in the shape of other values."""
    links = tuple(jnp.asarray(own, np.int32).reshape(len(own), 1, -1) for own in rows.links)
    if len(links) == sides:
        return rows._replace(links=links)
    no_arm = Vec3(jnp.zeros_like(rows.arms[0].array))
    return PointRows((*links, jnp.full_like(links[0], -1)), rows.axes, (*rows.arms, no_arm))


def _by_point(tree: Tree, shape: tuple[int, ...], worlds: int) -> Tree:
    """Give each point a slot of its own."""

    def flat(leaf: Array) -> Array:
        rest = *jnp.shape(leaf)[2:-1], worlds
        return jnp.broadcast_to(leaf, (*shape, *rest)).reshape(-1, 1, *rest)

    return jax.tree.map(flat, tree)
