"""Brax's PPO on the built-in tasks, plotted beside the curves that `policies.py` has written.

    pip install ".[envs]" brax
    python experiments/ppo.py [TASK ...] [--steps 10000000] [--out out/policies]

PPO has the same settings for every task. They are common values, and were not tuned.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from brax.training.agents.ppo import networks, train

from diffphys import envs
from diffphys.envs.tasks import for_training
from diffphys.scene.atomic_io import write_file
from diffphys.view.plots import plot_learning_curves

LAYERS = {"policy_hidden_layer_sizes": (64, 64), "value_hidden_layer_sizes": (128, 128)}
SETTINGS = {
    "num_envs": 256,
    "unroll_length": 32,
    "batch_size": 16,
    "num_minibatches": 16,
    "num_updates_per_batch": 4,
    "learning_rate": 3e-4,
    "discounting": 0.99,
    "clipping_epsilon": 0.2,
    "entropy_cost": 1e-3,
    "max_grad_norm": 1.0,
    "reward_scaling": 0.1,
    "normalize_observations": True,
    "network_factory": partial(networks.make_ppo_networks, **LAYERS),
    "num_evals": 21,
    "num_eval_envs": 16,
    "deterministic_eval": True,
}


def ppo_curve(task: str, steps: int) -> np.ndarray:
    """Rows of steps, seconds and return. It trains and evaluates on the same variants as SHAC."""
    env, rows, began = envs.make(task), [], time.monotonic()

    def note(done: int, metrics: dict[str, Any]) -> None:
        rows.append((done, time.monotonic() - began, float(metrics["eval/episode_reward"])))

    own = {"eval_env": env, "episode_length": env.episode_length, "progress_fn": note}
    train.train(for_training(task, env), steps, **own, **SETTINGS)
    return np.array(rows)


def compare(task: str, steps: int, out: Path) -> None:
    files = sorted(out.glob(f"{task}_*/curve.csv"))
    if not files:
        raise SystemExit(f"{out} has no curve of {task}. Run experiments/policies.py first.")
    ours = [np.loadtxt(file, delimiter=",", skiprows=1) for file in files]
    theirs = ppo_curve(task, steps)
    np.savetxt(out / f"{task}_ppo.csv", theirs, "%.6g", ",", header="steps,seconds,return")
    median, (total, seconds, final) = np.median(ours, axis=0), theirs[-1]
    curves = {f"SHAC, median of {len(ours)} seeds": median, "PPO": theirs}
    write_file(out / f"{task}.png", plot_learning_curves(curves, task))
    print(f"{task}: PPO ends at {final:.0f} after {total:.0f} steps and {seconds:.0f} s.", end=" ")
    passed = median[median[:, 2] >= final]
    when = "after {:.0f} steps and {:.0f} s".format(*passed[0]) if len(passed) else "at no time"
    print(f"SHAC reaches that {when}.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=["hopper", "half_cheetah", "ant"])
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--out", type=Path, default=Path("out/policies"))
    given = parser.parse_args()
    # Brax 0.14.2 calls this function, which jax 0.10 has removed. This stand-in is for one device.
    jax.device_put_replicated = lambda tree, _: jax.tree.map(lambda x: jnp.asarray(x)[None], tree)
    for name in given.tasks:
        compare(name, given.steps, given.out)
