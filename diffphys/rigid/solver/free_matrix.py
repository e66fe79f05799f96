"""The matrix of a Newton step for bodies without joints, in blocks of 6 x 6."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import total
from diffphys.math.indexing import concatenate
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import SpatialVector
from diffphys.rigid.solver.links import Articulations, spatial_inertia, to_six_vector, to_spatial
from diffphys.rigid.solver.point_rows import PointRows, sum_on_links


def free_matrix(trees: Articulations, points: list[PointRows], gains: list[Array]) -> Array:
    """M + J^T G J, for the points' gains G."""
    count = len(trees.links.body)
    inertia, between = spatial_inertia(trees.mass, trees.inertia.array), []
    for rows, gain in zip(points, gains, strict=True):
        blocks = _slot_blocks(rows, gain)
        for side, own in enumerate(rows.links):
            inertia += sum_on_links(blocks[side][side], own, count)
        if not isinstance(rows.couples, np.ndarray) or rows.couples.any():
            between.append(_between_bodies(rows, blocks[0][1], blocks[1][0], count))
    matrix = sum(between, sum_on_links(inertia, np.arange(count) * (count + 1), count**2))
    return matrix.reshape(count, count, 6, 6, -1).swapaxes(1, 2).reshape(6 * count, 6 * count, -1)


def _slot_blocks(rows: PointRows, gain: Array) -> list[list[Array]]:
    """J^T G J of each slot, as blocks for its sides. Those of b are a's, shifted."""
    side_a = PointRows((), *jax.tree.map(lambda x: x[:, :, None], (rows.axes, rows.arms[:1])))
    (weighted,) = side_a.side_wrenches(gain.swapaxes(2, 3))
    (own,) = total(side_a.side_wrenches(weighted.swapaxes(2, 3)), 1)
    if len(rows.arms) == 1:
        return [[own]]
    separation = (rows.arms[1] - rows.arms[0])[:, :1]

    def on_left(block: Array) -> Array:
        return _shifted(block.swapaxes(1, 2), separation).swapaxes(1, 2)

    on_right = _shifted(own, separation)
    return [[own, -on_right], [-on_left(own), on_left(on_right)]]


def _shifted(wrench: Array, position: Vec3) -> Array:
    """A wrench that acts at `position`, taken about the origin."""
    force, torque = to_spatial(wrench)
    return to_six_vector(SpatialVector(force, torque + position.cross(force)))


def _between_bodies(rows: PointRows, upper: Array, lower: Array, count: int) -> Array:
    """The off-diagonal blocks, `(count * count, 6, 6, worlds)`."""
    (a, b), module = rows.links, np if isinstance(rows.couples, np.ndarray) else jnp
    places = [module.where(rows.couples, i * count + j, -1) for i, j in ((a, b), (b, a))]
    return sum_on_links(concatenate([upper, lower]), module.concatenate(places), count**2)
