"""The closest features of two convex cores, by GJK (Gilbert, Johnson and Keerthi 1988).

GJK finds the point of the Minkowski difference a - b that is nearest the origin, and needs the
cores to be apart. So the origin is shifted along the best normal known until it is just outside the
difference. Each better normal shortens the shift. For cores that overlap, the search ends on the
direction of least penetration, so no expanding polytope algorithm (EPA) is needed.

Nothing here has a gradient. `witness_points.py` gives the result one.
"""

from itertools import combinations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import first_largest, product
from diffphys.collision.closest_point import pick_candidate
from diffphys.collision.manifold import FAR
from diffphys.collision.support import SupportMap
from diffphys.math import safe_math
from diffphys.math.compacted_while import compacted_while
from diffphys.math.indexing import concatenate
from diffphys.math.vectors import Vec3, select

STRICT_ITERATIONS = {"float32": 10, "float64": 30}
"""After this many iterations only rounding is left to gain, so each one doubles the tolerance."""
MAX_ITERATIONS = 60
_EDGES, _FACES = (np.array(list(combinations(range(4), size))).T for size in (2, 3))
_WEIGHT_VERTEX = np.concatenate([*_EDGES, *_FACES])
"""The simplex vertex to which each barycentric weight of an edge or a face belongs."""
_WEIGHT_FEATURE = np.r_[np.tile(np.arange(6), 2), np.tile(6 + np.arange(4), 3)]
"""The edge (0 to 5) or face (6 to 9) to which each of those weights belongs."""


class SimplexVertex(NamedTuple):
    """A support point of each core, and the index of the polytope vertex that gave it."""

    a: Vec3
    b: Vec3
    vertex_a: Array
    vertex_b: Array


class GjkState(NamedTuple):
    corners: SimplexVertex
    """The four vertices of the simplex. At most three have a weight above 0."""
    weights: Array
    """The barycentric coordinates of the simplex's nearest point."""
    direction: Vec3
    """The unit vector from the shifted origin to that point."""
    normal: Vec3
    """The best separating axis so far. `gap` is the separation of the cores along it."""
    gap: Array
    iterations: Array
    done: Array


def search(
    a: SupportMap, b: SupportMap, guesses: Vec3, clearance: Array, size: Array, wanted: Array
) -> GjkState:
    """Run GJK from the best of a stack of guessed normals, for the pairs that are `wanted`.

    The shifted origin is kept `clearance` outside the Minkowski difference.
    """
    a, b, guesses, clearance, size = jax.lax.stop_gradient((a, b, guesses, clearance, size))
    low = -(a.vertices[:, None].dot(-guesses).max(0) + b.vertices[:, None].dot(guesses).max(0))
    for own in (a, b):
        low -= 0.0 if own.disc is None else own.disc * guesses.cross(own.axis).length()
        low -= safe_math.sqrt(own.stretched(guesses).dot(guesses)) if own.semi_axes else 0.0
    first = pick_candidate(guesses, first_largest(jnp.where(guesses.dot(guesses) > 0.5, low, -FAR)))

    rounding = jnp.finfo(size.dtype).eps
    tolerance = size * rounding**0.75 + clearance * (2e4 * rounding)
    items, worlds = first.x.shape
    a, b, first, clearance, tolerance, wanted = jax.tree.map(
        lambda leaf: _items_to_lanes(leaf, items, worlds),
        (a, b, first, clearance, tolerance, wanted & (first.x == first.x)),
        is_leaf=_is_vector,
    )
    four = jnp.zeros((4, *clearance.shape), size.dtype)
    zeros = Vec3.of(four, four, four)
    vertex = four.astype(int)
    corners = SimplexVertex(zeros, zeros, vertex, vertex)
    start = GjkState(corners, four, first, first, four[0] - FAR, vertex[0], ~wanted)
    found = compacted_while(_iterate, (a, b, clearance, tolerance), start)
    return jax.tree.map(lambda leaf: _lanes_to_items(leaf, items), found, is_leaf=_is_vector)


