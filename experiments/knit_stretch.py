"""Fit the stretch law of cloth to six real knits, by pulling a simulated swatch.

    python experiments/knit_stretch.py DATA [--out out/knit_stretch.png]

DATA holds the cotton_*.csv of Singal et al., "Programming mechanics in knitted materials, stitch by
stitch", Nat. Commun. 15, 2622 (2024). Their pulls are quasi-static, so the swatch is pulled evenly
through the same gaps in one second, and compared at equal gaps.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import diffphys as dp

WIDTHS = {
    "stockinette_x": 0.0645,
    "garter_x": 0.0578,
    "seed_x": 0.0771,
    "stockinette_y": 0.0975,
    "garter_y": 0.1155,
    "seed_y": 0.1459,
}
FREE = {
    "swatch.stiffness": dp.Free(10, 1000, log=True),
    "swatch.stiffening": dp.Free(1, 50, log=True),
    "swatch.stiffening_strain": dp.Free(0, 0.9),
}
FORCE, MOST_ERROR = "clamp.cloth_force[1]", 0.1


def swatch(width: float, gap: float, speed: float) -> tuple[dp.State, dp.Params]:
    """Its mass was not measured, and at this speed does not matter."""
    grid = {"size": (width, gap), "resolution": (3, 3), "mass_per_area": 0.5}
    ends = {"pins": [2, 5, 8], "attach": {"clamp": [0, 3, 6]}}
    return dp.build(
        dp.Body("clamp", None, mass=1.0, motion="kinematic", velocity=(0, -speed, 0)),
        dp.Cloth("swatch", **grid, **ends, stiffening=5.0, damping=0.01, shear_stiffness=0.0),
        gravity=(0, 0, 0),
        cloth_substeps=160,
    )


def fitted(rows: np.ndarray, width: float) -> tuple[dict[str, float], np.ndarray]:
    """The law, and its force at the gap of each row."""
    pulled = np.maximum(rows["clamp_gap"] - rows["clamp_gap"][0], 0)
    times, group = np.unique(pulled / pulled.max(), return_inverse=True)
    means = np.bincount(group, rows["force"]) / np.bincount(group)
    scene = swatch(width, rows["clamp_gap"][0], pulled.max())
    data = dp.Trajectory(times, {FORCE: means})
    result = dp.fit(*scene, data, FREE, starts=64, iterations=20, progress=False)
    return result.values, result.predictions[0][FORCE][group]


def main(folder: Path, out: Path) -> bool:
    figure = Figure(figsize=(11, 6), layout="constrained")
    errors = []
    for axes, (name, width) in zip(figure.subplots(2, 3).flat, WIDTHS.items(), strict=True):
        rows = np.genfromtxt(folder / f"cotton_{name}.csv", delimiter=",", names=True)
        law, force = fitted(rows, width)
        errors.append(np.sqrt(np.mean((force - rows["force"]) ** 2)) / rows["force"].max())
        values = ", ".join(f"{key.partition('.')[2]} {value:.3g}" for key, value in law.items())
        print(f"{name}: force RMS {errors[-1]:.1%} of the peak; {values}", flush=True)
        strain = rows["clamp_gap"] / rows["clamp_gap"][0] - 1
        axes.plot(strain, rows["force"], ".", markersize=2, color="0.6")
        axes.plot(np.sort(strain), force[strain.argsort()])
        axes.set(title=f"{name}: {errors[-1]:.1%}", xlabel="strain", ylabel="force (N)")
    figure.savefig(out)
    return max(errors) < MOST_ERROR


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("out/knit_stretch.png"))
    arguments = parser.parse_args()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    sys.exit(not main(arguments.data, arguments.out))
