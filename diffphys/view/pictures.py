"""Frames as images, with no browser or graphics card: triangles are painted from back to front."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from diffphys.core.turns import as_rotation, towards
from diffphys.view.drawing import Ground, Solids
from diffphys.view.film import FIELD_OF_VIEW, Film
from diffphys.view.sheets import Sheet

SKY, TILES, SHADOW = (246, 248, 251), np.array([(226, 229, 234), (214, 218, 225)]), (184, 189, 199)
LIGHT = np.array([0.25, -0.35, 0.9]) / np.linalg.norm([0.25, -0.35, 0.9])
FINER = 2
"""Pictures are painted this many times as large, and then shrunk, which smooths their edges."""
TILES_OUT = 24


def lighter(colours: np.ndarray) -> np.ndarray:
    """The colours of marked faces."""
    return (colours * 0.55 + 255 * 0.45).astype(np.uint8)


def tile_size(film: Film) -> float:
    """A round length that suits the camera's distance, in m."""
    distance = np.linalg.norm(film.camera.position[0] - film.camera.target[0])
    return float(2 ** np.round(np.log2(distance / 8)))


def paint(film: Film, frame: int, size: tuple[int, int]) -> Any:
    """One frame, as a Pillow image."""
    from PIL import Image, ImageDraw  # slow to import

    lens = _Lens(film, frame, FINER * np.array(size))
    image = Image.new("RGB", (FINER * size[0], FINER * size[1]), SKY)
    brush = ImageDraw.Draw(image, "RGBA")
    pieces = [_triangles(solids, frame, lens.eye) for solids in film.drawing.solids]
    pieces += [_both_sides(sheet, frame, lens.eye) for sheet in film.drawing.sheets]
    corners, colours, lit, seen = (np.concatenate(parts) for parts in zip(*pieces, strict=True))

    for ground in film.drawing.grounds:
        normal = np.array(ground.normal)
        if lens.eye @ normal > ground.offset:
            for tile, colour in _tiles(ground, film.camera.target[frame], tile_size(film)):
                if outline := lens.outline(tile):
                    brush.polygon(outline, colour)
            if LIGHT @ normal > 0.2:
                height = corners[lit & (colours[:, 3] == 255)] @ normal - ground.offset
                shadows = corners[lit & (colours[:, 3] == 255)] - height[..., None] * LIGHT / (
                    LIGHT @ normal
                )
                for _, outline in lens.outlines(shadows[height.max(1, initial=0) > 0]):
                    brush.polygon(outline, SHADOW)

    fills = [tuple(colour) for colour in colours[seen].tolist()]
    strokes = list(zip(lens.outlines(corners[seen]), fills, strict=True))
    for lines in film.drawing.lines:
        strokes += [
            (stroke, lines.colour) for stroke in lens.outlines(_cut(lines.at(frame), lens.near))
        ]
    for (_, outline), colour in sorted(strokes, key=lambda stroke: -stroke[0][0]):
        if len(outline) > 4:
            brush.polygon(outline, colour)
        elif outline:
            brush.line(outline, colour, max(1, round(FINER * size[1] / 300)))
    return image.reduce(FINER)


