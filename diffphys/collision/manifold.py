"""Colliders and contact manifolds: the input and output of every narrow phase routine."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.static_array import StaticArray
from diffphys.math.vectors import Mat3, Vec3

FAR = 1e6
"""The gap of a contact point that is not in use, in m."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Core:
    """A convex shape without its rounding radius, in its own frame.

    It is a polytope, swept by a disc around z if the shape is a cylinder, or by an ellipsoid.
    """

    vertices: Vec3
    """`(items, vertices, ...)`. Like the faces, they are padded by repeats."""
    normals: Vec3
    """`(items, faces, ...)`. A point or a segment has one face, whose normal is zero."""
    heights: Array
    """The distance of each face's plane from the centre, in m. It has no gradient."""
    disc: Array | None
    """The radius of the disc, in m, or None if no shape is a cylinder."""
    radii: Vec3 | None
    """The semi-axes of the ellipsoid, in m, or None if no shape is one."""
    first_face: Array
    """The row of `faces` at which each item's faces start."""
    faces: StaticArray = field(metadata={"static": True})
    """`(faces, sides)` for all items: the vertices of each face, anticlockwise from outside."""


class Collider(NamedTuple):
    """A convex shape with its pose. A plane has no size, and its normal is its z axis."""

    center: Vec3
    axes: Mat3
    half: Vec3
    """The half extents of the box around the core, in m."""
    radius: Array
    """The rounding radius around the core, in m."""
    core: Core | None = None
    """It is present only where the general convex routines are in use."""

    @property
    def reach(self) -> Array:
        """The radius of its bounding sphere, in m."""
        return self.half.length() + self.radius

    def extent(self, direction: Vec3) -> Array:
        """How far the box around its core extends from its centre along a direction."""
        return self.axes.apply_transposed(direction).map(jnp.abs).dot(self.half)


class Contact(NamedTuple):
    """A point at which shapes a and b touch, or would touch first. A manifold is a stack of
    them."""

    gap: Array
    """The distance between the surfaces, in m. Below 0 they overlap."""
    normal: Vec3
    """The unit normal from b to a, which is the direction in which the contact pushes a."""
    point: Vec3
    """Midway between the surfaces, measured from a's centre so that it is precise far away."""

    def only(self, used: Array | np.ndarray) -> "Contact":
        """The same contacts, with the gap of those that are not `used` set to `FAR`."""
        if isinstance(used, np.ndarray) and used.all():
            return self
        return self._replace(gap=jnp.where(used, self.gap, FAR))


def contact_from_core(
    core: Vec3, normal: Vec3, distance: Array, a: Collider, b: Collider
) -> Contact:
    """The contact of a point of a's core that lies `distance` along `normal` from b's core."""
    gap = distance - a.radius - b.radius
    return Contact(gap, normal, core - normal * (a.radius + gap / 2))
