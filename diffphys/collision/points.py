"""How far many points are from every shape. The points pass for the worlds of one world."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.manifold import FAR, Collider
from diffphys.collision.rounded import from_box
from diffphys.collision.scenery import Poses, Scenery
from diffphys.collision.simplices import on_triangle
from diffphys.collision.walk import Line, walk
from diffphys.core import guarded
from diffphys.core.indexing import concatenate, gather, look_up, merge, per_item
from diffphys.core.vectors import Vec3, select


class Distances(NamedTuple):
    """For each piece, each plane and each terrain, and each point."""

    gap: Array
    normal: Vec3


def distances(
    scenery: Scenery, kinds: Sequence[str], poses: Poses, points: Vec3, reach: Array
) -> Distances:
    """`kinds` are those of the pieces. A terrain is searched only within `reach` of a point."""
    found = []
    if scenery.pieces:
        placed, groups = scenery.placed(poses), []
        routines = [ROUTINES.get(kind, _rounded_box) for kind in kinds]
        for routine in dict.fromkeys(routines):
            rows = np.flatnonzero([own is routine for own in routines])
            shapes = gather(placed, rows)
            gap, normal = routine(shapes, shapes.axes.apply_transposed(points - shapes.center))
            groups.append((rows.tolist(), Distances(gap, shapes.axes.apply(normal))))
        found.append(merge(groups))
    if planes := scenery.planes:
        up = planes.axes.z
        found.append(Distances((points - planes.center).dot(up), up + points * 0.0))
    if scenery.terrain:
        count = len(scenery.terrain.tiling.counts)
        found += [_terrain(scenery, poses, number, points, reach) for number in range(count)]
    return concatenate(found)


def _rounded_box(shape: Collider, point: Vec3) -> tuple[Array, Vec3]:
    """A sphere, a capsule or a box."""
    distance, normal = from_box(point, shape.half)
    return distance - shape.radius, normal


def _cylinder(shape: Collider, point: Vec3) -> tuple[Array, Vec3]:
    spoke = Vec3.of(point.x, point.y, 0.0)
    section = Vec3.of(spoke.length(), 0.0, point.z), Vec3.of(shape.half.x, FAR, shape.half.z)
    distance, normal = from_box(*section)
    return distance, spoke.unit() * normal.x + Vec3.of(0.0, 0.0, normal.z)


def _hull(shape: Collider, point: Vec3) -> tuple[Array, Vec3]:
    """By the planes of its faces, which is exact but off an edge, where it is too little."""
    assert shape.core
    normals, vertices = shape.core.normals, shape.core.vertices
    heights = normals[:, :, None].dot(vertices[:, None])
    heights = jnp.take_along_axis(heights, heights.argmax(2, keepdims=True), 2)[:, :, 0]
    above = normals.dot(point[:, None]) - heights
    face = above.argmax(1, keepdims=True)
    normal = jnp.take_along_axis(normals.array, face[:, :, None], 1)[:, 0]
    return jnp.take_along_axis(above, face, 1)[:, 0], Vec3(normal)


ROUTINES = {"cylinder": _cylinder, "hull": _hull}


def _terrain(scenery: Scenery, poses: Poses, number: int, points: Vec3, reach: Array) -> Distances:
    """A search with no gradient names the nearest triangle."""
    assert scenery.terrain
    tiling, first = scenery.terrain.tiling, scenery.first_triangle
    own = tiling.each(np.arange(len(tiling.counts))) == number
    owners = np.r_[np.full(first, -1), tiling.each(tiling.owners)]
    fixed, still, probes, reach = jax.lax.stop_gradient((scenery, poses, points, reach))
    nodes = walk(fixed, still, owners, np.r_[np.zeros(first, bool), own])
    around = Line(probes, Vec3.constant([0, 0, 1]), 0 * reach, reach)

    def visit(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        here, best, least = carry
        here = nodes.to_item(here, around)
        row = look_up(nodes.item, here)[None] - first
        gap = _triangle(fixed, still, row, probes).gap
        better = gap < least
        return look_up(nodes.after, here), *select(better, (row, gap), (best, least))

    start = jnp.zeros(reach.shape[1:], int), jnp.full(reach.shape, -1), reach
    row = jax.lax.while_loop(lambda carry: (carry[0] < nodes.end).any(), visit, start)[1]
    return _triangle(scenery, poses, row, points)


def _triangle(scenery: Scenery, poses: Poses, row: Array, points: Vec3) -> Distances:
    """Each point has its own triangle, or none if that is below 0."""
    assert scenery.terrain
    tiling, corners, _ = scenery.terrain
    index = row.clip(0)[..., None]
    origin, turn = gather(poses, look_up(tiling.each(tiling.owners), index))
    a, b, c = (gather(corners, look_up(tiling.rows[:, i], index)) for i in range(3))
    point = turn.apply_transposed(points - origin) - a
    b, c = b - a, c - a
    nearest, up = on_triangle(b, c, point), b.cross(c).unit()
    away = point - b * nearest.s - c * nearest.t
    height = point.dot(up)

    solid = per_item(tiling.each(tiling.solid), index)
    sides = jnp.stack([b.cross(point).z, (c - b).cross(point - b).z, point.cross(c).z])
    buried = solid & (sides >= 0).all(0) & (height < 0)
    side = jnp.where(buried, 1.0, guarded.sign(height))
    face, edge = Distances(height * side, up * side), Distances(away.length(), away.unit())
    gap, normal = select(buried | nearest.inside, face, edge)
    return Distances(jnp.where(row >= 0, gap, FAR), turn.apply(normal))
