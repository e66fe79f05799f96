"""Seconds until the first step, and then the first gradient, of a scene with all systems.

    python experiments/benchmarks/all_systems.py [step] [gradient]

It measures whichever diffphys is imported, so PYTHONPATH can choose an earlier release. Each time
starts from an empty cache, and includes building the scene.
"""

import os
import sys
import tempfile
from functools import partial

import jax
from measuring import timed

import diffphys as dp

HUBS = [(x, y, -0.1) for x in (0.4, -0.4) for y in (0.3, -0.3)]


def scene() -> tuple[dp.State, dp.Params]:
    return dp.build(
        dp.Plane("floor"),
        dp.Body("a", dp.Box((0.3, 0.2, 0.15)), position=(0, 0, 0.5), restitution=0.5),
        dp.Body("b", dp.Capsule(0.08, 0.2), position=(0.5, 0, 0.5)),
        dp.Hinge("tie", "a", "b"),
        dp.Cloth("sheet", size=(1, 0.6), resolution=(6, 4), position=(0.25, 0, 0.9)),
        dp.Vehicle("car", dp.Box((1, 0.5, 0.1)), mass=30, wheels=HUBS, position=(0, 1, 0.5)),
        dp.Character("hero", position=(-0.7, 0, 0.92)),
        dp.Destructible("slab", dp.Box((1, 0.6, 0.1)), chunks=5, position=(0.25, 0, 0.1)),
    )


def height(state: dp.State, params: dp.Params) -> jax.Array:
    return dp.rollout(state, params, 10, record=[]).final["a.position"][2]


FIRSTS = {"step": dp.step, "gradient": jax.grad(height, (0, 1))}


def first(name: str) -> object:
    return FIRSTS[name](*scene())


if __name__ == "__main__":
    for name in sys.argv[1:] or FIRSTS:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["DIFFPHYS_CACHE_DIR"] = cache
            jax.clear_caches()
            print(f"first {name}: {timed(partial(first, name))[0]:.1f} s", flush=True)
