"""Finds the vertex-triangle and edge-edge pairs that may collide. Nothing here has a gradient.

Every vertex has a slot for the nearest triangle on each of its two sides, and every edge has one
for the nearest edge that it crosses. The number of pairs is thus bounded, and cannot overflow.
As with a Verlet list, the near ones are reused until the vertices have moved too far.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world, first_largest
from diffphys.collision.simplex import ClosestPoints, closest_on_segments, closest_on_triangle
from diffphys.math.compaction import compact
from diffphys.math.indexing import Index
from diffphys.math.vectors import Vec3, select
from diffphys.systems.cloth.constraint import gather_last
from diffphys.systems.cloth.render_mesh import vertex_normals
from diffphys.systems.cloth.spatial_hash import nearest_nonadjacent
from diffphys.systems.cloth.structure import SelfCollisionMesh

SEARCH_RADIUS = 2.0
"""Layers within this many thicknesses of each other are found."""
REFRESH_DISTANCE = 0.25
"""The search is repeated once a vertex has moved this many thicknesses relative to the mean."""
TIE_BREAK = 1e-5
"""A relative bias for the first of two equally near elements, so that rounding does not decide."""
SHARP_FOLD = 0.5
"""A hinge is folded sharply if the cosine between its triangles' normals is below this."""

Routine = Callable[..., ClosestPoints]


class Nearest(NamedTuple):
    """The nearest element that has been found for each slot."""

    corners: Array
    square: Array
    """Its squared distance in m^2, which is infinite if there is none."""

    def or_nearer(self, other: "Nearest") -> "Nearest":
        return select(other.square * (1 + TIE_BREAK) < self.square, other, self)


class SelfCollisionPairs(NamedTuple):
    corners: Array
    """`(4, slots)`: the particles of a vertex and a triangle, or of two edges."""
    of_edges: Array
    """Whether each slot holds two edges."""
    length: Array
    """The number of slots in use, which are the first."""
    position: Vec3
    """The positions of the particles at the time of the search."""


def empty_pairs(surfaces: SelfCollisionMesh, position: Vec3) -> SelfCollisionPairs:
    """No pairs, marked as stale so that a search follows. Worlds are last, as in `position`."""
    shape = surfaces.slots, position.array.shape[-1]
    nowhere = Vec3(jnp.full_like(position.array, jnp.inf))
    corners = jnp.zeros((4, *shape), jnp.int32)
    return SelfCollisionPairs(corners, corners[0] > 0, jnp.zeros(shape[1], int), nowhere)


def refresh_pairs(
    surfaces: SelfCollisionMesh,
    old: SelfCollisionPairs,
    thickness: Array,
    rest: Vec3,
    position: Vec3,
) -> SelfCollisionPairs:
    """Keep the `old` pairs if they are still valid, and otherwise search again."""
    moved = gather_last(position - old.position, surfaces.vertices).array
    spread = ((moved - moved.mean(1, keepdims=True)) ** 2).sum(0)
    fresh = (spread < (REFRESH_DISTANCE * thickness[surfaces.vertices]) ** 2).all()

    def search() -> SelfCollisionPairs:
        found = _search(surfaces, thickness, rest, position)
        reach = (SEARCH_RADIUS + 2 * REFRESH_DISTANCE) * thickness[surfaces.vertices].max()
        rows, _, length = compact(found.square < reach**2, surfaces.slots)
        of_edges = rows >= 2 * len(surfaces.vertices)
        new = SelfCollisionPairs(gather_last(found.corners, rows), of_edges, length, position)
        return jax.tree.map(lambda kept, found: jnp.where(fresh, kept, found), old, new)

    return jax.lax.cond(any_world(~fresh), search, lambda: old)


def vertex_triangle(point: Vec3, a: Vec3, b: Vec3, c: Vec3) -> ClosestPoints:
    """The closest point of triangle abc. Even one on the boundary is marked as `inside`."""
    found = closest_on_triangle(b - a, c - a, point - a)
    return found._replace(inside=jnp.ones_like(found.inside))


def edge_edge(a: Vec3, b: Vec3, c: Vec3, d: Vec3) -> ClosestPoints:
    return closest_on_segments(b - a, d - c, c - a)


