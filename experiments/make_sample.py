"""Make the sample recording of the README, from a closed form and noise. No engine is involved."""

from pathlib import Path

import numpy as np

GRAVITY, RADIUS, RESTITUTION = 9.81, 0.1, 0.8
START_HEIGHT, START_VELOCITY, NOISE = 1.0, 0.5, 0.001
PATH = Path(__file__).parents[1] / "configs" / "samples" / "ball_synthetic.csv"


def height(time: float) -> float:
    gap, velocity = START_HEIGHT - RADIUS, START_VELOCITY
    while True:
        landing_speed = np.sqrt(velocity**2 + 2 * GRAVITY * gap)
        flight = (velocity + landing_speed) / GRAVITY
        if time < flight:
            return RADIUS + gap + velocity * time - GRAVITY * time**2 / 2
        time = time - flight
        gap = 0.0
        velocity = RESTITUTION * landing_speed


if __name__ == "__main__":
    times = np.arange(0, 2.5, 0.01)
    heights = np.random.default_rng(0).normal([height(time) for time in times], NOISE)
    label = (
        f"# Synthetic: a closed-form bounce at restitution {RESTITUTION} plus {NOISE} m of noise."
        " Made by experiments/make_sample.py.\nt,z"
    )
    np.savetxt(PATH, np.c_[times, heights], "%.2f,%.5f", header=label, comments="")