class _Lens:
    def __init__(self, film: Film, frame: int, size: np.ndarray) -> None:
        self.eye, self.middle = film.camera.position[frame], size / 2
        self.axes = as_rotation(film.camera.orientation[frame]).as_matrix() * (1, -1, -1)
        self.focus = size[1] / 2 / np.tan(FIELD_OF_VIEW / 2)
        self.near = 0.01 * np.linalg.norm(self.eye - film.camera.target[frame])

    def outlines(self, shapes: np.ndarray) -> list[tuple[float, list[float]]]:
        """The greatest depth and the pixels of each of `(shapes, corners, 3)`."""
        local = (shapes - self.eye) @ self.axes
        depth = local[..., 2]
        pixels = self.middle + self.focus * local[..., :2] / np.maximum(depth, self.near)[..., None]
        outlines = pixels.reshape(len(shapes), 2 * shapes.shape[1]).tolist()
        for row in np.flatnonzero(depth.min(1) < self.near):
            outlines[row] = self.outline(shapes[row]) if shapes.shape[1] > 2 else []
        return list(zip(np.linalg.norm(local, axis=2).max(1).tolist(), outlines, strict=True))

    def outline(self, corners: np.ndarray) -> list[float]:
        """The pixels of that part of a polygon which is in front of the camera."""
        local, kept = (corners - self.eye) @ self.axes, []
        if local[:, 2].max() <= self.near:
            return []
        for a, b in zip(local, [*local[1:], local[0]], strict=True):
            kept += [a] if a[2] >= self.near else []
            if (a[2] < self.near) != (b[2] < self.near):
                kept.append(a + (b - a) * (self.near - a[2]) / (b[2] - a[2]))
        points = np.array(kept)
        return (self.middle + self.focus * points[:, :2] / points[:, 2:]).ravel().tolist()


def _triangles(solids: Solids, frame: int, eye: np.ndarray) -> tuple[np.ndarray, ...]:
    """Their corners and colours, and whether each faces the light, and the eye."""
    mesh, turns = solids.mesh, as_rotation(solids.orientation[frame]).as_matrix()
    corners = (mesh.vertices @ turns.mT + solids.position[frame, :, None])[:, mesh.faces].reshape(
        -1, 3, 3
    )
    own = np.where(mesh.marked[:, None], lighter(solids.colours)[:, None], solids.colours[:, None])
    return _shaded(corners, own.reshape(-1, 3), solids.opacity, eye)


def _both_sides(sheet: Sheet, frame: int, eye: np.ndarray) -> tuple[np.ndarray, ...]:
    corners, colour = sheet.vertices[frame][sheet.faces], np.array(sheet.colour)
    own = np.tile(np.where(sheet.marked[:, None], lighter(colour), colour), (2, 1))
    return _shaded(np.concatenate([corners, corners[:, ::-1]]), own, sheet.opacity, eye)


def _shaded(
    corners: np.ndarray, colours: np.ndarray, opacity: float, eye: np.ndarray
) -> tuple[np.ndarray, ...]:
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    shaded = colours * (0.76 + 0.28 * normals @ LIGHT)[:, None]
    colours = np.c_[shaded.clip(0, 255), np.full(len(shaded), 255 * opacity)].astype(int)
    return corners, colours, normals @ LIGHT > 0, ((eye - corners[:, 0]) * normals).sum(1) > 0


def _tiles(ground: Ground, around: np.ndarray, size: float) -> Iterator[tuple[np.ndarray, Any]]:
    """The whole ground, and then the dark squares near a point, which fade with distance."""
    turn = towards(ground.normal, (0, 0, 1))
    middle = 2 * np.round(turn.inv().apply(around)[:2] / (2 * size))
    square, axes = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]), turn.as_matrix().T

    def placed(corners: np.ndarray) -> np.ndarray:
        return size * (middle + corners) @ axes[:2] + ground.offset * axes[2]

    yield placed((square - 0.5) * 40 * TILES_OUT), tuple(TILES[0].tolist())
    for step in np.indices((2 * TILES_OUT,) * 2).reshape(2, -1).T - TILES_OUT:
        if step.sum() % 2 and (fade := np.hypot(*step) / TILES_OUT) < 1:
            colour = TILES[1] + (TILES[0] - TILES[1]) * fade**2
            yield placed(square + step), tuple(colour.astype(int).tolist())


def _cut(segments: np.ndarray, longest: float) -> np.ndarray:
    """Short pieces, which sort well by depth."""
    length = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)
    counts = np.ceil(length / longest).clip(0, 40).astype(int)
    whole, counts = np.repeat(segments, counts, axis=0), counts[counts > 0]
    number = np.arange(len(whole)) - np.repeat(counts.cumsum() - counts, counts)
    along = (number[:, None] + np.arange(2)) / np.repeat(counts, counts)[:, None]
    return whole[:, :1] + (whole[:, 1:] - whole[:, :1]) * along[..., None]
