"""A software renderer, which makes images without a browser or a graphics card.

It uses a z-buffer, flat shading with one directional light, planar projected shadows (Blinn 1988),
and supersampling against aliasing.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from diffphys.geometry.drawing import Colour, DeformingSurface, Instances, Points
from diffphys.math.scipy_rotation import as_rotation, towards
from diffphys.view.animation import FIELD_OF_VIEW, Film
from diffphys.view.raster import rasterize
from diffphys.view.scene_graph import GroundPlane

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

SKY, TILES, SHADOW = (246, 248, 251), np.array([(226, 229, 234), (214, 218, 225)]), (184, 189, 199)
LIGHT = np.array([0.25, -0.35, 0.9]) / np.linalg.norm([0.25, -0.35, 0.9])
SUPERSAMPLING = 2
"""Images are rendered this many times as large and then shrunk, which smooths their edges."""
TILE_RADIUS = 24
"""The distance, in tiles, at which the ground's checkerboard has faded out."""
INTERIOR = (236, 208, 164)


def lighten(colours: np.ndarray) -> np.ndarray:
    return (colours * 0.55 + 255 * 0.45).astype(np.uint8)


def marked_colours(solids: Instances) -> np.ndarray:
    """The colour of each instance's marked faces: `INTERIOR` if they are cuts, else lightened."""
    inside = solids.mesh.cut and solids.opacity == 1
    return np.full_like(solids.colours, INTERIOR) if inside else lighten(solids.colours)


def tile_size(film: Film) -> float:
    """The side of a ground tile in m: a power of two that suits the camera's distance."""
    distance = np.linalg.norm(film.camera.position[0] - film.camera.target[0])
    return float(2 ** np.round(np.log2(distance / 8)))


def render_frame(film: Film, frame: int, size: tuple[int, int]) -> "PillowImage":
    """Render one frame at `size`, which is the width and height in pixels."""
    from PIL import Image, ImageDraw  # slow to import

    camera = _PinholeCamera(film, frame, SUPERSAMPLING * np.array(size))
    image = Image.new("RGB", (SUPERSAMPLING * size[0], SUPERSAMPLING * size[1]), SKY)
    brush = ImageDraw.Draw(image, "RGBA")
    pieces = [_instance_triangles(solids, frame, camera.eye) for solids in film.drawing.solids]
    pieces += [_sheet_triangles(sheet, frame, camera.eye) for sheet in film.drawing.sheets]
    pieces += [_point_triangles(points, frame, camera.axes) for points in film.drawing.points]
    corners, colours, lit, front_facing = (
        np.concatenate(parts) for parts in zip(*pieces, strict=True)
    )
    opaque = colours[:, 3] == 255

    grounds = [own for own in film.drawing.grounds if camera.eye @ own.normal > own.offset]
    for ground in grounds:
        normal = np.array(ground.normal)
        for tile, colour in _checkerboard(ground, film.camera.target[frame], tile_size(film)):
            for other in (own for own in grounds if own != ground):
                tile = _clip(tile, tile @ other.normal - other.offset)
            if outline := camera.project_polygon(tile):
                brush.polygon(outline, colour)
        if LIGHT @ normal > 0.2:
            height = corners[lit & opaque] @ normal - ground.offset
            shadows = corners[lit & opaque] - height[..., None] * LIGHT / (LIGHT @ normal)
            shadows = shadows[height.max(1, initial=0) > 0]
            projected = camera.project_triangles(shadows, shadows)[0]
            for triangle in projected[..., :2].reshape(-1, 6).tolist():
                brush.polygon(triangle, SHADOW)

    solid, transparent = (
        camera.project_triangles(corners[mask], colours[mask])
        for mask in (front_facing & opaque, front_facing & ~opaque)
    )
    lines = [camera.project_lines(each.at(frame), each.colour) for each in film.drawing.lines]
    pixels, front = np.array(image), np.zeros(())
    for triangles, fills in (map(np.concatenate, zip(solid, *lines, strict=True)), transparent):
        shown, inverse_depth = rasterize(triangles, image.size)
        covered = (shown >= 0) & (inverse_depth >= front)
        fill, front = fills[shown[covered]], inverse_depth
        pixels[covered] = (fill[:, :3] * fill[:, 3:] + pixels[covered] * (255 - fill[:, 3:])) // 255
    return Image.fromarray(pixels).reduce(SUPERSAMPLING)


