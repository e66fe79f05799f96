"""Points and frames on bodies, worked out at build from where the bodies start."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diffphys.core.errors import DiffphysError, warn
from diffphys.core.turns import as_rotation, towards
from diffphys.dynamics.joints.parts import DistanceJoint, Joint, SixDof, Slider
from diffphys.dynamics.parts import WORLD, Body, Spring

APART = 1e-3
"""A rigid joint whose anchors start farther apart than this, in m, gets a warning."""


class Pose(NamedTuple):
    position: np.ndarray
    turn: Any

    def outside(self, point: np.ndarray) -> np.ndarray:
        return self.position + self.turn.apply(point)

    def inside(self, point: np.ndarray) -> np.ndarray:
        return self.turn.inv().apply(point - self.position)


def with_rest_length(spring: Spring, bodies: dict[str, Body]) -> Spring:
    if spring.rest_length is not None:
        return spring
    a, b = _pose(bodies.get(spring.a)), _pose(bodies.get(spring.b))
    length = np.linalg.norm(b.outside(spring.anchor_b) - a.outside(spring.anchor_a))
    return replace(spring, rest_length=float(length))


def with_frames(joint: Joint, bodies: dict[str, Body]) -> Joint:
    """The joint with an anchor and a frame on each body, and none in the world."""
    a, b = _pose(bodies.get(joint.a)), _pose(bodies.get(joint.b))
    if isinstance(joint, DistanceJoint):
        return _with_ends(joint, a, b)

    anchor = _first(
        joint.anchor,
        None if joint.anchor_a is None else a.outside(joint.anchor_a),
        None if joint.anchor_b is None else b.outside(joint.anchor_b),
        (a if joint.b == WORLD else b).position,
    )
    frame = _first(
        None if joint.axis is None else towards(joint.axis, (1, 0, 0)),
        None if joint.frame_a is None else a.turn * as_rotation(joint.frame_a),
        None if joint.frame_b is None else b.turn * as_rotation(joint.frame_b),
        as_rotation((1, 0, 0, 0)),
    )
    joint = replace(
        joint,
        anchor=None,
        axis=None,
        anchor_a=_first(joint.anchor_a, a.inside(anchor)),
        anchor_b=_first(joint.anchor_b, b.inside(anchor)),
        frame_a=_first(joint.frame_a, (a.turn.inv() * frame).as_quat(scalar_first=True)),
        frame_b=_first(joint.frame_b, (b.turn.inv() * frame).as_quat(scalar_first=True)),
    )
    gap = np.linalg.norm(b.outside(joint.anchor_b) - a.outside(joint.anchor_a))
    if gap > APART and joint.compliance is None and not isinstance(joint, Slider | SixDof):
        warn(
            f"{joint.label}: its anchors start {gap:.3g} m apart, and will be pulled together. "
            "Move a body, or set the joint's position with diffphys.reset."
        )
    return joint


def _with_ends(joint: DistanceJoint, a: Pose, b: Pose) -> DistanceJoint:
    """`anchor` is the end on the world if there is one, and else the end on a."""
    ends = {"anchor_a": np.zeros(3), "anchor_b": np.zeros(3)}
    if joint.anchor is not None:
        on_b = joint.anchor_a is not None or (joint.b == WORLD and joint.anchor_b is None)
        ends["anchor_b" if on_b else "anchor_a"] = (b if on_b else a).inside(joint.anchor)
    anchor_a, anchor_b = (_first(getattr(joint, key), end) for key, end in ends.items())
    length = _first(joint.length, np.linalg.norm(b.outside(anchor_b) - a.outside(anchor_a)))
    if length < 1e-6:
        raise DiffphysError(f"{joint.label}: its anchors coincide. Give it a length, or anchors.")
    return replace(joint, anchor=None, anchor_a=anchor_a, anchor_b=anchor_b, length=length)


def _first(*choices: Any) -> Any:
    return next(choice for choice in choices if choice is not None)


def _pose(body: Body | None) -> Pose:
    if body is None:
        return Pose(np.zeros(3), as_rotation((1, 0, 0, 0)))
    return Pose(body.position, as_rotation(body.orientation))
