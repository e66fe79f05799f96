"""Train policies for Gymnasium's tasks, and run each in Gymnasium's own MuJoCo task too.

    pip install ".[envs]"
    python experiments/policies.py [TASK ...] [--seeds 3] [--out out/policies]

A return is the mean of 16 episodes from new starts. A run that was stopped goes on.
"""

import argparse
from pathlib import Path

import gymnasium
import numpy as np

from diffphys import envs

EPISODES = 16
NO_FORCES = {"include_cfrc_ext_in_observation": False}
PEERS = {
    "cartpole": ("InvertedPendulum-v5", {}),
    "hopper": ("Hopper-v5", {}),
    "walker": ("Walker2d-v5", {}),
    "half_cheetah": ("HalfCheetah-v5", {}),
    "ant": ("Ant-v5", NO_FORCES),
    "humanoid": ("Humanoid-v5", NO_FORCES),
}


def return_in_gymnasium(task: str, policy: envs.Policy) -> float:
    name, options = PEERS[task]
    peer, total = gymnasium.make(name, **options), 0.0
    for seed in range(EPISODES):
        obs, ended = peer.reset(seed=seed)[0], False
        while not ended:
            obs, reward, failed, cut_short, _ = peer.step(np.asarray(policy(obs)))
            total, ended = total + float(reward), failed or cut_short
    return total / EPISODES


def report(task: str, seeds: int, out: Path) -> None:
    env, rows = envs.make(task), []
    for seed in range(seeds):
        folder = out / f"{task}_{seed}"
        policy = envs.train(task, folder, seed=seed)
        steps, seconds, _ = np.loadtxt(folder / "curve.csv", delimiter=",", skiprows=1)[-1]
        here = float(envs.evaluate(env, policy, EPISODES).mean())
        rows.append((steps, seconds, here, return_in_gymnasium(task, policy)))
        print(line(f"{task}, seed {seed}", *rows[-1]), flush=True)
    print(line(f"{task}, median", *np.median(rows, axis=0)), flush=True)


def line(label: str, steps: float, seconds: float, here: float, there: float) -> str:
    return f"{label}: {steps:.0f} steps in {seconds:.0f} s, {here:.0f} here, {there:.0f} in MuJoCo"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=["hopper", "half_cheetah", "ant"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("out/policies"))
    given = parser.parse_args()
    for name in given.tasks:
        if name not in PEERS:
            parser.error(f"The tasks are {', '.join(PEERS)}.")
        report(name, given.seeds, given.out)
