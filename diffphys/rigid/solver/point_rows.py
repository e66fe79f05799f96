"""The Jacobians of constraints at points, as maps between their rows and the links."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import total
from diffphys.math.indexing import Index, gather, scatter_add
from diffphys.math.vectors import Mat3, Vec3
from diffphys.rigid.bodies import SpatialVector, gather_sides
from diffphys.rigid.solver.links import Links, to_six_vector, to_spatial


class PointRows(NamedTuple):
    """Each point has a row along each of three axes, and may have three more about them."""

    links: tuple[Index, ...]
    """The link on each side of each slot, or -1 if that side is not dynamic."""
    axes: Mat3
    arms: tuple[Vec3, ...]
    """From the centre of mass of each side's link to the point."""

    def speeds(self, twists: Array, rows: int) -> Array:
        """The velocity of side a relative to side b, `(slots, points, rows, worlds)`."""
        each = zip(gather_sides(self.links, to_spatial(twists)), self.arms, strict=True)
        a, *b = (SpatialVector(own.at(arm), own.angular) for own, arm in each)
        return self.along_rows(a.plus(b[0], -1.0) if b else a, rows)

    def along_rows(self, twist: SpatialVector, rows: int) -> Array:
        """The components of a twist at the point."""
        if rows == 3:
            return self.axes.apply_transposed(twist.linear).array
        return to_six_vector(SpatialVector(*map(self.axes.apply_transposed, twist)))

    def side_wrenches(self, impulse: Array) -> list[Array]:
        """What each point's impulse applies to each side, `(slots, points, 6, worlds)`."""
        force, *torque = (
            self.axes.apply(Vec3(own)) for own in jnp.split(impulse, impulse.shape[-2] // 3, -2)
        )
        a, *b = (
            to_six_vector(SpatialVector(force, sum(torque, arm.cross(force)))) for arm in self.arms
        )
        return [a, *(-own for own in b)]

    def wrenches(self, impulse: Array, count: int) -> Array:
        """The sum on each of `count` links. It is the transpose of `speeds`."""
        each = zip(self.side_wrenches(impulse), self.links, strict=True)
        a, *b = (sum_on_links(total(wrench, 1), own, count) for wrench, own in each)
        return sum(b, a)

    @property
    def couples(self) -> Index:
        """For each slot, whether both its sides are dynamic."""
        if len(self.links) == 1:
            return np.zeros(len(self.links[0]), bool)
        return (self.links[0] >= 0) & (self.links[1] >= 0)


def sum_on_links(values: Array, links: Index, count: int) -> Array:
    """The sum of the slots' values on each link. Those on the link -1 are dropped."""
    if not isinstance(links, np.ndarray):
        return scatter_add(values, jnp.where(links < 0, count, links), count + 1)[:count]
    if not (kept := np.flatnonzero(links >= 0)).size:
        return jnp.zeros((count, *values.shape[1:]), values.dtype)
    return scatter_add(gather(values, kept), links[kept], count)


def sparsity(links: Links, points: list[PointRows]) -> np.ndarray:
    """The entries of a joint-space matrix that the trees or the points can make other than zero."""
    coupled = np.eye(len(links.body), dtype=int)
    for rows in points:
        if not isinstance(rows.couples, np.ndarray):
            coupled[:] = 1
        elif rows.couples.any():
            a, b = (side[rows.couples] for side in rows.links)
            coupled[a, b] = coupled[b, a] = 1
    moves = links.above[:, links.coordinate_link].astype(int)
    return np.asarray(moves.T @ coupled @ moves > 0)
