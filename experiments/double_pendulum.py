"""Fit a real double pendulum from guesses 30% off, and score it as its authors' values score.

    python experiments/double_pendulum.py DATA [--seed N]

DATA holds double.csv, from Kaheman et al., "The Experimental Multi-Arm Pendulum on a Cart" (arXiv
2205.06231). It is cut into their pieces of 2,667 rows, and each runs open loop from its first row.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import diffphys as dp

ROWS, TRAINING_PIECES = 2667, 26
ANGLES = ["shoulder.angle", "elbow.angle"]
MOST_ERROR = {"training": (0.0096, 0.0126), "validation": (0.0059, 0.0084)}
LOSSES = {"damping": (0, 1e-3), "damping_exponent": (0.5, 2.5), "friction": (0, 2e-3)}
"""The bounds of each bearing's losses. The authors have linear damping alone."""
AUTHORS = {
    "upper.mass": 0.0938440,
    "lower.mass": 0.1375960,
    "upper.center_of_mass[2]": -0.1085652,
    "lower.center_of_mass[2]": -0.1167790,
    "elbow.anchor_a[2]": -0.1727192,
    "upper.inertia": 4.375294e-4,
    "lower.inertia": 1.268829e-3,
    "shoulder.damping": 2.371428e-4,
    "elbow.damping": 1.0e-5,
}


def pendulum() -> tuple[dp.State, dp.Params]:
    """It hangs at angles of zero. Each arm's origin is its hinge."""
    arm = {"mass": 0.1, "inertia": 1e-3, "center_of_mass": (0, 0, -0.1)}
    bearing = {"damping": 0.0, "damping_exponent": 1.0, "friction": 0.0}
    return dp.build(
        dp.Body("upper", None, **arm),
        dp.Body("lower", None, position=(0, 0, -0.2), **arm),
        dp.Hinge("shoulder", "world", "upper", axis=(0, 1, 0), **bearing),
        dp.Hinge("elbow", "upper", "lower", axis=(0, 1, 0), **bearing),
        gravity=(0, 0, -9.80858),  # the authors' value
    )


def read_pieces(folder: Path) -> list[dp.Trajectory]:
    """The file's angles are both from upright, and the hinges' are each from the arm before."""
    time, first, second, u, v = np.loadtxt(folder / "double.csv", delimiter=",", skiprows=1).T
    channels = dict(zip(ANGLES, (first - np.pi, second - first), strict=True))
    whole = dp.Trajectory(time, channels | {"shoulder.angle_rate": u, "elbow.angle_rate": v - u})
    return [whole[row : row + ROWS] for row in range(0, len(whole) - 1, ROWS)]


def errors(state: dp.State, params: dp.Params, pieces: list[dp.Trajectory]) -> np.ndarray:
    """The root mean square error of each arm's absolute angle."""
    misses = []
    for piece in pieces:
        start = dp.reset(state, params, {name: piece[name][0] for name in piece})
        model = dp.predict(start, params, piece)
        misses.append(np.cumsum([model[name] - piece[name] for name in ANGLES], axis=0))
    return np.sqrt(np.mean(np.hstack(misses) ** 2, axis=1))


def main(folder: Path, seed: int) -> bool:
    state, params = pendulum()
    pieces = read_pieces(folder)
    parts = {"training": pieces[:TRAINING_PIECES], "validation": pieces[TRAINING_PIECES:]}
    factors = np.random.default_rng(seed).choice([0.7, 1.3], len(AUTHORS))
    guess = dict(zip(AUTHORS, factors * list(AUTHORS.values()), strict=True))
    free = {name: tuple(sorted((value / 2, value * 2))) for name, value in guess.items()}
    free |= {
        f"{joint}.{field}": bounds
        for joint in ("shoulder", "elbow")
        for field, bounds in LOSSES.items()
    }
    result = dp.fit(
        state,
        params.replace(guess),
        parts["training"],
        free,
        observe=ANGLES,
        starts=64,
        iterations=20,
        seed=seed,
    )

    print(result)
    passed = True
    for title, part in parts.items():
        ours, theirs = (errors(state, p, part) for p in (result.params, params.replace(AUTHORS)))
        print(f"{title}: {ours.round(4)} rad; with the authors' values {theirs.round(4)}")
        passed &= bool((ours <= MOST_ERROR[title]).all())
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder with double.csv")
    parser.add_argument("--seed", type=int, default=0, help="of which way each guess is off")
    arguments = parser.parse_args()
    if not (arguments.data / "double.csv").exists():
        parser.error(f"{arguments.data} has no double.csv")
    dp.use_all_cores()
    if not main(arguments.data, arguments.seed):
        sys.exit(f"Above the limits of {MOST_ERROR}.")