def _search(surfaces: SelfCollisionMesh, thickness: Array, rest: Vec3, position: Vec3) -> Nearest:
    """The nearest element on each side of each vertex, and then that of each edge.

    The broad phase finds the nearest vertices of other layers with a spatial hash. The narrow phase
    tests only the elements that are incident to those vertices. It cannot tell a layer from a
    vertex's own neighbours, so those are tested from a fixed list at any sharp fold.
    """
    vertices, edges = surfaces.vertices, surfaces.edges

    def radius(points: Vec3) -> Array:
        """Two elements within the search radius have corners within this distance, in m."""
        vectors = gather_last(points, edges[1]) - gather_last(points, edges[0])
        return jnp.sqrt(
            0.75 * vectors.dot(vectors).max() + (SEARCH_RADIUS * thickness[vertices].max()) ** 2
        )

    surface = gather_last((position, vertex_normals(surfaces.triangles, position), rest), vertices)
    near = nearest_nonadjacent(*surface, radius(position), 1.2 * radius(rest))
    near = jnp.where(near < 0, -1, gather_last(vertices, near))

    def from_seeds(routine: Routine, own: np.ndarray, seeds: Array, table: np.ndarray) -> Nearest:
        def nearest(rows: Array) -> Nearest:
            query, chosen = gather_last((jnp.asarray(own, np.int32), seeds), rows)
            return _nearest_element(routine, position, query, chosen, gather_last(table, chosen))

        return _only_for((seeds >= 0).any(0), nearest)

    def narrow_phase() -> Nearest:
        query, seeds = np.tile(vertices, (1, 2)), near.reshape(1, -1)
        faces = from_seeds(vertex_triangle, query, seeds, surfaces.incident_triangles)
        offsets = gather_last(position, near) - surface[0]
        front, back = jnp.where(near < 0, jnp.inf, offsets.dot(offsets))
        nearer = jnp.where(front < back, near[0], near[1])
        seeds = jnp.full(len(thickness), -1, near.dtype).at[vertices].set(nearer)[edges]
        return _joined(faces, from_seeds(edge_edge, edges, seeds, surfaces.incident_edges))

    none = _nothing(surfaces.slots, position.array.dtype)
    found = jax.lax.cond(any_world(near >= 0), narrow_phase, lambda: none)
    if not (hinges := surfaces.hinges):
        return found
    edge, *wings = hinges.edge_vectors(position)
    first, second = (edge.cross(wing).unit() for wing in wings)
    sharp = jnp.where(-first.dot(second) < SHARP_FOLD, 1.0, 0.0)
    folded = hinges.sum_on_vertices(jnp.broadcast_to(sharp, hinges.corners.shape)) > 0
    neighbours = partial(_with_neighbours, surfaces, position, folded, found)
    return jax.lax.cond(any_world(folded), neighbours, lambda: found)


def _with_neighbours(
    surfaces: SelfCollisionMesh, position: Vec3, folded: Array, found: Nearest
) -> Nearest:
    """Let the elements that are one edge away take the slots in which they are nearer.

    Only elements with a `folded` corner are tested. A triangle competes for that slot of its vertex
    which holds the farther pair.
    """

    def from_table(routine: Routine, own: np.ndarray, table: np.ndarray) -> Nearest:
        def nearest(rows: Array) -> Nearest:
            def visit(best: Nearest, of_all: Array) -> tuple[Nearest, None]:
                candidates = gather_last(of_all, rows)
                square = _square(routine, position, list(query), list(candidates))
                return best.or_nearer(Nearest(jnp.concatenate([query, candidates]), square)), None

            query = gather_last(jnp.asarray(own, np.int32), rows)
            none = _nothing(len(rows), position.array.dtype)
            return jax.lax.scan(visit, none, jnp.asarray(table, np.int32))[0]

        return _only_for(gather_last(folded, own).any(0), nearest)

    faces = from_table(vertex_triangle, surfaces.vertices[None], surfaces.near_triangles)
    lines = from_table(edge_edge, surfaces.edges, surfaces.near_edges)
    front, back = found.square[: 2 * len(surfaces.vertices)].reshape(2, -1)
    sides = (
        faces._replace(square=jnp.where(own, faces.square, jnp.inf))
        for own in (front >= back, front < back)
    )
    return found.or_nearer(_joined(*sides, lines))


def _only_for(flags: Array, nearest: Callable[[Array], Nearest]) -> Nearest:
    """Search for the flagged slots alone. `nearest` takes a list of their numbers."""
    listed = compact(flags, len(flags))
    found = nearest(listed.sources)
    none = _nothing(len(flags), found.square.dtype)
    return select(flags, gather_last(select(listed.used, found, none), listed.places), none)


def _nothing(slots: int, dtype: np.dtype) -> Nearest:
    return Nearest(jnp.zeros((4, slots), jnp.int32), jnp.full(slots, jnp.inf, dtype))


def _joined(*groups: Nearest) -> Nearest:
    corners, square = (jnp.concatenate(own, -1) for own in zip(*groups, strict=True))
    return Nearest(corners.astype(jnp.int32), square)


def _square(
    routine: Routine,
    position: Vec3,
    query: list[Array],
    candidates: list[Array],
) -> Array:
    """The squared distance of two elements, or infinity if they share a corner or do not face."""
    found = routine(*(gather_last(position, corner) for corner in (*query, *candidates)))
    usable = reduce(jnp.logical_and, (a != b for a in query for b in candidates), found.inside)
    return jnp.where(usable, found.square, jnp.inf)


def _nearest_element(
    routine: Routine,
    position: Vec3,
    query: Array,
    seeds: Array,
    neighbours: Index,
) -> Nearest:
    """For each query, the pair with the nearest element at any seed vertex.

    `query` is `(corners, slots)`, and `seeds` is `(seeds, slots)` with -1 for none. `neighbours` is
    `(seeds, corners, valence, slots)`, and holds the other corners of the elements at each seed.
    """
    candidates = [seeds.clip(0)[:, None], *neighbours.swapaxes(0, 1)]
    each = jnp.where(
        (seeds >= 0)[:, None], _square(routine, position, list(query), candidates), jnp.inf
    )
    square = each.reshape(-1, query.shape[-1])
    best = first_largest(-square * (1 + TIE_BREAK * jnp.arange(len(square)))[:, None])[None]
    flattened = (
        jnp.broadcast_to(corner, each.shape).reshape(square.shape) for corner in candidates
    )
    corners = jnp.concatenate(
        [query, *(jnp.take_along_axis(corner, best, 0) for corner in flattened)]
    )
    return Nearest(corners, jnp.take_along_axis(square, best, 0)[0])
