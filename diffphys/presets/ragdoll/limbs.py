"""Limbs: the bones that get a rigid body, with their capsules and joints."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from diffphys.math.scipy_rotation import towards
from diffphys.presets.ragdoll.skeleton import Skeleton
from diffphys.scene.errors import DiffphysError, located
from diffphys.scene.schema import Direction, Numbers, Record, ruled, vector

MIN_LENGTH, RADIUS_RATIO = 0.02, 0.2
"""The shortest bone that gets a limb by default, in m, and a limb's default radius per length."""
DIRECTION = Direction(shapes=((3,),), example="(0, 1, 0)")
X_AXIS = (1, 0, 0)


@dataclass(frozen=True, kw_only=True)
class Limb(Record):
    """A bone's capsule, which reaches to `end` in the bone's frame, and its joint to its parent.

    With `hinge`, the joint rotates about that axis from `lower` to `upper`. Otherwise it is a
    cone-twist joint, which twists between those limits and swings within `swing` of the direction
    `towards`. That direction defaults to the limb's own at rest.
    """

    kind = "limb"
    end: Any = ruled(vector("m"), None)
    """In the bone's frame, in m. By default the mean of the bone's children."""
    radius: float | None = ruled(Numbers("m", positive=True), None)
    """Of its capsule, in m. By default chosen for the bone."""
    hinge: Any = ruled(DIRECTION, None)
    """The axis of a hinge. By default the joint is a cone-twist joint."""
    lower: float = ruled(Numbers("rad"), -0.5)
    """The lower limit of the hinge or the twist, in rad."""
    upper: float = ruled(Numbers("rad"), 0.5)
    """The upper limit, in rad."""
    swing: Any = ruled(Numbers("rad", ((), (2,)), positive=True, high=3.0), np.pi / 4)
    """The cone's half angle, in rad."""
    towards: Any = ruled(DIRECTION, None)
    """The cone's axis. By default the limb's direction at rest."""


class ResolvedLimb(NamedTuple):
    """A limb on its skeleton, with its defaults filled in."""

    bone: int
    parent: int
    """The index of the parent limb, or -1 for the root limb."""
    limb: Limb
    start: np.ndarray
    """The position of its bone at rest, relative to the root bone."""
    end: np.ndarray
    radius: float

    @property
    def frames(self) -> tuple[np.ndarray, np.ndarray]:
        """The quaternions of its joint's frames: on the parent limb, and on this limb."""
        child = towards(self.end if self.limb.hinge is None else self.limb.hinge, X_AXIS)
        tilted = self.limb.hinge is None and self.limb.towards is not None
        parent = towards(self.limb.towards, self.end) * child if tilted else child
        return parent.as_quat(scalar_first=True), child.as_quat(scalar_first=True)

    @property
    def segment_length(self) -> float:
        """The capsule's length without its caps, whose tips are at the two ends of the bone."""
        return max(float(np.linalg.norm(self.end)) - 2 * self.radius, 0.0)

    @property
    def volume(self) -> float:
        return np.pi * self.radius**2 * (self.segment_length + 4 / 3 * self.radius)


def resolve_limbs(skeleton: Skeleton, limbs: Mapping[str, Limb] | None) -> list[ResolvedLimb]:
    """The limbs with their defaults, parents first.

    By default a bone ends at the mean of its children's offsets, and gets a limb if long enough.
    """
    parents, offsets, chains = skeleton._parent_rows, skeleton.offsets, skeleton._ancestor_rows
    children = [offsets[1:][parents[1:] == row] for row in range(len(parents))]
    ends = [group.mean(0) if len(group) else np.zeros(3) for group in children]
    if limbs is None:
        ends[0] = (
            ends[0] if np.linalg.norm(ends[0]) >= MIN_LENGTH else np.array([0, 0, 5 * MIN_LENGTH])
        )
        limbs = {
            n: Limb()
            for n, end in zip(skeleton.names, ends, strict=True)
            if np.linalg.norm(end) >= MIN_LENGTH
        }
    rows = sorted(map(skeleton.index, limbs))
    resolved = list[ResolvedLimb]()
    for row in rows:
        name = skeleton.names[row]
        ancestors = [rows.index(i) for i in chains[row][1:] if i in rows]
        with located(f'bone "{name}"'):
            if not isinstance(limb := limbs[name], Limb):
                raise DiffphysError(f"is given {limb!r}, but must be given a Limb.")
            limb = limb.checked()
            end = ends[row] if limb.end is None else limb.end
            if np.linalg.norm(end) < 1e-6:
                raise DiffphysError("has no length. Give its limb an end.")
            if resolved and not ancestors:
                raise DiffphysError("has no limb above it. Give one to a bone that all hang from.")
        radius = (
            max(RADIUS_RATIO * np.linalg.norm(end), MIN_LENGTH)
            if limb.radius is None
            else limb.radius
        )
        start = offsets[chains[row][:-1]].sum(0)
        resolved.append(
            ResolvedLimb(row, ancestors[0] if ancestors else -1, limb, start, end, float(radius))
        )
    if not resolved:
        raise DiffphysError("has no limbs. Give at least one.")
    return resolved


def overlapping_pairs(limbs: list[ResolvedLimb]) -> Iterator[tuple[int, int]]:
    """The pairs of limbs that share no joint, and nearly touch at rest."""
    along = np.linspace(-0.5, 0.5, 9)[:, None]
    segments = [
        f.start + f.end / 2 + along * f.segment_length * f.end / np.linalg.norm(f.end)
        for f in limbs
    ]
    for (i, a), (j, b) in combinations(enumerate(limbs), 2):
        gap = np.linalg.norm(segments[i][:, None] - segments[j], axis=-1).min()
        if b.parent != i and gap < 1.1 * (a.radius + b.radius):
            yield i, j
