"""Score a scene on real cube tosses, by the metric of Acosta, Yang and Posa (arXiv 2110.00541).

    diffphys fit configs/cube_toss.toml DATA/tosses/*.csv --out out/cube
    python experiments/cube_toss.py DATA out/cube/scene.toml

DATA holds index.csv and tosses/. Without a scene, four fits each leave out a quarter of the
throws, and are scored on it. Each toss starts just before its first impact, with the velocities in
index.csv, and runs open loop to its end.
"""

import argparse
import csv
import sys
import tomllib
from itertools import compress
from pathlib import Path

import numpy as np

import diffphys as dp

POSES = ["cube.position", "cube.orientation"]
CONFIGS = Path(__file__).parents[1] / "configs"
EDGE, RATE, STEPS_PER_SAMPLE, FOLDS = 0.1048, 148, 10, 4
MOST_POSITION_ERROR, MOST_ROTATION_ERROR = 13.5, 16.5
"""Drake's, as published."""


def index(folder: Path) -> dict[Path, dict[str, str]]:
    with (folder / "index.csv").open() as file:
        rows = csv.DictReader(file)
        return {folder / "tosses" / f"toss_{int(row['toss']):03d}.csv": row for row in rows}


def folds(folder: Path) -> np.ndarray:
    """Some tosses repeat a throw, and all of those are in one fold."""
    return np.array([int(row["same_throw_as"]) % FOLDS for row in index(folder).values()])


def read_tosses(folder: Path) -> list[dp.Trajectory]:
    """Each toss from the row at which the metric starts it, with the metric's first velocities."""
    tosses = []
    for path, row in index(folder).items():
        toss = dp.read_trajectory(path, body="cube", body_frame=["cube.angular_velocity"])
        toss = toss[int(row["acosta_start_row"]) :]
        velocity, spin = ([float(row[f"acosta_{v}{axis}"]) for axis in "xyz"] for v in "vw")
        toss["cube.velocity"][0] = velocity
        toss["cube.angular_velocity"][0] = dp.rotations.rotate(toss["cube.orientation"][0], spin)
        tosses.append(toss)
    return tosses


def score(tosses: list[dp.Trajectory], state: dp.State, params: dp.Params) -> np.ndarray:
    """For each toss, the mean position error in % of the edge and rotation error in degrees."""
    vary = {name: np.array([toss[name][0] for toss in tosses]) for name in tosses[0].channels}
    paths = dp.rollout_batch(state, params, max(map(len, tosses)) - 1, vary=vary, record=POSES)

    def measured(name: str) -> np.ndarray:
        rows = np.full(paths[name].shape, np.nan)
        for row, toss in zip(rows, tosses, strict=True):
            row[: len(toss)] = toss[name]
        return rows

    distance = np.linalg.norm(paths["cube.position"] - measured("cube.position"), axis=-1)
    angle = dp.rotations.angle_between(paths["cube.orientation"], measured("cube.orientation"))
    angle = np.where(np.isnan(distance), np.nan, angle)
    return np.array([100 * np.nanmean(distance, 1) / EDGE, np.degrees(np.nanmean(angle, 1))])


def cross_validated(tosses: list[dp.Trajectory], fold_of: np.ndarray, scene: Path) -> np.ndarray:
    """The errors of each toss, from the fit that did not see it. Each fold has another seed."""
    state, params = dp.load(scene)
    table = tomllib.loads(scene.read_text())["fit"]["free"]
    free = {n: dp.Free(**own) if isinstance(own, dict) else own for n, own in table.items()}
    errors = np.zeros((2, len(tosses)))
    for fold in range(FOLDS):
        unseen = fold_of == fold
        training = [*compress(tosses, ~unseen)]
        result = dp.fit(state, params, training, free, observe=POSES, seed=fold, progress=False)
        own = score(tosses, state, result.params)
        errors[:, unseen] = own[:, unseen]
        print(f"Seed {fold}: {result.values}")
        print(
            f"{errors[:, unseen].mean(1).round(1)} unseen, {own.mean(1).round(1)} on all",
            flush=True,
        )
    return errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder with index.csv and tosses/")
    parser.add_argument("scene", type=Path, nargs="?", help="a fitted scene")
    parser.add_argument("--measured", action="store_true", help="fit only the contact")
    arguments = parser.parse_args()
    if not (arguments.data / "index.csv").exists():
        parser.error(f"{arguments.data} has no index.csv")
    tosses = read_tosses(arguments.data)
    if arguments.scene:
        scene = dp.load(arguments.scene, dt=1 / RATE, substeps=STEPS_PER_SAMPLE)
        position, rotation = score(tosses, *scene)
    else:
        name = "cube_toss_measured.toml" if arguments.measured else "cube_toss.toml"
        position, rotation = cross_validated(tosses, folds(arguments.data), CONFIGS / name)
    print(
        f"all, {len(position)} tosses: position {position.mean():.1f} +- {position.std():.1f} % of "
        f"the edge, rotation {rotation.mean():.1f} +- {rotation.std():.1f} degrees"
    )
    if position.mean() > MOST_POSITION_ERROR or rotation.mean() > MOST_ROTATION_ERROR:
        sys.exit(f"Above the limits of {MOST_POSITION_ERROR} % and {MOST_ROTATION_ERROR} degrees.")
