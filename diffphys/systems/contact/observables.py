"""Readouts of contact: its points, normals and forces."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import broadcast
from diffphys.collision.manifold import FAR
from diffphys.math.indexing import out_of_lanes, scatter_add_or_drop
from diffphys.math.vectors import Vec3, select
from diffphys.rigid.bodies import Motion, SpatialVector, gather_sides, lever_arm
from diffphys.rigid.model import Model
from diffphys.rigid.sites import site_frames
from diffphys.rigid.state import unpack_motion
from diffphys.scene.named_pytree import field_of
from diffphys.scene.state import State
from diffphys.systems.contact.derive import with_clusters
from diffphys.systems.contact.model import ContactModel
from diffphys.systems.contact.points import side_loads
from diffphys.systems.contact.rows import ContactPoseData


class ContactPoints(NamedTuple):
    """Every point of every slot, as `(points, ...)`. An unused point has a gap of `FAR`."""

    points: Vec3
    normals: Vec3
    forces: Vec3
    gaps: Array
    parts: Array


def part_loads(
    contact: ContactModel | None, model: Model, motion: Motion, state: State
) -> SpatialVector:
    """The total contact force and torque on each body, followed by the force on each plane.

    A body's torque is about its centre of mass.
    """
    shapes = model.topology.shapes
    if contact is None:
        return SpatialVector(*[Vec3(jnp.zeros((len(shapes.parts), 3, 1)))] * 2)
    (slots, contacts, _), force, torque = _point_forces(
        contact, *_apply_clusters(model, motion, state), state
    )
    a, *b = side_loads(contacts.points, force, torque)
    loads = a, b[0] if b else SpatialVector(-a.linear, a.angular * 0.0)
    each = (
        scatter_add_or_drop(*both, len(shapes.parts))
        for both in zip(loads, slots.parts, strict=True)
    )
    return reduce(SpatialVector.plus, each)


def contact_points(
    contact: ContactModel, model: Model, motion: Motion, state: State
) -> ContactPoints:
    model, motion = _apply_clusters(model, motion, state)
    (slots, contacts, _), force, _ = _point_forces(contact, model, motion, state)
    gap, normal, (arm, *_) = contacts.points
    origin, offset = gather_sides(slots.sides, (motion.position, motion.offset(model.bodies)))[0]
    point = arm - lever_arm(-origin, offset)
    used = gap < FAR
    vectors = select(used, (point, normal, force), (point * 0.0,) * 3)
    parts = (jnp.where(used, own.reshape(len(own), 1, -1), -1.0) for own in slots.parts)
    result = ContactPoints(*vectors, gap, jnp.stack(broadcast(*parts), axis=2).astype(gap.dtype))
    result = out_of_lanes(result, slots.sides[0].shape[1]) if slots.from_broad_phase else result
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), result)


def touch(contact: ContactModel | None, model: Model, motion: Motion, state: State) -> Array:
    """For each site, the sum of the normal forces on its body that act within its radius."""
    sites = model.topology.sites
    position = site_frames(sites, model, motion).position
    if contact is None:
        return jnp.zeros_like(position.x)
    points, normals, forces, _, parts = contact_points(contact, model, motion, state)
    on_body = (parts == np.array(sites.bodies)[:, None, None, None]).any(2)
    radius = field_of(model.params, sites.names, "radius", FAR)[:, None]
    near = (points[None] - position[:, None]).length() <= radius
    return jnp.where(on_body & near, forces.dot(normals), 0.0).sum(1)


def _apply_clusters(model: Model, motion: Motion, state: State) -> tuple[Model, Motion]:
    """The model and the motion as a step sees them, with bodies joined into rigid clusters."""
    for system in model.topology.systems:
        model = system.clustered(model, state)
    return model, unpack_motion(state, model.bodies) if model.clusters else motion


def _point_forces(
    contact: ContactModel, model: Model, motion: Motion, state: State
) -> tuple[ContactPoseData, Vec3, Vec3 | None]:
    """The data at this pose, and each point's force and any torque in the world's axes."""
    contact = with_clusters(contact, model)
    data = contact.at_pose(motion, contact.unpack(state, motion))
    force = contact.substep_impulse(motion, data) * (1 / model.topology.h)
    return data, *data.contacts.in_world(force)
