"""The capsule."""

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
class Capsule(Primitive):
    """A cylinder along z with a half ball on each end. `length` leaves out the half balls."""

    kind = "capsule"
    _core = SEGMENT
    _signed_distance = staticmethod(rounded_box_distance)
    radius: float = ruled(Numbers("m", positive=True))
    """In m."""
    length: float = ruled(Numbers("m", low=0))
    """Of its straight part, in m."""

    @staticmethod
    def _solid(fields: Mapping[str, Array]) -> Solid:
        radius, length = jnp.broadcast_arrays(fields["radius"], fields["length"])
        tube, ball = jnp.pi * radius**2 * length, 4 / 3 * jnp.pi * radius**3
        volume = tube + ball
        axial = (tube * 0.5 + ball * 0.4) * radius**2 / volume
        of_tube = radius**2 / 4 + length**2 / 12
        of_caps = 0.4 * radius**2 + length**2 / 4 + 3 / 8 * radius * length
        across = (tube * of_tube + ball * of_caps) / volume
        zero = jnp.zeros_like(radius)
        return Solid(
            Vec3.of(zero, zero, length / 2), radius, volume, Vec3.of(across, across, axial)
        )

    @staticmethod
    def _render_mesh(sizes: Sequence[float]) -> RenderMesh:
        radius, length = sizes
        cap = cap_profile(radius) + np.array([0, length / 2])
        tube = np.c_[np.full(3, radius), np.array([-1, 0, 1]) * length / 4]
        return revolved_mesh(np.vstack([cap[::-1] * (1, -1), tube, cap]))
