"""How the time and memory of a fit grow with its recordings, which are of unequal length.

    python experiments/benchmarks/fit_growth.py

Each size runs in its own process. Time is that of a second fit, and so without compiling.
"""

import resource
import subprocess
import sys
import time

import numpy as np

import diffphys as dp


def measure(count: int) -> None:
    dp.use_all_cores()
    scene = dp.build(dp.Plane("floor"), dp.Body("ball", dp.Sphere(0.1), restitution=0.8))
    random = np.random.default_rng(0)
    vary = {"ball.position[2]": random.uniform(0.5, 1.5, count)}
    paths = dp.rollout_batch(*scene, 480, vary=vary, record=[*vary], every=4)
    heights = random.normal(paths["ball.position[2]"], 1e-3)
    times = np.asarray(paths.time[0])
    recordings = [
        dp.Trajectory(times, {"ball.position[2]": rows})[: random.integers(80, 121)]
        for rows in heights
    ]
    for _ in range(2):
        began = time.perf_counter()
        dp.fit(*scene, recordings, {"ball.restitution": (0, 1)}, starts=64, progress=False)
    print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


if __name__ == "__main__" and len(sys.argv) > 1:
    measure(int(sys.argv[1]))
elif __name__ == "__main__":
    runs = [subprocess.check_output([sys.executable, __file__, str(n)]) for n in (40, 400)]
    few, many = (np.array(run.split(), float) for run in runs)
    print(
        f"40 recordings: {few[0]:.1f} s, {few[1]:.0f} MB. 400: {(many / few).round(1)} times that"
    )
