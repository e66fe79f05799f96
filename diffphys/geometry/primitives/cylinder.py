"""The cylinder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.geometry.distance import box_distance
from diffphys.geometry.render_mesh import RenderMesh, revolved_mesh
from diffphys.geometry.shape import SEGMENT, Primitive, Solid
from diffphys.math.vectors import Vec3
from diffphys.scene.schema import Numbers, ruled

UNBOUNDED = 1e6
"""A length that no point is beyond, in m."""


def _cylinder_distance(point: Vec3, half: Vec3, radius: Array) -> tuple[Array, Vec3]:
    """In the plane through the axis and the point, a cylinder is a rectangle."""
    radial = Vec3.of(point.x, point.y, 0.0)
    distance, normal = box_distance(
        Vec3.of(radial.length(), 0.0, point.z), Vec3.of(half.x, UNBOUNDED, half.z)
    )
    return distance, radial.unit() * normal.x + Vec3.of(0.0, 0.0, normal.z)


@dataclass(frozen=True)
class Cylinder(Primitive):
    """A solid cylinder along z."""

    kind = "cylinder"
    _core = SEGMENT._replace(disc=True)
    _signed_distance = staticmethod(_cylinder_distance)
    radius: float = ruled(Numbers("m", positive=True))
    """In m."""
    length: float = ruled(Numbers("m", positive=True))
    """The full length, in m."""

    @staticmethod
    def _solid(fields: Mapping[str, Array]) -> Solid:
        radius, length = jnp.broadcast_arrays(fields["radius"], fields["length"])
        across = radius**2 / 4 + length**2 / 12
        half, gyration = Vec3.of(radius, radius, length / 2), Vec3.of(across, across, radius**2 / 2)
        return Solid(half, jnp.zeros_like(radius), jnp.pi * radius**2 * length, gyration)

    @staticmethod
    def _render_mesh(sizes: Sequence[float]) -> RenderMesh:
        """The vertices of each rim are doubled, so that smooth shading leaves it sharp."""
        radius, length = sizes
        side = np.c_[np.ones(7), [-1, -1, -0.5, 0, 0.5, 1, 1]]
        return revolved_mesh(np.vstack([(0, -1), side, (0, 1)]) * (radius, length / 2))
