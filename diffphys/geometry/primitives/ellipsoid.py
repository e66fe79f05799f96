"""The ellipsoid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.geometry.primitives.sphere import Sphere
from diffphys.geometry.render_mesh import RenderMesh
from diffphys.geometry.shape import CoreTemplate, Primitive, Solid
from diffphys.math import safe_math
from diffphys.math.vectors import Vec3
from diffphys.scene.schema import ruled, vector


def _ellipsoid_distance(point: Vec3, half: Vec3, radius: Array) -> tuple[Array, Vec3]:
    """The implicit function over the length of its gradient, which is exact to first order."""
    inverse = half.map(jnp.reciprocal)
    level = point.times(inverse).length()
    slope = point.times(inverse).times(inverse)
    distance = safe_math.divide(level * (level - 1), slope.length(), level > 0, 0.0)
    return jnp.where(level > 0, distance, -half.array.min(-2)), slope.unit()


@dataclass(frozen=True)
class Ellipsoid(Primitive):
    """A solid ellipsoid, with these semi-axes along x, y and z."""

    kind = "ellipsoid"
    _core = CoreTemplate([(0, 0, 0)] * 2, [(0, 1)], ellipsoid=True)
    _signed_distance = staticmethod(_ellipsoid_distance)
    radii: Any = ruled(vector("m", positive=True))
    """In m."""

    @staticmethod
    def _solid(fields: Mapping[str, Array]) -> Solid:
        radii = Vec3(fields["radii"])
        x, y, z = radii
        gyration = Vec3.of(y**2 + z**2, z**2 + x**2, x**2 + y**2) * 0.2
        return Solid(radii, jnp.zeros_like(x), 4 / 3 * jnp.pi * x * y * z, gyration)

    @staticmethod
    def _render_mesh(sizes: Sequence[float]) -> RenderMesh:
        ball = Sphere._render_mesh([1.0])
        return replace(ball, vertices=ball.vertices * np.array(sizes))
