"""The witness (closest) points of two convex shapes, differentiable in their poses and sizes.

GJK finds the closest features, without gradients. One step of Newton's method on those features
then refines the normal and supplies its derivative. The conditions are that the normal is
perpendicular to each closest edge, and otherwise parallel to the line between the two points.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import first_largest, total
from diffphys.collision import gjk
from diffphys.collision.closest_point import PARALLEL, contact_axes, pick_candidate
from diffphys.collision.manifold import Collider
from diffphys.collision.support import SupportMap
from diffphys.math import safe_math
from diffphys.math.indexing import concatenate
from diffphys.math.vectors import Vec3, select

ALIGNED = 5e-3
"""The sine of the angle within which a normal counts as that of a face."""
CLEARANCE = 2e-3
"""How far apart GJK keeps the cores, as a fraction of the smaller shape's size."""
MAX_GAP_LOSS = 0.5
"""By how many clearances the gap along the refined normal may be less than that along GJK's."""


class ClosestFeature(NamedTuple):
    """The vertex, edge or cap of a core that is nearest the other core."""

    hull: SupportMap
    base: Vec3
    """The nearest point of its polytope."""
    edge: Vec3
    """The unit direction of an edge through `base`, or zero at a vertex."""
    on_cap: Array | None
    """Whether it is the flat end of a cylinder. Then `base` is the witness point itself."""

    def point_towards(self, direction: Vec3) -> Vec3:
        """The witness point, if the other core lies in `direction`."""
        rim = self.hull.rim_point(self.base, direction)
        return rim if self.on_cap is None else select(self.on_cap, self.base, rim)

    @property
    def at_vertex(self) -> Array:
        """Whether it is a vertex or a rim, where the point stays when the other core slides by."""
        alone = self.edge.dot(self.edge) == 0
        return alone if self.on_cap is None else alone & ~self.on_cap

    def rim_displacement(self, normal: Vec3, across: Vec3) -> Vec3:
        """How far the point moves on a rim or an ellipsoid when the normal changes by `across`."""
        moved = across * 0.0
        if self.hull.semi_axes:
            stretched = self.hull.stretched(normal)
            scale = safe_math.inverse_sqrt(stretched.dot(normal))
            moved = (
                self.hull.stretched(across) - stretched * (stretched.dot(across) * scale**2)
            ) * scale
        if self.hull.disc is None:
            return moved
        tangent = self.hull.axis.cross(normal)
        square = safe_math.at_least(tangent.dot(tangent), ALIGNED**2)
        return moved + tangent * (
            self.hull.disc * tangent.dot(across) / (square * jnp.sqrt(square))
        )


class WitnessPoints(NamedTuple):
    a: ClosestFeature
    b: ClosestFeature
    normal: Vec3
    """The unit normal from b to a."""

    def contact_point(
        self, normal: Vec3, fixed_on_a: Array, fixed_on_b: Array
    ) -> tuple[Vec3, Array]:
        """The contact point on a's core, and its distance from b's core along `normal`.

        The point follows a's vertex if it has one and `fixed_on_a` allows, or else b's likewise.
        Otherwise it is where the two edges cross.
        """
        on_a, on_b = self.a.point_towards(-normal), self.b.point_towards(normal)
        distance = (on_a - on_b).dot(normal)
        sine = self.a.edge.cross(self.b.edge).dot(normal)
        short = (on_b - on_a).cross(self.b.edge).dot(normal)
        crossing = on_a + self.a.edge * safe_math.divide(short, sine, sine**2 > 1e3 * PARALLEL, 0.0)
        point = select(fixed_on_b & self.b.at_vertex, on_b + normal * distance, crossing)
        return select(fixed_on_a & self.a.at_vertex, on_a, point), distance


def smaller_size(a: Collider, b: Collider) -> Array:
    """The bounding radius of the smaller shape, kept above 0 even if that is a point."""
    return jax.lax.stop_gradient(
        jnp.minimum(a.reach, b.reach) + 1e-3 * jnp.maximum(a.reach, b.reach)
    )


