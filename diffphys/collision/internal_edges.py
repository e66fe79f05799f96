"""Internal-edge correction, so that a shape slides over a terrain without ghost collisions.

A triangle on its own can report a normal at one of its edges that points into its neighbour. Such a
normal is replaced by the triangle's face normal. `borders.py` finds the neighbours that share no
vertices with it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from diffphys.collision.closest_point import TOLERANCE
from diffphys.collision.support import SupportMap
from diffphys.math import safe_math
from diffphys.math.vectors import Vec3, select, stack

SHARP_FOLD = 0.87
"""The cosine of the angle, about 30 degrees, above which a fold can be the border of a surface."""


class TriangleAdjacency(NamedTuple):
    """How a triangle joins its neighbours. The triangle lies in the xy plane of its collider."""

    is_triangle: Array
    """False for items that are pieces or planes."""
    neighbour_tangents: Vec3
    """`(3, items, ...)`: for each edge, the unit vector perpendicular to it that points along the
    neighbour. At an edge without a neighbour it points along the triangle itself."""
    buried: Array
    """Whether the other shape's centre is below the triangle, in solid ground."""

    def face_normal(self, triangle: SupportMap) -> Vec3:
        """The triangle's normal on the side of the other shape, or upward if that is buried."""
        up = triangle.axis
        return up * jnp.where(self.buried, 1.0, safe_math.sign(-triangle.vertices[0].dot(up)))

    def at_border(self, triangle: SupportMap) -> Array:
        """Whether it has a free edge or a sharp fold, at which another surface may join it."""
        inward = triangle.axis.cross(edge_directions(triangle.vertices[:3]))
        return (self.neighbour_tangents.dot(inward) > -SHARP_FOLD).any(0)

    def corrected_normal(
        self, triangle: SupportMap, point: Vec3, normal: Vec3, size: Array, leaning: Array
    ) -> tuple[Vec3, Array]:
        """The contact normal, and whether it was replaced by the triangle's face normal.

        It is replaced if `point` is on an edge that a neighbour hides, or if the shape is buried.
        `leaning` marks the normals that are already known to point into a neighbour.
        """
        corners = triangle.vertices[:3]
        on_edge = (point - corners).without(edge_directions(corners)).length() < TOLERANCE * size
        leaning |= (on_edge & (self.neighbour_tangents.dot(normal) > TOLERANCE)).any(0)
        hidden = self.is_triangle & (leaning | self.buried)
        return select(hidden, self.face_normal(triangle), normal), hidden

    def on_ridge(self, triangle: SupportMap, points: Vec3, up: Vec3, size: Array) -> Array:
        """Whether each of a stack of points lies over an edge at which the surface falls away."""
        corners = triangle.vertices[:3]
        inward = triangle.axis.cross(edge_directions(corners))
        rise = self.neighbour_tangents.dot(up)
        ridge = (rise < -TOLERANCE) | (
            (rise < TOLERANCE) & (self.neighbour_tangents.dot(inward) > 0)
        )
        over = jnp.abs((points[:, None] - corners).dot(inward)) < 2 * TOLERANCE * size
        return (ridge & over).any(1)


def edge_directions(corners: Vec3) -> Vec3:
    """The unit vector along each edge of a triangle, from one corner to the next."""
    return (stack(corners[1], corners[2], corners[0]) - corners).unit()
