"""Getting vehicles ready to run: wheels that roll with the chassis, and a substep that suits."""

import math
from collections.abc import Iterable
from functools import partial

import jax
import numpy as np

from diffphys.core.errors import DiffphysError
from diffphys.core.indexing import gather
from diffphys.core.named import split_name
from diffphys.core.vectors import Vec3
from diffphys.dynamics.bodies import Spatial
from diffphys.simulation.model import Model, derive
from diffphys.simulation.packing import unpack_motion
from diffphys.simulation.readouts import in_each_world
from diffphys.simulation.state import Params, State
from diffphys.simulation.topology import Topology
from diffphys.simulation.vehicle.storage import pack_works, unpack_works
from diffphys.simulation.worlds import lifted, worlds_last
from diffphys.vehicle.substep import rolling
from diffphys.vehicle.suspension import longest_substep

LEADING = ("velocity", "angular_velocity", "orientation", "wheel_speed", "engaged_gear")
"""The values of a vehicle that its wheels and its engine follow when they are set."""


def moves_wheels(topology: Topology, names: Iterable[str]) -> bool:
    leading = {f"{entry.name}.{field}" for entry in topology.vehicles for field in LEADING}
    return any(split_name(name)[0] in leading for name in names)


@partial(jax.jit, static_argnums=0)
def with_rolling_wheels(names: tuple[str, ...], params: Params, state: State) -> State:
    """`names` are those that were set."""

    def roll(model: Model, state: State) -> State:
        assert model.fleet
        axes = unpack_motion(state, model.bodies).axes
        velocity = Spatial(*(Vec3(state._tables[field]) for field in LEADING[:2]))
        for car in model.fleet.cars:
            each = (split_name(name)[0].partition(".") for name in names)
            given = {field for part, _, field in each if part == car.entry.name}
            if given & set(LEADING):
                own, speed = gather((axes, velocity), np.array([car.entry.body]))
                works = unpack_works(car.entry, state)
                works = rolling(car, works, speed.at(own.apply(car.hubs)).dot(own.x), given)
                state = state._with(pack_works(car.entry, works))
        return state

    return in_each_world(roll, params, state)


def check_suspension(params: Params) -> None:
    topology = params._static
    for entry, longest in zip(topology.vehicles, _longest(params), strict=True):
        if longest < topology.h:
            raise DiffphysError(
                f'vehicle "{entry.name}": its suspension is too stiff or too damped for its mass '
                f"and inertia. Set substeps to {math.ceil(topology.dt / longest)} or more."
            )


@jax.jit
def _longest(params: Params) -> list[jax.Array]:
    fleet = derive(worlds_last(lifted(params))).fleet
    assert fleet
    return [longest_substep(car) for car in fleet.cars]
