"""Turning a trajectory and the viewing options into a drawing and a camera for every frame."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from diffphys.geometry.hulls import CUBE
from diffphys.math.scipy_rotation import as_rotation
from diffphys.rigid.visual import Frames
from diffphys.scene.errors import DiffphysError, suggestion
from diffphys.scene.fields import POSE
from diffphys.scene.schema import Count, Numbers
from diffphys.scene.state import Params, State, check_same_scene
from diffphys.scene.trajectory import Trajectory, check_single
from diffphys.view.cameras import Camera, look_at
from diffphys.view.following import checked_mode, follow_camera
from diffphys.view.frames import check_complete, frames_from_state, frames_from_trajectory
from diffphys.view.resampling import resample
from diffphys.view.scene_graph import Drawing, body_row, draw

FIELD_OF_VIEW = np.radians(40)
"""The vertical field of view, in rad."""
DEFAULT_WORLDS, MAX_FRAMES = 8, 20_000
OPTIONS = ("follow", "camera", "ghost", "trace", "contacts", "worlds", "fps")


class Film(NamedTuple):
    """An animation that is ready to render. The camera has a row for each frame."""

    drawing: Drawing
    camera: Camera
    fps: float


def make_film(
    state: State,
    params: Params,
    trajectory: Trajectory | None = None,
    aspect: float = 16 / 9,
    /,
    *,
    follow: str | None = None,
    camera: Camera | str | None = None,
    ghost: Trajectory | None = None,
    trace: Sequence[str] = (),
    contacts: bool = False,
    worlds: Sequence[int] | None = None,
    fps: float = 30.0,
    **unknown: Any,
) -> Film:
    """Prepare an animation for pictures of this aspect ratio. `save` describes the options."""
    check_same_scene(state, params)
    for key in unknown:
        raise DiffphysError(f'unknown option "{key}". {suggestion(key, OPTIONS)}')
    fps = float(Numbers(positive=True, high=1000).check("fps", fps))
    if not isinstance(camera, str | None) and (
        follow is not None or not isinstance(camera, Camera)
    ):
        raise DiffphysError(
            'camera must be a Camera, such as chase_camera gives, without follow, or else "yaw", '
            '"chase" or "free".'
        )
    followed = None if follow is None else body_row(params, follow, "follow")
    camera = camera if isinstance(camera, Camera) else checked_mode(camera, follow)
    selected = list(_select_worlds(state, params, trajectory, worlds))
    first_state, _, first_trajectory = selected[0]
    time = _frame_times(ghost if first_trajectory is None else first_trajectory, fps)
    world_frames = [
        _repeat_frame(frames_from_state(*scene), len(time))
        if recording is None
        else frames_from_trajectory(recording, scene[0], frames_from_state(*scene), time)
        for *scene, recording in selected
    ]
    for frames in world_frames:
        check_complete(frames, first_state)
    ghost_frames = (
        None if ghost is None else frames_from_trajectory(ghost, first_state, world_frames[0], time)
    )
    traced = [trace] if isinstance(trace, str) else trace
    drawing = draw(first_state, world_frames, ghost_frames, traced, contacts)
    if isinstance(camera, Camera):
        return Film(drawing, _resample_camera(camera, time), fps)
    if followed is None or camera == "free":
        return Film(drawing, overview_camera(drawing, time, aspect), fps)
    return Film(drawing, follow_camera(world_frames[0], followed, time, camera), fps)


def overview_camera(drawing: Drawing, time: np.ndarray, aspect: float) -> Camera:
    """A fixed camera that just fits the whole drawing, and faces the scene's longer side."""
    low, high = drawing.bounds()
    back = np.array(
        [0.35, -1, 0.4] if (high - low)[0] >= 0.7 * (high - low)[1] else [1, -0.35, 0.4]
    )
    camera = look_at(time, (low + high) / 2 + back, (low + high) / 2)
    corners = CUBE * (high - low)
    x, y, z = as_rotation(camera.orientation[0]).inv().apply(corners).T
    distance = (z + np.maximum(abs(x) / aspect, abs(y)) / np.tan(FIELD_OF_VIEW / 2)).max()
    return camera._replace(position=camera.target + back / np.linalg.norm(back) * distance)


def _select_worlds(
    state: State, params: Params, trajectory: Trajectory | None, chosen: Sequence[int] | None
) -> list[Any]:
    """The state, params and trajectory of each world to show."""
    if trajectory is not None and not isinstance(trajectory, Trajectory):
        raise DiffphysError(f"Expected a Trajectory, but got {trajectory!r}.")
    if (
        trajectory is not None
        and trajectory._ending
        and trajectory.params._static == params._static
    ):
        params = trajectory.params
    sizes = [
        state._leading(),
        params._leading(),
        () if trajectory is None else trajectory.time.shape[:-1],
    ]
    if len({size for size in sizes if size}) > 1 or max(map(len, sizes)) > 1:
        raise DiffphysError(f"The state, params and trajectory have the batch shapes {sizes}.")
    count = max(sizes, key=len)[0] if any(sizes) else 1
    chosen = range(min(count, DEFAULT_WORLDS)) if chosen is None else chosen
    if (
        not np.ndim(chosen)
        or not len(chosen)
        or max(Count(0).check("a world", i) for i in chosen) >= count
    ):
        raise DiffphysError(f"worlds is {chosen!r}, but must list numbers from 0 to {count - 1}.")
    everything = jax.device_get([state, params, trajectory])
    return [
        [
            jax.tree.map(lambda leaf, i=i: leaf[i], one) if size else one
            for one, size in zip(everything, sizes, strict=True)
        ]
        for i in chosen
    ]


def _frame_times(trajectory: Trajectory | None, fps: float) -> np.ndarray:
    if trajectory is None:
        return np.zeros(1)
    check_single(trajectory)
    start, end = float(trajectory.time[0]), float(trajectory.time[-1])
    if (end - start) * fps > MAX_FRAMES:
        raise DiffphysError(
            f"{end - start:g} s at {fps:g} frames a second is over {MAX_FRAMES} frames. Lower "
            "fps, or show a part of it."
        )
    return np.minimum(start + np.arange(np.ceil((end - start) * fps - 1e-3) + 1) / fps, end)


def _repeat_frame(frames: Frames, count: int) -> Frames:
    moving = {field: getattr(frames, field) for field in (*POSE, "particles", "values")}
    return frames._replace(**jax.tree.map(lambda rows: rows.repeat(count, 0), moving))


def _resample_camera(camera: Camera, time: np.ndarray) -> Camera:
    return Camera(time, *(resample(camera.time, rows, time, 0.0) for rows in camera[1:]))
