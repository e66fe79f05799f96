"""Self-collision: layers keep a thickness apart, vertex from triangle and edge from edge.

Every vertex has a slot for the nearest triangle on each of its sides, and every edge one for the
nearest edge that it crosses. So the budget is fixed, and cannot overflow.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.cloth.detail import vertex_normals
from diffphys.cloth.grips import resisted
from diffphys.cloth.hashing import nearest_strangers
from diffphys.cloth.holds import Now, added_at, at
from diffphys.cloth.structure import Surfaces
from diffphys.collision.simplices import Nearest, on_segments, on_triangle
from diffphys.core import guarded
from diffphys.core.kernels import anywhere, fence, first_largest, total
from diffphys.core.vectors import Vec3

SEEN = 2.0
"""Layers within this many thicknesses of each other are found."""
FASTEST = 0.75
"""The thicknesses that a vertex may move in a substep of the bodies, beside its cloth's mean."""
FIELD = 0.2
"""The repulsion fades to nothing this many thicknesses from a touch."""
PARTING = 1.0
"""The speed at which an overlap ends, in m/s."""


class Coat(NamedTuple):
    """Of each particle."""

    thickness: Array
    friction: Array
    repulsion: Array


@dataclass(frozen=True)
class Layers:
    """Each row has four corners, whose weighted sum goes from one layer to the other."""

    corners: Array
    weights: Array
    normal: Vec3
    gap: Array
    mass: Array
    """Once each particle is split among its rows, and 0 for a row that is not in use."""
    coat: Coat
    inverse_mass: Array
    origin: Vec3
    """The shift at the start."""
    h: float

    def start(self) -> None:
        return None

    def apply(self, now: Now, memory: None) -> tuple[Now, None]:
        needed = anywhere(self.mass > 0)
        velocity = jax.lax.cond(needed, self._parted, lambda now: now.velocity, now)
        return now._replace(velocity=velocity), None

    def _parted(self, now: Now) -> Vec3:
        h, normal, (thickness, friction, repulsion) = self.h, self.normal, self.coat
        travel = fence(now.shift - self.origin + now.velocity * h)
        travel = fence(total(at(travel, self.corners) * self.weights, 0))
        opening = fence(travel.dot(normal))
        gap = self.gap + opening + guarded.at_least(-self.gap - PARTING * (now.time + h), 0.0)
        field = repulsion * h**2 * guarded.clamp(1 - gap / (FIELD * thickness), 0.0, 1.0)
        push = fence(guarded.at_least(-gap, 0.0) + field)
        impulse = resisted(normal, push, travel - normal * opening, friction) * (self.mass / h)
        count = len(self.inverse_mass)
        change = added_at(fence(fence(impulse) * self.weights), self.corners, count)
        return now.velocity + change * self.inverse_mass


def layers(
    surfaces: Surfaces,
    coat: Coat,
    rest: Vec3,
    position: Vec3,
    origin: Vec3,
    inverse_mass: Array,
    h: float,
) -> Layers:
    """Neighbours at rest are kept no farther apart than they are there."""
    corners, found = _search(surfaces, *jax.lax.stop_gradient((coat.thickness, rest, position)))
    points, split = fence(at(position, corners)), 2 * len(surfaces.vertices)
    s, t, *_ = _vertex_triangle(points[:, :, :split])
    u, v, *_ = _edge_edge(points[:, :, split:])
    weights = fence(
        jnp.c_[jnp.stack([1 + 0 * s, s + t - 1, -s, -t]), jnp.stack([1 - u, u, v - 1, -v])]
    )
    apart, at_rest = (total((own - own[:1]) * weights, 0) for own in (points, at(rest, corners)))

    own = Coat(*((each[corners[0]] + each[corners[3]]) / 2 for each in coat))
    thickness = jnp.minimum(own.thickness, at_rest.length() / (1 + 2 * FIELD))
    used = found & (apart.length() < SEEN * thickness)
    own = own._replace(thickness=jnp.where(used, thickness, 1.0))
    reach = jnp.abs(weights) * used
    crowding = jnp.zeros_like(inverse_mass).at[corners].add(reach) * inverse_mass
    yielding = total(reach * crowding[corners], 0)
    mass = guarded.divide(1.0, yielding, yielding > 0, 0.0)
    normal, gap, mass, own = fence((apart.unit(), apart.length() - thickness, mass, own))
    return Layers(corners, weights, normal, gap, mass, own, inverse_mass, origin, h)


