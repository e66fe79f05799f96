"""`diffphys simulate`: runs a scene, and writes its trajectory."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from diffphys.cli.inputs import check_steps, count_steps, report_divergence
from diffphys.cli.running import run_scene
from diffphys.io.scene import load
from diffphys.io.trajectory import check_suffix, write_trajectory
from diffphys.scene.errors import DiffphysError
from diffphys.scene.fields import FLAGS
from diffphys.scene.schema import Count


def simulate_command(
    scene: Annotated[Path, Argument(help="A TOML, URDF or MJCF scene.")],
    out: Annotated[Path, Option(help="The .csv or .npz file to write.")],
    seconds: Annotated[float | None, Option(help="How long to run. [default: 2]")] = None,
    steps: Annotated[int | None, Option(help="The same, as a number of steps.")] = None,
    every: Annotated[int, Option(help="Keep every n-th step.")] = 1,
    record: Annotated[
        list[str] | None, Option(help="A name to keep. Repeat it for more. [default: the state]")
    ] = None,
) -> None:
    """Run a scene, and write its trajectory."""
    check_suffix(out)
    if seconds is not None and steps is not None:
        raise DiffphysError("--seconds and --steps are both given. Leave one out.")
    state, params = load(scene)
    every = Count().check("--every", every)
    steps = count_steps(seconds, params, every) if steps is None else check_steps(steps, every)

    names = record or [name for name in state.names() if name not in ("time", *FLAGS)]
    path = run_scene(state, params, steps, names, every)
    write_trajectory(out, path)
    report_divergence(path, scene, out)
    print(f"Wrote {len(path)} rows, {steps * params.dt:g} s, to {out}")
