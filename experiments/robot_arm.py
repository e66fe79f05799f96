"""Fit the link masses and joint friction of configs/arm.urdf to a run that MuJoCo makes.

    pip install ".[benchmark]"
    python experiments/robot_arm.py

The arm swings for 4 s under known torques, and its angles are measured with 1 mrad of noise.
"""

import sys
from pathlib import Path

import mujoco
import numpy as np

import diffphys as dp

ARM = Path(__file__).parents[1] / "configs" / "arm.urdf"
JOINTS, LINKS = ("shoulder", "elbow", "wrist"), ("upper_arm", "forearm", "hand")
FRICTION, RATE = np.array([0.3, 0.15, 0.05]), 120


def recorded() -> tuple[dp.Trajectory, dict[str, float]]:
    """And the true values."""
    model = mujoco.MjModel.from_xml_path(str(ARM))
    model.opt.timestep = 1 / (40 * RATE)
    model.dof_frictionloss[:] = FRICTION
    model.dof_solimp[:, :2], model.dof_solref[:, 0] = 0.9999, 1e-3  # so that its friction is dry
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    data = mujoco.MjData(model)
    time = np.arange(4 * RATE) / RATE
    angles = []
    data.qpos[:] = 2.5, 0.5, 0.0
    torques = np.sin(np.outer(time, (5, 7, 11))) * (4.0, 1.5, 0.25)
    for torque in torques:
        angles.append(data.qpos.copy())
        data.qfrc_applied[:] = torque
        mujoco.mj_step(model, data, 40)
    noisy = np.random.default_rng(0).normal(angles, 1e-3)
    channels = {f"{joint}.angle": rows for joint, rows in zip(JOINTS, noisy.T, strict=True)}
    controls = {f"{joint}.torque": rows for joint, rows in zip(JOINTS, torques.T, strict=True)}
    truth = {f"{link}.mass": model.body(link).mass[0] for link in LINKS}
    truth |= {f"{joint}.friction": value for joint, value in zip(JOINTS, FRICTION, strict=True)}
    return dp.Trajectory(time, channels, controls), truth


if __name__ == "__main__":
    dp.use_all_cores()
    data, truth = recorded()
    state, params = dp.load(ARM)
    free = {name: (0.1, 5.0) if name.endswith("mass") else (0.0, 1.0) for name in truth}
    guess = params.replace({f"{link}.mass": 1.0 for link in LINKS})
    result = dp.fit(state, guess, data, free, window=0.5, starts=64)
    worst = max(abs(result.values[name] / value - 1) for name, value in truth.items())
    print(f"{result}\n\nThe worst value is {worst:.1%} from the truth.")
    if worst > 0.05:
        sys.exit("That falls short.")
