"""One large world beside MuJoCo and PyBullet: mixed bodies poured into a bin. Use an idle machine.

    pip install ".[benchmark]"
    python experiments/benchmarks/pour.py [COUNT ...] [--seconds 1] [--after 0] [--engines ...]

Each engine runs the same pour at dt = 1/240 s. MuJoCo uses its conjugate gradient solver, which
suits so many bodies. The memory is all that the compiled rollout takes, and MuJoCo's peak use of
its arena. Speeds and overlaps are those at the end. With `--after`, so many seconds pass before the
timed ones, in which the heap can settle.
"""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import mujoco
import numpy as np
import pybullet
from heap import DT, SIZE, Heap
from measuring import program_bytes

import diffphys as dp


class Outcome(NamedTuple):
    seconds: float
    positions: np.ndarray
    velocities: np.ndarray
    overlap: float
    memory: float = np.nan


def timed(step: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        jax.block_until_ready(step())
    return time.perf_counter() - start


def with_diffphys(heap: Heap, before: int, steps: int) -> Outcome:
    state, params = heap.for_diffphys()
    state, ends = jax.block_until_ready(dp.rollout(state, params, before, record=[]).final), []
    rollout = jax.jit(lambda *scene: dp.rollout(*scene, steps, record=[]).final)
    program = rollout.lower(state, params).compile()
    seconds = timed(lambda: ends.append(program(state, params)) or ends, 1)
    end = jax.device_get(ends[0])
    assert not end["overflow"] and not end["diverged"]
    return Outcome(
        seconds,
        *(
            np.array([end[f"{body.name}.{field}"] for body in heap.bodies])
            for field in ("position", "velocity")
        ),
        -float(dp.read(end, params, "contact_gaps").min()),
        program_bytes(program),
    )


def with_mujoco(heap: Heap, before: int, steps: int) -> Outcome:
    model = mujoco.MjModel.from_xml_string(heap.for_mujoco())
    data = mujoco.MjData(model)
    if before:
        mujoco.mj_step(model, data, before)
    seconds = timed(lambda: mujoco.mj_step(model, data, steps), 1)
    positions, velocities = (
        array.reshape(heap.count, -1)[:, :3] for array in (data.qpos, data.qvel)
    )
    return Outcome(
        seconds, positions, velocities, -data.contact.dist.min(initial=0), data.maxuse_arena
    )


def with_pybullet(heap: Heap, before: int, steps: int) -> Outcome:
    pybullet.connect(pybullet.DIRECT)
    bodies = heap.in_pybullet(pybullet)
    timed(pybullet.stepSimulation, before)
    outcome = Outcome(
        timed(pybullet.stepSimulation, steps),
        np.array([pybullet.getBasePositionAndOrientation(body)[0] for body in bodies]),
        np.array([pybullet.getBaseVelocity(body)[0] for body in bodies]),
        -min((point[8] for point in pybullet.getContactPoints()), default=0.0),
    )
    pybullet.disconnect()
    return outcome


ENGINES = {"diffphys": with_diffphys, "MuJoCo": with_mujoco, "PyBullet": with_pybullet}


def main(counts: list[int], engines: list[str], before: int, steps: int) -> None:
    first: dict[str, Outcome] = {}
    for heap in map(Heap, counts):
        for name in engines:
            own = ENGINES[name](heap, before, steps)
            base = first.setdefault(name, own)
            speeds = np.linalg.norm(own.velocities, axis=1)
            escaped = (abs(own.positions[:, :2]).max(1) > heap.width / 2) | (
                own.positions[:, 2] < 0
            )
            print(
                f"{heap.count:5} {name:9} {1000 * own.seconds / steps:7.2f} ms a step "
                f"(x{own.seconds / base.seconds:.1f}), {own.memory / 1e6:5.1f} MB "
                f"(x{own.memory / base.memory:.1f}); {escaped.sum()} escaped, speeds: median "
                f"{np.median(speeds):.4f}, most {speeds.max():.3f} m/s, "
                f"overlap {own.overlap / SIZE:.1%}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("counts", nargs="*", type=int, default=[200, 1000])
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--after", type=float, default=0.0)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    given = parser.parse_args()
    main(given.counts, given.engines, round(given.after / DT), round(given.seconds / DT))
