"""Contact manifolds of convex shapes: supporting faces, polygon clipping and manifold reduction."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import first_largest, spread_to
from diffphys.collision.closest_point import (
    TOLERANCE,
    contact_axes,
    pick_candidate,
    select_four_points,
)
from diffphys.collision.manifold import FAR, Collider, Contact
from diffphys.collision.support import SupportMap
from diffphys.math import safe_math
from diffphys.math.indexing import concatenate, gather
from diffphys.math.vectors import Vec3, select, stack

EDGE_ALIGNMENT = 0.02
"""Two edges lie along each other within this angle, in rad, and this fraction of the shapes'
size."""
LEVEL_CAP = 0.005
"""Beyond this tilt in rad, the polygon of a cylinder's cap has a corner at the lowest point.
Corners that are fixed in the cylinder would strike the ground as it rolls on its rim."""


class Face(NamedTuple):
    """A supporting face: a polygon, or else a segment or a point, whose normal is zero."""

    corners: Vec3
    """`(corners, items, ...)`."""
    normal: Vec3
    hull: SupportMap

    @property
    def is_polygon(self) -> Array:
        return self.normal.dot(self.normal) > 0.5

    def outline(self, direction: Vec3) -> Vec3:
        """The corners. For a cylinder's side, the ends of the line that faces `direction`."""
        return select(self.is_polygon, self.corners, self.hull.rim_point(self.corners, direction))


def supporting_face(shape: Collider, hull: SupportMap, direction: Vec3) -> Face:
    """The face whose normal is nearest `direction`. A cylinder's cap is an inscribed polygon."""
    assert shape.core
    core = shape.core
    local = shape.axes.apply_transposed(direction)
    normals = Vec3(core.normals.array.swapaxes(0, 1))
    face = first_largest(normals.dot(local))
    vertices = jnp.moveaxis(jnp.asarray(core.faces.array)[core.first_face + face], -1, 0)
    corners = pick_candidate(hull.vertices, vertices)
    normal = shape.axes.apply(pick_candidate(normals, face))
    if core.disc is None:
        return Face(corners, normal, hull)

    side = safe_math.sign(local.z)
    angles = np.linspace(0, 2 * np.pi, len(vertices), endpoint=False)
    x, y = (part(angles)[:, None, None] for part in (np.cos, np.sin))
    square = local.x**2 + local.y**2
    tilted = square > LEVEL_CAP**2
    scale = jax.lax.rsqrt(jnp.where(tilted, square, 1.0))
    cosine, sine = jnp.where(tilted, local.x * scale, 1.0), jnp.where(tilted, local.y * scale, 0.0)
    x, y = x * cosine - y * (side * sine), x * sine + y * (side * cosine)
    ring = (shape.axes.x * x + shape.axes.y * y) * core.disc
    cap = pick_candidate(hull.vertices, hull.support_vertex(direction)) + ring, shape.axes.z * side
    return Face(*select((core.disc > 0) & (local.z**2 > 0.5), cap, (corners, normal)), hull)


def clip_polygon(
    reference: Vec3, up: Vec3, other: Vec3, other_normal: Vec3, size: Array
) -> tuple[Vec3, Array, Array]:
    """Clip the outline `other` against the polygon `reference`, whose normal is `up`.

    The candidate corners of the overlap are the ends of the outline's edges, clipped to the polygon
    (Cyrus and Beck 1978), and the points of the outline's plane above the polygon's corners.
    Returns the candidates, which of them are valid, and which are unclipped corners of the outline.
    """
    edges = _edges(other)
    inward = up.cross(_edges(reference)).unit()
    within = _pairwise_distances(inward, other, reference) + TOLERANCE * size
    ahead = jnp.roll(within, -1, axis=1)
    cut = safe_math.divide(within, within - ahead, (within < 0) != (ahead < 0), 0.0)
    enter = jnp.where(within < 0, cut, 0.0).max(0)
    leave = jnp.where(ahead < 0, cut, 1.0).min(0)
    crosses = (enter <= leave) & ~((within < 0) & (ahead < 0)).any(0)
    ends = [other + edges * jnp.where(crosses, end, 0.0) for end in (enter, leave)]

    slope = up.dot(other_normal)
    height = safe_math.divide((other[0] - reference).dot(other_normal), slope, slope < -0.1, 0.0)
    covered = (_pairwise_distances(edges.cross(up), reference, other) >= 0).all(0) & (slope < -0.1)
    points, valid = [*ends, reference + up * height], [crosses, crosses, covered]
    own = [enter == 0, leave == 1, jnp.zeros_like(covered)]
    return concatenate(points), concatenate(valid), concatenate(own)


def parallel_edge_overlap(a: Vec3, b: Vec3, normal: Vec3, size: Array) -> tuple[Vec3, Array, Array]:
    """The ends of the interval over which the nearest edges of two outlines run side by side.

    Returns the two points on a, their distances from b, and whether there is such an interval.
    """
    start, edge = _lowest_edge(a, normal)
    other, other_edge = _lowest_edge(b, -normal)
    length, direction = edge.length(), edge.unit()
    along = (stack(other, other + other_edge) - start).dot(direction)
    points = start + direction * safe_math.clamp(along, 0.0, length)
    apart = (points - other).without(other_edge.unit())
    parallel = jnp.abs(direction.cross(other_edge.unit()).dot(normal)) < EDGE_ALIGNMENT
    near = (apart.without(normal).length() < EDGE_ALIGNMENT * size).all(0)
    long = (points[0] - points[1]).length() > EDGE_ALIGNMENT * size
    return points, apart.dot(normal), parallel & near & long


def reduce_manifold(
    contacts: Contact, up: Vec3, size: Array, priority: Array | float = 0.0
) -> Contact:
    """Reduce a stack of contacts to the four that best hold two shapes apart."""
    gap, normal, point = contacts
    _, x, y = contact_axes(up)
    places = jax.lax.stop_gradient(Vec3.of(point.dot(x), point.dot(y), gap))
    _, choices, used = select_four_points(places, size, gap < FAR, priority)
    normal = Vec3(spread_to(normal.array, point.array.shape))
    return pick_candidate(Contact(gap, normal, point), choices).only(used)


def _edges(outline: Vec3) -> Vec3:
    return gather(outline, np.roll(np.arange(len(outline.array)), -1)) - outline


def _pairwise_distances(directions: Vec3, points: Vec3, origins: Vec3) -> Array:
    """`(origins, points, ...)`: how far each point lies from each origin along its direction."""
    return directions[:, None].dot(points) - directions.dot(origins)[:, None]


def _lowest_edge(outline: Vec3, up: Vec3) -> tuple[Vec3, Vec3]:
    edges = _edges(outline)
    heights = jnp.where(edges.dot(edges) > 0, (outline + edges * 0.5).dot(up), FAR)
    return pick_candidate((outline, edges), first_largest(-heights))
