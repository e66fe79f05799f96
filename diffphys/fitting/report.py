"""The files that a fit leaves: its result, the fitted scene, a plot and a page."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffphys.core.errors import DiffphysError, warn
from diffphys.core.named import split_name
from diffphys.dynamics.joints.parts import DistanceJoint
from diffphys.files.disk import write_file
from diffphys.files.scene import SceneFile, load
from diffphys.fitting.page import OVERLAY, overlay, page
from diffphys.fitting.result import FitResult, plain
from diffphys.simulation.reset import reset
from diffphys.simulation.topology import MOTION_FIELDS
from diffphys.simulation.trajectory import Trajectory
from diffphys.view.plots import plot_comparison, plot_losses

FORMAT = 1
FILES = ("result.json", "scene.toml", "fit.png", "report.html", OVERLAY)
FINDINGS = (
    "values",
    "standard_errors",
    "correlations",
    "undetermined",
    "errors",
    "held_out_errors",
)
OUTCOME = ("loss", "losses", "warnings", "dropped", "finished")
PLOTTED_RECORDINGS, PLOTTED_CHANNELS, TITLED_VALUES = 4, 6, 8
PLACING = (".anchor_a", ".anchor_b", ".frame_a", ".frame_b", ".rest_length", ".length")

Recordings = Sequence[tuple[Path, Trajectory]]


def write_report(
    folder: Path,
    result: FitResult,
    scene: SceneFile,
    targets: Sequence[str],
    fitted: Recordings,
    held_out: Recordings,
) -> None:
    """`targets` has the names in the scene that the free values set."""
    summary, fitted_scene, plot, report, _ = (folder / name for name in FILES)
    recordings = [*fitted, *held_out]
    starts = [
        {
            "file": str(path),
            "held_out": number >= len(fitted),
            "start": {name: plain(state[name]) for name in state.names() if "." in name},
        }
        for number, ((path, _), state) in enumerate(zip(recordings, result.states, strict=True))
    ]
    document = {"format": FORMAT} | {name: getattr(result, name) for name in FINDINGS + OUTCOME}
    finite = json.loads(json.dumps(document), parse_constant=lambda _: None)
    write_file(summary, json.dumps(finite | {"recordings": starts}, indent=2) + "\n")
    write_file(fitted_scene, scene.text_with(_scene_values(result, scene, targets)))
    try:
        load(fitted_scene)
    except DiffphysError as error:
        warn(f"The fitted scene needs a change before it loads. {error}")

    cases = {}
    for number in np.unique(np.linspace(0, len(recordings) - 1, PLOTTED_RECORDINGS).astype(int)):
        path, data = recordings[number]
        label = f"{number + 1} of {len(recordings)}: {path.name}"
        cases[label + " (held out)" * int(number >= len(fitted))] = data, result.predictions[number]
    shared = [key for key in result.standard_errors if np.size(result.values[key]) <= 4]
    title = ",  ".join(f"{key} = {_rounded(result.values[key])}" for key in shared[:TITLED_VALUES])
    names = list(result.errors)[:PLOTTED_CHANNELS]
    pictures = {
        "Data and model": plot_comparison(cases, names, title),
        "Residuals": plot_comparison(cases, names, title, residuals=True),
        "Loss": plot_losses(result.losses),
    }
    write_file(plot, pictures["Data and model"])
    write_file(report, page(result, fitted[0][1], pictures, overlay(folder, result, fitted[0][1])))


def _scene_values(result: FitResult, scene: SceneFile, fitted: Sequence[str]) -> dict[str, Any]:
    """The values to write into the scene, so that it loads as the model that was fitted."""
    first, params = result.states[0], result.params
    wholes = {split_name(name)[0] for name in fitted}
    values = {name: params[name] for name in wholes if name in params}
    starts = {name: first[name] for name in wholes if name in first}
    if starts or any(name.endswith(PLACING) for name in values):
        # What build derived from the start must not be derived again from another one.
        values |= params.select(name for name in params if name.endswith(PLACING))
        state = scene.build()[0]
        rods = {joint.name for joint in params._static.joints if joint.type is DistanceJoint}
        joints = state.select(n for n in state._static.coordinates if n.split(".")[0] not in rods)
        moved = reset(state, params, (joints if not starts else {}) | starts)
        bodies = [name for name in state if name.rpartition(".")[2] in MOTION_FIELDS]
        values |= {name: moved[name] for name in bodies if (moved[name] != state[name]).any()}
    return {name: plain(value) for name, value in values.items()}


def _rounded(value: object) -> str:
    return " ".join(f"{number:.4g}" for number in np.ravel(np.asarray(value)))
