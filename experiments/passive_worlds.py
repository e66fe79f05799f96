"""A seeded campaign of random passive worlds, none of which may gain energy, escape or diverge.

    python experiments/passive_worlds.py --robots FOLDER [--worlds 1000000] [SCENE ...]

FOLDER has Gymnasium's hopper.xml, ant.xml and humanoid.xml. Each world is thrown at a floor at up
to 100 m/s, with masses up to 1,000 times apart. Half have no friction, and half start in overlap.
"""

import argparse
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import diffphys as dp

STEPS, CHUNK, MAX_GAIN = 60, 512, 0.01
FAULTS = ("gained", "escaped", "diverged", "no gradient")
SURFACE = {"mass": 1.0, "friction": 0.5, "restitution": 0.0}
Values = dict[str, np.ndarray]


def free_shapes(*shapes: Any) -> list[Any]:
    return [dp.Body(f"body{i}", shape, **SURFACE) for i, shape in enumerate(shapes)]


def chain(joint: Callable[[int], dict[str, Any]], kind: type) -> list[Any]:
    """Five capsules that can touch each other."""
    link = dp.Capsule(0.04, 0.22)
    parts = [dp.Body(f"link{i}", link, position=(0, 0, 0.3 * i), **SURFACE) for i in range(5)]
    return parts + [
        kind(f"joint{i}", f"link{i}", f"link{i + 1}", anchor=(0, 0, 0.15 + 0.3 * i), **joint(i))
        for i in range(4)
    ]


def scenes(robots: Path | None) -> dict[str, list[Any]]:
    floor = dp.Plane("floor")
    hull = dp.ConvexHull(np.random.default_rng(0).uniform(-0.18, 0.18, (10, 3)))
    boxes = dp.Box((0.3, 0.3, 0.3)), dp.Box((0.3, 0.2, 0.25))
    found = {
        "boxes": [floor, free_shapes(*boxes, dp.Sphere(0.15), dp.Capsule(0.06, 0.3))],
        "hulls": [floor, free_shapes(dp.Cylinder(0.15, 0.2), hull)],
        "hinges": [
            floor,
            chain(lambda i: {"axis": (i % 2, 1 - i % 2, 0), "lower": -2, "upper": 2}, dp.Hinge),
        ],
        "sockets": [floor, chain(lambda _: {}, dp.PointJoint)],
    }
    for name in ("hopper", "ant", "humanoid") if robots else ():
        parts = dp.Robot(Path(str(robots), f"{name}.xml")).parts()
        found[name] = [replace(p, restitution=0.0) if isinstance(p, dp.Plane) else p for p in parts]
    return found


def materials(params: dp.Params, random: np.random.Generator, worlds: int) -> Values:
    ratio = 10.0 ** random.choice([0, 1, 2, 3], worlds)
    friction = random.uniform(0.1, 1.5, worlds) * random.integers(2, size=worlds)
    restitution = random.uniform(-0.5, 1.5, worlds).clip(0, 1)
    values = {n: friction for n in params if n.endswith(".friction")}
    values |= {n: restitution for n in params if n.endswith(".restitution")}
    bodies = [n[:-5] for n in params if n.endswith(".mass") and params[n] > 1e-6]
    powers = np.c_[np.zeros(worlds), np.ones(worlds), random.random((worlds, len(bodies) - 2))]
    for body, power in zip(bodies, random.permuted(powers, axis=1).T, strict=True):
        for name in {f"{body}.mass", f"{body}.inertia"} & set(params):
            values[name] = np.multiply.outer(0.1 * ratio**power, params[name])
    return values


def coordinates(params: dp.Params, random: np.random.Generator, worlds: int) -> Values:
    """Joints within their limits, and roots in a column that falls, all well above the floor."""
    space, values = dp.JointSpace(params), {}
    speed = 10 ** random.uniform(-1, 2.3, (worlds, 1)).clip(None, 2)
    spacing = random.choice([0.15, 0.55], (worlds, 1))
    roots = [name[:-9] for name in space.position_names if name.endswith(".position")]
    for number, root in enumerate(roots):
        heading = random.normal(0, 0.3, (worlds, 3)) + np.array([0, 0, -1])
        heading /= np.linalg.norm(heading, axis=1, keepdims=True)
        scatter = random.normal(0, 0.03, (worlds, 3))
        values[f"{root}.position"] = scatter + (3 + number * spacing) * [0, 0, 1]
        values[f"{root}.orientation"] = random.normal(size=(worlds, 4))
        values[f"{root}.velocity"] = heading * speed * random.uniform(0.7, 1, (worlds, 1))
        values[f"{root}.angular_velocity"] = random.normal(0, 0.5, (worlds, 3)) * speed
    for joint in (name[:-6] for name in space.position_names if name.endswith(".angle")):
        limited = f"{joint}.lower" in params
        low, high = (params[f"{joint}.{n}"] for n in ("lower", "upper")) if limited else (-1.2, 1.2)
        shape = (worlds,) if limited or not roots else (worlds, 3)
        values[f"{joint}.angle"] = random.uniform(low, high, shape)
    if not roots:  # the hopper moves on two sliders
        values["rootz.offset"] = np.full(worlds, 3.0)
        values["rootz.offset_rate"] = -speed[:, 0]
        values["rootx.offset_rate"] = speed[:, 0] * random.normal(0, 0.3, worlds)
    return values


