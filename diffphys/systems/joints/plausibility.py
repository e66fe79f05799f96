"""A warning of rods and ropes whose lengths contradict each other."""

from collections.abc import Iterator, Sequence

import numpy as np

from diffphys.systems.joints.parts import DistanceJoint

MAX_JOINTS = 200
"""More are not checked, as the time grows with the cube of their number."""


def length_warnings(joints: Sequence[DistanceJoint]) -> Iterator[str]:
    """A rod cannot be longer than another path between its ends, along joints and bodies."""
    rigid = [joint for joint in joints if joint.compliance is None]
    if not 1 < len(rigid) <= MAX_JOINTS:
        return
    bodies = np.array([body for joint in rigid for body in (joint.a, joint.b)])
    anchors = np.array([anchor for joint in rigid for anchor in (joint.anchor_a, joint.anchor_b)])
    apart = np.linalg.norm(anchors[:, None] - anchors, axis=-1)
    longest = np.where(bodies[:, None] == bodies, apart, np.inf)
    a, lengths = 2 * np.arange(len(rigid)), np.array([joint.length for joint in rigid])
    longest[a, a + 1] = longest[a + 1, a] = lengths
    for via in range(len(longest)):  # Floyd and Warshall's shortest paths
        longest = np.minimum(longest, longest[:, [via]] + longest[via])
    for joint, length, reach in zip(rigid, lengths, longest[a, a + 1], strict=True):
        if not joint.rope and length > 1.001 * reach:
            yield (
                f"{joint.label}: its length is {length:g} m, but other joints keep its ends within "
                f"{reach:.3g} m. They cannot all hold."
            )
