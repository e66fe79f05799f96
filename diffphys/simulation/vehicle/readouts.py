"""What can be read of a vehicle's wheels and engine."""

from collections.abc import Callable, Iterator
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.core import guarded
from diffphys.core.indexing import gather
from diffphys.core.vectors import Vec3
from diffphys.dynamics.bodies import Motion
from diffphys.simulation.model import Model
from diffphys.simulation.state import State
from diffphys.simulation.topology import Topology
from diffphys.simulation.vehicle.derive import survey
from diffphys.simulation.vehicle.storage import unpack_works
from diffphys.vehicle import tires
from diffphys.vehicle.engine import engine_torque
from diffphys.vehicle.footing import footing
from diffphys.vehicle.gearbox import Gearbox
from diffphys.vehicle.steering import headings
from diffphys.vehicle.substep import demand, tire_frame
from diffphys.vehicle.suspension import wheel_load

FIELDS = (
    "speed",
    "engine_output",
    "wheel_load",
    "wheel_travel",
    "wheel_steer",
    "slip_ratio",
    "slip_angle",
    "tire_force",
)


def _of_vehicle(number: int, field: str, model: Model, motion: Motion, state: State) -> Array:
    """It works out all fields. The compiler drops what the one that is read does not need."""
    fleet = model.fleet
    assert fleet
    car = fleet.cars[number]
    row = np.array([fleet.cars[number].entry.body])
    works = unpack_works(car.entry, state)
    axes = gather(motion.axes, row)
    feet = footing(car, survey(model.topology, fleet, car, motion), model.bodies, motion)
    travel = tire_frame(car, works.lagged_steering, axes, feet)[2]
    slip = tires.slips(travel, works.wheel_speed * car["wheel_radius"])[0]
    throttle = demand(car, works.lagged_throttle, Gearbox(works.engaged_gear, works.shifting))
    cosine, sine = headings(car, works.lagged_steering)
    return {
        "speed": Vec3(state._tables["velocity"][row]).dot(axes.x)[0],
        "engine_output": engine_torque(car, works.engine_speed, throttle)[0],
        "wheel_load": wheel_load(car, feet, model.topology.h),
        "wheel_travel": guarded.at_least(feet.compression, 0.0),
        "wheel_steer": jnp.arctan2(sine, cosine),
        "slip_ratio": slip[0],
        "slip_angle": jnp.arctan2(-travel[1], jnp.sqrt(travel[0] ** 2 + tires.CRAWL**2)),
        "tire_force": works.tire_force.swapaxes(0, 1),
    }[field][None]


def vehicle_readouts(topology: Topology) -> Iterator[tuple[str, Callable[..., Array]]]:
    for number, entry in enumerate(topology.vehicles):
        for field in FIELDS:
            yield f"{entry.name}.{field}", partial(_of_vehicle, number, field)
