"""The air drag of 11 real balls, each fitted to one drop of 35 m and tested on a second.

    python experiments/ball_drops.py DATA

DATA holds the drops of de Silva et al. (Frontiers in AI 3:25, 2020). A fall tells only drag over
mass, so each ball is given 1 kg. Of the second drop, only the start is fitted.
"""

import sys
import warnings
from pathlib import Path

import numpy as np

import diffphys as dp

if __name__ == "__main__":
    firsts = sorted(Path(sys.argv[1]).glob("*_1.csv")) if len(sys.argv) == 2 else []
    if not firsts:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", dp.DiffphysWarning)  # they are printed in the table
    scene = dp.build(dp.Body("ball", None, mass=1.0, drag=0.0), dt=1 / 60)
    errors = []
    print(f"{'ball':20} {'drag / mass (1/m)':20} mean error (m): first, second, without drag")
    for path in firsts:
        name = path.stem.removesuffix("_1")
        first, second = (
            dp.read_trajectory(path.with_stem(f"{name}_{i}"), body="ball") for i in (1, 2)
        )
        result = dp.fit(*scene, first, {"ball.drag": (0, 0.5)}, held_out=second, progress=False)
        start = {"ball.velocity[2]": dp.Free(-10, 10, each=True)}
        plain = dp.fit(*scene, second, start, progress=False)
        errors.append(
            [*result.errors.values(), *result.held_out_errors.values(), *plain.errors.values()]
        )
        drag = f"{result.values['ball.drag']:.4f} +- {result.standard_errors['ball.drag']:.4f}"
        print(f"{name:20} {drag:20}", np.round(errors[-1], 2), *(w[:10] for w in result.warnings))
    means = np.mean(errors, 0)
    print(f"{'mean':41}", means.round(2))
    if means[1] > means[2]:
        sys.exit("The fitted drag does not help to predict the second drops.")
