"""The Jacobian of the residuals in the free values and the shifts, exact or by differences.

Either way, each column of each segment is a world in a batch.
"""

from typing import NamedTuple

import numpy as np

from diffphys.fitting.objective import Candidate, Objective


class Jacobian(NamedTuple):
    """Each field has an array for each of a comparison's `outputs`."""

    values: dict[str, np.ndarray]
    """`(segments, samples, n)`."""
    columns: dict[str, np.ndarray]
    """`(active unknowns, segments, samples, n)`."""
    second_differences: dict[str, np.ndarray]
    """Half the second difference along each column. An exact Jacobian has none."""


def unknown_bounds(objective: Objective, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper bounds, each `(segments, unknowns)`."""
    zeros = np.zeros((len(segments), len(objective.space.guess)))
    shooting = objective.shooting
    return np.hstack([zeros, shooting.low[segments]]), np.hstack(
        [zeros + 1, shooting.high[segments]]
    )


def stack_unknowns(at: Candidate, segments: np.ndarray) -> np.ndarray:
    """`(segments, unknowns)`: the candidate's point, followed by each segment's shifts."""
    return np.hstack([np.tile(at.point, (len(segments), 1)), at.shifts[segments]])


def exact_jacobian(
    objective: Objective, segments: np.ndarray, at: Candidate, active: np.ndarray
) -> Jacobian:
    """Differentiate in forward mode, just inside the bounds, where a value still has an effect."""
    low, high = unknown_bounds(objective, segments)
    unknowns = np.clip(stack_unknowns(at, segments), low + 1e-6, high - 1e-6)
    directions = np.eye(len(active))[active, None]
    values, columns = (
        {name: _unflatten(rows, len(segments)) for name, rows in outputs.items()}
        for outputs in objective.differentiate_all(segments, unknowns, directions)
    )
    return Jacobian({name: rows[0] for name, rows in values.items()}, columns, {})


def central_differences(
    objective: Objective,
    segments: np.ndarray,
    at: Candidate,
    active: np.ndarray,
    step_sizes: np.ndarray,
) -> Jacobian:
    """A difference is one-sided at a bound, or if one side diverges."""
    steps = np.diag(step_sizes)[active]
    stencil = stack_unknowns(at, segments) + np.vstack([0 * step_sizes, steps, -steps])[:, None]
    stencil = np.clip(stencil, *unknown_bounds(objective, segments))
    comparison = objective.compare_all(segments, *np.split(stencil, [len(at.point)], -1))
    finite = np.isfinite(comparison.losses).all(1).reshape(stencil.shape[:2])
    forward, backward = np.split(np.where(finite[..., None], stencil, stencil[0])[1:], 2)
    spans = (forward - backward).sum(-1)[..., None, None]
    two_sided = 1.99 * step_sizes[active, None, None, None] < spans

    jacobian = Jacobian({}, {}, {})
    for name, flat in comparison.outputs.items():
        rows = _unflatten(flat, len(segments))
        forward, backward = np.split(np.where(finite[..., None, None], rows, rows[0])[1:], 2)
        jacobian.values[name] = rows[0]
        jacobian.columns[name] = (forward - backward) / np.where(spans, spans, 1)
        jacobian.second_differences[name] = ((forward + backward) / 2 - rows[0]) * two_sided
    return jacobian


def _unflatten(worlds: np.ndarray, segments: int) -> np.ndarray:
    """Split the axis of worlds into columns and segments. What is not finite becomes 0."""
    finite = np.nan_to_num(worlds.astype(float), posinf=0, neginf=0)
    return finite.reshape(-1, segments, *worlds.shape[1:])
