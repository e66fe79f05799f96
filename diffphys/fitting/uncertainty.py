"""The covariance of the fitted values, and which of them the data do not determine.

The covariance is the sandwich estimator (Huber 1967; White 1982), with the shifts eliminated by a
Schur complement. With many segments it is cluster-robust, with a cluster for each segment (Liang
and Zeger 1986). With few, it uses the single samples, and is inflated for their autocorrelation.
Values that are not identifiable are found from the null space of the Hessian.
"""

from typing import NamedTuple

import numpy as np

from diffphys.fitting.comparison import Comparison
from diffphys.fitting.linearization import (
    Linearization,
    active_unknowns,
    linearize,
    root_mean_square,
)
from diffphys.fitting.losses import DELTA
from diffphys.fitting.normal_equations import NormalEquations
from diffphys.fitting.objective import Candidate, Objective
from diffphys.fitting.observations import observed_mask
from diffphys.fitting.step_sizes import adapt_step_sizes, initial_step_sizes, is_rough

MAX_DIMENSION = 1000
"""With more free numbers, there are no standard errors."""
MIN_CLUSTERS = 10
"""With at least this many untied segments, and at least as many as there are free numbers, the
covariance comes from how the segments disagree."""
NO_EFFECT = 4e-4
"""A number has no effect if its whole range changes the residuals by less than this fraction of
their channel's scale. Rounding error can give a finite difference that slope."""
NULL_EIGENVALUE, MIN_NULL_COMPONENT = 3e-6, 0.02
"""A direction is in the null space if its curvature is below `NULL_EIGENVALUE`, once each value's
own curvature is scaled to 1. A value is undetermined if its component in that space is above
`MIN_NULL_COMPONENT`."""
MAX_STANDARD_ERROR = 0.2
"""A value is also undetermined if its standard error is above this fraction of its range."""
UNIFORM_PRECISION = 12.0
"""The inverse variance of a uniform distribution from 0 to 1."""


class Uncertainty(NamedTuple):
    """That of the reported numbers, each divided by its scale."""

    scales: np.ndarray
    """How much each number changes across the unit cube, to first order."""
    covariance: np.ndarray
    """The covariance including the priors."""
    data_covariance: np.ndarray
    """The covariance from the data and the bounds alone."""
    undetermined: np.ndarray
    """For each number, whether the data leave it undetermined. A number without a prior counts as
    determined if the data and the other numbers' priors together determine it."""
    rough: bool = False
    """Whether the covariance rests on derivatives of a rough loss, and so is unreliable."""


def estimate_uncertainty(
    objective: Objective,
    at: Candidate,
    comparison: Comparison,
    exact: bool,
    step_sizes: np.ndarray | None,
    surface_covariance: np.ndarray | None,
) -> Uncertainty:
    """The sandwich covariance at a candidate. `comparison` covers the fitted segments.

    `surface_covariance`, if given, replaces the sandwich estimate outside the null space.
    """
    shared, space = len(at.point), objective.space
    if not 0 < shared <= MAX_DIMENSION:
        unknown = np.full((shared, shared), np.nan)
        return Uncertainty(np.ones(shared), unknown, unknown, np.zeros(shared, bool))
    if exact:
        active = active_unknowns(objective, 0.0)
        linearization, rough = linearize(objective, objective.fitted, at, active, None), False
    else:
        linearization, rough = _linearize_adaptively(objective, at, step_sizes)
    variance = objective.noise_variance(comparison.losses.sum(dtype=float)) + 1e-30
    jacobian = space.reported_jacobian(at.point)
    scales = np.linalg.norm(jacobian, axis=1)
    to_point = np.linalg.inv(jacobian / scales[:, None])
    reduced, whole, scores = _eliminate_shifts(objective, at, linearization, variance)
    prior = np.diag((space.jacobian_diagonal(at.point) / space.prior_std) ** 2)
    meat = _score_covariance(objective, scores, comparison)
    reduced, whole, meat, prior = (to_point.T @ m @ to_point for m in (reduced, whole, meat, prior))

    observations, diagonal = objective.observations, np.diag(whole)
    mean_weight = np.mean([*observations.weights.values()]) * observations.sample_count
    has_effect = diagonal * DELTA / mean_weight > NO_EFFECT**2
    projection, in_null_space = _project_out_null_space(reduced, diagonal, has_effect)
    bread, meat = (projection.T @ each @ projection for each in (reduced, meat))

    def covariance(precision: np.ndarray) -> np.ndarray:
        inverse = np.linalg.pinv(bread + variance * precision, 1e-15, hermitian=True)
        return inverse @ (meat + variance**2 * precision) @ inverse

    uniform = UNIFORM_PRECISION * np.eye(shared)
    total, of_data = covariance(uniform + prior), covariance(uniform)
    if surface_covariance is not None:
        total = np.linalg.solve(
            to_point, np.linalg.solve(to_point, surface_covariance).T
        ) + np.diag(np.diag(total) * in_null_space)
    has_prior = np.isfinite(space.prior_std)
    by_data = in_null_space | (np.diag(of_data) > MAX_STANDARD_ERROR**2)
    _, null_despite_priors = _project_out_null_space(reduced, diagonal, has_effect & ~has_prior)
    with_priors = null_despite_priors | (np.diag(total) > MAX_STANDARD_ERROR**2)
    # Without noise, the pseudo-inverse gives the null space no variance.
    null = np.eye(shared) - projection
    of_data += null @ np.linalg.pinv(null, 1e-8) / UNIFORM_PRECISION * (abs(null).max() > 1e-6)
    undetermined = np.where(has_prior, by_data, with_priors)
    return Uncertainty(scales, total, of_data, undetermined, rough and surface_covariance is None)


