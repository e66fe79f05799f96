"""Contact of a cloth's edges and faces with rigid shapes, where its vertices do not touch them.

Each edge and each face has one contact. Its point acts as a particle, whose velocity is
interpolated from the corners, and whose mass is their share after mass splitting.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world, total
from diffphys.collision.manifold import FAR
from diffphys.collision.mesh_features import Bracket, NearestPoints, nearest_on_faces
from diffphys.collision.signed_distance import Distances
from diffphys.math import safe_math
from diffphys.math.vectors import Vec3
from diffphys.systems.cloth.body_points import BodyPoints, CouplingMemory
from diffphys.systems.cloth.constraint import SubstepState, gather_last, scatter_add_last
from diffphys.systems.cloth.particles import ParticleSystem
from diffphys.systems.cloth.rigid_contact import (
    ContactGeometry,
    Proximity,
    RigidContacts,
    at_shape,
    nearest_shape,
)

CLEARANCE = 0.5
"""Edges and faces keep this fraction of the vertices' distance from shapes. A fine mesh on a smooth
shape then rests on its vertices alone."""
MIN_MOBILITY = 0.1
"""Next to a pin, a point has at least this fraction of the free corners' inverse mass."""


class SurfacePoints(NamedTuple):
    geometry: ContactGeometry
    corners: np.ndarray
    """`(corners, elements)`: particle indices."""
    weights: Array
    """The barycentric coordinates of each element's point."""


@dataclass(frozen=True)
class SurfaceContacts:
    """The contacts of all edges, or of all faces, as a `ParticleConstraint`."""

    contacts: RigidContacts
    corners: np.ndarray
    weights: Array
    inverse_mass: Array

    @property
    def points(self) -> BodyPoints:
        return self.contacts.points

    def start(self) -> CouplingMemory[Array]:
        return self.contacts.start()

    def apply(
        self, state: SubstepState, memory: CouplingMemory[Array]
    ) -> tuple[SubstepState, CouplingMemory[Array]]:
        """The bodies answer these contacts and the vertices' together, as in a Jacobi iteration."""

        def resolve() -> tuple[SubstepState, CouplingMemory[Array]]:
            corners, weights, before = self.corners, self.weights, state.old_body_deviation
            old, new = (_at(v, corners, weights) for v in (state.old_velocity, state.velocity))
            points = state._replace(old_velocity=old, velocity=new, body_deviation=before)
            fresh = memory._replace(impulse=memory.impulse * 0.0)
            gap, impulse = self.contacts.apply(points, fresh)[1]
            on_corners = scatter_add_last(impulse * weights, corners, len(self.inverse_mass))
            changed = self.points.apply_impulse(state, on_corners * self.inverse_mass, impulse)
            return changed, CouplingMemory(gap, memory.impulse + impulse)

        return jax.lax.cond(any_world(self.points.mass > 0), resolve, lambda: (state, memory))


def surface_points(system: ParticleSystem, near: Proximity) -> Iterator[SurfacePoints]:
    """Yield the contacts of the edges, and then those of the faces."""
    if (mesh := system.structure.sheets) is None:
        return
    yield _points(system, near, mesh.edges, *_on_edges(system, near, mesh.edges))
    if pieces := system.environment.pieces:
        corners = gather_last(system.start.position, mesh.triangles)
        found = nearest_on_faces(pieces, [corners[n : n + 1] for n in range(3)])
        found = found._replace(gap=_needed_gap(system, near, mesh.triangles, found.gap))
        radius = gather_last(near.radius, mesh.triangles).mean(0)
        # A support point that is far behind a face belongs to a shape that passes by its side.
        gaps = jnp.where(found.gap > -2 * (radius + pieces.radius), found.gap, FAR)
        shape = nearest_shape(gaps)
        yield _points(
            system, near, mesh.triangles, shape, at_shape(found._replace(gap=gaps), shape)
        )


def _on_edges(
    system: ParticleSystem, near: Proximity, edges: np.ndarray
) -> tuple[Array, NearestPoints]:
    """The shape that comes nearest to each edge between its ends, and the point where it does."""
    start, end = (gather_last(system.start.position, own) for own in edges)
    first, last = (gather_last(near.distances, own) for own in edges)
    zero = jnp.zeros_like(first.gap)
    every = Bracket((end - start)[None], (zero, zero + 1), (first, last))
    bounds = _needed_gap(system, near, edges, every.nearest().gap)
    shape = nearest_shape(bounds)
    bracket = Bracket(end - start, (zero[0], zero[0] + 1), at_shape(every.distances, shape))
    reach = gather_last(near.reach, edges).max(0)[None]

    def measure(points: Vec3) -> Distances:
        return at_shape(system.environment.distances(points[None], reach), shape)

    def search() -> NearestPoints:
        found = bracket.refined(start, measure).nearest()
        gaps = jnp.broadcast_to(found.gap, bounds.shape)
        gaps = jnp.where(bounds < FAR, _needed_gap(system, near, edges, gaps), FAR)
        return found._replace(gap=at_shape(gaps, shape))

    none = NearestPoints(jnp.zeros(edges.shape, zero.dtype), zero[0] + FAR, start * 0.0)
    return shape, jax.lax.cond(any_world(bounds < FAR), search, lambda: none)


def _needed_gap(system: ParticleSystem, near: Proximity, corners: np.ndarray, gaps: Array) -> Array:
    """The elements' gaps from the first shapes, less the clearance, or `FAR` for no contact.

    An element needs none if it is out of reach, or if a corner will touch the shape first. It gets
    none with a shape that one of its corners is fixed in.
    """
    radius, margin = (gather_last(own, corners).mean(0) for own in (near.radius, near.margin))
    of_corners = gather_last(near.distances.gap[: len(gaps)] - near.radius, corners)
    fixed = ~system.structure.collidable[corners][:, None]
    least = jnp.where(fixed & (of_corners > 0), FAR, of_corners).min(0)
    gaps = gaps - CLEARANCE * radius
    allowed = near.allowed[: len(gaps), corners[0]] & ~(fixed & (of_corners < 0)).any(0)
    return jnp.where(allowed & (gaps < margin - radius) & (gaps < least), gaps, FAR)


def _points(
    system: ParticleSystem, near: Proximity, corners: np.ndarray, shape: Array, found: NearestPoints
) -> SurfacePoints:
    start, inverse_mass = system.start, system.inverse_mass * system.structure.collidable
    of_corners = gather_last(inverse_mass, corners)
    used = (found.gap < FAR) & (total(of_corners, 0) > 0)
    weights = found.weights * used
    shared = gather_last(jnp.zeros_like(inverse_mass).at[corners].add(weights), corners)
    least = MIN_MOBILITY * of_corners.max(0) * used
    split = safe_math.at_least(total(weights * shared * of_corners, 0), least)
    position, velocity = (_at(own, corners, weights) for own in (start.position, start.velocity))
    body, used = jnp.asarray(near.bodies)[shape][None], used[None]
    friction = at_shape(near.friction[:, corners[0]], shape)[None]
    contact = body, used, found.gap[None], found.normal[None], friction
    return SurfacePoints(ContactGeometry(*contact, position, velocity, split), corners, weights)


def _at(vectors: Vec3, corners: np.ndarray, weights: Array) -> Vec3:
    """The particles' vectors, interpolated at a point of each element."""
    return total(gather_last(vectors, corners) * weights, 0)
