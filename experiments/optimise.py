"""Optimise through the simulator, and race a gradient-free search that gets the same time.

    python experiments/optimise.py aim|push|swing_up [FILE.png]

aim: the throw that lands a ball on a target, off a wall and the floor.
push: 3 forces for each 0.05 s on one ball, so that it knocks another to a target.
swing_up: a neural policy that swings up and holds configs/cart_pole.toml.

Adam follows one world's gradient, or for the policy those of 8 starts, as some end in poor valleys.
The cross-entropy method samples 128 worlds at a time. Compiling is not counted for either.
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from cart_pole import NAMES, SCENE, STRONGEST, cost_of
from matplotlib.figure import Figure

import diffphys as dp

POPULATION, ELITE = 128, 16


class Task(NamedTuple):
    losses: Callable[[jax.Array], jax.Array]
    """Of rows of candidates."""
    starts: np.ndarray
    """A row for each of Adam's runs. The search begins around the first."""
    spread: float
    """Of the search at first."""
    rate: float
    iterations: int
    goal: float


def aim() -> Task:
    state, params = dp.build(
        dp.Plane("floor"),
        dp.Plane("wall", normal=(-1, 0, 0), offset=-2.0),
        dp.Body("ball", dp.Sphere(0.1), position=(0, 0, 1), restitution=0.8, friction=0.1),
    )

    def misses(throws: jax.Array) -> jax.Array:
        end = dp.rollout_batch(state, params, 288, vary={"ball.velocity": throws}, record=[]).final
        return ((end["ball.position"] - jnp.array([0.0, 1.5, 0.3])) ** 2).sum(1)

    return Task(misses, np.array([[5.0, 0.0, 0.0]]), 1.0, 0.2, 200, 1e-4)


def push() -> Task:
    balls = [
        dp.Body(n, dp.Sphere(0.1), mass=1.0, position=p, restitution=0.9)
        for n, p in [("cue", (0, 0, 0)), ("ball", (0.5, 0, 0))]
    ]
    state, params = dp.build(balls, gravity=(0, 0, 0))

    def costs(plans: jax.Array) -> jax.Array:
        forces = jnp.repeat(plans.reshape(len(plans), 20, 3), 12, axis=1)
        end = dp.rollout_batch(state, params, vary={"cue.force": forces}, record=[]).final
        miss = ((end["ball.position"] - jnp.array([1.2, 0.3, 0.15])) ** 2).sum(1)
        return miss + (end["cue.velocity"] ** 2).sum(1) / 10 + 1e-4 * (plans**2).mean(1)

    return Task(costs, np.tile([2.0, 0.0, 0.0], (1, 20)), 0.5, 0.05, 500, 2e-3)


def swing_up(hidden: int = 32) -> Task:
    state, params = dp.load(SCENE, substeps=1)
    hanging = dp.reset(state, params, {"pivot.angle": np.pi})

    def cost(weights: jax.Array) -> jax.Array:
        def policy(state: dp.State) -> dict[str, jax.Array]:
            x, angle, speed, spin = (state[name] for name in NAMES)
            seen = jnp.array([x, jnp.sin(angle), jnp.cos(angle), speed / 2, spin / 5, 1.0])
            layers = weights.reshape(hidden, 7)
            return {
                "rail.force": STRONGEST * jnp.tanh(layers[:, 6] @ jnp.tanh(layers[:, :6] @ seen))
            }

        path = dp.rollout(hanging, params, 150, policy=policy, record=NAMES)
        return cost_of(path[100:])

    starts = np.random.default_rng(0).normal(size=(8, hidden, 7)) * ([0.5] * 6 + [0.05])
    return Task(jax.vmap(cost), starts.reshape(8, -1), 0.1, 0.02, 1000, 0.05)


def adam(task: Task) -> Iterator[float]:
    rate = optax.cosine_decay_schedule(task.rate, task.iterations)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate, 0.8, 0.99))

    @jax.jit
    def iterate(points: jax.Array, memory: optax.OptState) -> tuple:
        values, back = jax.vjp(task.losses, points)
        changes, memory = jax.vmap(optimizer.update)(*back(jnp.ones_like(values)), memory)
        return jnp.nanmin(values), points + changes, memory

    points = jnp.array(task.starts)
    memory = jax.vmap(optimizer.init)(points)
    for _ in range(task.iterations):
        value, points, memory = iterate(points, memory)
        yield float(value)


def cross_entropy(task: Task) -> Iterator[float]:
    random = np.random.default_rng(0)
    losses = jax.jit(task.losses)
    mean = task.starts[0]
    spread = np.full_like(mean, task.spread)
    while True:
        tried = random.normal(mean, spread, (POPULATION, len(mean)))
        found = np.nan_to_num(losses(tried), nan=np.inf)
        best = tried[found.argsort()[:ELITE]]
        mean, spread = best.mean(0), 0.7 * spread + 0.3 * np.sqrt(((best - mean) ** 2).mean(0))
        yield found.min()


def timed(losses: Iterator[float], most: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
    """The seconds since the first loss, and the best loss by then."""
    rows, began = [(0.0, next(losses))], time.perf_counter()
    for loss in losses:
        if (seconds := time.perf_counter() - began) > most:
            break
        rows.append((seconds, min(loss, rows[-1][1])))
    return tuple(np.transpose(rows))


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (aim, push, swing_up)}
    if len(sys.argv) not in (2, 3) or sys.argv[1] not in tasks:
        sys.exit(__doc__)
    task = tasks[sys.argv[1]]()
    runs = {"Adam": timed(adam(task))}
    runs["cross-entropy"] = timed(cross_entropy(task), runs["Adam"][0][-1])
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    for label, (seconds, best) in runs.items():
        axes.semilogy(seconds, best, label=label, drawstyle="steps-post")
        print(f"{label}: {best[-1]:.3g} after {seconds[-1]:.1f} s")
    axes.set(xlabel="time (s)", ylabel="best loss", title=sys.argv[1])
    axes.legend()
    figure.savefig(sys.argv[2] if len(sys.argv) == 3 else f"{sys.argv[1]}.png")
    if runs["Adam"][1][-1] > task.goal:
        sys.exit(f"Adam did not reach {task.goal}.")
