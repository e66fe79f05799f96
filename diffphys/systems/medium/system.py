"""The drag of a fluid that surrounds all bodies, and that they do not stir.

It is MuJoCo's inertia model. Each body counts as the uniform box that has its mass and inertia. The
drag of the density is quadratic on each face, and that of the viscosity is Stokes's, for a ball of
the box's mean half extent.
"""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from diffphys.backend.static_array import StaticArray
from diffphys.math import safe_math
from diffphys.math.vectors import Mat3, Vec3
from diffphys.rigid.bodies import EYE, Motion, SpatialVector
from diffphys.rigid.model import Model
from diffphys.rigid.stability import inverse_masses
from diffphys.scene.errors import DiffphysError
from diffphys.scene.named_pytree import field_of
from diffphys.scene.parts import Part, of_type
from diffphys.scene.schema import ZERO, Numbers, PartName, ruled, vector
from diffphys.scene.settings import Settings
from diffphys.scene.state import Params
from diffphys.scene.system import SceneSpec, System


@dataclass(frozen=True)
class Medium(Part):
    """Air or water around all bodies, which slows them but gives no buoyancy."""

    kind = "medium"
    name: str = ruled(PartName())
    _: KW_ONLY
    density: float = ruled(Numbers("kg/m^3", low=0), 1.2)
    """In kg/m^3."""
    viscosity: float = ruled(Numbers("Pa s", low=0), 1.8e-5)
    """The dynamic viscosity, in Pa s."""
    wind: Any = ruled(vector("m/s"), ZERO)
    """Its velocity, in m/s."""


@dataclass(frozen=True)
class MediumSystem(System[None]):
    name = "medium"
    parts = (Medium,)
    medium: str
    principal_axes: StaticArray | None = None
    """Those of each body's inertia as it was built, `(bodies, 3, 3)`, with an axis in each row."""

    @classmethod
    def build(cls, spec: SceneSpec) -> Self | None:
        names = list(of_type(spec.parts, Medium))
        if len(names) > 1:
            raise DiffphysError(f'"{names[0]}" and "{names[1]}" are both a medium. Keep one.')
        return cls(names[0]) if names and spec.topology.bodies else None

    def refine(self, params: Params, settings: Settings) -> Self:
        inverse = inverse_masses(params).angular[:-1]
        scale = np.abs(inverse).max((1, 2), keepdims=True)
        _, axes = np.linalg.eigh(np.where(np.abs(inverse) > 1e-6 * scale, inverse, 0.0))
        axes = axes * np.linalg.det(axes)[:, None, None]
        return replace(self, principal_axes=StaticArray(axes.swapaxes(1, 2), float))

    def derive(self, model: Model) -> None:
        """The load is computed from the params themselves."""

    def passive_load(self, model: Model, motion: Motion) -> SpatialVector:
        assert self.principal_axes
        density, viscosity, wind = (
            field_of(model.params, [self.medium], name) for name in ("density", "viscosity", "wind")
        )
        bodies = model.bodies
        principal = Mat3(jnp.asarray(self.principal_axes.array[..., None], bodies.mass.dtype))
        moments = Vec3(((principal.transposed() @ bodies.inertia @ principal).array * EYE).sum(1))
        square = (moments.array.sum(1, keepdims=True) - 2 * moments.array) * (
            1.5 / bodies.mass[:, None]
        )
        massive = np.array([[not body.massless] for body in model.topology.bodies])
        half = Vec3(safe_math.sqrt(safe_math.at_least(square, 0.0))) * massive
        x, y, z = half
        axes, radius = motion.axes @ principal, (x + y + z) / 3

        def drag(velocity: Vec3, quadratic: Vec3, linear: Any) -> Vec3:
            own = axes.apply_transposed(velocity)
            pressure = quadratic.times(own).times(own.map(jnp.abs)) * density
            return -axes.apply(pressure + own * (jnp.pi * viscosity * linear))

        faces = Vec3.of(y * z, z * x, x * y) * 2.0
        levers = half.times(Vec3.of(y**4 + z**4, z**4 + x**4, x**4 + y**4)) * 0.5
        return SpatialVector(
            drag(motion.velocity.linear - Vec3(wind), faces, 6 * radius),
            drag(motion.velocity.angular, levers, 8 * radius**3),
        )
