"""Which features of two convex cores are nearest, by the method of Gilbert, Johnson and Keerthi.

That method finds the point of the difference a - b which is nearest the origin, and needs the cores
apart. So the origin is moved out along the best normal known, until it is just clear. Each better
normal brings it back in, and for cores that overlap it ends over the nearest way out.
Nothing here has a gradient. `nearest.py` gives the result one.
"""

from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.features import candidate
from diffphys.collision.hulls import Hull
from diffphys.collision.manifold import FAR
from diffphys.core import guarded
from diffphys.core.indexing import concatenate, gather
from diffphys.core.kernels import fence, product
from diffphys.core.vectors import Vec3, select

MOST_TURNS = 32
_EDGES, _FACES = (np.array(list(combinations(range(4), size))).T for size in (2, 3))
_SHARES = np.eye(4)[np.concatenate([*_EDGES, *_FACES])].T
"""Which corner of the simplex each weight of an edge or a face belongs to."""
_FEATURES = np.r_[np.tile(np.arange(6), 2), np.tile(6 + np.arange(4), 3)]


class Corner(NamedTuple):
    """A point of each core, and the vertex that it belongs to."""

    a: Vec3
    b: Vec3
    vertex_a: Array
    vertex_b: Array


class Search(NamedTuple):
    corners: Corner
    """The four of the simplex. At most three have any weight."""
    weights: Array
    direction: Vec3
    """From the moved origin to the nearest point of the simplex."""
    normal: Vec3
    """Of all directions so far, that along which the cores are farthest apart."""
    gap: Array
    done: Array


def search(a: Hull, b: Hull, guesses: Vec3, clear: Array, size: Array, wanted: Array) -> Search:
    """Start from the best of a stack of normals, and keep the origin `clear` of the difference."""
    a, b, guesses, clear, size = jax.lax.stop_gradient((a, b, guesses, clear, size))
    rounding = jnp.finfo(size.dtype).eps
    tolerance = size * rounding**0.75 + clear * (2e4 * rounding)

    def support(direction: Vec3) -> tuple[Corner, Array]:
        vertices = a.farthest(-direction), b.farthest(direction)
        ends = a.support(-direction, vertices[0]), b.support(direction, vertices[1])
        return fence((Corner(*ends, *vertices), (ends[0] - ends[1]).dot(direction)))

    def turn(carry: tuple[int, Search]) -> tuple[int, Search]:
        count, old = fence(carry)
        corner, gap = support(old.direction)
        reached = _mean(old.corners.a - old.corners.b, old.weights).dot(old.direction)
        settled = (count > 0) & (reached - gap <= tolerance) & (gap <= old.gap + tolerance)
        normal, gap = select(gap > old.gap, (old.direction, gap), (old.normal, old.gap))

        spare = jnp.argmin(old.weights, axis=0) == np.arange(4)[:, None, None]
        corners = fence(select(spare | (count == 0), corner, old.corners))
        shift = normal * guarded.at_least(clear - gap, 0.0)
        weights, point = _nearest_on_simplex(fence(corners.a - corners.b + shift))
        new = Search(corners, weights, point.unit(), normal, gap, settled)
        return count + 1, select(old.done | settled, old._replace(done=old.done | settled), new)

    low = -(a.vertices[:, None].dot(-guesses).max(0) + b.vertices[:, None].dot(guesses).max(0))
    for hull in (hull for hull in (a, b) if hull.core.disc is not None):
        low -= hull.core.disc * guesses.cross(hull.axes.z).length()
    first = candidate(guesses, jnp.argmax(jnp.where(guesses.dot(guesses) > 0.5, low, -FAR), 0))
    four = jnp.zeros((4, *first.x.shape), size.dtype)
    nowhere, vertex = Vec3.of(four, four, four), four.astype(int)
    corners, done = Corner(nowhere, nowhere, vertex, vertex), ~wanted & (four[0] == 0)
    start = Search(corners, four, first, first, four[0] - FAR, done)
    return jax.lax.while_loop(lambda c: (c[0] < MOST_TURNS) & ~c[1].done.all(), turn, (0, start))[1]


def _mean(points: Vec3, weights: Array) -> Vec3:
    return Vec3(product(points.array, weights[:, :, None], summed=0))


def _nearest_on_simplex(corners: Vec3) -> tuple[Array, Vec3]:
    """The point of a tetrahedron's surface that is nearest the origin, and its corners' weights."""
    start, end = (gather(corners, ends) for ends in _EDGES)
    edge = end - start
    inverse = guarded.inverse_sqrt(edge.dot(edge))
    along = fence(guarded.clamp(-start.dot(edge) * inverse**2, 0.0, 1.0))
    on_edges = (start + edge * along).without(edge * (inverse * (along > 0) * (along < 1)))

    apex, *others = (gather(corners, ends) for ends in _FACES)
    u, v = (other - apex for other in others)
    across = u.cross(v)
    square = across.dot(across)
    real = square > guarded.at_least(1e-9 * u.dot(u) * v.dot(v), jnp.finfo(square.dtype).tiny)
    scaled = across * guarded.divide(1.0, square, real, 0.0)
    on_u, on_v = v.cross(apex).dot(scaled), apex.cross(u).dot(scaled)
    over = real & (on_u >= 0) & (on_v >= 0) & (on_u + on_v <= 1)

    points = fence(concatenate([on_edges, scaled * across.dot(apex)]))
    squares = points.dot(points)  # in a tie a face wins, whose normal is the more precise
    best = jnp.argmin(concatenate([squares[:6], jnp.where(over, squares[6:] * 0.9999, FAR**2)]), 0)
    shares = concatenate([1 - along, along, 1 - on_u - on_v, on_u, on_v])
    shares = jnp.where(best == _FEATURES[:, None, None], shares, 0.0)
    return product(shares[None], _SHARES[:, :, None, None], summed=1), candidate(points, best)
