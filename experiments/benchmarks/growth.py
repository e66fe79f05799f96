"""How the cube's rollout and its gradient grow with worlds and steps. Use an idle machine.

python experiments/benchmarks/growth.py
"""

import jax
import numpy as np
from measuring import program_bytes, timed

import diffphys as dp


def measure(worlds: int, steps: int, gradient: bool) -> np.ndarray:
    """The seconds to compile and to run, and the bytes. Every world is thrown again each second."""
    cube = dp.Body("cube", dp.Box((0.1, 0.1, 0.1)), mass=0.37, friction=0.35, position=(0, 0, 0.3))
    state, params = dp.build(dp.Plane("floor"), cube)
    vary = {"cube.angular_velocity": np.random.default_rng(0).normal(0, 5, (worlds, 3))}
    toss = {"cube.force[2]": 8.0 * (np.arange(steps) % 240 >= 210)}

    def height(params: dp.Params) -> jax.Array:
        path = dp.rollout_batch(state, params, vary=vary, controls=toss, record=[])
        return path.final["cube.position"].sum()

    function = jax.jit(jax.value_and_grad(height) if gradient else height)
    compiling, program = timed(lambda: function.lower(params).compile())
    running = min(timed(lambda: program(params))[0] for _ in range(2))
    return np.array([compiling, running, program_bytes(program)])


def compare(title: str, small: np.ndarray, large: np.ndarray) -> None:
    print("{}: compile x{:.1f}, time x{:.1f}, memory x{:.1f}".format(title, *large / small))


if __name__ == "__main__":
    dp.use_all_cores()
    base = measure(1024, 480, False)
    compare("10 times the worlds", base, measure(10_240, 480, False))
    compare("10 times the steps", base, measure(1024, 4800, False))
    compare("a gradient of 10,000 steps", measure(16, 1000, True), measure(16, 10_000, True))
