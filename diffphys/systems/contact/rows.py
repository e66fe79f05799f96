"""The constraint rows of contact points: their Jacobians and effective masses.

Velocities are weighted by the square root of mass, so that kinetic energy is half their squared
length. One Jacobian then serves both to read a row's velocity and to apply its impulse, and the
Delassus matrix is J J^T.
"""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import broadcast, product, spread_to, total
from diffphys.collision.closest_point import contact_axes
from diffphys.math import safe_math
from diffphys.math.indexing import gather, scatter_add_or_drop
from diffphys.math.vectors import Mat3, Vec3
from diffphys.rigid.bodies import Bodies, Motion, SpatialVector, at_bodies, gather_sides, response
from diffphys.systems.contact.contact_cache import ContactRows, ContactSlots, ContactWarmStart
from diffphys.systems.contact.points import (
    ManifoldPoints,
    contact_load,
    relative_velocity,
    side_loads,
)


class MassWeights(NamedTuple):
    """M^-1/2 for each body's mass matrix M. It maps weighted velocities to true ones."""

    linear: Array
    angular: Mat3

    def velocity(self, weighted: Array) -> SpatialVector:
        linear, angular = map(Vec3, jnp.split(weighted, 2, axis=1))
        return SpatialVector(linear * self.linear, self.angular.apply(angular))


class RowCoefficients(NamedTuple):
    jacobian: Array
    """The mass-weighted Jacobian, `(slots, points, rows, 6 for each side, worlds)`."""
    effective_mass: ContactRows
    """The impulse that changes a row's velocity by 1. Both tangents take the smallest effective
    mass in the tangent plane. With unequal masses, friction would not oppose the slip."""
    coupling: ContactRows
    """The change in each row's velocity that a unit normal impulse at the same point causes."""


class SweptRows(NamedTuple):
    weights: MassWeights
    rows: RowCoefficients


class ContactConstraints(NamedTuple):
    """Contact points with all that the solver needs of them."""

    points: ManifoldPoints
    axes: Mat3
    """The contact frame of each point: its normal and two tangents."""
    swept: SweptRows | None
    """What sweeps and penalty contact need besides."""
    speed_before: ContactRows | None = None
    """The velocity along each row before the half kick, for a law that resists acceleration."""

    @property
    def weights(self) -> MassWeights:
        assert self.swept
        return self.swept.weights

    @property
    def rows(self) -> RowCoefficients:
        assert self.swept
        return self.swept.rows

    def speeds(self, slots: ContactSlots, velocity: SpatialVector) -> ContactRows:
        """The velocity along each row."""
        parts = relative_velocity(slots, self.points, velocity)[
            : 2 if has_angular_rows(slots) else 1
        ]
        return ContactRows(
            _concatenate([self.axes.apply_transposed(part).array for part in parts], -2)
        )

    def in_world(self, impulse: ContactRows) -> tuple[Vec3, Vec3 | None]:
        """The linear and any angular part of an impulse, in the world's axes."""
        return self.axes.apply(impulse.linear), impulse.angular and self.axes.apply(impulse.angular)


class ContactPoseData(NamedTuple):
    slots: ContactSlots
    contacts: ContactConstraints
    memory: ContactWarmStart


def has_angular_rows(slots: ContactSlots) -> bool:
    """Whether each point has three more rows, for spinning and rolling friction."""
    return slots.material.rolling_friction is not None


def prepare_constraints(
    slots: ContactSlots, points: ManifoldPoints, bodies: Bodies, motion: Motion, swept: bool
) -> ContactConstraints:
    if not swept:
        return ContactConstraints(points, contact_axes(points.normal), None)
    weights = MassWeights(bodies.inverse_root_mass, motion.axes @ bodies.inverse_root)
    axes, along, about = contact_axes(points.normal), [], []
    for sign, weight, arm in zip(
        (1, -1), gather_sides(slots.sides, weights), points.arms, strict=False
    ):
        angular_weight = weight.angular.transposed()
        along += [
            sign * (axes * weight.linear).array,
            sign * (angular_weight @ axes.crossed_by(arm)).array,
        ]
        about += (
            [0 * axes.array, sign * (angular_weight @ axes).array]
            if has_angular_rows(slots)
            else []
        )
    blocks = [_concatenate(block, -2) for block in (along, about) if block]
    jacobian = _concatenate(blocks, -3)
    coupling = ContactRows(product(jacobian, jacobian[:, :, :1], summed=-2))
    effective_mass = ContactRows(_concatenate([_effective_masses(block) for block in blocks], -2))
    rows = RowCoefficients(jacobian, effective_mass, coupling)
    return ContactConstraints(points, axes, SweptRows(weights, rows))


def free_response(
    data: ContactPoseData, impulse: ContactRows, bodies: Bodies, motion: Motion
) -> SpatialVector:
    """The change of velocity that impulses along the rows would cause in free bodies."""
    loads = side_loads(data.contacts.points, *data.contacts.in_world(impulse))
    return response(bodies, motion, contact_load(data.slots, loads, len(bodies.mass)))


def with_received(data: ContactPoseData, impulse: ContactRows) -> ContactPoseData:
    """Add these impulses to those that each body and plane has received in the step."""
    slots, contacts, memory = data
    assert memory.received
    on_a, count = total(contacts.axes.apply(impulse.linear), 1), len(memory.received.array)
    a, b = (scatter_add_or_drop(on_a, own, count) for own in slots.parts)
    return data._replace(memory=memory._replace(received=memory.received + a - b))


def mass_splitting_count(
    slots: ContactSlots, counts: Array, dynamic: Array, by_colour: bool
) -> Array:
    """For each slot, the sum of `counts` on whichever of its dynamic bodies has the larger sum.

    The sum is over all slots, or over those of the same colour. Dividing a step by it is a form of
    mass splitting (Tonge, Benevolenski and Voroshilov 2012).
    """
    bodies = len(dynamic)
    first = (
        by_colour * bodies * np.arange(len(counts)).reshape(-1, *[1] * (slots.sides[0].ndim - 1))
    )
    module = jnp if isinstance(slots.sides[0], Array) else np
    places = [module.where(side >= 0, first + side, -1) for side in slots.sides]
    dynamic_counts = [counts * at_bodies(dynamic, side) for side in slots.sides]
    size = bodies * (len(counts) if by_colour else 1)
    sums = sum(
        scatter_add_or_drop(own, place, size)
        for own, place in zip(dynamic_counts, places, strict=True)
    )
    return reduce(
        jnp.maximum,
        (
            gather(sums, place.clip(0)) * (own > 0)
            for own, place in zip(dynamic_counts, places, strict=True)
        ),
    )


def _effective_masses(jacobian: Array) -> Array:
    """The effective masses of three rows: one for the normal, and a common one for the tangents."""
    diagonal = product(jacobian, jacobian, summed=-2)
    _, first, second = Vec3(diagonal)
    off_diagonal = product(jacobian[:, :, 1], jacobian[:, :, 2], summed=-2)
    largest_eigenvalue = (first + second) / 2 + safe_math.sqrt(
        (first - second) ** 2 / 4 + off_diagonal**2
    )
    normal = np.array([[True], [False], [False]])
    inverse = jnp.where(normal, diagonal, spread_to(largest_eigenvalue[:, :, None], diagonal.shape))
    return 1 / jnp.where(inverse > 0, inverse, 1.0)  # an unused slot can name a fixed body


def _concatenate(arrays: list[Array], axis: int) -> Array:
    return arrays[0] if len(arrays) == 1 else jnp.concatenate(broadcast(*arrays), axis)
