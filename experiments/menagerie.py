"""Load robots of MuJoCo Menagerie, and follow MuJoCo's finely stepped run for 1 s.

    python experiments/menagerie.py FILE...

Both engines run without contact and limits, under the same sinusoidal inputs. They start from the
file's first keyframe, unless that leaves a loop open by over 0.1 mm, as Cassie's does. MuJoCo
takes 100 steps for each of ours, and its equalities and its
friction are made nearly hard. A load is timed after one that has filled the cache of kernels.
"""

import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np

import diffphys as dp

STEPS, DT, REFINEMENT, BOUND = 240, 1 / 240, 100, 0.01
AMPLITUDE = 0.05
"""That of the inputs, as a fraction of each one's range."""


def reference(model: mujoco.MjModel) -> tuple[mujoco.MjData, str | None]:
    """MuJoCo's data at the start, and the name of the keyframe that it is."""
    flags = mujoco.mjtDisableBit
    model.opt.disableflags |= int(flags.mjDSBL_CONTACT) | int(flags.mjDSBL_LIMIT)
    model.opt.timestep, model.opt.integrator = DT / REFINEMENT, mujoco.mjtIntegrator.mjINT_IMPLICIT
    model.opt.iterations, model.opt.solver = 100, mujoco.mjtSolver.mjSOL_NEWTON
    model.eq_solref[:] = model.dof_solref[:] = 4 * model.opt.timestep, 1
    model.eq_solimp[:, :2] = model.dof_solimp[:, :2] = 0.9999
    data = mujoco.MjData(model)
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, 0)
        mujoco.mj_forward(model, data)
        if np.all(np.abs(data.efc_pos[: data.ne]) < 1e-4):
            return data, model.key(0).name
    return mujoco.MjData(model), None


def unconstrained(part: Any) -> Any:
    if isinstance(part, dp.Hinge | dp.Slider | dp.Tendon):
        return replace(part, lower=None, upper=None)
    return replace(part, mask=0) if isinstance(part, dp.Body) else part


def largest_difference(file: Path) -> float:
    """That of any hinge or slider, in rad or m, or of the position of a floating base."""
    model = mujoco.MjModel.from_xml_path(str(file))
    (data, keyframe), parts = reference(model), dp.Robot(file).parts()
    parts = [unconstrained(part) for part in parts if not isinstance(part, dp.Pair)]
    state, params = dp.build(parts, keyframe=keyframe, substeps=dp.load(file)[1]._static.substeps)
    space, (low, high) = dp.JointSpace(params), model.actuator_ctrlrange.T
    waves = np.sin(6 * DT * np.arange(STEPS)[:, None] + np.arange(model.nu))
    inputs = data.ctrl + AMPLITUDE * (high - low) * waves
    path = dp.rollout(state, params, controls=space.control(inputs=inputs))

    positions = []
    for row in inputs:
        data.ctrl[:] = row
        mujoco.mj_step(model, data, REFINEMENT)
        positions.append(data.qpos.copy())
    single = model.jnt_qposadr[model.jnt_type > int(mujoco.mjtJoint.mjJNT_BALL)]
    ours = [path[name][1:] for name in space.position_names if path[name].ndim == 1]
    if space.position_names[0].endswith(".position"):
        single, ours = np.r_[0:3, single], [*path[space.position_names[0]][1:].T, *ours]
    return float(np.abs(np.transpose(ours) - np.array(positions)[:, single]).max())


def load_times(file: Path) -> tuple[float, float]:
    dp.load(file)
    jax.clear_caches()
    began = time.perf_counter()
    jax.block_until_ready(dp.load(file))
    between = time.perf_counter()
    mujoco.MjModel.from_xml_path(str(file))
    return between - began, time.perf_counter() - between


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", dp.DiffphysWarning)
    failed = []
    for file in map(Path, sys.argv[1:]):
        (ours, theirs), difference = load_times(file), largest_difference(file)
        print(
            f"{file.name}: {difference:.2g} off; loads in {ours:.2f} s, MuJoCo {theirs:.2f} s",
            flush=True,
        )
        failed += [file.name] * (not difference < BOUND)
    if failed:
        sys.exit(f"These fall short: {', '.join(failed)}")
