"""The Gauss-Newton model of the loss, from the Jacobian of the residuals."""

from typing import NamedTuple

import numpy as np

from diffphys.fitting.comparison import ENDS
from diffphys.fitting.jacobians import Jacobian, central_differences, exact_jacobian
from diffphys.fitting.losses import irls_weight, triggs_correction
from diffphys.fitting.objective import Candidate, Objective

MIN_RELATIVE_SIGMA = 0.01
"""A measured initial value is held fixed while its noise is below this fraction of the
residuals."""


class Linearization(NamedTuple):
    """The derivatives of each segment's loss in its unknowns: the free values, then its shifts."""

    scores: np.ndarray
    """`(segments, samples, unknowns)`: each sample's contribution to the gradient."""
    hessian: np.ndarray
    """`(segments, unknowns, unknowns)`: the Gauss-Newton Hessian with IRLS weights. Its quadratic
    bounds the robust loss from above, which gives safe steps."""
    hessian_correction: np.ndarray
    """Subtracted from `hessian`, it gives the robust loss's own curvature (Triggs correction)."""
    ends: np.ndarray
    """`(segments, tied shifts)`: the `ends` of the comparison."""
    end_jacobian: np.ndarray
    """`(segments, tied shifts, unknowns)`."""
    slopes: np.ndarray
    """`(segments, unknowns)`: the root mean square of the residuals' derivatives. It is NaN for an
    unknown that is not active."""
    nonlinearity: np.ndarray
    """`(segments, unknowns)`: the root mean square of half the residuals' second difference."""
    residual_rms: np.ndarray
    """`(segments,)`: the root mean square of the residuals themselves."""


def root_mean_square(values: np.ndarray) -> np.ndarray:
    """The root mean square over the first axis, which is that of the segments."""
    return np.sqrt((values**2).mean(0))


def active_unknowns(objective: Objective, residual_rms: float) -> np.ndarray:
    """A mask of the unknowns that are worth fitting when the residuals have this size."""
    shifts = objective.shooting.relative_sigmas > MIN_RELATIVE_SIGMA * residual_rms
    return np.append(np.ones(len(objective.space.guess), bool), shifts | bool(objective.ties))


def linearize(
    objective: Objective,
    segments: np.ndarray,
    at: Candidate,
    active: np.ndarray,
    step_sizes: np.ndarray | None,
) -> Linearization:
    """Linearize these segments by differences of these sizes, or exactly if there are none.

    The segments go in groups that fill about four batches each.
    """
    worlds = int(active.sum()) if step_sizes is None else 2 * int(active.sum()) + 1
    size = max(4 * objective.batch_size // max(worlds, 1), 1)

    def linearized(group: np.ndarray) -> Linearization:
        if step_sizes is None:
            return _gauss_newton(objective, exact_jacobian(objective, group, at, active), active)
        differences = central_differences(objective, group, at, active, step_sizes)
        return _gauss_newton(objective, differences, active)

    parts = [linearized(segments[first : first + size]) for first in range(0, len(segments), size)]
    linearization = Linearization(*map(np.concatenate, zip(*parts, strict=True)))
    return linearization._replace(slopes=np.where(active, linearization.slopes, np.nan))


def _gauss_newton(objective: Objective, jacobian: Jacobian, active: np.ndarray) -> Linearization:
    def columns_of(name: str) -> np.ndarray:
        columns = np.zeros((*jacobian.values[name].shape, len(active)))
        columns[..., active] = np.moveaxis(jacobian.columns[name], 0, -1)
        return columns

    channels, kind, count = objective.observations.weights, objective.loss, len(active)
    segments, length, _ = jacobian.values[next(iter(channels))].shape
    scores = np.zeros((segments, length, count))
    hessian, correction = np.zeros((2, segments, count, count))
    slopes, nonlinearity = np.zeros((2, segments, count))
    sum_of_squares, samples = np.zeros((2, segments))
    for name, weight in channels.items():
        residuals, columns = jacobian.values[name], columns_of(name)
        squares = (residuals**2).sum(-1)
        weights = weight * irls_weight(kind, squares)
        gradients = np.einsum("pscu,psc->psu", columns, residuals)
        scores += weights[..., None] * gradients
        hessian += _gram((np.sqrt(weights)[..., None, None] * columns).reshape(segments, -1, count))
        correction += _gram(
            np.sqrt(weights * triggs_correction(kind, squares))[..., None] * gradients
        )
        slopes += (columns**2).sum((1, 2))
        if jacobian.second_differences:
            nonlinearity[:, active] += (jacobian.second_differences[name] ** 2).sum((2, 3)).T
        sum_of_squares, samples = sum_of_squares + squares.sum(1), samples + (squares > 0).sum(1)
    rms = (
        np.sqrt(total.T / np.maximum(samples, 1)).T
        for total in (slopes, nonlinearity, sum_of_squares)
    )
    ends, end_jacobian = np.zeros((segments, 0)), np.zeros((segments, 0, count))
    if objective.ties:
        ends, end_jacobian = jacobian.values[ENDS][:, 0], columns_of(ENDS)[:, 0]
    return Linearization(scores, hessian, correction, ends, end_jacobian, *rms)


def _gram(rows: np.ndarray) -> np.ndarray:
    return rows.swapaxes(1, 2) @ rows
