"""Recover a car's suspension, tyres and centre of mass from a slalom.

    python experiments/car_slalom.py [--out car_slalom.png]

The data are synthetic: configs/car.toml at a quarter of the substep, sampled at 60 Hz, with noise
on its velocities and wheel travels. The engine's torque is known, which is what fixes the mass.
Errors are over the true value, and that of the centre of mass is over the wheelbase.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import diffphys as dp
from diffphys.view.plots import plot_comparison

SCENE = Path(__file__).parents[1] / "configs" / "car.toml"
NOISE = {"car.velocity": 0.02, "car.angular_velocity": 0.005, "car.wheel_travel": 0.001}
GUESSES = {
    "car.mass": 1.25,
    "car.center_of_mass[0]": 0.4,
    "car.inertia[2]": 0.7,
    "car.suspension_stiffness[0]": 0.7,
    "car.suspension_stiffness[1]": 1.4,
    "car.bump_damping": 1.5,
    "car.lateral_curve[0, 0]": 1.3,
    "car.lateral_curve[1, 0]": 0.8,
    "car.tire_friction": 0.8,
}
"""Over the truth."""
MOST_ERROR = 0.05


def slalom() -> dp.Trajectory:
    state, params = dp.load(SCENE, substeps=16)
    steering = (0.2 * np.sin(2 * np.pi * np.arange(240) / 120)).repeat(4)
    controls = {"car.steering": steering, "car.throttle": np.full(960, 0.5)}
    start = dp.reset(state, params, {"car.velocity[0]": 12.0})
    record = [*NOISE, *controls]
    path = dp.rollout(start, params, controls=controls, record=record, every=4)
    random = np.random.default_rng(0)
    later = np.arange(len(path))[:, None] > 0
    noisy = {
        n: path[n] + later * random.normal(0, size, path[n].shape) for n, size in NOISE.items()
    }
    return dp.Trajectory(path.time, noisy, path.controls)


def main(out: Path) -> bool:
    state, params = dp.load(SCENE)
    data = slalom()
    truth = {name: float(params[name]) for name in GUESSES}
    guess = params.replace({name: truth[name] * GUESSES[name] for name in truth})
    free = {name: (value / 3, 2 * value) for name, value in truth.items()}
    result = dp.fit(state, guess, data, free, iterations=50)
    scales = truth | {"car.center_of_mass[0]": float(np.ptp(params["car.wheels"][:, 0]))}
    errors = {name: (value - truth[name]) / scales[name] for name, value in result.values.items()}
    for name, error in errors.items():
        print(f"{name}: {result.values[name]:.4g}, off by {error:+.1%}")
    out.write_bytes(plot_comparison({"slalom": (data, result.predictions[0])}, list(NOISE), ""))
    return max(map(abs, errors.values())) < MOST_ERROR


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("car_slalom.png"))
    sys.exit(not main(parser.parse_args().out))
