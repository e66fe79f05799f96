"""Where a scene's parts are in each frame, from a trajectory that must match the scene."""

from typing import Any, NamedTuple

import jax
import numpy as np

from diffphys.core.errors import DiffphysError, quoted, suggestion
from diffphys.core.turns import as_rotation
from diffphys.simulation.batch import batch
from diffphys.simulation.state import Params, State
from diffphys.simulation.trajectory import Trajectory, check_single, whole_channels
from diffphys.view.resampling import resampled

POSE = ("position", "orientation")
WORKS = ("wheel_angle", "lagged_steering")
PLACES = (*POSE, "positions")


class Poses(NamedTuple):
    """One world."""

    params: Params
    """With NumPy arrays."""
    position: np.ndarray
    """`(frames, bodies, 3)`."""
    orientation: np.ndarray
    told: np.ndarray
    """For each body, whether the trajectory had its pose."""
    vertices: dict[str, np.ndarray]
    """`(frames, vertices, 3)`, of each cloth or soft body that it had."""
    works: dict[str, np.ndarray]
    """The values of the state, by name, that turn and steer wheels, and crouch characters."""

    def turn(self, body: int) -> Any:
        """The rotation of a body in each frame. -1 is the world."""
        unturned = np.tile(np.eye(4)[0], (len(self.position), 1))
        return as_rotation(unturned if body < 0 else self.orientation[:, body])

    def point(self, body: int, local: Any) -> np.ndarray:
        """A point of a body in each frame."""
        return self.turn(body).apply(np.array(local, float)) + (body >= 0) * self.position[:, body]


def standing(state: State, params: Params) -> Poses:
    """One frame."""
    position, orientation = (np.array(state._tables[field], float)[None] for field in POSE)
    vertices = {name: np.array(state[f"{name}.positions"])[None] for name in cloth_names(params)}
    told = np.ones(position.shape[1], bool)
    names = [f"{entry.name}.{field}" for entry in params._static.vehicles for field in WORKS]
    names += [f"{entry.name}.crouched" for entry in params._static.characters]
    works = {name: np.array(state[name])[None] for name in names}
    return Poses(jax.device_get(params), position, orientation, told, vertices, works)


def cloth_names(params: Params) -> list[str]:
    return [entry.name for entry in params._static.cloth.entries] if params._static.cloth else []


def followed(trajectory: Trajectory, state: State, otherwise: Poses, time: np.ndarray) -> Poses:
    """The poses at these times. What the trajectory does not tell of is as in `otherwise`."""
    check_single(trajectory)
    params = otherwise.params
    shape = (len(time), len(otherwise.told))
    channels = _pose_channels(trajectory, state, params)
    poses = [np.array(np.broadcast_to(a, (*shape, a.shape[-1]))) for a in otherwise[1:3]]
    told, vertices = np.zeros_like(otherwise.told), {}
    for name, rows in channels.items():
        body, _, field = name.partition(".")
        if field == "positions":
            vertices[body] = _at(trajectory, rows, time, otherwise.vertices[body])
            continue
        row, array = params._static.index[body], poses[POSE.index(field)]
        array[:, row] = resampled(trajectory.time, rows, time, array[:, row])
        told[row] = True
    if not told.any() and not vertices:
        raise DiffphysError(
            f"The trajectory has no pose of a body, only {quoted(trajectory.names()) or 'times'}. "
            "Record positions and orientations, or joint angles."
        )
    had = whole_channels(trajectory, lambda n: state._shape(n) if n in otherwise.works else None)
    works = {
        name: _at(trajectory, had[name], time, rows)
        if name in had
        else np.resize(rows, (len(time), *rows.shape[1:]))
        for name, rows in otherwise.works.items()
    }
    return Poses(params, poses[0], poses[1], told, vertices, works)


def _at(
    trajectory: Trajectory, rows: np.ndarray, time: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """A channel of any shape at these times."""
    own, other = (each.reshape(len(each), -1) for each in (rows, usual))
    return resampled(trajectory.time, own, time, other).reshape(len(time), *rows.shape[1:])


def check_complete(poses: Poses) -> None:
    bodies = zip(poses.params._static.bodies, poses.told, strict=True)
    missing = [body.name for body, told in bodies if body.motion == "dynamic" and not told]
    if missing := missing + [n for n in cloth_names(poses.params) if n not in poses.vertices]:
        raise DiffphysError(
            f"The trajectory does not match the scene: it has no pose of {quoted(missing)}. Record "
            "every moving body, or show it as a ghost."
        )


def _pose_channels(trajectory: Trajectory, state: State, params: Params) -> dict[str, np.ndarray]:
    """Whole positions and orientations, from the joints' positions if there are no others."""
    parts = {name.partition(".")[0] for name in [*state.names(), *params.names()]}
    for name in trajectory.channels:
        part, dot, _ = name.partition(".")
        if dot and part not in parts:
            raise DiffphysError(
                f'The trajectory does not match the scene: it has "{name}", but the scene has no '
                f'"{part}". {suggestion(part, [body.name for body in params._static.bodies])}'
            )
    placing = {name for name in state if name.rpartition(".")[2] in (*PLACES, "angle", "offset")}
    channels = whole_channels(trajectory, lambda n: state._shape(n) if n in placing else None)
    poses = {name: rows for name, rows in channels.items() if name.endswith(POSE)}
    cloths = {name: channels.pop(name) for name in list(channels) if name.endswith(".positions")}
    if poses or not channels:
        return poses | cloths
    time = np.asarray(trajectory.time, float)
    whole_rows = {
        name: resampled(time, rows.reshape(len(time), -1), time, state[name]).reshape(rows.shape)
        for name, rows in channels.items()
    }
    states = jax.device_get(batch(state, params, whole_rows)[0])
    return {name: states[name] for name in states if name.endswith(POSE)} | cloths
