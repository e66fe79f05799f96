"""The rate of configs/character.toml, with its character walking the course. Use an idle machine.

python experiments/benchmarks/character.py
"""

import time
from pathlib import Path

import jax
import numpy as np

import diffphys as dp

STEPS = 360

if __name__ == "__main__":
    dp.use_all_cores()
    state, params = dp.load(Path(__file__).parents[2] / "configs" / "character.toml")
    controls = {"hero.move": (2.0, 0.0, 0.0), "hero.crouch": np.arange(STEPS) // 90 == 2}
    for worlds in (1, 1024):
        vary = {"hero.position[1]": np.linspace(0, -1, worlds)}
        times = []
        for _ in range(2):
            began = time.perf_counter()
            path = dp.rollout_batch(state, params, STEPS, vary=vary, controls=controls, record=[])
            end = jax.block_until_ready(path.final["hero.position"])[0]
            times.append(time.perf_counter() - began)
        rate = worlds * STEPS / times[1]
        print(
            f"{worlds} worlds: {rate:.0f} steps/s, {rate * params.dt:.0f} times real time; "
            f"compiles in {times[0] - times[1]:.0f} s; ends at {end}"
        )
