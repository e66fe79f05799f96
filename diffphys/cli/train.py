"""`diffphys train`: trains a policy for a built-in task, and writes a page that plays it."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from diffphys.envs import evaluate, make, train
from diffphys.envs.evaluation import record_episode
from diffphys.envs.tasks import TRAINING
from diffphys.view.export import save

PLAYED_SECONDS = 10.0


def train_command(
    task: Annotated[str, Argument(help=f"One of {', '.join(TRAINING)}.")],
    out: Annotated[Path, Option(help="The folder to write. A run that was stopped goes on.")],
    steps: Annotated[int | None, Option(help="Steps in all. [default: the task's own]")] = None,
    seed: Annotated[int, Option(help="The seed of all that is random.")] = 0,
) -> None:
    """Train a policy by the gradients of the physics."""
    env = make(task)
    length: dict[str, Any] = {} if steps is None else {"steps": steps}
    policy = train(task, out, progress=True, seed=seed, **length)
    returns = evaluate(env, policy)
    print(f"The return is {returns.mean():.0f}, as the mean of {len(returns)} new episodes.")
    path = record_episode(env, policy, PLAYED_SECONDS)
    follow = "torso" if "torso.position" in env.state else None
    save(out / "policy.html", env.state, env.params, path, follow=follow)
    print(f"Wrote policy.npz, curve.csv, curve.png and policy.html to {out}")
