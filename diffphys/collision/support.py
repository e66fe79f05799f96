"""The support function of a convex core: its farthest point in a direction."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import first_largest
from diffphys.collision.closest_point import pick_candidate
from diffphys.collision.manifold import Collider
from diffphys.math import safe_math
from diffphys.math.vectors import Mat3, Vec3


class SupportMap(NamedTuple):
    """A core in the world's axes: a polytope, swept by a disc of radius `disc` around `axis`."""

    vertices: Vec3
    """`(vertices, items, ...)`."""
    axis: Vec3
    disc: Array | None
    semi_axes: Vec3 | None
    """Those of an ellipsoid that sweeps it too, `(3, items, ...)`."""

    def support_vertex(self, direction: Vec3) -> Array:
        """The index of the vertex that lies farthest in a direction."""
        return first_largest(self.vertices.dot(direction))

    def support(self, direction: Vec3, vertex: Array | None = None) -> Vec3:
        """The support point. Pass `vertex` if `support_vertex` is already known."""
        vertex = self.support_vertex(direction) if vertex is None else vertex
        return self.rim_point(pick_candidate(self.vertices, vertex), direction)

    def rim_point(self, center: Vec3, direction: Vec3) -> Vec3:
        """The farthest point in a direction of the disc or the ellipsoid around `center`."""
        if self.semi_axes:
            stretched = self.stretched(direction)
            center += stretched * safe_math.inverse_sqrt(stretched.dot(direction))
        if self.disc is None:
            return center
        # Project twice: if the direction is nearly the axis, rounding tilts the first projection.
        radial = direction.without(self.axis).unit().without(self.axis)
        return center + radial * self.disc

    def stretched(self, direction: Vec3) -> Vec3:
        """A A^T times a direction, where the columns of A are the ellipsoid's semi-axes."""
        assert self.semi_axes
        x, y, z = (self.semi_axes[i] * self.semi_axes[i].dot(direction) for i in range(3))
        return x + y + z


def support_map(shape: Collider, origin: Vec3) -> SupportMap:
    """The support function of the shape's core, with points measured from `origin`."""
    assert shape.core
    rotated = shape.axes.apply(Vec3(shape.core.vertices.array.swapaxes(0, 1)))
    radii = shape.core.radii
    semi_axes = radii and Vec3(jnp.moveaxis((shape.axes @ Mat3.diagonal(radii)).array, -3, 0))
    return SupportMap(rotated + (shape.center - origin), shape.axes.z, shape.core.disc, semi_axes)
