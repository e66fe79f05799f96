"""Gathers values from vertices to the corners of elements, and scatters them back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.math.indexing import Index
from diffphys.math.vectors import Vec3

MAX_BANDS = 8


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Stencil:
    """The connectivity of a set of elements, which are laid out as `(bands, slots)`.

    In a grid, every element is one of a few patterns of index offsets, shifted along the list of
    vertices. Each pattern is then a band with a slot for every shift, like a diagonal of a banded
    matrix. A band is read with slices, which are much faster than a gather. Any other mesh has a
    single band with one slot per element.
    """

    corners: Index
    """`(corners, bands, slots)`: vertex indices. A padding slot repeats the first element."""
    valid: Index
    """`(bands, slots)`: whether each slot holds an element, as opposed to padding."""
    count: int
    """The number of vertices."""
    offsets: np.ndarray | None
    """`(corners, bands)`: the pattern of each band, or None if the mesh is not banded."""

    @staticmethod
    def of(elements: np.ndarray, count: int) -> "Stencil":
        first = elements.min(1)
        offsets, band = np.unique(elements - first[:, None], axis=0, return_inverse=True)
        shape = len(offsets), count + offsets.max()
        if len(offsets) > MAX_BANDS or np.prod(shape) > 4 * len(elements):
            return Stencil(elements.T[:, None], np.ones((1, len(elements)), bool), count, None)
        element = np.full(shape, -1)
        element[band.ravel(), first + offsets.max()] = np.arange(len(elements))
        return Stencil(elements.T[:, element.clip(0)], element >= 0, count, offsets.T)

    def rest_edges(self, points: Vec3) -> Vec3:
        """Like `edge_vectors`, but stacked, and with a non-degenerate element in padding slots."""
        corners = jnp.moveaxis(points.array[:, self.corners], 0, -2)
        return Vec3(corners[1:] - corners[:1])

    def gather(self, vectors: Vec3) -> list[Vec3]:
        """The vectors at each corner, as `(bands, 3, slots)`. Padding gets some finite values."""
        if self.offsets is None:
            return [Vec3(vectors.array[None, :, corner[0]]) for corner in self.corners]
        padding, width = self.offsets.max(), self.valid.shape[1]
        padded = jnp.pad(vectors.array, ((0, 0), (padding, padding)))
        return [
            Vec3(jnp.stack([padded[:, i : i + width] for i in corner])) for corner in self.offsets
        ]

    def scatter_add(self, corners: Sequence[Vec3]) -> Vec3:
        """Sum the corners' vectors at each vertex. A band's padding must hold zeros."""
        if self.offsets is None:
            entries = jnp.concatenate(
                [jnp.where(self.valid, own.array[0], 0.0).T for own in corners]
            )
            start = jnp.zeros((self.count, 3), entries.dtype)
            return Vec3(start.at[self.corners.ravel()].add(entries, mode="promise_in_bounds").T)
        return Vec3(self._sum_of_bands([corner.array for corner in corners]))

    def edge_vectors(self, vectors: Vec3) -> list[Vec3]:
        """The differences from the first corner of each element to each of its other corners."""
        first, *others = self.gather(vectors)
        return [other - first for other in others]

    def scatter_with_reaction(self, forces: Sequence[Vec3]) -> Vec3:
        """Sum forces on all corners but the first, which gets their reaction, at each vertex."""
        forces = list(forces)
        return self.scatter_add([-reduce(Vec3.__add__, forces), *forces])

    def at_corners(self, values: Array) -> Array:
        """Gather numbers from `(..., vertices)` to `(..., corners, bands, slots)`."""
        return values[..., self.corners]

    def mean(self, values: Array) -> Array:
        """The mean of a per-vertex value over each element. A scalar is returned as it is."""
        return self.at_corners(values).mean(0) if values.ndim else values

    def sum_on_vertices(self, values: Array) -> Array:
        """Sum the values of valid corners at each vertex. It is the transpose of `at_corners`."""
        values = jnp.where(self.valid, values, 0.0)
        if self.offsets is not None:
            return self._sum_of_bands(list(jnp.moveaxis(values, (-3, -2), (0, 1))))
        start = jnp.zeros((*values.shape[:-3], self.count), values.dtype)
        return start.at[..., self.corners].add(values)

    def _sum_of_bands(self, corners: Sequence[Array]) -> Array:
        """The sum at each vertex of each corner's `(bands, ..., slots)`."""
        assert self.offsets is not None
        terms = (
            corner[band, ..., start : start + self.count]
            for corner, starts in zip(corners, self.offsets.max() - self.offsets, strict=True)
            for band, start in enumerate(starts)
        )
        return reduce(jnp.add, terms)