def _eliminate_shifts(
    objective: Objective, at: Candidate, linearization: Linearization, variance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Hessian with the shifts eliminated and with them fixed, and the samples' scores."""
    shared, segments = len(at.point), objective.fitted
    curvature = linearization.hessian - linearization.hessian_correction
    equations = NormalEquations.of(
        objective, segments, at, linearization._replace(hessian=curvature)
    )
    added = variance * objective.shooting.prior_precision[segments] + 1e-12 * equations.diagonal
    added[:, :shared] = 0
    reduced, response = equations.plus_diagonal(added).schur_complement()
    of_values, of_shifts = np.split(linearization.scores, [shared], -1)
    return reduced, curvature.sum(0)[:shared, :shared], of_values + of_shifts @ response


def _linearize_adaptively(
    objective: Objective, at: Candidate, step_sizes: np.ndarray | None
) -> tuple[Linearization, bool]:
    """Take differences up to four times, until the step sizes change by less than a factor of 2.

    Also returns whether the loss is rough.
    """
    step_sizes = initial_step_sizes(objective) if step_sizes is None else step_sizes
    residual_rms = 0.0
    for _ in range(4):
        active = active_unknowns(objective, residual_rms)
        linearization = linearize(objective, objective.fitted, at, active, step_sizes)
        step_sizes, previous = adapt_step_sizes(objective, step_sizes, linearization), step_sizes
        if (abs(np.log2(step_sizes / previous)) < 1)[: len(at.point)].all():
            break
        residual_rms = float(root_mean_square(linearization.residual_rms))
    return linearization, is_rough(linearization, previous, len(at.point))


def _project_out_null_space(
    hessian: np.ndarray, diagonal: np.ndarray, has_effect: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A projection that removes the Hessian's null space, and a mask of the values involved in it.

    `diagonal` is the curvature along each axis with all other unknowns held fixed.
    """
    scale = np.sqrt(np.where(has_effect & (diagonal > 0), diagonal, 1.0))
    eigenvalues, eigenvectors = np.linalg.eigh(
        hessian * np.outer(has_effect / scale, has_effect / scale)
    )
    null_space = eigenvectors[:, eigenvalues < NULL_EIGENVALUE]
    projection = (np.eye(len(scale)) - null_space @ null_space.T) * scale / scale[:, None]
    return projection, np.linalg.norm(null_space, axis=1) > MIN_NULL_COMPONENT


def _score_covariance(
    objective: Objective, scores: np.ndarray, comparison: Comparison
) -> np.ndarray:
    """The covariance of the loss's gradient over repeated experiments: the sandwich's meat."""
    if len(scores) >= max(MIN_CLUSTERS, scores.shape[-1]) and not objective.ties:
        return len(scores) * np.atleast_2d(np.cov(scores.sum(1).T))
    rows = scores.reshape(-1, scores.shape[-1])
    observations = objective.observations
    shooting = objective.shooting
    independent = (shooting.sigmas * shooting.prior_precision)[objective.fitted]
    unknowns = scores.shape[-1] + np.count_nonzero(independent)
    dof_fraction = max(observations.scalar_count - unknowns, 1) / observations.scalar_count
    known = {
        name: observed_mask(rows[objective.fitted]) for name, rows in observations.rows.items()
    }
    inflation = max(
        _variance_inflation(residuals[known[name]])
        for name, residuals in comparison.residuals.items()
    )
    return rows.T @ rows * inflation / dof_fraction


def _variance_inflation(residuals: np.ndarray) -> float:
    """How many consecutive samples count as one independent sample, if the residuals are AR(1)."""
    autocorrelation = (residuals[1:] * residuals[:-1]).sum() / ((residuals**2).sum() + 1e-30)
    return float(np.clip((1 + autocorrelation) / (1 - autocorrelation + 1e-9), 1, len(residuals)))
