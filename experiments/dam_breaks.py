"""Simulate three measured dam breaks, and compare the front, the wall pressure and the heights.

    python experiments/dam_breaks.py DATA [--out dam_breaks.png]

DATA holds martin_moyce/ (Martin and Moyce 1952), lobovsky/ (Lobovský et al. 2014) and
spheric2_kleefsman/ (Kleefsman et al. 2005).
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import diffphys as dp

G = 9.81
GAUGES = {"H1": 0.496, "H2": 0.992, "H3": 1.488, "H4": 2.638}


def table(path: Path) -> np.ndarray:
    return np.loadtxt(path, delimiter=",", skiprows=1).T


def channel(length: float) -> list[dp.Plane]:
    far = dp.Plane("far", normal=(-1, 0, 0), offset=-length)
    return [dp.Plane("floor"), dp.Plane("near", normal=(1, 0, 0)), far]


def column(length: float, height: float, layers: int) -> dp.Fluid:
    place = {"size": (length, 0.1, height), "position": (length / 2, 0, height / 2)}
    return dp.Fluid("water", **place, spacing=height / layers, planar=True)


def front(folder: Path, name: str, width: float, axes: Axes) -> bool:
    """The front's speed is the slope of a line through the measured times after T = 1.5."""
    time, distance = table(folder / "martin_moyce" / f"front_a{name}in.csv")
    unit = np.sqrt(width / (2 * G))
    state, params = dp.build(channel(20 * width), column(width, 2 * width, 50))
    path = dp.rollout(state, params, int(time[-1] * unit / params.dt) + 1, record="water.positions")
    tip = np.sort(path["water.positions"][..., 0], axis=1)[:, -3] / width + 0.02
    model, later = np.interp(time, path.time / unit, tip), time > 1.5
    ours, theirs = (np.polyfit(time[later], own[later], 1)[0] for own in (model, distance))
    print(f"Martin and Moyce, a = {name} in: the front's speed is {ours / theirs - 1:+.1%} off")
    axes.plot(time, distance, "o", color="0.5")
    axes.plot(path.time / unit, tip)
    axes.set(title="Front, in widths", xlabel="t sqrt(2 g / a)")
    return abs(ours / theirs - 1) < 0.1


def wall_pressure(folder: Path, axes: Axes) -> bool:
    """The gauge is 15 mm above the floor. Its reading is averaged over 0.25 in T."""
    time, low, median, high = table(folder / "lobovsky" / "pressure_15mm_band.csv")
    gauge, unit = dp.Site("gauge", "world", position=(1.61, 0, 0.015)), np.sqrt(0.3 / G)
    state, params = dp.build(channel(1.61), column(0.6, 0.3, 120), gauge)
    path = dp.rollout(state, params, int(7 * unit / params.dt), record="gauge.fluid_pressure")
    ours, times = np.asarray(path["gauge.fluid_pressure"]) / (1000 * G * 0.3), path.time / unit
    smooth = np.convolve(ours, np.ones(11) / 11, "same")
    after = (times > 3) & (times < min(time[-1], 6.8))
    lower, upper = (np.interp(times, time, own) for own in (low, high))
    outside = np.maximum(lower - smooth, smooth - upper)[after]
    print(
        f"Lobovský: from T = 3 on, the pressure is in the band {np.mean(outside <= 0):.0%} of the "
        f"time, and at most {outside.max():.2f} rho g H outside"
    )
    axes.fill_between(time, low, high, color="0.8")
    axes.plot(time, median, color="0.5")
    axes.plot(times, ours, linewidth=0.5)
    axes.plot(times, smooth, color="C0")
    axes.set(title="Wall pressure, in rho g H", xlabel="t sqrt(g / H)", xlim=(2, 7))
    return outside.max() <= 0


def heights(folder: Path, axes: list[Axes], spacing: float) -> bool:
    time, *measured = table(folder / "spheric2_kleefsman" / "heights.csv")
    state, params = dp.build(
        channel(3.22),
        [dp.Plane(f"side {side}", normal=(0, side, 0), offset=-0.5) for side in (-1, 1)],
        dp.Body("box", dp.Box((0.161, 0.403, 0.161)), position=(0.744, 0, 0.0805), motion="static"),
        dp.Fluid("water", size=(1.228, 1, 0.55), position=(2.606, 0, 0.275), spacing=spacing),
        [dp.Site(name, "world", position=(x, 0, 0)) for name, x in GAUGES.items()],
    )
    names = [f"{name}.fluid_height" for name in GAUGES]
    path = dp.rollout(state, params, int(time[-1] / params.dt) + 4, record=names, every=4)
    errors = []
    for name, data, own in zip(names, measured, axes, strict=True):
        errors.append(np.sqrt(np.mean((np.interp(time, path.time, path[name]) - data) ** 2)))
        own.plot(time, data, color="0.5")
        own.plot(path.time, path[name])
        own.set(title=f"Height at {name[:2]}, in m", xlabel="s")
    print(f"Kleefsman: the heights are {np.round(100 * np.array(errors), 1)} cm off, as RMS")
    return max(errors) < 0.05


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("dam_breaks.png"))
    parser.add_argument("--spacing", type=float, default=0.025, help="of the third, in m")
    arguments = parser.parse_args()
    figure = Figure(figsize=(12, 7), layout="constrained")
    figure.suptitle("Grey: measured. Colour: simulated")
    panels = list(figure.subplots(2, 3).flat)
    passed = [
        front(arguments.data, "1.125", 0.028575, panels[0]),
        front(arguments.data, "2.25", 0.05715, panels[0]),
        wall_pressure(arguments.data, panels[1]),
        heights(arguments.data, panels[2:], arguments.spacing),
    ]
    figure.savefig(arguments.out, dpi=80)
    sys.exit(not all(passed))
