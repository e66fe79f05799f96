"""Load robots, let them fall limp for 5 s, and take a gradient.

    python experiments/robot_files.py FILE...

A URDF robot's base is fixed. Missing meshes are left out.
"""

import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np

import diffphys as dp


def check(file: Path) -> bool:
    parts = dp.Robot(file, skip_missing_meshes=True).parts()
    began = time.perf_counter()
    state, params = dp.build(parts)
    space = dp.JointSpace(params)

    def run(velocities: jax.Array) -> tuple[jax.Array, dp.Trajectory]:
        path = dp.rollout(space.set(state, velocities=velocities), params, 1200)
        return space.positions(path.final).sum(), path

    gradient, path = jax.jit(jax.grad(run, has_aux=True))(space.velocities(state) + 0.1)

    def anchor(body: str, offset: np.ndarray) -> np.ndarray:
        if body == "world":
            return offset
        return path[f"{body}.position"] + dp.rotations.rotate(path[f"{body}.orientation"], offset)

    pins = [part for part in parts if isinstance(part, dp.Hinge | dp.PointJoint)]
    gap = max(
        np.linalg.norm(anchor(j.a, j.anchor_a) - anchor(j.b, j.anchor_b), axis=-1).max()
        for j in pins
    )
    print(
        f"{file.name}: widest gap {1e3 * gap:.3f} mm, largest gradient {abs(gradient).max():.2g}, "
        f"{time.perf_counter() - began:.0f} s",
        flush=True,
    )
    return bool(gap < 1e-3 and np.isfinite(gradient).all() and not path.final["diverged"])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", dp.DiffphysWarning)
    if failed := [name for name in sys.argv[1:] if not check(Path(name))]:
        sys.exit(f"These fall short: {', '.join(failed)}")
