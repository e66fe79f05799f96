"""What each kind of smoothing does to the bias and the variance of a gradient.

    pip install ".[envs]"
    python experiments/smoothing.py [TASK ...]

The objective is the torso's mean speed in a short run under noisy actions, as a function of a noisy
offset that is added to all of them. Its true gradient is estimated from the speeds alone, by
antithetic sampling. The engine's gradients are compared with that, as by Suh et al. (2022).
"""

import argparse
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from diffphys import envs

NOISE, GRADIENTS, PAIRS, BATCH = 0.2, 4096, 16384, 1024
HORIZONS = {"hopper": 48, "ant": 16}
CHOICES = {
    "hard": {"soft": False},
    "hard, gradient_margin 1 cm": {"soft": False, "gradient_margin": 0.01},
    "soft limits": {"contact": "impulse"},
    "soft limits, soft contact": {"contact": "soft", "contact_stiffness": 1.5e4},
    "soft limits, pyramidal contact": {},
}


def mean_speed(env: envs.Env, horizon: int, offset: jax.Array, key: jax.Array) -> jax.Array:
    start, noise = jax.random.split(key)

    def step(state: envs.EnvState, action: jax.Array) -> tuple[envs.EnvState, jax.Array]:
        state = env.step(state, action)
        return state, state.pipeline_state["torso.velocity[0]"]

    actions = offset + NOISE * jax.random.normal(noise, (horizon, env.action_size))
    return jax.lax.scan(step, env.reset(start), actions)[1].mean()


def compare(env: envs.Env, horizon: int) -> str:
    objective = partial(mean_speed, env, horizon)

    def in_batches(function: Callable[..., jax.Array], *columns: jax.Array) -> np.ndarray:
        batched, starts = jax.jit(jax.vmap(function)), range(0, len(columns[0]), BATCH)
        return np.concatenate([batched(*(c[i : i + BATCH] for c in columns)) for i in starts])

    keys = jax.random.split(jax.random.key(0), PAIRS)
    offsets = NOISE * jax.random.normal(jax.random.key(1), (PAIRS, env.action_size))
    both = in_batches(objective, jnp.r_[offsets, -offsets], jnp.concatenate([keys, keys]))
    samples = (both[:PAIRS] - both[PAIRS:])[:, None] * np.asarray(offsets) / (2 * NOISE**2)
    truth = samples.mean(0)
    slopes = in_batches(jax.grad(objective), offsets[:GRADIENTS], keys[:GRADIENTS])
    norms, size = np.linalg.norm(slopes, axis=1), np.linalg.norm(truth)
    clipped = slopes * np.minimum(1, 3 * np.median(norms) / norms)[:, None]
    figures = {
        "error of the mean": np.linalg.norm(slopes.mean(0) - truth) / size,
        "of the clipped mean": np.linalg.norm(clipped.mean(0) - truth) / size,
        "deviation of one world": np.linalg.norm(slopes.std(0)) / size,
        "of one sampled pair": np.linalg.norm(samples.std(0)) / size,
        "99th percentile over median": np.percentile(norms, 99) / np.median(norms),
    }
    return ", ".join(f"{name} {value:.3g}" for name, value in figures.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=list(HORIZONS))
    for task in parser.parse_args().tasks:
        if task not in HORIZONS:
            parser.error(f"The tasks are {', '.join(HORIZONS)}.")
        for label, options in CHOICES.items():
            print(
                f"{task}, {label}: {compare(envs.make(task, **options), HORIZONS[task])}",
                flush=True,
            )