def _iterate(given: tuple[SupportMap, SupportMap, Array, Array], old: GjkState) -> GjkState:
    a, b, clearance, tolerance = given
    vertices = a.support_vertex(-old.direction), b.support_vertex(old.direction)
    ends = a.support(-old.direction, vertices[0]), b.support(old.direction, vertices[1])
    gap = (ends[0] - ends[1]).dot(old.direction)
    reached = _weighted_sum(old.corners.a - old.corners.b, old.weights).dot(old.direction)
    tolerance *= jnp.left_shift(1, (old.iterations - STRICT_ITERATIONS[gap.dtype.name]).clip(0, 30))
    converged = (old.iterations > 0) & (reached - gap <= tolerance) & (gap <= old.gap + tolerance)
    normal, gap = select(gap > old.gap, (old.direction, gap), (old.normal, old.gap))

    spare = first_largest(-old.weights) == np.arange(4)[:, None, None]
    corners = select(
        spare | (old.iterations == 0), SimplexVertex(ends[0], ends[1], *vertices), old.corners
    )
    shift = normal * safe_math.at_least(clearance - gap, 0.0)
    weights, point = _nearest_on_simplex(corners.a - corners.b + shift)
    new = GjkState(
        corners,
        weights,
        point.unit(),
        normal,
        gap,
        old.iterations + 1,
        ~jnp.isfinite(gap) | (old.iterations >= MAX_ITERATIONS),
    )
    return select(old.done | converged, old._replace(done=old.done | converged), new)


def _is_vector(node: object) -> bool:
    return isinstance(node, Vec3)


def _items_to_lanes(leaf: Any, items: int, worlds: int) -> Any:
    """Merge the axes of items and worlds, so that each pair is one lane of the loop."""
    if isinstance(leaf, Vec3):
        return Vec3(_items_to_lanes(leaf.array.swapaxes(-3, -2), items, worlds).swapaxes(-3, -2))
    front = leaf.shape[:-2]
    return jnp.broadcast_to(leaf, (*front, items, worlds)).reshape(*front, 1, -1)


def _lanes_to_items(leaf: Any, items: int) -> Any:
    if isinstance(leaf, Vec3):
        return Vec3(_lanes_to_items(leaf.array.swapaxes(-3, -2), items).swapaxes(-3, -2))
    return leaf.reshape(*leaf.shape[:-2], items, -1)


def _take_rows(corners: Vec3, rows: np.ndarray) -> Vec3:
    return concatenate([corners[row : row + 1] for row in rows])


def _weighted_sum(points: Vec3, weights: Array) -> Vec3:
    return Vec3(product(points.array, weights[:, :, None], summed=0))


def _nearest_on_simplex(corners: Vec3) -> tuple[Array, Vec3]:
    """The barycentric weights and position of a tetrahedron's surface point nearest the origin."""
    start, end = (_take_rows(corners, ends) for ends in _EDGES)
    edge = end - start
    inverse = safe_math.inverse_sqrt(edge.dot(edge))
    along = safe_math.clamp(-start.dot(edge) * inverse**2, 0.0, 1.0)
    on_edges = (start + edge * along).without(edge * (inverse * (along > 0) * (along < 1)))

    apex, *others = (_take_rows(corners, ends) for ends in _FACES)
    u, v = (other - apex for other in others)
    across = u.cross(v)
    square = across.dot(across)
    nondegenerate = square > safe_math.at_least(
        1e-9 * u.dot(u) * v.dot(v), jnp.finfo(square.dtype).tiny
    )
    scaled = across * safe_math.divide(1.0, square, nondegenerate, 0.0)
    on_u = v.cross(apex).dot(scaled)
    on_v = apex.cross(u).dot(scaled)
    over = nondegenerate & (on_u >= 0) & (on_v >= 0) & (on_u + on_v <= 1)

    points = concatenate([on_edges, scaled * across.dot(apex)])
    squares = points.dot(points)  # a face wins a tie, because its normal is more precise
    best = first_largest(-concatenate([squares[:6], jnp.where(over, squares[6:] * 0.9999, FAR**2)]))
    shares = concatenate([1 - along, along, 1 - on_u - on_v, on_u, on_v])
    shares = jnp.where(best == _WEIGHT_FEATURE[:, None, None], shares, 0.0)
    weights = [
        sum(shares[row] for row in np.flatnonzero(corner == _WEIGHT_VERTEX)) for corner in range(4)
    ]
    return jnp.stack(weights), pick_candidate(points, best)
