"""The threaded rollout. A variant is an integrator."""

import os

import mujoco
import mujoco.rollout
import numpy as np
from scenes import STEPS, Scene

from engines import Run

WHOLE = mujoco.mjtState.mjSTATE_FULLPHYSICS


def prepare(name: str, scene: Scene, variant: str, worlds: int, gradient: bool) -> Run:
    model = mujoco.MjModel.from_xml_string(scene.xml)
    model.opt.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{variant.upper()}")
    datas = [mujoco.MjData(model) for _ in range(min(len(os.sched_getaffinity(0)), worlds))]
    starts = np.empty((worlds, mujoco.mj_stateSize(model, WHOLE)))
    for start, speeds in zip(starts, scene.starts(worlds), strict=True):
        datas[0].qvel[:6] = speeds
        mujoco.mj_getState(model, datas[0], start, WHOLE)
    pool = mujoco.rollout.Rollout(nthread=len(datas) if worlds > 1 else 0)
    states = np.empty((worlds, STEPS, starts.shape[1]))

    def run() -> np.ndarray:
        pool.rollout(model, datas, starts, nstep=STEPS, state=states)
        return position(model, datas[0], states[0, -1, 1 : 1 + model.nq], scene.watched)

    return run


def position(
    model: mujoco.MjModel, data: mujoco.MjData, coordinates: np.ndarray, body: str
) -> np.ndarray:
    data.qpos = coordinates
    mujoco.mj_kinematics(model, data)
    return data.body(body).xpos.copy()