def capped(velocity: Vec3, mean: Vec3, fastest: Array) -> Vec3:
    """No faster than this beside the mean."""
    own = fence(velocity - mean)
    speed = own.length()
    return velocity - own * fence(1 - guarded.divide(fastest, speed, speed > fastest, 1.0))


def _vertex_triangle(points: Vec3) -> Nearest:
    return on_triangle(points[2] - points[1], points[3] - points[1], points[0] - points[1])


def _edge_edge(points: Vec3) -> Nearest:
    return on_segments(points[1] - points[0], points[3] - points[2], points[2] - points[0])


def _search(
    surfaces: Surfaces, thickness: Array, rest: Vec3, position: Vec3
) -> tuple[Array, Array]:
    """The corners of each row, and whether it has any.

    The elements that are tried are those around the nearest vertices of other layers.
    """
    vertices, triangles, edges, triangles_around, edges_around = map(jnp.asarray, surfaces)

    def radius(points: Vec3) -> Array:
        """Elements that are seen have corners this near each other."""
        ends = at(points, surfaces.edges)
        longest = (ends[1] - ends[0]).dot(ends[1] - ends[0]).max()
        return jnp.sqrt(0.75 * longest + (SEEN * thickness[vertices].max()) ** 2)

    normal = vertex_normals(surfaces.triangles.T, position)
    own = at((position, normal, rest), surfaces.vertices)
    near = nearest_strangers(*own, radius(position), 1.2 * radius(rest))
    near = jnp.where(near < 0, -1, vertices[near])

    def nearest(
        mine: list[Array], theirs: Array, tried: Array, crossing: bool
    ) -> tuple[Array, ...]:
        """`theirs` is `(corners, candidates, rows)`."""
        points = [at(position, index) for index in (*mine, *fence(theirs))]
        found = (_edge_edge if crossing else _vertex_triangle)(points)  # type: ignore[arg-type]
        square = fence(jnp.where(tried & (found.inside | (not crossing)), found.square, jnp.inf))
        best = jnp.take_along_axis(theirs, first_largest(-square)[None, None], 1)[:, 0]
        return jnp.concatenate([jnp.stack(mine), best]), square.min(0) < jnp.inf

    def narrow() -> tuple[Array, Array]:
        theirs = triangles[:, triangles_around[:, near.ravel()]]
        faces = nearest([jnp.tile(vertices, 2)], theirs, near.ravel() >= 0, False)
        offsets = at(position, near) - own[0]
        front, back = jnp.where(near < 0, jnp.inf, offsets.dot(offsets))
        nearer = jnp.where(front < back, near[0], near[1])
        by_ends = jnp.full(len(thickness), -1, near.dtype).at[vertices].set(nearer)[edges]
        theirs = edges[:, edges_around[:, by_ends].reshape(-1, edges.shape[1])]
        lines = nearest(list(edges), theirs, jnp.tile(by_ends >= 0, (len(edges_around), 1)), True)
        return jnp.c_[faces[0], lines[0]], jnp.r_[faces[1], lines[1]]

    def idle() -> tuple[Array, Array]:
        rows = 2 * len(vertices) + edges.shape[1]
        return jnp.zeros((4, rows), vertices.dtype), jnp.zeros(rows, bool)

    return jax.lax.cond(anywhere(near >= 0), narrow, idle)