def random_worlds(
    state: dp.State, params: dp.Params, seed: int, worlds: int
) -> tuple[dp.State, dp.Params]:
    random = np.random.default_rng(seed)
    values = coordinates(params, random, worlds)
    state, params = dp.batch(state, params, materials(params, random, worlds))
    placed = dp.reset(state, params, values)
    wanted = np.where(random.integers(2, size=worlds), 0.02, -0.1) * random.random(worlds)
    drop = _height(placed, params) - wanted
    for name in values:
        if name.endswith((".position", ".offset")):
            values[name] -= np.outer(drop, [0, 0, 1]) if values[name].ndim == 2 else drop
    return dp.reset(state, params, values), params


def _height(state: dp.State, params: dp.Params) -> jax.Array:
    """The least gap between any shape and the floor, in m."""
    gaps, pairs = (dp.read(state, params, f"contact_{name}") for name in ("gaps", "parts"))
    return jnp.where(pairs[..., 1] == params.parts.index("floor"), gaps, jnp.inf).min(1)


def energy_gain(state: dp.State, params: dp.Params, energy: jax.Array) -> jax.Array:
    """The largest gain in each world that starts from this state, as a fraction of its energy."""
    # Overlaps can lift all bodies by at most the sum of the deepest of each pair.
    gaps, pairs = (dp.read(state, params, f"contact_{name}") for name in ("gaps", "parts"))
    same = (pairs[:, :, None] == pairs[:, None]).all(-1)
    depth = (jnp.where(same, -gaps[:, None], 0.0).max(2).clip(0) / same.sum(2)).sum(1)
    mass = sum(dp.read(state, params, f"{part}.mass") for part in params.parts if part != "floor")
    lift = 9.81 * depth * mass
    return (energy.max(1) - energy[:, 0] - lift) / (jnp.abs(energy[:, 0]) + lift)


@partial(jax.jit, static_argnums=2)
def outcome(state: dp.State, params: dp.Params, gradients: bool) -> dict[str, jax.Array]:
    """For each world, its gain of energy as a fraction, and whether it has each fault."""
    bodies = [part for part in params.parts if part != "floor"]

    def run(state: dp.State, params: dp.Params) -> tuple[jax.Array, dp.Trajectory]:
        path = dp.rollout_batch(state, params, STEPS, record=["energy"])
        return sum(path.final[f"{body}.position"].sum() for body in bodies), path

    gradient, path = (jax.grad(run, (0, 1), has_aux=True) if gradients else run)(state, params)
    gain = energy_gain(state, params, path["energy"])
    found = {
        "gain": gain,
        "gained": gain > MAX_GAIN,
        "escaped": _height(path.final, params) < -0.25,
        "diverged": path.final["diverged"] > 0,
        "unconverged": dp.read(path.final, params, "unconverged") > 0,
        "overflow": path.final["overflow"] > 0,
    }
    if gradients:
        leaves = (x.reshape(len(x), -1) for x in jax.tree.leaves(gradient) if x.size)
        found["no gradient"] = ~jnp.stack([jnp.isfinite(x).all(1) for x in leaves]).all(0)
    return found


def campaign(
    parts: list[Any], worlds: int, chunk: int = CHUNK, gradients: bool = True, **settings: Any
) -> dict[str, Any]:
    """The number of worlds with each fault or flag, and the largest gain of energy.

    Each world with a fault is printed, as its seed and its place in `random_worlds`.
    """
    scene, counts, largest = dp.build(parts, **settings), Counter[str](), -np.inf
    for seed in range(-(-worlds // chunk)):
        found = jax.device_get(outcome(*random_worlds(*scene, seed, chunk), gradients))
        for fault in FAULTS:
            for world in np.flatnonzero(found.get(fault, ())):
                print(f"{fault}: seed {seed}, world {world} of {chunk}", flush=True)
        largest = max(largest, float(found.pop("gain").max()))
        counts.update({"worlds": chunk} | {name: int(own.sum()) for name, own in found.items()})
    return {**counts, "largest gain": round(largest, 5)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scenes", nargs="*", help="by default, all")
    parser.add_argument("--robots", type=Path)
    parser.add_argument("--worlds", type=int, default=10**6, help="in all scenes together")
    parser.add_argument("--substeps", type=int, default=4)
    parser.add_argument("--forward", action="store_true", help="leave out the gradients")
    given, failed = parser.parse_args(), False
    warnings.simplefilter("ignore")
    known = scenes(given.robots)
    for name in (chosen := given.scenes or known):
        worlds, gradients = given.worlds // len(chosen), not given.forward
        result = campaign(known[name], worlds, gradients=gradients, substeps=given.substeps)
        failed |= any(result.get(fault) for fault in FAULTS)
        print(name, result, flush=True)
    sys.exit(failed)
