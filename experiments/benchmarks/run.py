"""Batched rollouts beside MuJoCo's threaded rollout, on all cores. Use an idle machine.

    pip install ".[benchmark]"
    python experiments/benchmarks/run.py [SCENE ...] [--one-core]

Both engines run one second at their default settings, and record their state at every step. For
the chain that is the joints' angles and rates, and MuJoCo also runs with RK4, its only integrator
that comes near in accuracy. They take turns, and the best time of each counts. Compile times
include tracing.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import mujoco
import mujoco.rollout
import numpy as np
from scenes import SCENES, Chain, Scene

import diffphys as dp

STEPS, TURNS = 240, 5


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def mujoco_rollout(scene: Scene, integrator: str, threads: int) -> Callable[[], float]:
    """A function that gives the last body's height in the first world at the end."""
    model = mujoco.MjModel.from_xml_string(scene.for_mujoco(integrator))
    whole = mujoco.mjtState.mjSTATE_FULLPHYSICS
    datas = [mujoco.MjData(model) for _ in range(threads)]
    starts = np.empty((scene.worlds, mujoco.mj_stateSize(model, whole)))
    for world, start in enumerate(starts):
        scene.start_mujoco(datas[0], world)
        mujoco.mj_getState(model, datas[0], start, whole)
    pool = mujoco.rollout.Rollout(nthread=threads)
    states = np.empty((scene.worlds, STEPS, starts.shape[1]))

    def run() -> float:
        pool.rollout(model, datas, starts, nstep=STEPS, state=states)
        mujoco.mj_setState(model, datas[0], states[0, -1], whole)
        mujoco.mj_kinematics(model, datas[0])
        return datas[0].xpos[len(scene.names), 2]

    return run


def compiled(
    scene: Scene, record: list[str] | None = None
) -> tuple[float, Callable[[], dp.Trajectory]]:
    """The time to compile the scene's rollout, and a function that runs it."""
    state, params = scene.for_diffphys()
    rollout = jax.jit(partial(dp.rollout_batch, steps=STEPS, vary=scene.vary(), record=record))
    seconds, program = timed(lambda: rollout.lower(state, params).compile())
    return seconds, lambda: program(state, params)


def compare(name: str, scene: Scene, cores: int) -> None:
    compiling, ours = compiled(scene, scene.record)
    engines = {"diffphys": ours} | {i: mujoco_rollout(scene, i, cores) for i in scene.integrators}
    turns = [{key: timed(run) for key, run in engines.items()} for _ in range(TURNS)]
    best = {key: min(turn[key][0] for turn in turns) for key in engines}
    work, last = scene.worlds * STEPS / 1e3, f"{scene.names[-1]}.position"
    print(f"{name}, {scene.worlds} worlds: compiles in {compiling:.1f} s")
    height = turns[-1]["diffphys"][1].final[last][0, 2]
    print(f"  diffphys {work / best['diffphys']:.0f}k steps/s, final height {height:.4f} m")
    for key in scene.integrators:
        print(
            f"  MuJoCo ({key}) {work / best[key]:.0f}k steps/s, final height "
            f"{turns[-1][key][1]:.4f} m: ratio {best[key] / best['diffphys']:.2f}"
        )
    if name == "chain10":
        short, long = (compiled(Chain(links))[0] for links in (8, 64))
        print(f"  8 links compile in {short:.1f} s, and 64 in {long:.1f} s: {long / short:.2f}")
    if name == "cube":
        for title, names in (("friction", ["body0.friction"]), ("all params", None)):
            compiling, running = gradient_times(scene, names)
            runs = running / best["diffphys"]
            print(f"  gradient, {title}: compiles in {compiling:.1f} s, takes {runs:.0f} runs")


def gradient_times(scene: Scene, names: list[str] | None) -> tuple[float, float]:
    """To compile, and to run."""
    state, params = scene.for_diffphys()

    def position(values: dict[str, jax.Array]) -> jax.Array:
        path = dp.rollout_batch(state, params.replace(values), STEPS, vary=scene.vary())
        return path.final[f"{scene.names[-1]}.position"].sum()

    values = params.select(names or params.names())
    compiling, program = timed(lambda: jax.jit(jax.grad(position)).lower(values).compile())
    return compiling, min(timed(lambda: program(values))[0] for _ in range(2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scenes", nargs="*", default=SCENES, help=f"any of {', '.join(SCENES)}")
    parser.add_argument("--one-core", action="store_true", help="one device, and one MuJoCo thread")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenes) - set(SCENES):
        parser.error(f"unknown scenes: {', '.join(unknown)}")
    cores = 1 if arguments.one_core else dp.use_all_cores()
    print(f"{cores} cores, jax {jax.__version__}, MuJoCo {mujoco.__version__}")
    for name in arguments.scenes:
        compare(name, SCENES[name], cores)
