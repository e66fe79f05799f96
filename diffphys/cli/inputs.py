"""Reading of inputs and checks that several commands share."""

import inspect
from collections.abc import Iterable
from pathlib import Path

from diffphys.io.recording import read_trajectory
from diffphys.io.scene import SceneFile
from diffphys.scene.errors import DiffphysError
from diffphys.scene.schema import Count, Numbers
from diffphys.scene.state import Params
from diffphys.scene.trajectory import Trajectory
from diffphys.simulation.rollout import MAX_STEPS

DEFAULT_SECONDS = 2.0
MAX_ROWS = 5_000_000


def read_recordings(scene: SceneFile, params: Params, paths: Iterable[Path]) -> list[Trajectory]:
    """Read recordings with the options in the scene's [data] table.

    If the scene has only one dynamic body, that is the default for `body`.
    """
    reading = scene.section("data", [*inspect.signature(read_trajectory).parameters][1:])
    dynamic = [body.name for body in params._static.bodies if body.motion == "dynamic"]
    if len(dynamic) == 1:
        reading.setdefault("body", dynamic[0])
    return [read_trajectory(path, **reading) for path in paths]


def count_steps(seconds: float | None, params: Params, every: int = 1) -> int:
    seconds = DEFAULT_SECONDS if seconds is None else seconds
    steps = round(float(Numbers("s", positive=True).check("--seconds", seconds)) / params.dt)
    return check_steps(steps, every)


def check_steps(steps: int, every: int) -> int:
    if steps > MAX_ROWS * every:
        raise DiffphysError(
            f"That would keep over {MAX_ROWS} states. Run less long, or keep fewer."
        )
    return Count(0, MAX_STEPS).check("steps", steps)


def report_divergence(path: Trajectory, scene: Path, out: Path) -> None:
    if path.final["diverged"]:
        raise DiffphysError(
            f"{scene}: the simulation diverged, and {out} repeats its last sound state. Raise "
            "substeps, or lower a stiffness, a drag or a speed."
        )
