"""Fit the small car to a real one's logs, and predict a run that was left out.

    python experiments/dart_car.py DATA [--out dart_car.png]

DATA holds the Vicon logs of DART (Lyons et al., TU Delft, ieeexplore.ieee.org/document/10588526).
Each piece is 1 s from every 100th row at over 0.5 m/s. It runs open loop from its logged pose and
velocities, with the steering and the motor as the commands before it have left them.

The commands were logged ten times a second, and are interpolated linearly between those messages.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import diffphys as dp

SCENE = Path(__file__).parents[1] / "configs" / "small_car.toml"
TRAINING, TEST = ("free_slow", "free_aggressive", "steer_ramps", "circle_left"), "free_medium"
ROWS, MOST_ERROR = 100, 0.12
CONTROLS = {"car.throttle": "throttle", "car.steering": "steering"}
FREE = {
    "car.steering_map": (-0.6, 0.6),
    "car.steering_lag": (0.0, 0.3),
    "car.lateral_friction": (0.4, 1.6),
    "car.lateral_curve[0, 0]": (3, 20),
    "car.lateral_curve[1, 0]": (3, 30),
    "car.tire_friction": (0.3, 2),
    "car.differential_preload": (0, 0.2),
    "car.inertia[2]": (0.002, 0.03),
    "car.center_of_mass[2]": (-0.035, 0.01),
    "car.rolling_resistance": (0, 0.2),
    "car.engine_torque": (-0.5, 1.2),
    "car.engine_braking": (0, 0.3),
    "car.throttle_deadzone": (0.05, 0.25),
    "car.throttle_lag": (0.0, 0.3),
}


def pieces(path: Path, params: dp.Params) -> list[dp.Trajectory]:
    run = dp.read_trajectory(path, body="car", controls=CONTROLS, body_frame=["car.velocity"])
    table = np.genfromtxt(path, delimiter=",", names=True)
    messages = np.diff(table["t_onboard"], prepend=-1) > 0
    for field in ("throttle", "steering"):
        run.controls[f"car.{field}"] = np.interp(
            run.time, run.time[messages], table[field][messages]
        )
        lagged = [0.0]
        keep = np.exp(-np.diff(run.time) / (float(params[f"car.{field}_lag"]) + 1e-6))
        for command, kept in zip(run[f"car.{field}"], keep, strict=False):
            lagged.append(command + (lagged[-1] - command) * kept)
        run.channels[f"car.lagged_{field}"] = np.array(lagged)
    speed = table["vx"]
    return [run[i : i + ROWS + 1] for i in range(0, len(run) - ROWS, ROWS) if speed[i] > 0.5]


def predicted(state: dp.State, params: dp.Params, piece: dp.Trajectory) -> np.ndarray:
    """The position in the plane, from nothing of the piece but its first row and its commands."""
    start = {
        name: np.where(np.isnan(rows[0]), state[name], rows[0])
        for name, rows in piece.channels.items()
    }
    return np.asarray(dp.predict(dp.reset(state, params, start), params, piece)["car.position"])[
        :, :2
    ]


def score(state: dp.State, params: dp.Params, path: Path, figure: Figure | None = None) -> float:
    each = pieces(path, params)
    paths = [(piece["car.position"][:, :2], predicted(state, params, piece)) for piece in each]
    errors = [np.linalg.norm(data[-1] - model[-1]) for data, model in paths]
    print(
        f"{path.stem}: {100 * np.mean(errors):.1f} cm at 1 s, over {len(errors)} pieces", flush=True
    )
    for axes, (data, model) in zip(
        figure.subplots(3, 5).flat if figure else (), paths[::5], strict=False
    ):
        axes.plot(*data.T, ".", color="0.6", markersize=3)
        axes.plot(*model.T, markevery=[0], marker="o")
        axes.set_aspect("equal", "datalim")
    return float(np.mean(errors))


def main(folder: Path, out: Path) -> bool:
    state, params = dp.load(SCENE)
    score(state, params, folder / f"{TEST}.csv")
    training = [piece for name in TRAINING for piece in pieces(folder / f"{name}.csv", params)]
    result = dp.fit(state, params, training, FREE, observe=["car.position"], starts=1)
    print(*(f"{name} = {np.round(value, 4)}" for name, value in result.values.items()), sep="\n")
    for name in TRAINING:
        score(state, result.params, folder / f"{name}.csv")
    figure = Figure(figsize=(13, 7), layout="constrained")
    figure.suptitle(f"{TEST}, which was not fitted, in m. Dots: data, lines: model")
    error = score(state, result.params, folder / f"{TEST}.csv", figure)
    figure.savefig(out)
    return error <= MOST_ERROR


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("dart_car.png"))
    arguments = parser.parse_args()
    dp.use_all_cores()
    sys.exit(not main(arguments.data, arguments.out))
