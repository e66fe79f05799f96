"""Optimise the path of a carried cup, by gradients through its water, so that it does not spill.

    python experiments/carried_cup.py [--out carried_cup.png]

The cup goes 0.6 m in 1 s. The plain path speeds up and slows down evenly. Harmonics that leave
its distance as it is are added, to keep the surface low at both walls.
"""

import argparse
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

import diffphys as dp

WIDTH, DEPTH, RIM, DISTANCE = 0.08, 0.06, 0.08, 0.6
MOVING, STEPS, HARMONICS, ITERATIONS = 240, 336, 4, 30
GAUGES = {"rear": -WIDTH / 2, "front": WIDTH / 2}


def cup() -> tuple[dp.State, dp.Params]:
    side, base = dp.Box((0.01, 0.06, RIM)), dp.Box((WIDTH + 0.02, 0.06, 0.01))
    walls = [(base, (0, 0, -0.005)), *((side, (x * 1.125, 0, RIM / 2)) for x in GAUGES.values())]
    block = {"size": (WIDTH, 0.06, DEPTH), "position": (0, 0, DEPTH / 2), "spacing": 0.004}
    return dp.build(
        dp.Body("cup", dp.Compound(walls), motion="kinematic"),
        dp.Fluid("water", **block, planar=True),
        [dp.Site(name, "cup", position=(x, 0, 0)) for name, x in GAUGES.items()],
    )


def speeds(shape: jax.Array, dt: float) -> jax.Array:
    phase = ((np.arange(STEPS) + 0.5) / MOVING).clip(max=1)
    waves = np.cos(2 * np.pi * np.outer(phase, np.arange(1, HARMONICS + 2)))
    triangle = 2 - 4 * abs(phase - 0.5)
    return DISTANCE / (MOVING * dt) * (triangle + (waves[:, 1:] - waves[:, :1]) @ shape)


def carry(state: dp.State, params: dp.Params, shape: jax.Array) -> dp.Trajectory:
    record = ["water.center_of_mass", "cup.position", *(f"{name}.fluid_height" for name in GAUGES)]
    return dp.rollout(
        state, params, controls={"cup.velocity[0]": speeds(shape, params.dt)}, record=record
    )


def sloshing(state: dp.State, params: dp.Params, shape: jax.Array) -> jax.Array:
    """A soft maximum of how far the water's centre is from the cup's, which is a smooth measure."""
    path = carry(state, params, shape)
    offset = (path["water.center_of_mass"] - path["cup.position"])[:, 0] / WIDTH
    return jnp.mean(offset**4) ** 0.25


def main(out: Path) -> bool:
    state, params = cup()
    optimiser = optax.chain(
        optax.clip_by_global_norm(0.3), optax.adam(optax.cosine_decay_schedule(0.01, ITERATIONS))
    )
    shape = plain = jnp.zeros(HARMONICS)
    memory, gradient = optimiser.init(shape), jax.jit(jax.grad(sloshing, 2))
    for _ in range(ITERATIONS):
        update, memory = optimiser.update(gradient(state, params, shape), memory)
        shape += update
    figure, spilled = Figure(figsize=(10, 4), layout="constrained"), []
    left, right = figure.subplots(1, 2)
    for label, own in {"plain": plain, "optimised": shape}.items():
        path = carry(state, params, own)
        x, _, z = (path.final["water.positions"] - path.final["cup.position"]).T
        spilled.append(float(np.mean((abs(x) > WIDTH / 2) | (z < 0))))
        print(f"{label}: {spilled[-1]:.1%} is spilled")
        left.plot(path.time[1:], speeds(own, params.dt), label=label)
        right.plot(path.time, np.maximum(*(path[f"{name}.fluid_height"] for name in GAUGES)))
    left.set(title="Speed, in m/s", xlabel="s")
    right.set(title="Highest water at a wall, in m", xlabel="s")
    right.axhline(RIM, color="0.5")
    left.legend()
    figure.savefig(out, dpi=80)
    return spilled[1] == 0 < spilled[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("carried_cup.png"))
    sys.exit(not main(parser.parse_args().out))
