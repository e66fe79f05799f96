"""The scene graph: the meshes and lines of every frame, in a form that any renderer can draw."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from diffphys.geometry.drawing import (
    OUT_OF_SIGHT,
    Colour,
    DeformingSurface,
    Instances,
    Lines,
    Points,
    Surface,
    polyline,
)
from diffphys.geometry.render_mesh import RenderMesh
from diffphys.geometry.shape import shape_mesh
from diffphys.rigid.visual import Canvas, Frames, body_meshes, visuals
from diffphys.scene.errors import DiffphysError, suggestion
from diffphys.scene.state import Params, State
from diffphys.view.frames import particle_parts

PALETTE = [
    (66, 124, 204),
    (232, 136, 48),
    (72, 168, 104),
    (204, 76, 84),
    (144, 108, 196),
    (40, 168, 180),
    (208, 176, 48),
    (212, 112, 172),
]
STATIC_COLOUR, GHOST_COLOUR = (150, 156, 166), (60, 60, 70)
GHOST_OPACITY = 0.3


class GroundPlane(NamedTuple):
    normal: tuple[float, ...]
    offset: float


class Drawing(NamedTuple):
    """All that a renderer draws, for all frames."""

    solids: list[Instances]
    sheets: list[DeformingSurface]
    points: list[Points]
    lines: list[Lines]
    grounds: list[GroundPlane]

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper corner of an axis-aligned bounding box (AABB) over all frames.

        Ground planes and removed bodies are left out. A mesh counts with at most four times the
        median radius, so that a wide slab does not dominate.
        """
        radii = [np.linalg.norm(solids.mesh.vertices, axis=1).max() for solids in self.solids]
        max_radius = 4 * np.median(radii or 0.0)
        points = [
            solids.position.reshape(-1, 3) + side * min(radius, max_radius)
            for solids, radius in zip(self.solids, radii, strict=True)
            for side in (-1, 1)
        ]
        others = [*(item.vertices for item in self.sheets), *(item.ends for item in self.lines)]
        others += [item.position for item in self.points]
        every = np.vstack([*points, *(item.reshape(-1, 3) for item in others)])
        every = every[~(every[:, 2] < np.nanmax(every[:, 2]) - OUT_OF_SIGHT / 2)]
        return np.nanmin(every, 0), np.nanmax(every, 0)


def draw(
    state: State,
    worlds: Sequence[Frames],
    ghost: Frames | None = None,
    trace: Sequence[str] = (),
    contacts: bool = False,
) -> Drawing:
    """Make the drawing of some worlds. `state` sets the size of markers such as joint axes.

    A single world gets a colour for each body. Several worlds get one colour each.
    """
    params = worlds[0].params
    size = _marker_size(state, params)
    traced = [body_row(params, name, "trace") for name in trace]
    bodies, surfaces, lines = (
        params._static.bodies,
        list[Surface](),
        list[Lines](),
    )
    for number, frames in enumerate(worlds):
        colours = _colours(state, params, number if worlds[1:] else None)
        canvas = Canvas(frames, state, np.ones(len(bodies), bool), colours, 1.0, size, contacts)
        surfaces += _surfaces(canvas)
        lines += [item for visual in visuals(frames.params) for item in visual.lines(canvas)]
        lines += [_trace_line(frames, row, colours[bodies[row].name]) for row in traced]
    if ghost:
        colours = dict.fromkeys(_colours(state, params, None), GHOST_COLOUR)
        surfaces += _surfaces(
            Canvas(ghost, state, ghost.recorded, colours, GHOST_OPACITY, size, False)
        )
        lines += [_trace_line(ghost, row, GHOST_COLOUR) for row in traced if ghost.recorded[row]]
    normals = {name: params[f"{name}.normal"] for name in params._static.planes}
    grounds = [
        GroundPlane(
            tuple((normal / np.linalg.norm(normal)).tolist()), float(params[f"{name}.offset"])
        )
        for name, normal in normals.items()
    ]
    sheets = [item for item in surfaces if isinstance(item, DeformingSurface)]
    solids = _batch_instances([item for item in surfaces if isinstance(item, Instances)])
    points = [item for item in surfaces if isinstance(item, Points)]
    return Drawing(solids, sheets, points, _merge_lines(lines), grounds)


