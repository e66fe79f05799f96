"""Score a scene on real cube tosses, by the metric of Acosta, Yang and Posa (arXiv 2110.00541).

    diffphys fit configs/cube_toss.toml DATA/tosses/*.csv --out out/cube
    python experiments/cube_toss.py DATA out/cube/scene.toml

DATA holds index.csv and tosses/. Without a scene, the fit is run first, with a quarter of the
throws held out. Each toss starts just before its first impact, with the velocities in index.csv,
and runs open loop to its end.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import diffphys as dp

EDGE, RATE, STEPS_PER_SAMPLE = 0.1048, 148, 10
MOST_POSITION_ERROR, MOST_ROTATION_ERROR = 15.0, 16.4
"""Bullet's, on the same tosses."""


def index(folder: Path) -> dict[Path, dict[str, str]]:
    with (folder / "index.csv").open() as file:
        rows = csv.DictReader(file)
        return {folder / "tosses" / f"toss_{int(row['toss']):03d}.csv": row for row in rows}


def held_out(folder: Path) -> np.ndarray:
    """Some tosses repeat a throw, and all of those stay on one side."""
    return np.array([int(row["same_throw_as"]) % 4 == 0 for row in index(folder).values()])


def score(folder: Path, scene: Path) -> tuple[np.ndarray, np.ndarray]:
    """For each toss, the mean position error in % of the edge and rotation error in degrees."""
    tosses, velocities, spins = [], [], []
    for path, row in index(folder).items():
        toss = dp.read_trajectory(path, body="cube", body_frame=["cube.angular_velocity"])
        tosses.append(toss[int(row["acosta_start_row"]) :])
        velocities.append([float(row[f"acosta_v{axis}"]) for axis in "xyz"])
        spins.append([float(row[f"acosta_w{axis}"]) for axis in "xyz"])

    poses = ["cube.position", "cube.orientation"]
    vary = {name: np.array([toss[name][0] for toss in tosses]) for name in poses}
    vary["cube.velocity"] = np.array(velocities)
    vary["cube.angular_velocity"] = dp.rotations.rotate(vary["cube.orientation"], spins)
    state, params = dp.load(scene, dt=1 / RATE, substeps=STEPS_PER_SAMPLE)
    paths = dp.rollout_batch(state, params, max(map(len, tosses)) - 1, vary=vary, record=poses)

    def measured(name: str) -> np.ndarray:
        rows = np.full(paths[name].shape, np.nan)
        for row, toss in zip(rows, tosses, strict=True):
            row[: len(toss)] = toss[name]
        return rows

    distance = np.linalg.norm(paths["cube.position"] - measured("cube.position"), axis=-1)
    angle = dp.rotations.angle_between(paths["cube.orientation"], measured("cube.orientation"))
    angle = np.where(np.isnan(distance), np.nan, angle)
    return 100 * np.nanmean(distance, 1) / EDGE, np.degrees(np.nanmean(angle, 1))


def fitted_scene(folder: Path, out: Path) -> Path:
    scene = Path(__file__).parents[1] / "configs" / "cube_toss.toml"
    tosses = [*index(folder)]
    tests = [f"--held-out={path}" for path in np.compress(held_out(folder), tosses)]
    command = ["-m", "diffphys", "fit", scene, *tosses, *tests, "--out", out]
    subprocess.run([sys.executable, *command], check=True)
    return out / "scene.toml"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder with index.csv and tosses/")
    parser.add_argument("scene", type=Path, nargs="?", help="a fitted scene")
    arguments = parser.parse_args()
    if not (arguments.data / "index.csv").exists():
        parser.error(f"{arguments.data} has no index.csv")
    dp.use_all_cores()
    with tempfile.TemporaryDirectory() as scratch:
        position, rotation = score(
            arguments.data, arguments.scene or fitted_scene(arguments.data, Path(scratch))
        )
    apart = held_out(arguments.data)
    groups = {"all": apart | True} | (
        {} if arguments.scene else {"fitted": ~apart, "held out": apart}
    )
    for name, rows in groups.items():
        print(
            f"{name}, {rows.sum()} tosses: position {position[rows].mean():.1f} +- "
            f"{position[rows].std():.1f} % of the edge, rotation {rotation[rows].mean():.1f} +- "
            f"{rotation[rows].std():.1f} degrees"
        )
    if position.mean() > MOST_POSITION_ERROR or rotation.mean() > MOST_ROTATION_ERROR:
        sys.exit(f"Above the limits of {MOST_POSITION_ERROR} % and {MOST_ROTATION_ERROR} degrees.")
