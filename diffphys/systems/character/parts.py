"""The `Character` part."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from diffphys.geometry.meshes import ConvexHull
from diffphys.geometry.primitives import Box, Capsule, Cylinder, Sphere
from diffphys.rigid.parts import Body
from diffphys.scene.errors import DiffphysError
from diffphys.scene.schema import Choice, Instance, Numbers, ruled

CONTROLS = {"move": (3,), "jump": (), "crouch": ()}
SHAPE = Instance(
    Capsule | Box | Cylinder | Sphere | ConvexHull, "a capsule or another convex shape"
)


@dataclass(frozen=True)
class Character(Body):
    """An upright kinematic body that walks at the velocity given by the control "name.move".

    It keeps a gap of `skin` to everything else. It climbs steps of up to `step_limit`, stands on
    slopes of up to `slope_limit`, and stays on ground that drops by up to `snap`. Crouching scales
    its height by `crouch_ratio`. Its weight loads a dynamic body that it stands on.
    """

    kind = "character"
    _default_density = 165.0  # the default capsule is much wider than a person, and then has 75 kg
    _self_propelled = True
    shape: Any = ruled(SHAPE, Capsule(0.3, 1.2))
    """A capsule, box, cylinder, sphere or convex hull."""
    _: KW_ONLY
    motion: str = ruled(Choice(("kinematic",)), "kinematic")
    skin: float = ruled(Numbers("m", positive=True), 0.02)
    """The gap that it keeps from everything, in m."""
    step_limit: float = ruled(Numbers("m", low=0), 0.3)
    """The highest step that it climbs, in m."""
    slope_limit: float = ruled(Numbers("rad", low=0, high=math.pi / 2), math.pi / 4)
    """The steepest ground that it stands on, in rad."""
    snap: float = ruled(Numbers("m", low=0), 0.3)
    """The largest drop over which it stays on the ground, in m."""
    jump_speed: float = ruled(Numbers("m/s", low=0), 4.0)
    """In m/s, on top of the ground's velocity."""
    push_force: float = ruled(Numbers("N", low=0), 400.0)
    """The most that it pushes a dynamic body with, in N."""
    crouch_ratio: float = ruled(Numbers(positive=True, high=1), 0.6)
    """Its height when it crouches, over that when it stands."""

    def _check_together(self) -> None:
        super()._check_together()
        if np.any(self.angular_velocity) or np.abs(self.orientation[1:3]).max() > 1e-6:
            raise DiffphysError("it must stand upright: turned about z alone, and with no spin.")
