"""Stream compaction: the flagged entries of one world's array, as a list of fixed length."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

ROWS = 4
"""A flat array is folded into so many rows, which shortens the one sum that is sequential."""


class Compaction(NamedTuple):
    sources: Array
    """For each slot of the list, the number of its entry, or 0 if it is unused."""
    places: Array
    """For each flagged entry of the array, its slot in the list."""
    length: Array
    """The number of flagged entries, including any for which the list has no room."""

    @property
    def used(self) -> Array:
        return self.length > np.arange(len(self.sources))

    @property
    def overflow(self) -> Array:
        return self.length > len(self.sources)


def compact(flags: Array, capacity: int) -> Compaction:
    """List the flagged entries in order. Those of `(few rows, columns)` go column by column."""
    if flags.ndim == 1:
        found = compact(jnp.pad(flags, (0, -len(flags) % ROWS)).reshape(-1, ROWS).T, capacity)
        return found._replace(places=found.places.T.ravel()[: len(flags)])
    above = [jnp.zeros(flags.shape[1], int)]
    for row in flags:
        above.append(above[-1] + row)
    ends = jnp.cumsum(above[-1])
    places = jnp.stack(above[:-1]) + (ends - above[-1])
    numbers = jnp.where(flags, np.arange(flags.size).reshape(-1, len(flags)).T, 0)
    sources = jnp.zeros(capacity, int).at[places].add(numbers, mode="drop")
    return Compaction(sources, places, ends[-1])
