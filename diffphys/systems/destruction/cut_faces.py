"""The flat faces that a cut leaves: their triangles, their texture, and the overlap of two."""

from typing import Any, NamedTuple

import numpy as np

from diffphys.systems.destruction.closed_mesh import Surface


class CutPlane(NamedTuple):
    """The plane between two cells: the points p with `normal . p = offset`."""

    normal: np.ndarray
    offset: float
    level: int

    @property
    def axes(self) -> np.ndarray:
        """`(2, 3)`: two unit vectors in the plane, in anticlockwise order about its normal."""
        along = np.cross(np.eye(3)[np.abs(self.normal).argmin()], self.normal)
        along /= np.linalg.norm(along)
        return np.stack([along, np.cross(self.normal, along)])


class CutFace(NamedTuple):
    """The part of a chunk's surface that lies in one cut plane."""

    chunk: int
    behind: bool
    outline: Any
    """A `manifold3d.CrossSection`, in the coordinates of the plane's axes."""


class Patches(NamedTuple):
    """The flat region in which two chunks touch, or a row for each of many."""

    area: Any
    centroid: Any
    normal: Any
    """From the first chunk to the second."""
    second_moment: Any
    """The integral of x x^T over the patch, where x is measured from the centroid, in m^4."""


def remesh_cut_faces(
    surface: Surface, planes: list[tuple[CutPlane, bool]], chunk: int
) -> tuple[Surface, dict[int, CutFace]]:
    """Give a chunk's cut faces Delaunay triangles, and texture coordinates in metres.

    Each of `planes` comes with whether the chunk lies behind it. Returns the new surface, and its
    cut faces by the index of their plane in that list.
    """
    import manifold3d

    vertices = surface.vertices
    faces = surface.faces.copy()
    uv = surface.uv.copy()
    normals, offsets = (np.array([plane[i] for plane, _ in planes]) for i in (0, 1))
    nearest = np.abs(vertices[faces] @ normals.T - offsets).max(1).argmin(1)
    cut_faces = {}
    for index in np.unique(nearest[surface.interior]).tolist():
        plane, behind = planes[index]
        on_plane = surface.interior & (nearest == index)
        flat = vertices @ plane.axes.T
        order = slice(None, None, 1 if behind else -1)
        faces[on_plane] = delaunay(flat, faces[on_plane][:, order])[:, order]
        uv[on_plane] = flat[faces[on_plane]]
        cut_faces[index] = CutFace(
            chunk, behind, manifold3d.CrossSection(list(uv[on_plane][:, order]))
        )
    return surface._replace(faces=faces, uv=uv), cut_faces


def delaunay(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """The constrained Delaunay triangulation of anticlockwise triangles, by flips (Lawson 1977).

    Interior edges are flipped until no triangle has a neighbour's vertex in its circumcircle. The
    boundary stays as it is, so it can be concave and have holes.
    """
    apex = {(t[i], t[i - 2]): t[i - 1] for t in triangles.tolist() for i in range(3)}
    stack, positions = list(apex), points @ (1, 1j)
    while stack:
        a, b = stack.pop()
        c, d = apex.get((a, b)), apex.get((b, a))
        if c is None or d is None or (c, d) in apex:
            continue
        corners = (
            (positions[b] - positions[tip]) * np.conj(positions[a] - positions[tip])
            for tip in (c, d)
        )
        if sum(abs(np.angle(corner)) for corner in corners) > np.pi + 1e-9:
            del apex[a, b], apex[b, a]
            apex |= {(t[i], t[i - 2]): t[i - 1] for t in ((a, d, c), (b, c, d)) for i in range(3)}
            stack += [(a, d), (d, b), (b, c), (c, a)]
    return np.array([(a, b, c) for (a, b), c in apex.items() if a < min(b, c)])


def shared_patch(plane: CutPlane, a: CutFace, b: CutFace) -> Patches:
    """The patch in which two cut faces overlap, by the shoelace formula."""
    area, first, second = 0.0, np.zeros(2), np.zeros((2, 2))
    for ring in (a.outline ^ b.outline).to_polygons():
        after = np.roll(ring, -1, axis=0)
        fans = (ring[:, 0] * after[:, 1] - ring[:, 1] * after[:, 0]) / 2
        area, first = area + fans.sum(), first + fans @ (ring + after) / 3
        second += sum(points.T * fans @ points for points in (ring, after, ring + after)) / 12
    middle, axes = first / (area or 1.0), plane.axes
    second = axes.T @ (second - np.outer(first, middle)) @ axes
    return Patches(area, middle @ axes + plane.offset * plane.normal, plane.normal, second)
