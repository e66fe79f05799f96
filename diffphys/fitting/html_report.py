"""The report of a fit, as an HTML page that opens offline."""

import base64
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.util import find_spec
from pathlib import Path

from diffphys import view
from diffphys.fitting.predict import predict
from diffphys.fitting.result import FitResult, remarks, tables
from diffphys.scene.errors import DiffphysError
from diffphys.scene.trajectory import Trajectory

OVERLAY, MAX_OVERLAY_SECONDS = "overlay.html", 10.0
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin-bottom: 1.5em }
td, th { text-align: left; padding: 0.2em 2em 0.2em 0; border-bottom: 1px solid #ddd }
.warning { background: #fff3cd; padding: 0.5em 1em }
img { max-width: 100% }
iframe { width: 100%; height: 32em; border: 1px solid #ddd }
"""


def render_page(
    result: FitResult, first: Trajectory, pictures: Mapping[str, bytes], scene: str
) -> str:
    """The page's HTML. `first` is the first recording, and `scene` is from `render_overlay`."""
    parts = ['<!doctype html><html lang="en"><meta charset="utf-8"><title>Fit</title>']
    parts += [f"<style>{STYLE}</style><h1>Fit</h1>"]
    parts += [f'<p class="warning">{escape(message)}</p>' for message in result.warnings]
    parts += [*map(_table, tables(result)), _elements("p", remarks(result))]
    parts += [f"<h2>{title}</h2>{_image(title, png)}" for title, png in pictures.items()]
    parts += ["<h2>The first recording</h2>", scene, f"<pre>{escape(first.description)}</pre>"]
    return "\n".join([*parts, "</html>\n"])


def render_overlay(folder: Path, result: FitResult, data: Trajectory) -> str:
    """HTML that shows the model with the data as a ghost: in 3D, or as a picture without viser."""
    data = data[: max(int((data.time <= data.time[0] + MAX_OVERLAY_SECONDS).sum()), 2)]
    state, params = result.states[0], result.params
    model = predict(state, params, Trajectory(data.time, {}, data.controls))
    recorded = [name for name in data.channels if name.partition("[")[0] in state]
    ghost = Trajectory(data.time, {name: data[name] for name in recorded})
    legend = _elements(
        "p", ["The solid is the fitted model, and the see-through ghost is the data."]
    )
    try:
        if find_spec("viser"):
            view.save(folder / OVERLAY, state, params, model, ghost=ghost)
            return f'{legend}<iframe src="{OVERLAY}" title="The model and the data"></iframe>'
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "overlay.png")
            view.save(path, state, params, model, ghost=ghost)
            note = 'With the extra "view" installed, this plays in 3D.'
            picture = _image("The model, and the data as a ghost", path.read_bytes())
            return legend + picture + _elements("p", [note])
    except DiffphysError as error:
        return _elements("p", [f"There is no overlay. {error}"])


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = (f"<tr>{_elements('td' if i else 'th', row)}</tr>" for i, row in enumerate(rows))
    return f"<table>{''.join(lines)}</table>"


def _elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _image(title: str, png: bytes) -> str:
    return f'<img alt="{title}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
