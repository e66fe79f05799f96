"""The box."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from diffphys.geometry.distance import rounded_box_distance
from diffphys.geometry.hulls import CUBE
from diffphys.geometry.render_mesh import RenderMesh, polytope_mesh
from diffphys.geometry.shape import CoreTemplate, Primitive, Solid
from diffphys.math.vectors import Vec3
from diffphys.scene.schema import ruled, vector


@dataclass(frozen=True)
class Box(Primitive):
    """A solid box. `size` is its full edge lengths along x, y and z."""

    kind = "box"
    _core = CoreTemplate(
        list(itertools.product((-1, 1), repeat=3)),
        [(1, 5, 7, 3), (0, 2, 6, 4), (4, 6, 7, 5), (0, 1, 3, 2), (2, 3, 7, 6), (0, 4, 5, 1)],
    )
    _signed_distance = staticmethod(rounded_box_distance)
    size: Any = ruled(vector("m", positive=True))
    """In m."""

    @staticmethod
    def _solid(fields: Mapping[str, Array]) -> Solid:
        size = Vec3(fields["size"])
        xx, yy, zz = size.times(size)
        gyration = Vec3.of(yy + zz, xx + zz, xx + yy) * (1 / 12)
        return Solid(size * 0.5, jnp.zeros_like(xx), size.x * size.y * size.z, gyration)

    @staticmethod
    def _render_mesh(sizes: Sequence[float]) -> RenderMesh:
        return polytope_mesh(CUBE * sizes)