def body_row(params: Params, name: str, option: str) -> int:
    """The index of a body. `option` is the argument that an error message names."""
    names = [body.name for body in params._static.bodies]
    if name not in names:
        raise DiffphysError(f"{option} is {name!r}, but must be a body. {suggestion(name, names)}")
    return names.index(name)


def _colours(state: State, params: Params, world: int | None) -> dict[str, Colour]:
    """The colour of each part by name: that of `world`, or without one a colour for each part.

    Fragments take the colour of the body that they come from.
    """
    bodies, parts = params._static.bodies, params._static.shapes.parts
    counts = np.cumsum([part.name == part.material for part in parts]) - 1
    indices = {body.name: index for body, index in zip(bodies, counts.tolist(), strict=False)}
    indices |= {name: index for index, name in enumerate(particle_parts(state), len(bodies))}
    colours = {
        n: PALETTE[(index if world is None else world) % len(PALETTE)]
        for n, index in indices.items()
    }
    return colours | {body.name: STATIC_COLOUR for body in bodies if body.motion == "static"}


def _surfaces(canvas: Canvas) -> Iterator[Surface]:
    """Yield the bodies' meshes, then all other surfaces. A body with no shape is a small ball."""
    frames, topology = canvas.frames, canvas.frames.params._static
    meshes, all_visuals = body_meshes(frames.params), visuals(frames.params)
    offsets = {
        row: offset for visual in all_visuals for row, offset in visual.mesh_offsets(frames).items()
    }
    for row in np.flatnonzero(canvas.shown & topology.shapes.has_own_mass).tolist():
        mesh = meshes.get(row) or shape_mesh("sphere", canvas.size / 2)
        position = frames.position[:, row] + offsets.get(row, 0.0)
        colour = np.array([canvas.colours[topology.bodies[row].name]])
        yield Instances(
            mesh, canvas.opacity, position[:, None], frames.orientation[:, [row]], colour
        )
    for visual in all_visuals:
        yield from visual.surfaces(canvas)


def _trace_line(frames: Frames, body: int, colour: Colour) -> Lines:
    return Lines(colour, polyline(frames.position[None, :, body]))


def _merge_lines(lines: Iterable[Lines]) -> list[Lines]:
    """Join the lines that have the same colour and number of frames."""
    groups: dict[tuple[Colour, int], list[np.ndarray]] = {}
    for colour, ends in lines:
        groups.setdefault((colour, len(ends)), []).append(ends)
    return [Lines(colour, np.concatenate(each, axis=1)) for (colour, _), each in groups.items()]


def _batch_instances(copies: list[Instances]) -> list[Instances]:
    """Join the instances that have the same mesh and opacity, for instanced drawing."""
    groups: dict[tuple[RenderMesh, float], list[Instances]] = {}
    for copy in copies:
        groups.setdefault((copy.mesh, copy.opacity), []).append(copy)
    return [
        Instances(*key, *(np.concatenate([each[i] for each in group], axis=-2) for i in (2, 3, 4)))
        for key, group in groups.items()
    ]


def _marker_size(state: State, params: Params) -> float:
    """The length in m of markers such as joint axes, scaled to the bodies or else the scene."""
    static = params._static.moves("static")
    meshes = body_meshes(params).items()
    radii = [np.linalg.norm(mesh.vertices, axis=1).max() for row, mesh in meshes if not static[row]]
    spread = np.ptp(np.vstack([np.zeros(3), np.asarray(state._tables["position"])]), axis=0).max()
    return float(0.4 * np.median(radii) if radii else 0.1 * spread or 0.1)