def find_witness_points(
    a: Collider, b: Collider, hulls: tuple[SupportMap, SupportMap], wanted: Array
) -> WitnessPoints:
    offset, size = a.center - b.center, smaller_size(a, b)
    rounding = jnp.finfo(size.dtype).eps * (a.reach + b.reach + offset.length())
    clearance = jax.lax.stop_gradient(CLEARANCE * size + 500 * rounding)
    guesses = concatenate(
        [_initial_normals(b, offset), -_initial_normals(a, -offset), offset.unit()[None]]
    )
    found = gjk.search(*hulls, guesses, clearance, size, wanted)

    corners, weights, normal = found[:3]
    of_a = _closest_feature(hulls[0], corners.a, corners.vertex_a, weights, normal)
    of_b = _closest_feature(hulls[1], corners.b, corners.vertex_b, weights, normal)
    refined = _refine_normal(of_a, of_b, normal, clearance)
    # Near a switch of features GJK may have found the wrong ones. If the refined normal separates
    # the cores less well, keep the value of GJK's normal and only the refined one's derivative.
    direction, (first, second) = jax.lax.stop_gradient((refined, hulls))
    worse = (first.support(-direction) - second.support(direction)).dot(
        direction
    ) < found.gap - MAX_GAP_LOSS * clearance
    return WitnessPoints(of_a, of_b, refined + (found.normal - direction) * worse)


def _initial_normals(shape: Collider, offset: Vec3) -> Vec3:
    """Four guesses at the normal towards a point at `offset`.

    They are the shape's three axes, and the normal of the face that the point is farthest above.
    """
    assert shape.core
    axes = Vec3(jnp.moveaxis(shape.axes.array, -3, 0))
    normals = Vec3(shape.core.normals.array.swapaxes(0, 1))
    heights = shape.core.heights
    above = normals.dot(shape.axes.apply_transposed(offset)) - heights.swapaxes(0, 1)
    face = shape.axes.apply(pick_candidate(normals, first_largest(above)))
    return concatenate([axes * safe_math.sign(axes.dot(offset)), face[None]])


def _closest_feature(
    hull: SupportMap, points: Vec3, vertices: Array, weights: Array, normal: Vec3
) -> ClosestFeature:
    corners = pick_candidate(hull.vertices, vertices)
    heaviest = first_largest(weights)
    own = jnp.take_along_axis(vertices, heaviest[None], axis=0)
    others = jnp.where(vertices == own, 0.0, weights)
    edge = pick_candidate(corners, first_largest(others)) - pick_candidate(corners, heaviest)
    base = total(corners * weights, 0)
    edge = edge.unit() * (others.max(0) > 0)
    if hull.disc is None:
        return ClosestFeature(hull, base, edge, None)
    axis = hull.axis
    on_cap = (hull.disc > 0) & (axis.cross(normal).length() < ALIGNED)
    radial = jax.lax.stop_gradient(total(points * weights, 0) - base).without(axis)
    return ClosestFeature(hull, base + radial * on_cap, edge, on_cap)


def _refine_normal(a: ClosestFeature, b: ClosestFeature, normal: Vec3, clearance: Array) -> Vec3:
    """One Newton step: solve two linear conditions, `row . change = value`, for the normal."""
    apart = a.point_towards(-normal) - b.point_towards(normal)
    distance = safe_math.at_least(apart.dot(normal), clearance)

    def condition(edge: Vec3, holds: Array, free: Vec3) -> tuple[Vec3, Array]:
        row = free * distance + a.rim_displacement(normal, free) + b.rim_displacement(normal, free)
        return select(holds, (edge, -edge.dot(normal)), (row, apart.dot(free)))

    edge = select(a.edge.dot(a.edge) > 0, a.edge, b.edge)
    has_edge = edge.dot(edge) > 0
    crossed = a.edge.cross(b.edge)
    first = select(has_edge, edge.without(normal).unit(), contact_axes(normal).y)
    first = jax.lax.stop_gradient(first)
    row_1, value_1 = condition(edge, has_edge, first)
    row_2, value_2 = condition(b.edge, crossed.dot(crossed) > 1e3 * PARALLEL, normal.cross(first))
    change = row_2.cross(normal) * value_1 + normal.cross(row_1) * value_2
    determinant = row_1.cross(row_2).dot(normal)
    small = change.dot(change) < (0.1 * determinant) ** 2  # a large step means wrong features
    return (normal + change * safe_math.divide(1.0, determinant, small, 0.0)).unit()
