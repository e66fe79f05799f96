"""The seven integrators on an oscillator and on a tumbling body, in float64.

    python experiments/integrators.py [--out out/integrators.png]

It prints the order that it measures for each, and fails if one is not the textbook's.
"""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

import diffphys as dp

ORDERS = {
    "explicit_euler": 1,
    "symplectic_euler": 1,
    "heun": 2,
    "verlet": 2,
    "rk4": 4,
    "adams_bashforth": 2,
    "implicit_euler": 1,
}
MOMENTS, SPIN, AMPLITUDE = np.array([1.0, 2.0, 2.5]), np.array([0.3, 0.9, -0.2]), 0.1
SLOWER = np.array([1, 2, 4, 8, 16])
"""A world that is n times slower takes steps that are n times finer."""
DT, STEPS = 1 / 8, 400


def run(integrator: str) -> dp.Trajectory:
    """Both have a frequency near 1 rad/s in the first world."""
    state, params = dp.build(
        dp.Body("bob", None, mass=1.0, position=(AMPLITUDE, 0, 0)),
        dp.Spring("spring", "world", "bob", rest_length=0.0, stiffness=1.0),
        dp.Body("top", None, mass=1.0, inertia=MOMENTS),
        gravity=(0, 0, 0),
        integrator=integrator,
        dt=DT,
        substeps=1,
    )
    vary = {"spring.stiffness": SLOWER**-2.0, "top.angular_velocity": SPIN / SLOWER[:, None]}
    record = ["bob.position[0]", "bob.velocity[0]", "top.orientation", "top.kinetic_energy"]
    return jax.device_get(dp.rollout_batch(state, params, STEPS, vary=vary, record=record))


def tumbled() -> Rotation:
    """After 1 s, by Euler's equations."""

    def rate(_: float, values: np.ndarray) -> np.ndarray:
        axes, spin = values[:9].reshape(3, 3), values[9:]
        return np.r_[np.cross(axes, spin).ravel(), np.cross(MOMENTS * spin, spin) / MOMENTS]

    end = solve_ivp(rate, (0, 1), np.r_[np.eye(3).ravel(), SPIN], "DOP853", rtol=1e-13, atol=1e-14)
    return Rotation.from_matrix(end.y[:9, -1].reshape(3, 3))


def main(out: Path) -> None:
    figure, ((swing, turn), (swing_energy, turn_energy)) = plt.subplots(
        2, 2, figsize=(10, 7), layout="constrained"
    )
    for name, order in ORDERS.items():
        path = run(name)
        at = (np.arange(len(SLOWER)), (SLOWER / DT).astype(int))
        x, v = path["bob.position[0]"] / AMPLITUDE, path["bob.velocity[0]"] / AMPLITUDE
        turned = Rotation.from_quat(path["top.orientation"][at], scalar_first=True)
        errors = (
            np.hypot(x[at] - np.cos(1), v[at] * SLOWER + np.sin(1)),
            (turned * tumbled().inv()).magnitude(),
        )
        orders = [np.log2(error[-2] / error[-1]) for error in errors]
        print(f"{name:17} order {orders[0]:.2f} on the oscillator, {orders[1]:.2f} tumbling")
        free = 2 if name == "symplectic_euler" else order  # without torque it is Verlet
        assert np.allclose(orders, (order, free), atol=0.1), f"{name} should have order {order}"
        swing.loglog(DT / SLOWER, errors[0], "o-", label=name)
        turn.loglog(DT / SLOWER, errors[1], "o-")
        swing_energy.semilogy(path.time[0], x[0] ** 2 + v[0] ** 2)
        turn_energy.plot(
            path.time[0], path["top.kinetic_energy"][0] / path["top.kinetic_energy"][0, 0]
        )
    swing.set(
        title="Oscillator", xlabel="step (s)", ylabel="error in (x, v) at 1 s, over the amplitude"
    )
    turn.set(title="Tumbling body", xlabel="step (s)", ylabel="error in orientation at 1 s (rad)")
    for axes in (swing_energy, turn_energy):
        axes.set(xlabel=f"time (s), in steps of {DT} s", ylabel="energy, over that at the start")
    figure.legend(loc="outside lower center", ncols=4)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=100)
    print(f"Wrote {out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("out/integrators.png"))
    jax.config.update("jax_enable_x64", True)
    main(parser.parse_args().out)
