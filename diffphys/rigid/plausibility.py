"""Warnings of bodies that cannot exist, or that float32 cannot hold."""

from collections.abc import Iterator

import jax
import numpy as np

from diffphys.rigid.parts import Body

SIZES = 1e-6, 1e6
"""In m. An inertia goes with the fifth power of the size, and leaves float32 soon beyond these."""
SMALLEST_MASS = 1e-18
SIZE_FIELDS = ("radius", "radii", "size", "length", "height")
USE_FLOAT64 = "Change the units, or enable float64 with JAX_ENABLE_X64=1."


def body_warnings(body: Body) -> Iterator[str]:
    if body.motion != "dynamic" or body.massless:
        return
    if np.ndim(body.inertia):
        moments = np.linalg.eigvalsh(body.inertia) if np.ndim(body.inertia) == 2 else body.inertia
        if 2 * max(moments) > 1.01 * sum(moments):
            listed = ", ".join(f"{moment:.3g}" for moment in moments)
            yield (
                f"{body.label}: no body has the moments of inertia {listed}, as the largest "
                "exceeds the sum of the others."
            )
    if jax.config.values["jax_enable_x64"]:
        return
    if body.mass is not None and body.mass < SMALLEST_MASS:
        yield f"{body.label}: a mass of {body.mass:g} kg is too small for float32. {USE_FLOAT64}"
    sizes = [np.max(own) for f in SIZE_FIELDS if (own := getattr(body.shape, f, None)) is not None]
    size, distance = max(sizes, default=None), np.abs(body.position).max()
    if size is not None and not SIZES[0] <= size <= SIZES[1]:
        yield f"{body.label}: float32 cannot hold the inertia of size {size:g} m. {USE_FLOAT64}"
    elif size is not None and (resolution := np.spacing(np.float32(distance))) > size / 10:
        yield (
            f"{body.label}: at {distance:g} m from the origin, float32 resolves only "
            f"{resolution:.2g} m, and its size is {size:g} m. Move the scene nearer."
        )
