"""The drag of the two walls between which a planar fluid lies, for laminar flow.

Across the thickness b, the velocity relative to the walls is a sum of cosines, each of which decays
at its own rate. The first is kept, and the others are lumped into a second mode whose rate gives
steady flow the drag of Poiseuille's, 12 nu / b^2.
"""

import math

from jax import Array

from diffphys.math.vectors import Vec3

FIRST_SHARE, FIRST_RATE = 8 / math.pi**2, math.pi**2
SECOND_RATE = (1 - FIRST_SHARE) / (1 / 12 - FIRST_SHARE / FIRST_RATE)


def side_wall_drag(relative: Vec3, profile: Vec3, decay: Array) -> tuple[Vec3, Vec3]:
    """The change of the mean velocity in one substep, and the new profile.

    `profile` is the first mode's velocity minus the second's, and `decay` is nu dt / b^2.
    """
    first = relative + profile * (1 - FIRST_SHARE)
    second = relative - profile * FIRST_SHARE
    first_loss, second_loss = (
        own * (rate * decay / (1 + rate * decay))
        for own, rate in ((first, FIRST_RATE), (second, SECOND_RATE))
    )
    change = -(first_loss * FIRST_SHARE + second_loss * (1 - FIRST_SHARE))
    return change, profile - first_loss + second_loss