class _PinholeCamera:
    """A perspective projection. A screen point is x and y in pixels, and 1 / depth."""

    def __init__(self, film: Film, frame: int, size: np.ndarray) -> None:
        self.eye = film.camera.position[frame]
        self.center = size / 2
        self.axes = as_rotation(film.camera.orientation[frame]).as_matrix() * (1, -1, -1)
        self.focal_length = size[1] / 2 / np.tan(FIELD_OF_VIEW / 2)
        self.near = 0.01 * np.linalg.norm(self.eye - film.camera.target[frame])

    def project_triangles(
        self, corners: np.ndarray, colours: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Clip triangles at the near plane. Returns their screen corners and their colours."""
        local = (corners - self.eye) @ self.axes
        in_front = local[..., 2] >= self.near
        parts = [(self._to_screen(local[in_front.all(1)]), colours[in_front.all(1)])]
        for row in np.flatnonzero(in_front.any(1) & ~in_front.all(1)):
            ring = self._to_screen(_clip(local[row], local[row, :, 2] - self.near))
            fan = ring[[(0, i, i + 1) for i in range(1, len(ring) - 1)]]
            parts.append((fan, colours[[row] * len(fan)]))
        return np.concatenate([own for own, _ in parts]), np.concatenate([own for _, own in parts])

    def project_lines(self, segments: np.ndarray, colour: Colour) -> tuple[np.ndarray, np.ndarray]:
        """Convert line segments to screen triangles of constant width, with their colours.

        A small depth bias keeps a line visible on the surface that it lies on.
        """
        local = (segments - self.eye) @ self.axes
        ends = self._to_screen(local[(local[..., 2] >= self.near).all(1)]) * (1, 1, 1.01)
        across = np.cross(ends[:, 1] - ends[:, 0], (0, 0, 1))
        half_width = max(self.center[1] / 300, 0.5)
        across *= half_width / np.linalg.norm(across, axis=1)[:, None].clip(1e-9)
        corners = np.concatenate([ends + across[:, None], ends - across[:, None]], axis=1)
        triangles = corners[:, [0, 1, 2, 1, 2, 3]].reshape(-1, 3, 3)
        return triangles, np.tile((*colour, 255), (len(triangles), 1))

    def project_polygon(self, corners: np.ndarray) -> list[float]:
        """The pixel coordinates x0, y0, x1, ... of a polygon, clipped at the near plane."""
        local = (corners - self.eye) @ self.axes
        clipped = _clip(local, local[:, 2] - self.near)
        return self._to_screen(clipped)[:, :2].ravel().tolist()

    def _to_screen(self, local: np.ndarray) -> np.ndarray:
        inverse_depth = 1 / local[..., 2:]
        return np.concatenate(
            [self.center + self.focal_length * local[..., :2] * inverse_depth, inverse_depth], -1
        )


def _clip(corners: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The part of a polygon whose height is not negative (Sutherland and Hodgman 1974)."""
    if (heights >= 0).all():
        return corners
    kept = []
    for i, (corner, height) in enumerate(zip(corners, heights, strict=True)):
        following = (i + 1) % len(corners)
        kept += [corner] if height >= 0 else []
        if (height < 0) != (heights[following] < 0):
            kept.append(
                corner + (corners[following] - corner) * height / (height - heights[following])
            )
    return np.reshape(kept, (-1, 3))


def _instance_triangles(solids: Instances, frame: int, eye: np.ndarray) -> tuple[np.ndarray, ...]:
    """The triangles of all instances, in the form that `_shade` returns."""
    mesh = solids.mesh
    rotations = as_rotation(solids.orientation[frame]).as_matrix()
    vertices = mesh.vertices @ rotations.mT + solids.position[frame, :, None]
    corners = vertices[:, mesh.faces].reshape(-1, 3, 3)
    colours = np.where(
        mesh.marked[:, None], marked_colours(solids)[:, None], solids.colours[:, None]
    )
    return _shade(corners, colours.reshape(-1, 3), solids.opacity, eye)


def _sheet_triangles(
    sheet: DeformingSurface, frame: int, eye: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The triangles of both sides of a sheet, in the form that `_shade` returns."""
    corners = sheet.vertices[frame][sheet.faces]
    colour = np.array(sheet.colour)
    colours = np.tile(np.where(sheet.marked[:, None], lighten(colour), colour), (2, 1))
    return _shade(np.concatenate([corners, corners[:, ::-1]]), colours, sheet.opacity, eye)


def _point_triangles(points: Points, frame: int, view: np.ndarray) -> tuple[np.ndarray, ...]:
    """A hexagon for each point, in the form that `_shade` returns. `view` has the camera's axes."""
    angles = np.pi / 3 * np.array([(0, 2, 4), (0, 1, 2), (2, 3, 4), (4, 5, 0)])
    outline = points.radius * np.stack([np.cos(angles), np.sin(angles)], -1) @ view[:, :2].T
    corners = (points.position[frame, :, None, None] + outline).reshape(-1, 3, 3)
    tint = 1 - 0.1 * (np.arange(points.position.shape[1]) * 0.618 % 1)  # tells neighbours apart
    colours = np.c_[points.colours[frame] * tint[:, None], np.full(len(tint), 255 * points.opacity)]
    shown = np.ones(len(corners), bool)
    return corners, colours.astype(int).repeat(len(angles), 0), ~shown, shown


def _shade(
    corners: np.ndarray, colours: np.ndarray, opacity: float, eye: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The corners, shaded RGBA colours, and whether each triangle faces the light and the eye."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    shaded = colours * (0.76 + 0.28 * normals @ LIGHT)[:, None]
    colours = np.c_[shaded.clip(0, 255), np.full(len(shaded), 255 * opacity)].astype(int)
    return corners, colours, normals @ LIGHT > 0, ((eye - corners[:, 0]) * normals).sum(1) > 0


def _checkerboard(
    ground: GroundPlane, around: np.ndarray, size: float
) -> Iterator[tuple[np.ndarray, tuple[int, ...]]]:
    """Yield the corners and colour of the whole ground, then of each dark tile near `around`.

    The tiles fade with their distance from that point.
    """
    rotation = towards(ground.normal, (0, 0, 1))
    middle = 2 * np.round(rotation.inv().apply(around)[:2] / (2 * size))
    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    axes = rotation.as_matrix().T

    def to_world(corners: np.ndarray) -> np.ndarray:
        return size * (middle + corners) @ axes[:2] + ground.offset * axes[2]

    yield to_world((square - 0.5) * 40 * TILE_RADIUS), tuple(TILES[0].tolist())
    for step in np.indices((2 * TILE_RADIUS,) * 2).reshape(2, -1).T - TILE_RADIUS:
        if step.sum() % 2 and (fade := np.hypot(*step) / TILE_RADIUS) < 1:
            colour = TILES[1] + (TILES[0] - TILES[1]) * fade**2
            yield to_world(square + step), tuple(colour.astype(int).tolist())
