"""A limp humanoid falls for 1 s in 1024 worlds, beside MuJoCo and MJX. Use an idle machine.

    pip install ".[benchmark]"
    python experiments/benchmarks/humanoid.py FILE

FILE is an MJCF humanoid, such as dm_control's. Every shape meets the floor, and none another. MJX
takes 6 iterations. Each engine runs in its own process.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import jax
import mujoco
import mujoco.rollout
import numpy as np
from run import timed

import diffphys as dp

WORLDS, STEPS, LONGEST = 1024, 240, 240


def peer_model(file: str) -> Any:
    spec = mujoco.MjSpec.from_file(file)
    for geom in spec.geoms:
        geom.conaffinity = int(geom.type == mujoco.mjtGeom.mjGEOM_PLANE)
    for sensor in spec.sensors:
        spec.delete(sensor)
    spec.option.timestep = 1 / STEPS
    return spec.compile()


def ours(file: str) -> Callable[[], Any]:
    dp.use_all_cores()
    state, params = dp.load(file, self_collision=False)
    vary = {"torso.angular_velocity[0]": np.zeros(WORLDS)}
    run = jax.jit(lambda *scene: dp.rollout_batch(*scene, STEPS, vary=vary, record=[]).final)
    program = run.lower(*dp.batch(state, params, vary)).compile()
    return lambda: program(*dp.batch(state, params, vary))["torso.position[2]"][0]


def gradient(file: str) -> Callable[[], Any]:
    state, params = dp.load(file, self_collision=False)

    def height(params: dp.Params) -> jax.Array:
        return dp.rollout(state, params, STEPS, record=[]).final["torso.position[2]"]

    program = jax.jit(jax.value_and_grad(height)).lower(params).compile()
    return lambda: program(params)[0]


def threaded(file: str) -> Callable[[], Any]:
    model, whole = peer_model(file), mujoco.mjtState.mjSTATE_FULLPHYSICS
    datas = [mujoco.MjData(model) for _ in os.sched_getaffinity(0)]
    start = np.empty(mujoco.mj_stateSize(model, whole))
    mujoco.mj_getState(model, datas[0], start, whole)
    starts = np.tile(start, (WORLDS, 1))
    return lambda: mujoco.rollout.rollout(model, datas, starts, nstep=STEPS)[0][0, -1, 3]


def with_mjx(file: str) -> Callable[[], Any]:
    from mujoco import mjx

    model = peer_model(file)
    model.opt.iterations = model.opt.ls_iterations = 6
    on_device = mjx.put_model(model)

    def height(spin: jax.Array) -> jax.Array:
        data = mjx.make_data(on_device)
        data = data.replace(qvel=data.qvel.at[3].set(spin))
        return jax.lax.fori_loop(0, STEPS, lambda _, d: mjx.step(on_device, d), data).qpos[2]

    program = jax.jit(jax.vmap(height)).lower(np.zeros(WORLDS)).compile()
    return lambda: program(np.zeros(WORLDS))[0]


ENGINES = {"diffphys": ours, "MuJoCo": threaded, "MJX": with_mjx, "gradient": gradient}

if __name__ == "__main__" and len(sys.argv) == 3:
    compiling, run = timed(lambda: ENGINES[sys.argv[2]](sys.argv[1]))
    seconds, end = timed(run)
    rate = (1 if sys.argv[2] == "gradient" else WORLDS) * STEPS / seconds
    print(f"{sys.argv[2]}: {rate:.0f} steps/s, compiles in {compiling:.0f} s, ends at {end:.2f} m")
elif __name__ == "__main__":
    for engine in ENGINES if len(sys.argv) == 2 else sys.exit(__doc__):
        try:
            subprocess.run(
                [sys.executable, "-Wignore", __file__, sys.argv[1], engine],
                timeout=LONGEST,
                check=True,
            )
        except subprocess.TimeoutExpired:
            print(f"{engine}: took over {LONGEST} s")
