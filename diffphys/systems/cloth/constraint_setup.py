"""Builds the constraints on the particles for one rigid-body substep.

Each builder yields nothing if the scene has no constraint of its kind.
"""

from collections.abc import Iterator
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.signed_distance import Distances
from diffphys.math.vectors import Vec3
from diffphys.rigid.parts import DEFAULT_FRICTION
from diffphys.systems.cloth.attachments import Attachments, build_attachments
from diffphys.systems.cloth.body_points import count_points
from diffphys.systems.cloth.constraint import gather_last
from diffphys.systems.cloth.model import Fabric
from diffphys.systems.cloth.motion_constraints import (
    MotionConstraints,
    SkinnedVertices,
    skin_vertices,
)
from diffphys.systems.cloth.particles import ParticleSystem, concatenate_vectors
from diffphys.systems.cloth.rigid_contact import (
    Proximity,
    RigidContacts,
    build_rigid_contacts,
    vertex_contacts,
)
from diffphys.systems.cloth.self_collision import (
    ContactProperties,
    SelfCollisions,
    build_self_collisions,
    find_self_contacts,
)
from diffphys.systems.cloth.structure import ClothEntry
from diffphys.systems.cloth.surface_contact import SurfaceContacts, surface_points

SPECULATIVE_MARGIN = 1e-3
"""A shape gets a contact if it is within this distance of where a particle can travel, in m."""


def self_collisions(system: ParticleSystem) -> Iterator[SelfCollisions]:
    start, surfaces = system.start, system.structure.surfaces
    if surfaces and start.pairs:
        fields = ("thickness", 0.0), ("friction", DEFAULT_FRICTION), ("repulsion", 0.0)
        properties = ContactProperties(*(system.per_particle(*field) for field in fields))
        state = start.position, start.velocity * system.body_h, start.compensation
        inverse_masses = system.inverse_mass * system.structure.collidable
        for contacts in find_self_contacts(surfaces, start.pairs, start.position):
            yield build_self_collisions(
                contacts, properties, system.rest, *state, inverse_masses, system.h
            )


def rigid_contacts(system: ParticleSystem) -> Iterator[RigidContacts | SurfaceContacts]:
    structure, environment, rigid = system.structure, system.environment, system.environment.rigid
    position, compensation, velocity, *_ = system.start
    allowed = structure.collides.array[:, environment.parts].T
    count = len(rigid.inverse_mass)
    if not allowed.any():
        return
    linear, angular = jax.lax.stop_gradient(rigid.velocity)
    arms = position[None] - gather_last(rigid.center, np.arange(count)[:, None])
    speeds = linear.length()[:, None] + angular.length()[:, None] * arms.length()
    radius = system.per_particle("thickness") / 2
    margin = 2 * system.body_h * (velocity.length() + speeds.max(0)) + radius + SPECULATIVE_MARGIN
    margin = jax.lax.stop_gradient(margin)
    reach = radius + margin + _longest_edge(system)
    gap, normal = environment.distances(position[None], reach[None])
    near = Proximity(
        Distances(gap + normal.dot(compensation), normal),
        allowed[:, structure.owners],
        gather_last(environment.friction[environment.parts], structure.owners),
        np.minimum(environment.parts, count - 1),
        radius,
        margin,
        reach,
    )
    inverse_mass = system.inverse_mass * structure.collidable
    of_vertices = vertex_contacts(near, position, velocity, inverse_mass)
    of_elements = list(surface_points(system, near))
    every = [of_vertices, *(own.geometry for own in of_elements)]
    on_bodies = reduce(jnp.add, (count_points(rigid, own.body, own.used) for own in every))
    first, *others = (
        build_rigid_contacts(rigid, own, on_bodies, system.h, environment.moving) for own in every
    )
    yield first
    for contacts, (_, corners, weights) in zip(others, of_elements, strict=True):
        yield SurfaceContacts(contacts, corners, weights, inverse_mass)


def _longest_edge(system: ParticleSystem) -> Array | float:
    """That of any cloth, in m. An edge can touch terrain that is this far from its ends."""
    if (sheets := system.structure.sheets) is None:
        return 0.0
    ends = gather_last(jax.lax.stop_gradient(system.start.position), sheets.edges)
    return (ends[1] - ends[0]).length().max()


def attachments(system: ParticleSystem) -> Iterator[Attachments]:
    attached = [fabric for entry, fabric, _ in system.deformables() if entry.attached]
    if anchors := [Vec3(fabric.values["anchors"].T) for fabric in attached]:
        ends = *system.structure.attached, concatenate_vectors(anchors)
        state = system.start.position, system.start.velocity, system.inverse_mass
        yield build_attachments(system.environment.rigid, *ends, *state, system.h, system.body_h)


def tethers(system: ParticleSystem) -> Iterator[tuple[MotionConstraints, np.ndarray]]:
    """Yield the tethers of each cloth, with the index of the pinned particle that holds each."""
    for entry, fabric, indices in system.deformables():
        if entry.tethers:
            pin, geodesic_ratio = (table.array for table in entry.tethers)
            position, slack = system.start.position[:, indices], fabric.values["tether_slack"]
            straight = (fabric.rest - gather_last(fabric.rest, pin)).length()
            length = straight * geodesic_ratio * (1 + slack)
            offset, free = position - gather_last(position, pin), entry.free & (pin >= 0)
            constraint = MotionConstraints(
                indices, offset, offset * 0.0, length, None, free, system.h
            )
            yield constraint, pin.clip(0) + indices.start


def skin_constraints(system: ParticleSystem) -> Iterator[MotionConstraints]:
    """Yield the `max_distance` and `backstop` constraints of each cloth that has bones."""
    for entry, fabric, indices in system.deformables():
        if entry.binding and entry.solver != "skin":
            point, velocity, normal, normal_rate = skin_cloth(system, entry, fabric)
            radius, depth = (fabric.values.get(field) for field in ("max_distance", "backstop"))
            backstop = None if depth is None else (depth, normal, normal_rate)
            offset = system.start.position[:, indices] - point
            yield MotionConstraints(
                indices, offset, velocity, radius, backstop, entry.free, system.h
            )


def skin_cloth(system: ParticleSystem, entry: ClothEntry, fabric: Fabric) -> SkinnedVertices:
    assert entry.binding
    return skin_vertices(
        entry.binding, fabric.values["bone_weights"], system.environment.rigid, system.body_h
    )
