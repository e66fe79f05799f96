"""A spatial hash that finds, on each side of each vertex, the nearest one of another layer."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.cloth.holds import at
from diffphys.core.kernels import fence, first_largest
from diffphys.core.vectors import Vec3

PRIMES = 92837111, 689287499
BUCKETS = 4
"""For each vertex, at least."""
COLUMNS = np.indices((3, 3)).reshape(2, -1, 1) - 1


def nearest_strangers(position: Vec3, normal: Vec3, rest: Vec3, reach: Array, own: Array) -> Array:
    """`(2, vertices)`: one in front and one behind, or -1. It has no gradient.

    A stranger is within `reach` now, and farther than `own` at rest. Cells that are stacked along z
    have buckets in a row, so nine runs of the sorted vertices hold all 27 cells around one. They
    are read to their ends, so a crowd takes longer, and none of it is missed.
    """
    count = position.array.shape[-1]
    size = 1 << (BUCKETS * count - 1).bit_length()
    corner = position.array.min(-1, keepdims=True)
    x, y, z = fence(((position.array - corner) / reach).clip(0, 2.0**20).astype(jnp.int32))

    def bucket(x: Array, y: Array) -> Array:
        mixed = (x * PRIMES[0]) ^ (y * PRIMES[1])
        return (mixed >> 8 & size - 1) + z.clip(0, size - 1) + 1

    home = fence(bucket(x, y))
    order = jnp.argsort(home)
    ends = jnp.cumsum(jnp.zeros(2 * size + 3, jnp.int32).at[home + 1].add(1))
    middle = fence(bucket(x + COLUMNS[0].astype(np.int32), y + COLUMNS[1].astype(np.int32)))
    first, last = fence((ends[middle - 1], ends[middle + 2]))
    listed = fence(at((position, rest), order))

    def visit(number: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        place = fence(jnp.minimum(first + number, count - 1))
        there, there_at_rest = at(listed, place)
        offset, apart = fence(there - position), there_at_rest - rest
        stranger = (first + number < last) & (apart.dot(apart) > own**2)
        square, front = fence(
            (jnp.where(stranger, offset.dot(offset), jnp.inf), offset.dot(normal))
        )
        nearer = (square < best[0]) & jnp.stack([front >= 0, front < 0])
        return jnp.where(nearer, square, best[0]), jnp.where(nearer, place, best[1])

    start = jnp.full((2, *first.shape), reach**2), jnp.full((2, *first.shape), -1, first.dtype)
    squares, places = jax.lax.fori_loop(jnp.int32(0), (last - first).max(), visit, start)
    place = jnp.take_along_axis(places, first_largest(-squares.swapaxes(0, 1))[:, None], 1)[:, 0]
    return jnp.where(place < 0, -1, order[place])
