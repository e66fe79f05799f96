"""The cameras that follow a body: in an animation, and frame by frame in the live viewer."""

from dataclasses import dataclass, field

import numpy as np

from diffphys.rigid.visual import Frames, body_meshes, visuals
from diffphys.scene.errors import DiffphysError
from diffphys.scene.schema import Choice
from diffphys.scene.trajectory import Trajectory
from diffphys.view import cameras
from diffphys.view.cameras import Camera, look_at

MODES = ("yaw", "chase", "free")
SMOOTHING = 0.1
"""The time constant with which a camera swings round a body in an animation, in s."""
REFERENCE_RADIUS = 1.0
"""A camera follows at its usual distance if the body and all joined to it reach this far, in m."""


def checked_mode(mode: object, follow: str | None) -> str:
    """The kind of camera. By default it is "yaw" if there is a body to follow, and else "free"."""
    if mode is None:
        return "free" if follow is None else "yaw"
    if Choice(MODES).check("camera", mode) != "free" and follow is None:
        raise DiffphysError(f'camera is "{mode}", which needs a body to follow. Give follow.')
    return str(mode)


def follow_offset(frames: Frames, body: int) -> np.ndarray:
    """The position of a camera that follows a body, in m in the body's frame."""
    params = frames.params
    for visual in visuals(params):
        if body in (scales := visual.camera_scales()):
            return np.multiply(cameras.CHASE_OFFSET, scales[body])
    meshes, position = body_meshes(params), frames.position[0]
    reaches = [
        np.linalg.norm(position[row] - position[body])
        + (np.linalg.norm(meshes[row].vertices, axis=1).max() if row in meshes else 0.0)
        for row in _joined_bodies(frames, body)
    ]
    return np.multiply(cameras.CHASE_OFFSET, max(reaches) / REFERENCE_RADIUS or 1.0)


def follow_camera(frames: Frames, body: int, time: np.ndarray, mode: str) -> Camera:
    """Only its direction from the body is smoothed, so it keeps its distance at any speed."""
    target, offset = frames.position[:, body], follow_offset(frames, body)
    path = Trajectory(time, {"it.position": target, "it.orientation": frames.orientation[:, body]})
    if mode == "chase":
        return cameras.chase_camera(path, "it", offset)
    heading = "travel" if frames.params._static.shapes.is_ball(body) else "auto"
    camera = cameras.chase_camera(path, "it", offset, yaw_only=True, heading=heading)
    return look_at(
        time, target + cameras.low_pass(time, camera.position - target, SMOOTHING), target
    )


@dataclass
class LiveCamera:
    """A camera that knows only the past."""

    pose: Camera
    yaw: float = 0.0
    offsets: dict[int, np.ndarray] = field(default_factory=dict)

    def update(self, mode: str, body: int, before: Frames, now: Frames, seconds: float) -> None:
        """Follow a body from one frame to the next. A free camera stays where it is."""
        if mode == "free":
            return
        target, rotation = now.position[0, body], now.rotation(body)
        forward, _, up = rotation.as_matrix()[0].T
        topology = now.params._static
        follows_travel = (
            topology.bodies[body].self_propelled
            or topology.shapes.is_ball(body)
            or up[2] < cameras.TUMBLING_COSINE
        )
        move = target - before.position[0, body] if follows_travel else forward
        self.yaw = cameras.steer_yaw(self.yaw, move, seconds)
        if mode == "yaw":
            rotation, up = cameras.yaw_rotation(np.array([self.yaw])), cameras.UP
        offset = rotation.apply(self._offset(now, body))
        self.pose = look_at(np.zeros(1), target + offset, target, up)

    def _offset(self, frames: Frames, body: int) -> np.ndarray:
        """It is measured once for each body, so that moving limbs do not move the camera."""
        if body not in self.offsets:
            self.offsets[body] = follow_offset(frames, body)
        return self.offsets[body]


def _joined_bodies(frames: Frames, body: int) -> set[int]:
    """The body, and all that joints connect to it other than through the world."""
    pairs = [{link.a, link.b} for link in frames.params._static.links if min(link.a, link.b) >= 0]
    joined, found = set[int](), {body}
    while found != joined:
        joined = found
        found = joined.union(*(pair for pair in pairs if pair & joined))
    return joined
