"""Internal edges between triangles that touch but share no vertices, as where two terrains meet.

Terrains can move, and their triangles need not line up. So these neighbours are found at each pose,
among the triangles that the broad phase has paired with the same piece. The search has no gradient.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.closest_point import TOLERANCE
from diffphys.collision.internal_edges import edge_directions
from diffphys.math import safe_math
from diffphys.math.indexing import gather, out_of_lanes, scatter_add, scatter_min
from diffphys.math.vectors import Vec3

MAX_DEPTH = 20
"""How many tolerances a point may lie behind a neighbour's face and still be on it. A resting shape
sinks into the ground a little, and so do its closest points on the triangles below."""
MIN_OVERHANG = 0.1
"""The sine of the least angle by which a neighbour must leave a triangle's plane to cover it."""


class Triangle(NamedTuple):
    """A triangle, measured from the centre of the piece that it is paired with."""

    corners: Vec3
    """`(3, items, ...)`."""
    tolerance: Array
    """The distance within which a point is on an edge, or another surface is flush, in m."""

    @property
    def up(self) -> Vec3:
        """The normal from which the corners run anticlockwise."""
        return (self.corners[1] - self.corners[0]).cross(self.corners[2] - self.corners[0]).unit()

    def insets(self, point: Vec3) -> Array:
        """How far inside each edge the point's projection lies, in m."""
        return (point - self.corners).dot(self.up.cross(edge_directions(self.corners)))

    def rise(self, point: Vec3, direction: Vec3) -> Array:
        """How steeply the triangle rises along `direction` from a point on it: a sine, or 0.

        The directions of the edges that do not lead out of the triangle span its tangent cone.
        """
        clear = self.insets(point) > self.tolerance
        along = edge_directions(self.corners).dot(direction)
        forward, backward = (gather(clear, np.roll(np.arange(3), shift)) for shift in (-1, 1))
        return jnp.maximum(jnp.where(forward, along, 0.0), jnp.where(backward, -along, 0.0)).max(0)


class Occlusion(NamedTuple):
    """What the neighbours hide of a triangle, at its closest point to a piece."""

    leaning: Array
    """Whether the contact normal points into a neighbour."""
    covered: Array
    """Whether the triangle lies behind a neighbour, as a slab's side does under a flush floor."""


class NearbyTriangles(NamedTuple):
    """The broad phase's list, in which the pairs of one piece with triangles are consecutive."""

    pieces: Array
    """The piece in each slot, `(n, lanes, worlds)`, with the list laid out by `into_lanes`."""
    listed: Array
    """Whether each slot holds a triangle, `(n, lanes * worlds)`."""
    piece_count: int

    def occlusion(
        self, own: Triangle, point: Vec3, normal: Vec3, face_normal: Vec3, at_border: Array
    ) -> Occlusion:
        """Test each slot's closest `point` against the other triangles near the same piece.

        `face_normal` is on the piece's side. Only pieces with a triangle `at_border` are searched.
        """
        own, point, normal, face_normal = jax.lax.stop_gradient((own, point, normal, face_normal))
        first, count = self._runs(at_border)
        lanes = self.pieces.shape[1]
        table = out_of_lanes((own.corners.array.swapaxes(0, 1), own.tolerance), lanes)
        # The triangle itself seems to rise only by the error of the normal.
        least_rise = own.rise(point, normal) + TOLERANCE

        def visit(carry: tuple[Array, Occlusion]) -> tuple[Array, Occlusion]:
            step, found = carry
            rows = jnp.where(step < count, first + step, 0).reshape(self.pieces.shape)
            corners, tolerance = gather(table, rows)
            other = Triangle(Vec3(corners.swapaxes(0, 1)), tolerance)
            tolerance = jnp.maximum(tolerance, own.tolerance)
            origin = other.corners[0]
            front = other.up * safe_math.sign(-origin.dot(other.up))
            height = (point - origin).dot(front)
            touches = (step < count) & (other.insets(point) > -tolerance).all(0)
            touches &= (height < tolerance) & (height > -MAX_DEPTH * tolerance)
            behind = ((own.corners - origin).dot(front) < tolerance).all(0)
            return step + 1, Occlusion(
                found.leaning | (touches & (other.rise(point, normal) > least_rise)),
                found.covered
                | (touches & behind & (other.rise(point, face_normal) > MIN_OVERHANG)),
            )

        start = jnp.zeros((), int), Occlusion(count < 0, count < 0)
        found = jax.lax.while_loop(lambda carry: (carry[0] < count).any(), visit, start)[1]
        return found._replace(leaning=found.leaning & ((normal - face_normal).length() > TOLERANCE))

    def _runs(self, at_border: Array) -> tuple[Array, Array]:
        """For each slot, the first row of the list that it searches, and the number of rows."""
        n, lanes, worlds = self.pieces.shape
        size = n * lanes
        rows = np.arange(size).reshape(lanes, n).T.repeat(worlds, axis=1)
        first = scatter_min(jnp.where(self.listed, rows, size), self.pieces, self.piece_count, size)
        flags = self.listed.astype(int), (self.listed & at_border).astype(int)
        count, borders = scatter_add(flags, self.pieces, self.piece_count)
        first, count = gather((first, jnp.where(borders > 0, count, 0)), self.pieces)
        return first, jnp.where(self.listed, count, 0)
