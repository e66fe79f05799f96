"""The response to self-collision: layers stay a thickness apart, and no hinge folds through itself.

Nearby vertex-triangle and edge-edge pairs exchange repulsion and friction impulses, like those of
Bridson, Fedkiw and Anderson (2002). A speed limit takes the place of continuous collision
detection. All pairs are solved at once, with mass splitting (Tonge, Benevolenski and Voroshilov
2012).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world, total
from diffphys.math import safe_math
from diffphys.math.vectors import Vec3
from diffphys.systems.cloth.constraint import SubstepState
from diffphys.systems.cloth.rigid_contact import with_coulomb_friction
from diffphys.systems.cloth.self_collision_pairs import (
    SEARCH_RADIUS,
    SelfCollisionPairs,
    edge_edge,
    vertex_triangle,
)
from diffphys.systems.cloth.stencil import Stencil
from diffphys.systems.cloth.structure import SelfCollisionMesh
from diffphys.systems.cloth.xpbd import corner_weights, weighted_sum

MAX_TRAVEL = 0.7
"""How far a vertex may move in a rigid-body substep relative to the mean motion, in thicknesses."""
REPULSION_RANGE = 0.2
"""The repulsion fades to zero at a gap of this many thicknesses."""
EDGE_THICKNESS = 0.6
"""The fraction of the thickness by which two edges are kept apart.

The pairing of edges changes abruptly. Layers that lie flat on each other should therefore rest on
their vertex-triangle contacts, whose closest points move continuously.
"""
SEPARATION_SPEED = 1.0
"""The speed at which an overlap is removed, in m/s."""


class ContactProperties(NamedTuple):
    """The parameters of self-collision, for each particle or for each contact."""

    thickness: Array
    friction: Array
    repulsion: Array


class SelfContacts(NamedTuple):
    """Candidate contacts, each of which involves four particles."""

    stencil: Stencil
    weights: Array
    """The weights of the three edge vectors that sum to the vector between the closest points."""
    found: Array | np.ndarray
    """Whether each slot holds a candidate."""
    thickness_scale: Array | float = 1.0
    """The fraction of the thickness that each contact maintains."""

    def separation(self, points: Vec3) -> Vec3:
        """The difference of a per-particle vector between the two sides of each contact."""
        return weighted_sum(self.weights, self.stencil.edge_vectors(points))


def find_self_contacts(
    surfaces: SelfCollisionMesh, pairs: SelfCollisionPairs, position: Vec3
) -> Iterator[SelfContacts]:
    """Yield the contacts of the candidate `pairs`, and then those between the wings of hinges."""
    used = (np.arange(surfaces.slots) < pairs.length)[None]
    stencil = Stencil(pairs.corners[:, None], used, position.array.shape[-1], None)
    points = stencil.gather(position)
    s, t, *_ = vertex_triangle(*points)
    u, v, *_ = edge_edge(*points)
    weights = jnp.where(pairs.of_edges, jnp.stack([u, v - 1, -v]), jnp.stack([s + t - 1, -s, -t]))
    thickness_scale = jnp.where(pairs.of_edges, EDGE_THICKNESS, 1.0).astype(weights.dtype)
    yield SelfContacts(stencil, weights, used, thickness_scale)

    if hinges := surfaces.hinges:
        edge, *wings = hinges.edge_vectors(position)
        first, second = (edge.cross(wing).length() for wing in wings)
        regular = hinges.valid & (first + second > 0)
        # Pair the points of the two wings that lie equally far from the same point of the edge.
        wing_weights = [
            safe_math.divide(2 * area, first + second, regular, 0.0) for area in (second, -first)
        ]
        along = -weighted_sum(jnp.stack(wing_weights), wings).dot(edge)
        weights = jnp.stack([safe_math.divide(along, edge.dot(edge), regular, 0.0), *wing_weights])
        yield SelfContacts(hinges, weights, regular)


@dataclass(frozen=True)
class SelfCollisions:
    """A set of self-contacts during one rigid-body substep, as a `ParticleConstraint`."""

    contacts: SelfContacts
    normal: Vec3
    gap: Array
    mass: Array
    """The effective mass of each contact after mass splitting, in kg, or 0 if it is unused."""
    properties: ContactProperties
    inverse_mass: Array
    start_displacement: Vec3
    """The particles' displacement when `gap` was measured, which is their Kahan compensation."""
    h: float

    def start(self) -> Array:
        """Whether any contact is in use. If none is, `apply` skips its work."""
        return any_world(self.contacts.found & (self.mass > 0))

    def apply(self, state: SubstepState, active: Array) -> tuple[SubstepState, Array]:
        velocity = jax.lax.cond(active, self._resolve, lambda state: state.velocity, state)
        return state._replace(velocity=velocity), active

    def _resolve(self, state: SubstepState) -> Vec3:
        """The particles' velocities after one Jacobi iteration over the contacts."""
        h = self.h
        normal = self.normal
        thickness, friction, repulsion = self.properties
        travel = self.contacts.separation(
            state.displacement - self.start_displacement + state.velocity * h
        )
        opening = travel.dot(normal)
        allowed_overlap = safe_math.at_least(-self.gap - SEPARATION_SPEED * (state.time + h), 0.0)
        gap = self.gap + opening + allowed_overlap
        soft_push = (
            repulsion * h**2 * safe_math.clamp(1 - gap / (REPULSION_RANGE * thickness), 0.0, 1.0)
        )
        push = safe_math.at_least(-gap, 0.0) + soft_push
        slip = travel - normal * opening
        impulse = with_coulomb_friction(normal, push, slip, friction) * (self.mass / h)
        change = self.contacts.stencil.scatter_with_reaction(
            [impulse * weight for weight in self.contacts.weights]
        )
        return state.velocity + change * self.inverse_mass


