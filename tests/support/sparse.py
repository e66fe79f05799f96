"""A forest, and unsymmetric matrices of several sparsities, for the linear algebra primitives."""

import numpy as np

PARENTS = np.array([-1, 0, 1, 1, 0, 4, -1, 6, 6, 6, 3, -1])
"""Two trees with branches, and a node on its own."""
SIZE = 9
ROW, COLUMN = np.indices((SIZE, SIZE))
PATTERNS = {
    "banded": abs(ROW - COLUMN) <= 2,
    "arrow": (ROW == COLUMN) | (np.minimum(ROW, COLUMN) == 0),
    "ring": np.isin((ROW - COLUMN) % SIZE, (0, 1, SIZE - 1)),  # its elimination has fill-in
    "dense": np.ones((SIZE, SIZE), bool),
}


def dominant(entries, pattern):
    """Entries `(SIZE, SIZE, worlds)` within a pattern, and a diagonal that needs no pivoting."""
    return (entries + SIZE * np.eye(SIZE, dtype="f4")[..., None]) * pattern[..., None]
