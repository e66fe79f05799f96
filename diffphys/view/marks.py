"""The lines in a drawing: springs, joint frames, contact points and traces."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from diffphys.core.turns import as_rotation
from diffphys.dynamics.joints.parts import DistanceJoint
from diffphys.simulation.contact.readouts import listed
from diffphys.simulation.model import Model
from diffphys.simulation.packing import unpack_motion
from diffphys.simulation.readouts import in_each_world
from diffphys.simulation.state import Params, State
from diffphys.view.poses import POSE, Poses

Colour = tuple[int, int, int]
LINK, CONTACT = (70, 74, 84), (235, 30, 150)
AXES = [(220, 50, 50), (40, 160, 60), (50, 90, 230)]
COILS = 8
TOUCHING = 1e-3
"""The widest gap that is drawn as a contact, in m."""


class Lines(NamedTuple):
    colour: Colour
    ends: np.ndarray
    """`(frames, segments, 2, 3)`, with one frame if they never change, and NaN for none."""

    def at(self, frame: int) -> np.ndarray:
        ends = self.ends[min(frame, len(self.ends) - 1)]
        return ends[np.isfinite(ends).all((1, 2))]


def merged(lines: Iterable[Lines]) -> list[Lines]:
    alike: dict[tuple[Colour, int], list[np.ndarray]] = {}
    for colour, ends in lines:
        alike.setdefault((colour, len(ends)), []).append(ends)
    return [Lines(colour, np.concatenate(each, axis=1)) for (colour, _), each in alike.items()]


def springs(poses: Poses, size: float) -> Iterator[Lines]:
    along = np.linspace(0, 1, 6 * (COILS + 2) + 1)[:, None]
    angle = 2 * np.pi * (COILS + 2) * along
    inside = np.abs(along - 0.5) < 0.4
    for name, *ends in poses.params._static.springs:
        a, b = (
            poses.point(poses.params._static.index[end], poses.params[f"{name}.anchor_{side}"])
            for end, side in zip(ends, "ab", strict=True)
        )
        first = np.cross(b - a, [0.48, 0.64, -0.6])
        first, second = (_unit(v)[:, None] for v in (first, np.cross(b - a, first)))
        coil = (first * np.cos(angle) + second * np.sin(angle)) * inside * size / 2
        yield Lines(LINK, _path(a[:, None] + (b - a)[:, None] * along + coil))


def joints(poses: Poses, size: float) -> Iterator[Lines]:
    """The axes of b's frame, and a link from each body to its anchor and between the two."""
    for joint in (joint for joint in poses.params._static.joints if joint.name):
        a, b = (
            poses.point(body, poses.params[f"{joint.name}.anchor_{side}"])
            for body, side in ((joint.a, "a"), (joint.b, "b"))
        )
        origins = [
            poses.position[:, body] if body >= 0 else at
            for body, at in ((joint.a, a), (joint.b, b))
        ]
        yield Lines(LINK, _path(np.stack([origins[0], a, b, origins[1]], axis=1)))
        if joint.type is not DistanceJoint:
            frame = poses.turn(joint.b) * as_rotation(poses.params[f"{joint.name}.frame_b"])
            for colour, axis in zip(AXES, size * np.eye(3), strict=True):
                yield Lines(colour, _path(np.stack([b, b + frame.apply(axis)], axis=1)))


def trace(poses: Poses, body: int, colour: Colour) -> Lines:
    return Lines(colour, _path(poses.position[None, :, body]))


def contacts(poses: Poses, state: State, size: float) -> list[Lines]:
    """A cross at each point that touches, and its normal."""
    if not poses.params._static.touching.slots:
        return []
    frames = dict(zip(POSE, poses[1:3], strict=True))
    gap, point, normal = jax.device_get(_contact_points(state, poses.params, frames))
    nearest = np.argsort(gap, axis=1)[:, : (gap < TOUCHING).sum(1).max(), None]
    point = np.where(gap[..., None] < TOUCHING, point, np.nan)
    point, normal = (np.take_along_axis(v, nearest, axis=1) for v in (point, normal))
    strokes = [
        (point, point + size * normal),
        *((point - d, point + d) for d in np.eye(3) * size / 4),
    ]
    return [Lines(CONTACT, np.stack(stroke, axis=2)) for stroke in strokes]


@jax.jit
def _contact_points(state: State, params: Params, frames: dict[str, Array]) -> tuple[Array, ...]:
    def find(model: Model, state: State) -> tuple[Array, ...]:
        found = listed(model, unpack_motion(state, model.bodies), state)
        return found.gaps, found.points.array, found.normals.array

    return jax.lax.map(lambda pose: in_each_world(find, params, state._with(pose)), frames)


def _path(points: np.ndarray) -> np.ndarray:
    """The segments along `(frames, points, 3)`."""
    return np.stack([points[:, :-1], points[:, 1:]], axis=2)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