def build_self_collisions(
    contacts: SelfContacts,
    properties: ContactProperties,
    rest: Vec3,
    position: Vec3,
    travel: Vec3,
    start_displacement: Vec3,
    inverse_mass: Array,
    h: float,
) -> SelfCollisions:
    """Compute the normal, the gap and the effective mass of each contact.

    Points that are close together at rest may come closer than the thickness. A particle's mass is
    split among the contacts that touch, or that would within its `travel`. A contact enters that
    count gradually, so that the motion stays continuous.
    """
    apart, stencil = contacts.separation(position), contacts.stencil
    mixed = ContactProperties(
        *((values[stencil.corners[0]] + values[stencil.corners[3]]) / 2 for values in properties)
    )
    rest_limit = contacts.separation(rest).length() / (1 + 2 * REPULSION_RANGE)
    thickness = jnp.minimum(mixed.thickness, rest_limit) * contacts.thickness_scale
    used = contacts.found & (apart.length() < SEARCH_RADIUS * mixed.thickness) & (thickness > 0)
    mixed = mixed._replace(thickness=jnp.where(used, thickness, 1.0))
    normal, gap = apart.unit(), apart.length() - thickness
    min_gap = gap - safe_math.at_least(-contacts.separation(travel).dot(normal), 0.0)
    activity = safe_math.clamp(2 - min_gap / (REPULSION_RANGE * mixed.thickness), 0.0, 1.0)
    weights = jnp.abs(corner_weights(contacts.weights)) * used
    shared = stencil.at_corners(stencil.sum_on_vertices(weights * activity))
    shared += weights * (1 - activity)
    split_inverse_mass = total(weights * shared * stencil.at_corners(inverse_mass), 0)
    mass = safe_math.divide(1.0, split_inverse_mass, split_inverse_mass > 0, 0.0)
    return SelfCollisions(contacts, normal, gap, mass, mixed, inverse_mass, start_displacement, h)


def clamp_relative_speed(velocity: Vec3, mean: Vec3, max_speed: Array) -> Vec3:
    """Limit each particle's speed relative to the velocity `mean`."""
    relative = velocity - mean
    speed = relative.length()
    return velocity - relative * (1 - safe_math.divide(max_speed, speed, speed > max_speed, 1.0))
