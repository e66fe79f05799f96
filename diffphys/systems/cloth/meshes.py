"""Mesh topology of cloths and soft bodies. All of this runs in NumPy when the scene is built."""

from itertools import combinations, permutations

import numpy as np

from diffphys.geometry import triangles
from diffphys.scene.errors import DiffphysError, warn


def unit_lattice(resolution: tuple[int, ...]) -> np.ndarray:
    """The points of a unit grid or block, centred on the origin. The last index varies fastest."""
    return np.indices(resolution).reshape(len(resolution), -1).T / np.subtract(resolution, 1) - 0.5


def lattice_cells(resolution: tuple[int, ...]) -> np.ndarray:
    """Two triangles per square, or six tetrahedra around each cube's diagonal (Kuhn's split)."""
    if len(resolution) == 2:
        return triangles.grid_triangles(*resolution)
    index = np.arange(np.prod(resolution)).reshape(resolution)
    strides = index[1, 0, 0], index[0, 1, 0], 1
    paths = np.array([np.cumsum([0, *order]) for order in permutations(strides)])
    return (index[:-1, :-1, :-1].reshape(-1, 1, 1) + paths).reshape(-1, 4)


def clean_cells(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Weld coincident vertices, drop repeated and degenerate cells, and wind triangles alike."""
    solid = cells.shape[1] == 4
    if solid:
        kept = triangles.weld_map(points)[cells]
        size = np.ptp(points[kept], axis=1).max(1)
        kept = triangles.distinct(kept[np.abs(_volumes(points, kept)) > 1e-7 * size**3])
    else:
        kept = triangles.weld(points, cells) if len(cells) else cells
    what, extent = ("tetrahedra", "volume") if solid else ("faces", "area")
    if not len(kept):
        raise DiffphysError(f"none of its {what} has any {extent}.")
    if dropped := len(cells) - len(kept):
        warn(f"{dropped} of its {what} are repeated or have no {extent}, and are left out.")
    if unused := len(points) - len(np.unique(kept)):
        warn(f"{unused} of its vertices are repeated or unused. Each moves with the nearest other.")
    return kept if solid else triangles.unify_winding(kept)


def representatives(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For each vertex, the nearest vertex that belongs to a cell, which is usually itself."""
    from scipy.spatial import KDTree  # slow to import

    used = np.unique(cells)
    return used if len(used) == len(points) else used[KDTree(points[used]).query(points)[1]]


def surface(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The triangles of a cloth, or the boundary triangles of a solid with outward normals."""
    if cells.shape[1] == 3:
        return cells
    cells = np.where(_volumes(points, cells)[:, None] > 0, cells, cells[:, [1, 0, 2, 3]])
    faces = cells[:, [(0, 2, 1), (0, 1, 3), (1, 2, 3), (0, 3, 2)]].reshape(-1, 3)
    _, first, counts = np.unique(np.sort(faces), axis=0, return_index=True, return_counts=True)
    return faces[first[counts == 1]]


def edges(cells: np.ndarray) -> np.ndarray:
    pairs = list(combinations(range(cells.shape[1]), 2))
    return np.unique(np.sort(cells[:, pairs].reshape(-1, 2)), axis=0)


def lengths(points: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)


def hinges(faces: np.ndarray) -> np.ndarray:
    """`(hinges, 4)`: the ends of each edge between two triangles, and the two opposite vertices."""
    twin = triangles.twins(faces)
    half_edges = np.flatnonzero(twin > np.arange(len(twin)))
    ends = np.sort(np.c_[faces.ravel(), np.roll(faces, -1, 1).ravel()][half_edges])
    wings = np.roll(faces, -2, 1).ravel()
    return np.c_[ends, np.sort(np.c_[wings[half_edges], wings[twin[half_edges]]])]


def incident_elements(elements: np.ndarray, count: int) -> np.ndarray:
    """For each vertex, the other corners of every element that contains it.

    The shape is `(corners - 1, largest valence, vertices)`. Shorter lists are padded by repetition.
    """
    order = np.argsort(elements.ravel())
    counts = np.bincount(elements.ravel(), minlength=count)
    index = counts.cumsum() - counts + np.minimum(np.arange(counts.max())[:, None], counts - 1)
    rolls = range(1, elements.shape[1])
    return np.stack([np.roll(elements, -roll, 1).ravel()[order[index.clip(0)]] for roll in rolls])


def one_edge_away(queries: np.ndarray, elements: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For each query, the elements that it does not touch, but that an edge of `pairs` leads to.

    The shape is `(longest list, corners, queries)`. Shorter lists are padded with element 0.
    """
    from scipy.sparse import csr_array  # slow to import

    def incidence(cells: np.ndarray) -> csr_array:
        rows = np.arange(len(cells)).repeat(cells.shape[1])
        return csr_array(
            (np.ones(cells.size), (rows, cells.ravel())), (len(cells), pairs.max() + 1)
        )

    of_queries, of_elements, of_edges = map(incidence, (queries, elements, pairs))
    near, touching = (
        own @ of_elements.T > 0 for own in (of_queries @ of_edges.T @ of_edges, of_queries)
    )
    query, element = (near > touching).nonzero()
    place = np.arange(len(query)) - np.searchsorted(query, query)
    table = np.zeros((place.max(initial=0) + 1, len(queries)), np.int32)
    table[place, query] = element
    return elements.astype(np.int32)[table].swapaxes(1, 2)


def shortest_paths_to_pins(
    points: np.ndarray, faces: np.ndarray, pins: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For each vertex, the nearest pin and the distance to it along edges (Dijkstra's algorithm).

    A vertex that is connected to no pin gets -1 and 0.
    """
    from scipy.sparse import coo_array, csgraph  # slow to import

    pairs = edges(faces)
    graph = coo_array((lengths(points, pairs), pairs.T.astype(np.int32)), shape=(len(points),) * 2)
    length, _, pin = csgraph.dijkstra(graph, False, pins, return_predecessors=True, min_only=True)
    return pin.clip(-1), np.where(pin < 0, 0.0, length)


def _volumes(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]]) / 6
