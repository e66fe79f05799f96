"""Where shapes come nearest to the edges and faces of a triangle mesh, between its vertices.

As in `signed_distance.py`, all is for one world, and the last axis runs over the mesh's elements.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.collision.manifold import FAR, Collider
from diffphys.collision.signed_distance import Distances
from diffphys.collision.simplex import closest_on_triangle
from diffphys.collision.support import support_map
from diffphys.math import safe_math
from diffphys.math.vectors import Vec3, select

REFINEMENTS = 2
MIN_TURN = 1e-3
"""An edge has a nearest point of its own if the distance's slope along it grows by this much."""
MIN_NORMAL = 0.2
"""The least length that is assumed for a mean of two normals. It is 0 inside a thin shape."""


class NearestPoints(NamedTuple):
    """A point on each element, which has a gap of `FAR` if the element's boundary is nearer."""

    weights: Array
    """The barycentric coordinates, with the corners on the axis before the last."""
    gap: Array
    normal: Vec3


class Bracket(NamedTuple):
    """Two places on each edge, as fractions of its length, and a shape's distances from them.

    The distance from a convex shape is convex. So the two tangents bound it from below, and where
    they cross is the next place to try (Kelley's cutting-plane method).
    """

    edge: Vec3
    places: tuple[Array, Array]
    distances: tuple[Distances, Distances]

    def nearest(self) -> NearestPoints:
        """Its normal is that of a plane which supports the shape and is parallel to the edge."""
        (low, high), (first, last) = self.places, self.distances
        falling, rising = first.normal.dot(self.edge), last.normal.dot(self.edge)
        turn = rising - falling
        dips = (falling < 0) & (rising >= 0) & (turn > MIN_TURN * self.edge.length())
        dips &= (first.gap < FAR) & (last.gap < FAR)
        way = safe_math.divide(first.gap - last.gap + rising * (high - low), turn, dips, 0.0)
        way = safe_math.clamp(way, 0.0, high - low)
        share = safe_math.divide(-falling, turn, dips, 0.0)
        normal = first.normal * (1 - share) + last.normal * share
        gap = (first.gap + falling * way) / safe_math.at_least(normal.length(), MIN_NORMAL)
        weights = jnp.stack([1 - low - way, low + way], -2)
        return NearestPoints(weights, jnp.where(dips, gap, FAR), normal.unit())

    def refined(self, start: Vec3, measure: Callable[[Vec3], Distances]) -> "Bracket":
        """Narrow it. `start` is each edge's first vertex, and `measure` gives the distances."""

        def narrow(old: Bracket, _: None) -> tuple[Bracket, None]:
            place = old.nearest().weights[..., 1, :]
            found = measure(start + old.edge * place)
            after = Bracket(old.edge, (place, old.places[1]), (found, old.distances[1]))
            before = Bracket(old.edge, (old.places[0], place), (old.distances[0], found))
            new = select(found.normal.dot(old.edge) < 0, after, before)
            return select(found.gap < FAR, new, old), None

        return jax.lax.scan(narrow, self, length=REFINEMENTS)[0]


def nearest_on_faces(pieces: Collider, corners: list[Vec3]) -> NearestPoints:
    """For each convex piece and triangle, the piece's support point, if it is over the triangle."""
    a, b, c = corners
    up = (b - a).cross(c - a).unit()
    normal = up * -safe_math.sign((pieces.center - a).dot(up))
    tip = support_map(pieces, pieces.center).support(normal) + (pieces.center - a)
    s, t, _, inside = closest_on_triangle(b - a, c - a, tip)
    gap = -tip.dot(normal) - pieces.radius
    return NearestPoints(jnp.stack([1 - s - t, s, t], -2), jnp.where(inside, gap, FAR), normal)
