"""Fit a real Stäubli TX40 to its logged angles and motor torques, by inverse dynamics.

    python experiments/tx40.py DATA --out DIR [--test LOG]

DATA holds fit.csv and tx40.urdf, from the FIGAROH toolbox. DIR/scene.toml is the arm fitted to the
whole log. Without a second log to test on, each fifth of the first is predicted from the rest.
"""

import argparse
import shutil
import sys
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
import tomlkit
from scipy.signal import butter, filtfilt

import diffphys as dp

NUMBERS, RATE, FOLDS, MOST_ERROR = range(1, 7), 1000, 5, 7.0
ROTORS = {"armature": 0.05, "damping": 3.0, "damping_exponent": 0.7, "friction": 2.0}
FREE = {f"link_{n}.inertial": (0.25, 4) for n in NUMBERS} | {
    f"{part}.{field}": bounds
    for part in [*(f"joint_{n}" for n in NUMBERS), "motor_6"]
    for field, bounds in zip(ROTORS, [(0, 1), (0, 30), (0.2, 1.5), (0, 15)], strict=True)
}
for field in ("armature", "damping", "damping_exponent"):  # those of motor 6 are the tendon's
    del FREE[f"joint_6.{field}"]


def scene(values: dict) -> str:
    """The URDF with rotors and friction. Motor 6 turns with joints 5 and 6, and so is a tendon."""
    overrides = {f"joint_{n}.{field}": v for n in NUMBERS for field, v in ROTORS.items()}
    overrides |= {
        "joint_6.armature": 0.0,
        "joint_6.damping": 0.0,
        "link_6.inertia": (2e-4 * np.eye(3)).tolist(),
    }
    return tomlkit.dumps(
        {
            "format": 1,
            "robot": [{"file": "tx40.urdf", "overrides": overrides}],
            "tendon": [{"name": "motor_6", "path": {"joint_5": 1.0, "joint_6": 1.0}, **ROTORS}],
            "values": values,
        }
    )


def read_log(path: Path) -> dp.Trajectory:
    table = np.genfromtxt(path, delimiter=",", names=True)
    angles = {f"joint_{n}.angle": table[f"q{n}"] for n in NUMBERS}
    return dp.Trajectory(
        table["time"], angles, {f"joint_{n}.torque": table[f"tau{n}"] for n in NUMBERS}
    )


def torques(state: dp.State, params: dp.Params, log: dp.Trajectory) -> np.ndarray:
    """The model's and the logged ones, filtered as for the least-squares baseline of the data."""

    def low_pass(rows: np.ndarray, cutoff: float) -> np.ndarray:
        return filtfilt(*butter(4, cutoff, fs=RATE), rows, axis=0)

    space = dp.JointSpace(params)
    angles = low_pass(np.stack([log[name] for name in space.position_names], 1), 50)
    rates = np.gradient(angles, 1 / RATE, axis=0)
    states = space.set(dp.batch(state, params, {"time": log.time})[0], angles, rates)
    model = space.inverse_dynamics(states, params, np.gradient(rates, 1 / RATE, axis=0))
    logged = np.stack([log[name] for name in space.effort_names], 1)
    return np.stack([low_pass(np.asarray(model), 20), low_pass(logged, 20)])


def error(both: np.ndarray) -> float:
    return 100 * np.linalg.norm(both[0] - both[1]) / np.linalg.norm(both[1])


def fitted(state: dp.State, params: dp.Params, logs: list[dp.Trajectory]) -> dp.FitResult:
    with warnings.catch_warnings(action="ignore", category=dp.DiffphysWarning):
        return dp.fit(state, params, logs, FREE, method="inverse_dynamics", progress=False)


def cross_validated(state: dp.State, params: dp.Params, log: dp.Trajectory) -> np.ndarray:
    ends, pieces = np.linspace(0, len(log), FOLDS + 1).astype(int), []
    for first, last in pairwise(ends):
        others = [log[a:b] for a, b in [(0, first), (last, len(log))] if b > a]
        pieces.append(torques(state, fitted(state, params, others).params, log)[:, first:last])
    return np.concatenate(pieces, 1)


def main(folder: Path, out: Path, test: Path | None) -> float:
    out.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(folder / "tx40.urdf", out / "tx40.urdf")
    (out / "scene.toml").write_text(scene({}))
    (state, params), log = dp.load(out / "scene.toml"), read_log(folder / "fit.csv")
    result = fitted(state, params, [log])
    (out / "scene.toml").write_text(scene(result.values))
    print(result, *result.warnings, sep="\n\n")
    saved = dp.load(out / "scene.toml")
    print(f"\nTorque error on the fitted log: {error(torques(*saved, log)):.2f}%", flush=True)
    unseen = error(torques(*saved, read_log(test)) if test else cross_validated(state, params, log))
    print(f"On rows that the fit did not see: {unseen:.2f}%")
    return unseen


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder with fit.csv and tx40.urdf")
    parser.add_argument("--out", type=Path, required=True, help="the folder for scene.toml")
    parser.add_argument("--test", type=Path, help="another log, with the same columns")
    arguments = parser.parse_args()
    if not (arguments.data / "fit.csv").exists():
        parser.error(f"{arguments.data} has no fit.csv")
    if main(arguments.data, arguments.out, arguments.test) > MOST_ERROR:
        sys.exit(f"Above the limit of {MOST_ERROR}%.")
