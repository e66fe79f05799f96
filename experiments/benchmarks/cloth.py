"""One cloth beside MuJoCo's flex, and how self-collision grows. Use an idle machine.

    pip install ".[benchmark]"
    python experiments/benchmarks/cloth.py [flex] [growth]

flex: cloth32 has 32 x 32 vertices, 1 m and 0.2 kg, two pinned corners and no contact. It is
released level, and runs for 2 s at dt = 1/240 s. Strain is the mean over all edges and all times.
The engines take turns, and the best time of each counts.

growth: a sheet that collides with itself falls on a ball and a floor, for 1 s. The larger has
either the same spacing of vertices, or the same size, and then needs more substeps.
"""

import argparse
from collections.abc import Callable

import jax
import mujoco
import numpy as np
from measuring import program_bytes, timed
from scenes import DT

import diffphys as dp

SIDE, STEPS, EVERY, TURNS = 32, 480, 24, 3
PINS = [SIDE - 1, SIDE**2 - 1]
Run = Callable[[], np.ndarray]
"""Gives the vertices at every 24th step."""


def with_diffphys(stiffness: float, substeps: int) -> Run:
    grid = {"size": (1, 1), "resolution": (SIDE, SIDE), "mass": 0.2, "pins": PINS}
    state, params = dp.build(
        dp.Cloth("cloth", **grid, stiffness=stiffness), dt=DT, substeps=substeps
    )
    return lambda: np.asarray(dp.rollout(state, params, STEPS, every=EVERY)["cloth.positions"])


def flex(solver: str) -> mujoco.MjModel:
    spacing = 1 / (SIDE - 1)
    return mujoco.MjModel.from_xml_string(
        f'<mujoco><option timestep="{DT}" solver="{solver}"><flag contact="disable"/></option>'
        f'<worldbody><flexcomp name="cloth" type="grid" count="{SIDE} {SIDE} 1" dim="2" mass="0.2" '
        f'spacing="{spacing} {spacing} {spacing}" radius="0.001"><edge equality="true"/>'
        f'<pin id="{PINS[0]} {PINS[1]}"/></flexcomp></worldbody></mujoco>'
    )


def with_mujoco(model: mujoco.MjModel) -> Run:
    def run() -> np.ndarray:
        data = mujoco.MjData(model)
        mujoco.mj_forward(model, data)
        frames = [data.flexvert_xpos.copy()]
        for _ in range(STEPS // EVERY):
            mujoco.mj_step(model, data, EVERY)
            frames.append(data.flexvert_xpos.copy())
        return np.array(frames)

    return run


def mean_strain(frames: np.ndarray) -> float:
    """Along the rows and the columns."""
    grids = frames[1:].reshape(-1, SIDE, SIDE, 3)
    lengths = [np.linalg.norm(np.diff(grids, axis=axis), axis=-1).ravel() for axis in (1, 2)]
    return abs(np.concatenate(lengths) * (SIDE - 1) - 1).mean()


def against_flex() -> None:
    engines = {f"MuJoCo ({solver})": with_mujoco(flex(solver)) for solver in ("CG", "Newton")}
    engines |= {
        f"diffphys at {k} N/m, substeps={n}": with_diffphys(k, n)
        for k, n in ((10, 4), (10, 1), (200, 4), (2000, 4))
    }
    turns = [{name: timed(run) for name, run in engines.items()} for _ in range(TURNS + 1)]
    rates = {name: STEPS / min(turn[name][0] for turn in turns) for name in engines}
    peer = max(rate for name, rate in rates.items() if name.startswith("MuJoCo"))
    for name, rate in rates.items():
        strain = mean_strain(turns[-1][name][1])
        print(f"{name:33} {rate:5.0f} steps/s, ratio {rate / peer:.1f}, strain {strain:.2%}")


def draped(side: int, size: float) -> tuple[float, float, int]:
    """The seconds for each step, the bytes, and the substeps."""
    grid = {"size": (size, size), "resolution": (side, side), "position": (0, 0, 0.4 * size + 0.1)}
    state, params = dp.build(
        dp.Plane("floor"),
        dp.Body("ball", dp.Sphere(0.2 * size), position=(0, 0, 0.2 * size), motion="static"),
        dp.Cloth("sheet", **grid, shear_stiffness=2.0, self_collision=True),
        dt=DT,
    )
    rollout = jax.jit(lambda *scene: dp.rollout(*scene, 240, record=[]).final)
    program = rollout.lower(state, params).compile()
    seconds, end = timed(lambda: program(state, params))
    assert not end["diverged"]
    return seconds / 240, program_bytes(program), params.cloth_substeps


def growth() -> None:
    cases = {"32 x 32": (32, 1.0), "100 x 100, same spacing": (100, 99 / 31), "same size": (100, 1)}
    results = {name: draped(*case) for name, case in cases.items()}
    for name, (seconds, used, substeps) in results.items():
        time, memory, _ = np.divide(results[name], results["32 x 32"])
        print(
            f"{name:24} {1000 * seconds:6.1f} ms a step (x{time:.1f}), {used / 1e6:5.1f} MB "
            f"(x{memory:.1f}), {substeps} substeps"
        )


if __name__ == "__main__":
    studies = {"flex": against_flex, "growth": growth}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("studies", nargs="*", default=studies, help="flex, growth or both")
    for name in parser.parse_args().studies:
        if name not in studies:
            parser.error(f"unknown study: {name}")
        studies[name]()
