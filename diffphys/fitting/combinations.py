"""The linear combinations that the data determine, of numbers that they do not determine singly.

For a robot these are its base parameters, which a QR decomposition with pivoting finds (Gautier
1991).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_DEVIATION = 0.1
"""A direction is determined if its standard deviation is below this fraction of the bounds."""
MIN_WEIGHT = 2e-3
"""A term is left out if its weight is below this, with each number measured by its bounds. So is
one that could not move the combination by a third of its standard error."""


def determined_combinations(
    covariance: np.ndarray, scales: np.ndarray, numbers: np.ndarray, labels: Sequence[str]
) -> list[dict[str, Any]]:
    """Each combination's `weights` by label, its `value` and its `standard_error`.

    `covariance` is that of the numbers over their `scales`, from the data alone. The first weight
    of a combination is 1, and that number is in no other.
    """
    variances, directions = np.linalg.eigh(covariance)
    basis = directions[:, variances < MAX_DEVIATION**2].T
    if not len(basis):
        return []
    from scipy.linalg import qr  # slow to import

    pivots = np.sort(qr(basis, mode="r", pivoting=True)[1][: len(basis)])
    combinations = []
    for pivot, row in zip(pivots, np.linalg.solve(basis[:, pivots], basis), strict=True):
        error = np.sqrt(abs(row @ covariance @ row))
        others = [i for i in np.argsort(-abs(row)) if i != pivot]
        terms = [pivot, *(i for i in others if abs(row[i]) > max(MIN_WEIGHT, error))]
        weights = row[terms] * scales[pivot] / scales[terms]
        combinations.append(
            {
                "weights": {labels[i]: float(w) for i, w in zip(terms, weights, strict=True)},
                "value": float(weights @ numbers[terms]),
                "standard_error": float(error * scales[pivot]),
            }
        )
    return combinations
