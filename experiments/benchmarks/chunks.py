"""How a wall's time and memory grow with its chunks. Use an idle machine.

    python experiments/benchmarks/chunks.py

A ball goes through the wall within the 0.25 s that are timed.
"""

import jax
import numpy as np
from measuring import program_bytes, timed

import diffphys as dp

STEPS = 60


def measure(chunks: int, debris: int | None) -> tuple[float, int, float]:
    """The seconds for each step, the bytes, and the share of the bonds that broke."""
    wall = {"chunks": chunks, "debris": debris, "plate": True, "pins": "-z", "hardness": 2000}
    state, params = dp.build(
        dp.Plane("floor"),
        dp.Destructible("wall", dp.Box((0.15, 2.4, 1.6)), position=(0, 0, 0.8), **wall),
        dp.Body("ball", dp.Sphere(0.2), mass=80, position=(-0.5, 0, 1), velocity=(12, 0, 0)),
    )
    rollout = jax.jit(lambda *scene: dp.rollout(*scene, STEPS, record=[]).final)
    program = rollout.lower(state, params).compile()
    seconds, end = timed(lambda: program(state, params))
    assert not end["diverged"] and not end["overflow"]
    return seconds / STEPS, program_bytes(program), float(end["wall.broken"].mean())


if __name__ == "__main__":
    results = {case: measure(*case) for case in ((30, None), (300, None), (300, 20))}
    for (chunks, debris), (seconds, used, broken) in results.items():
        time, memory, _ = np.divide((seconds, used, broken), results[30, None])
        print(
            f"{chunks} chunks, debris {debris}: {1000 * seconds:.0f} ms a step (x{time:.1f}), "
            f"{used / 1e6:.1f} MB (x{memory:.1f}), {broken:.0%} of the bonds broken"
        )
