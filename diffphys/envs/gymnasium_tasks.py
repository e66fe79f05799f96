"""The constants of Gymnasium's MuJoCo tasks (Towers et al. 2024), in version 5."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Task:
    file: str
    dt: float
    """The length of one step, in s."""
    substeps: int
    contact: tuple[float, float]
    """The stiffness and damping that MuJoCo derives for a foot, summed over its four edges."""
    margin: float = 0.0
    """The gap at which MuJoCo's contact begins, in m. The floor is raised by it."""
    hidden: int = 1
    """How many of the first positions are not observed."""
    max_velocity: float = np.inf
    """Observed velocities are clipped to this."""
    healthy: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    """The range in which an episode goes on, for some of the generalised positions."""
    healthy_reward: float = 1.0
    forward_weight: float = 1.0
    control_cost: float = 1e-3
    noise: float = 5e-3
    """The half width of the uniform noise on the first positions and velocities."""
    normal_velocities: bool = False
    """Whether `noise` is the standard deviation of the velocities instead."""


TASKS = {
    "cartpole": Task(
        "inverted_pendulum",
        dt=0.04,
        substeps=4,
        contact=(2e4, 600),
        hidden=0,
        healthy={1: (-0.2, 0.2)},
        forward_weight=0,
        control_cost=0,
        noise=0.01,
    ),
    "hopper": Task(
        "hopper",
        dt=0.008,
        substeps=2,
        contact=(18_700, 750),
        margin=0.002,
        max_velocity=10,
        healthy={1: (0.7, np.inf), 2: (-0.2, 0.2)},
    ),
    "walker": Task(
        "walker2d_v5",
        dt=0.008,
        substeps=2,
        contact=(44_600, 1780),
        max_velocity=10,
        healthy={1: (0.8, 2), 2: (-1, 1)},
    ),
    "half_cheetah": Task(
        "half_cheetah",
        dt=0.05,
        substeps=5,
        contact=(537_000, 21_500),
        healthy_reward=0,
        control_cost=0.1,
        noise=0.1,
        normal_velocities=True,
    ),
    "ant": Task(
        "ant",
        dt=0.05,
        substeps=5,
        contact=(12_500, 500),
        margin=0.02,
        hidden=2,
        healthy={2: (0.2, 1)},
        control_cost=0.5,
        noise=0.1,
        normal_velocities=True,
    ),
    "humanoid": Task(
        "humanoid",
        dt=0.015,
        substeps=3,
        contact=(210_000, 8400),
        margin=0.002,
        hidden=2,
        healthy={2: (1, 2)},
        healthy_reward=5,
        forward_weight=1.25,
        control_cost=0.1,
        noise=0.01,
    ),
}
