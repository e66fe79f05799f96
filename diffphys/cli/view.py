"""`diffphys view` and `diffphys plot`: draw a scene in 3D, or plot channels against time."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from diffphys import view
from diffphys.cli.inputs import count_steps, read_recordings, report_divergence
from diffphys.cli.running import run_scene
from diffphys.fitting.initial_state import estimate_start
from diffphys.fitting.predict import predict
from diffphys.io.recording import read_trajectory
from diffphys.io.scene import SceneFile
from diffphys.rigid.reset import reset
from diffphys.scene.errors import DiffphysError, located
from diffphys.scene.state import Params, State
from diffphys.scene.trajectory import Trajectory
from diffphys.view.export import check_suffix
from diffphys.view.following import checked_mode
from diffphys.view.scene_graph import body_row
from diffphys.view.viser_backend import LOOPBACK


def view_command(
    scene: Annotated[Path, Argument(help="A TOML, URDF or MJCF scene.")],
    trajectory: Annotated[
        Path | None, Argument(help="CSV or NPZ. Without it, the scene is run.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="A .html, .gif or .png file, or a folder for frames.")
    ] = None,
    seconds: Annotated[float | None, Option(help="How long to run the scene. [default: 2]")] = None,
    follow: Annotated[str | None, Option(help="A body for the camera to follow.")] = None,
    camera: Annotated[
        str | None, Option(help="yaw, chase or free. [default: yaw with --follow, else free]")
    ] = None,
    ghost: Annotated[Path | None, Option(help="A recording to lay over the model.")] = None,
    trace: Annotated[list[str] | None, Option(help="A body whose path to draw.")] = None,
    contacts: Annotated[bool, Option("--contacts", help="Mark where shapes touch.")] = False,
    world: Annotated[
        list[int] | None, Option(help="A world of a batch. [default: the first 8]")
    ] = None,
    fps: Annotated[float, Option(help="Frames a second.")] = 30.0,
    size: Annotated[tuple[int, int], Option(help="The width and height of pictures.")] = (800, 450),
    live: Annotated[bool, Option("--live", help="Run the scene in a browser.")] = False,
    slider: Annotated[list[str] | None, Option(help="With --live: NAME=LOW:HIGH.")] = None,
    host: Annotated[str, Option(help="With --live: the address to serve on.")] = LOOPBACK,
    port: Annotated[int, Option(help="With --live: the first port to try.")] = 8080,
) -> None:
    """Draw a scene or a trajectory in 3D. Repeat --trace, --world and --slider for more."""
    if live and (out or trajectory or ghost or trace or world or seconds):
        raise DiffphysError(
            "--live takes no trajectory, --out, --ghost, --trace, --world or --seconds."
        )
    if not live and (out is None or slider):
        raise DiffphysError("Give either --out FILE, or --live, which alone has sliders.")
    if seconds is not None and (trajectory or ghost):
        raise DiffphysError("--seconds would do nothing, as the file says how long it lasts.")
    file = SceneFile.read(scene)
    state, params = file.build()
    for name, option in [
        *([(follow, "--follow")] if follow else []),
        *((n, "--trace") for n in trace or ()),
    ]:
        body_row(params, name, option)
    checked_mode(camera, follow)
    options: dict[str, Any] = {"follow": follow, "camera": camera, "contacts": contacts}
    if out is None:
        sliders = dict(map(_parse_slider, slider or ()))
        view.live(state, params, sliders, host=host, port=port, **options)
        return

    check_suffix(out)
    path, recording = (
        read_recordings(file, params, [f])[0] if f else None for f in (trajectory, ghost)
    )
    if path is None and recording is not None:
        with located(ghost):
            path = _simulate_recording(state, params, recording)
    elif path is None:
        path = run_scene(state, params, count_steps(seconds, params))
    options["trace"] = trace or ()
    with located(trajectory or ghost or scene):
        view.save(
            out, state, params, path, ghost=recording, worlds=world, fps=fps, size=size, **options
        )
    if not trajectory and not ghost:
        report_divergence(path, scene, out)
    print(f"Wrote {out}")


def plot_command(
    trajectory: Annotated[Path, Argument(help="A CSV or NPZ file that diffphys wrote.")],
    names: Annotated[list[str], Argument(help="The channels to plot against time.")],
    out: Annotated[Path, Option(help="A .png, .svg or .pdf file.")],
) -> None:
    """Plot channels of a trajectory."""
    view.plot(read_trajectory(trajectory), names, out)
    print(f"Wrote {out}")


def _simulate_recording(state: State, params: Params, recording: Trajectory) -> Trajectory:
    """Simulate the model at a recording's times, from the initial state estimated from it."""
    starts = estimate_start(
        state, np.asarray(recording.time), recording.channels, recording.controls
    )
    state = reset(state, params, {name: start.value for name, start in starts.items()})
    return predict(state, params, Trajectory(recording.time, {}, recording.controls))


def _parse_slider(text: str) -> tuple[str, tuple[float, float]]:
    name, _, bounds = text.rpartition("=")
    try:
        low, high = map(float, bounds.split(":"))
    except ValueError:
        raise DiffphysError(
            f'--slider is "{text}", but must be like ball.restitution=0:1.'
        ) from None
    return name, (low, high)
