"""Vehicles in the viewer: their wheels, their sliders, and the distance of a following camera."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.geometry.drawing import Instances
from diffphys.geometry.shape import shape_mesh
from diffphys.math.scipy_rotation import rotation_type
from diffphys.rigid.model import Model, in_each_world
from diffphys.rigid.state import unpack_motion
from diffphys.rigid.visual import Canvas, SliderSpec, Visual
from diffphys.scene.state import Params, State
from diffphys.scene.system import System
from diffphys.systems.vehicle.derive import VehicleModels
from diffphys.systems.vehicle.observables import read_vehicle
from diffphys.systems.vehicle.setup import VehicleEntry
from diffphys.systems.vehicle.substep import DriverInput

TIRE_COLOR = (48, 50, 56)
WHEEL_WIDTH = 0.7
"""The width of a drawn wheel, as a multiple of its radius."""
REFERENCE_LENGTH = 3.2
"""A camera follows at its usual distance if the vehicle is this long over its wheels, in m."""


@dataclass(frozen=True)
class VehicleVisual(Visual):
    system: System[VehicleModels]
    entries: tuple[VehicleEntry, ...]
    params: Params

    def values(self) -> list[str]:
        return [
            f"{e.name}.{field}"
            for e in self.entries
            for field in ("wheel_angle", "lagged_steering")
        ]

    def surfaces(self, canvas: Canvas) -> Iterator[Instances]:
        for number, entry in enumerate(self.entries):
            if canvas.shown[entry.body]:
                yield from self._wheels(number, canvas)

    def camera_scales(self) -> dict[int, float]:
        def length(name: str) -> float:
            hubs, radius = (
                np.asarray(self.params[f"{name}.{f}"]) for f in ("wheels", "wheel_radius")
            )
            return np.ptp(hubs, axis=0).max() + 2 * radius.max()

        return {entry.body: length(entry.name) / REFERENCE_LENGTH for entry in self.entries}

    def sliders(self) -> dict[str, SliderSpec]:
        return {
            f"{entry.name}.{field}": slider
            for entry in self.entries
            for field, slider in self._driver_sliders(entry).items()
        }

    def _driver_sliders(self, entry: VehicleEntry) -> dict[str, SliderSpec]:
        manual, electric = (entry.powertrain == kind for kind in ("manual", "electric"))
        gears = len(self.params[f"{entry.name}.gear_ratios"]) if manual else 1
        return {
            "throttle": SliderSpec(-1 if electric else 0, 1, keys=("K", "I")),
            "brake": SliderSpec(0, 1, keys=("space",)),
            "handbrake": SliderSpec(0, 1, keys=("H",)),
            "steering": SliderSpec(-1, 1, keys=("L", "J")),
            "gear": SliderSpec(-1, gears, float(DriverInput().gear), ("U", "O"), whole=True),
        }

    def _wheels(self, number: int, canvas: Canvas) -> Iterator[Instances]:
        """The wheels are cast again in each frame, so they stand on the ground that is drawn."""
        entry, frames, params = self.entries[number], canvas.frames, self.params
        name, scene = entry.name, jax.device_put((canvas.state, params))
        steering = frames.values[f"{name}.lagged_steering"]
        poses = zip(frames.position, frames.orientation, steering, strict=True)
        per_frame = [_travel_and_steer(self.system, number, name, *scene, *pose) for pose in poses]
        travel, steer = np.stack(per_frame, axis=1)
        radii = np.atleast_1d(params[f"{name}.wheel_radius"])
        radii = radii if len(radii) == entry.wheel_count else radii.take(entry.axles, mode="clip")
        spin = frames.values[f"{name}.wheel_angle"]
        angles = np.stack([steer, spin, np.full_like(steer, np.pi / 2)], -1)
        for i, (hub, radius) in enumerate(
            zip(params[f"{name}.wheels"], radii.tolist(), strict=True)
        ):
            position = frames.point(entry.body, hub + travel[:, [i]] * (0, 0, 1))
            rotation = frames.rotation(entry.body) * rotation_type().from_euler("ZYX", angles[:, i])
            pose = position[:, None], rotation.as_quat(scalar_first=True)[:, None]
            mesh = shape_mesh("cylinder", radius, WHEEL_WIDTH * radius)
            yield Instances(mesh, canvas.opacity, *pose, np.array([TIRE_COLOR]))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _travel_and_steer(
    system: System[VehicleModels],
    number: int,
    name: str,
    state: State,
    params: Params,
    position: Array,
    orientation: Array,
    steering: Array,
) -> Array:
    """Each wheel's travel and steering angle in one frame.

    It takes a single frame so that animations of any length share one compiled program.
    """

    def measure(model: Model, state: State) -> Array:
        arguments = model, unpack_motion(state, model.bodies), state
        fields = "wheel_travel", "wheel_steer"
        return jnp.concatenate(
            [read_vehicle(model.arrays(system), number, f, *arguments) for f in fields]
        )

    state = state._with({"position": position, "orientation": orientation})
    return in_each_world(measure, params, state.replace({f"{name}.lagged_steering": steering}))
