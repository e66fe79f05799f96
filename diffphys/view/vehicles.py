"""Vehicles in a drawing: where their wheels are, and where to follow them from."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.core.turns import rotation_type
from diffphys.simulation.readouts import read
from diffphys.simulation.state import Params, State
from diffphys.vehicle.setup import Entry
from diffphys.view.cameras import BEHIND
from diffphys.view.meshes import Mesh, shape_mesh
from diffphys.view.poses import Poses

WIDTH = 0.7
"""Over the radius."""
ROAD_CAR = 3.2
"""Its length over the wheels, in m."""


def behind(params: Params, body: int) -> np.ndarray:
    """Where a camera follows a body from. For a vehicle that goes with its size."""
    names = [entry.name for entry in params._static.vehicles if entry.body == body]
    if not names:
        return np.array(BEHIND)
    hubs, radius = (np.asarray(params[f"{names[0]}.{f}"]) for f in ("wheels", "wheel_radius"))
    return np.multiply(BEHIND, (np.ptp(hubs, axis=0).max() + 2 * radius.max()) / ROAD_CAR)


def wheels(
    poses: Poses, state: State, entry: Entry
) -> Iterator[tuple[Mesh, np.ndarray, np.ndarray]]:
    """The mesh, position and orientation of each. They stand on the ground that is drawn."""
    name = entry.name
    params = poses.params
    fixed = jax.device_put((state, params))
    frames = poses.position, poses.orientation, poses.works[f"{name}.lagged_steering"]
    each = [_struts(name, *fixed, *frame) for frame in zip(*frames, strict=True)]
    travel, steer = np.stack(each, axis=1)
    radii = np.atleast_1d(params[f"{name}.wheel_radius"])
    radii = radii if len(radii) == entry.count else radii.take(entry.axles, mode="clip")
    turns = np.stack(
        [steer, poses.works[f"{name}.wheel_angle"], np.full_like(steer, np.pi / 2)], -1
    )
    for i, (hub, radius) in enumerate(zip(params[f"{name}.wheels"], radii.tolist(), strict=True)):
        position = poses.point(entry.body, hub + travel[:, [i]] * (0, 0, 1))
        turn = poses.turn(entry.body) * rotation_type().from_euler("ZYX", turns[:, i])
        yield (
            shape_mesh("cylinder", radius, WIDTH * radius),
            position,
            turn.as_quat(scalar_first=True),
        )


@partial(jax.jit, static_argnums=0)
def _struts(
    name: str, state: State, params: Params, position: Array, orientation: Array, steering: Array
) -> Array:
    """The travel and the angle of each wheel in one frame, so that all films share a compile."""
    state = state._with({"position": position, "orientation": orientation})
    state = state.replace({f"{name}.lagged_steering": steering})
    return jnp.stack([read(state, params, f"{name}.wheel_{f}") for f in ("travel", "steer")])
