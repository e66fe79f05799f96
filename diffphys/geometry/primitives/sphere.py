"""The sphere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.geometry.distance import rounded_box_distance
from diffphys.geometry.render_mesh import RenderMesh, cap_profile, revolved_mesh
from diffphys.geometry.shape import SEGMENT, Primitive, Solid
from diffphys.math.vectors import Vec3
from diffphys.scene.schema import Numbers, ruled


@dataclass(frozen=True)
class Sphere(Primitive):
    """A solid ball."""

    kind = "sphere"
    _core = SEGMENT
    _signed_distance = staticmethod(rounded_box_distance)
    radius: float = ruled(Numbers("m", positive=True))
    """In m."""

    @staticmethod
    def _solid(fields: Mapping[str, Array]) -> Solid:
        radius = fields["radius"]
        zero, moment = jnp.zeros_like(radius), 0.4 * radius**2
        volume = 4 / 3 * jnp.pi * radius**3
        return Solid(Vec3.of(zero, zero, zero), radius, volume, Vec3.of(moment, moment, moment))

    @staticmethod
    def _render_mesh(sizes: Sequence[float]) -> RenderMesh:
        cap = cap_profile(*sizes)
        return revolved_mesh(np.vstack([cap[:0:-1] * (1, -1), cap]))
