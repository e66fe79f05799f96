"""`diffphys fit`: fits a scene to recordings, and writes a report."""

import glob
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from diffphys.cli.inputs import read_recordings
from diffphys.cli.running import INTERRUPTED_EXIT_CODE
from diffphys.fitting.fit import fit
from diffphys.fitting.parameter_space import Free, ParameterSpace
from diffphys.fitting.report import FILES, write_report
from diffphys.fitting.sensors import Marker
from diffphys.io.scene import SceneFile, make_record
from diffphys.scene.atomic_io import make_folder
from diffphys.scene.errors import DiffphysError, located

FIT_KEYS = [
    "free",
    "observe",
    "sensors",
    "weights",
    "loss",
    "window",
    "starts",
    "iterations",
    "seed",
    "jacobian",
    "continuity",
    "method",
    "cutoff",
]
CHECKPOINT = "checkpoint.npz"


def fit_command(
    scene: Annotated[Path, Argument(help="A TOML scene with a [fit.free] table.")],
    data: Annotated[list[Path], Argument(help="One or more recordings.")],
    out: Annotated[Path, Option(help="The folder for the result and its report.")],
    held_out: Annotated[
        list[str] | None,
        Option(
            help="A recording, or a quoted pattern, that only tests the result. Repeat for more."
        ),
    ] = None,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
) -> None:
    """Fit the free values of a scene to recordings. The same command resumes a stopped fit."""
    if scene.resolve() in [(out / name).resolve() for name in FILES]:
        raise DiffphysError(f"The result would overwrite {scene}. Choose another --out.")
    file = SceneFile.read(scene)
    state, params = file.build()
    options = file.section("fit", FIT_KEYS)
    options.update(checkpoint=out / CHECKPOINT, keep_checkpoint=True, progress=not quiet)
    with located(scene):
        free = _parse_free(options.pop("free", None))
        sensors = _parse_sensors(options.pop("sensors", {}))
        targets = ParameterSpace(state, params, free).targets

    held_out_paths = [path for pattern in held_out or () for path in _expand_pattern(pattern)]
    excluded = {path.resolve() for path in held_out_paths}
    data = [path for path in data if path.resolve() not in excluded]
    fitted, held_out_data = (
        read_recordings(file, params, paths) for paths in (data, held_out_paths)
    )
    if not quiet and fitted and fitted[0].description:
        print(fitted[0].description, file=sys.stderr)
    make_folder(out)
    with located(scene):
        result = fit(
            state, params, fitted, free, held_out=held_out_data, sensors=sensors, **options
        )

    print(result, end="\n\n")
    named = (
        [*zip(*pair, strict=True)] for pair in ((data, fitted), (held_out_paths, held_out_data))
    )
    write_report(out, result, file, targets, *named)
    print(f"Wrote {', '.join(name for name in FILES if (out / name).exists())} to {out}")
    if not result.finished:
        raise Exit(INTERRUPTED_EXIT_CODE)
    # Until here, the folder can hold files of an earlier fit beside those of this one.
    (out / CHECKPOINT).unlink(missing_ok=True)


def _expand_pattern(pattern: str) -> list[Path]:
    found = [] if Path(pattern).exists() else sorted(glob.glob(pattern))  # noqa: PTH207
    return [Path(path) for path in found or [pattern]]


def _parse_sensors(table: object) -> dict[str, Marker]:
    if not isinstance(table, dict) or not all(isinstance(entry, dict) for entry in table.values()):
        raise DiffphysError(
            '[fit.sensors] needs lines like tip = { body = "arm", offset = [0, 0, 1] }.'
        )
    return {name: make_record(Marker, entry) for name, entry in table.items()}


def _parse_free(table: object) -> dict[str, Any]:
    if not isinstance(table, dict) or not table:
        raise DiffphysError(
            'nothing is free. Add [fit.free] with lines like "ball.mass" = [0.1, 2].'
        )
    free: dict[str, Any] = {}
    for key, bounds in table.items():
        if isinstance(bounds, dict) and not bounds.keys() & {"low", "high"}:
            # TOML reads an unquoted ball.mass as a table inside a table.
            free |= {f"{key}.{field}": inner for field, inner in _parse_free(bounds).items()}
        else:
            with located(f'free "{key}"'):
                free[key] = make_record(Free, bounds) if isinstance(bounds, dict) else bounds
    return free
