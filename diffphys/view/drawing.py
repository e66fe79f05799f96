"""What there is to see in each frame, as meshes and lines that any renderer can draw."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from diffphys.core.errors import DiffphysError, suggestion
from diffphys.simulation.character.storage import stature
from diffphys.simulation.destruction.pieces import OUT_OF_SIGHT
from diffphys.simulation.state import Params, State
from diffphys.simulation.worlds import lifted, worlds_last
from diffphys.view import marks
from diffphys.view.bodies import body_meshes
from diffphys.view.marks import Colour, Lines
from diffphys.view.meshes import Mesh, shape_mesh
from diffphys.view.poses import Poses
from diffphys.view.sheets import Sheet, sheets
from diffphys.view.vehicles import wheels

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
FIXED, GHOST, TIRE = (150, 156, 166), (60, 60, 70), (48, 50, 56)
GHOST_OPACITY = 0.3


class Solids(NamedTuple):
    """Copies of one mesh."""

    mesh: Mesh
    opacity: float
    position: np.ndarray
    """`(frames, copies, 3)`."""
    orientation: np.ndarray
    colours: np.ndarray


class Ground(NamedTuple):
    normal: tuple[float, ...]
    offset: float


class Drawing(NamedTuple):
    solids: list[Solids]
    sheets: list[Sheet]
    lines: list[Lines]
    grounds: list[Ground]

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The corners of a box around all that is drawn, but the ground and the widest slabs."""
        reaches = [np.linalg.norm(solids.mesh.vertices, axis=1).max() for solids in self.solids]
        most = 4 * np.median(reaches or 0.0)
        points = [
            solids.position.reshape(-1, 3) + side * min(reach, most)
            for solids, reach in zip(self.solids, reaches, strict=True)
            for side in (-1, 1)
        ]
        others = [*(own.vertices for own in self.sheets), *(own.ends for own in self.lines)]
        every = np.vstack([*points, *(own.reshape(-1, 3) for own in others)])
        every = every[~(every[:, 2] < np.nanmax(every[:, 2]) - OUT_OF_SIGHT / 2)]
        return np.nanmin(every, 0), np.nanmax(every, 0)


def draw(
    state: State,
    worlds: Sequence[Poses],
    ghost: Poses | None = None,
    trace: Sequence[str] = (),
    contacts: bool = False,
) -> Drawing:
    """One world has a colour for each body, and several have one each. `state` gives the scale."""
    params = worlds[0].params
    size = _mark_size(state, worlds[0].params)
    traced = [body_row(params, name, "trace") for name in trace]
    copies = list[Solids]()
    surfaces = list[Sheet]()
    lines = list[Lines]()
    cloths = range(len(params._static.bodies), len(params._static.bodies) + len(worlds[0].vertices))
    shades = np.cumsum([part.name == part.material for part in params._static.touching.parts]) - 1
    shades = shades[: len(params._static.bodies)]  # chunks take their destructible's
    for number, poses in enumerate(worlds):
        colours = [
            FIXED if body.motion == "static" else PALETTE[(number if worlds[1:] else shade) % 8]
            for shade, body in zip(shades, params._static.bodies, strict=True)
        ]
        copies += _copies(poses, state, colours, np.ones(len(colours), bool), 1.0, size)
        surfaces += sheets(poses, [PALETTE[(number if worlds[1:] else i) % 8] for i in cloths], 1.0)
        lines += [*marks.springs(poses, size), *marks.joints(poses, size)]
        lines += [marks.trace(poses, row, colours[row]) for row in traced]
        lines += marks.contacts(poses, state, size) if contacts else []
    if ghost:
        copies += _copies(ghost, state, [GHOST] * len(ghost.told), ghost.told, GHOST_OPACITY, size)
        surfaces += sheets(ghost, [GHOST] * len(cloths), GHOST_OPACITY)
        lines += [marks.trace(ghost, row, GHOST) for row in traced if ghost.told[row]]
    normals = {name: params[f"{name}.normal"] for name in params._static.planes}
    grounds = [
        Ground(tuple((normal / np.linalg.norm(normal)).tolist()), float(params[f"{name}.offset"]))
        for name, normal in normals.items()
    ]
    return Drawing(_batched(copies), surfaces, marks.merged(lines), grounds)


def body_row(params: Params, name: str, option: str) -> int:
    names = [body.name for body in params._static.bodies]
    if name not in names:
        raise DiffphysError(f"{option} is {name!r}, but must be a body. {suggestion(name, names)}")
    return names.index(name)


def _copies(
    poses: Poses,
    state: State,
    colours: list[Colour],
    shown: np.ndarray,
    opacity: float,
    size: float,
) -> Iterator[Solids]:
    """A body with no shape is a small ball."""
    meshes = body_meshes(poses.params)
    for row in np.flatnonzero(shown & poses.params._static.counted).tolist():
        mesh = meshes.get(row) or shape_mesh("sphere", size / 2)
        pose = poses.position[:, [row]] - _sunk(poses, row), poses.orientation[:, [row]]
        yield Solids(mesh, opacity, *pose, np.array([colours[row]]))
    for entry in poses.params._static.vehicles:
        for mesh, position, turn in wheels(poses, state, entry) if shown[entry.body] else ():
            yield Solids(mesh, opacity, position[:, None], turn[:, None], np.array([TIRE]))


def _sunk(poses: Poses, row: int) -> np.ndarray:
    """A crouched character is drawn as it stands, but so much lower that its head is in place."""
    name = poses.params._static.bodies[row].name
    if f"{name}.crouched" not in poses.works:
        return np.zeros(3)
    lowering = float(stature(worlds_last(lifted(poses.params)), name).lowering[0])
    return poses.works[f"{name}.crouched"].reshape(-1, 1, 1) * (0, 0, lowering)


def _batched(copies: list[Solids]) -> list[Solids]:
    alike: dict[tuple[Mesh, float], list[Solids]] = {}
    for copy in copies:
        alike.setdefault((copy.mesh, copy.opacity), []).append(copy)
    return [
        Solids(*key, *(np.concatenate([each[i] for each in group], axis=-2) for i in (2, 3, 4)))
        for key, group in alike.items()
    ]


def _mark_size(state: State, params: Params) -> float:
    """The length of a joint's axes, in m: to suit the bodies' shapes, or else the scene."""
    static = params._static.moves("static")
    meshes = body_meshes(params).items()
    reaches = [
        np.linalg.norm(mesh.vertices, axis=1).max() for row, mesh in meshes if not static[row]
    ]
    spread = np.ptp(np.vstack([np.zeros(3), np.asarray(state._tables["position"])]), axis=0).max()
    return float(0.4 * np.median(reaches) if reaches else 0.1 * spread or 0.1)
