"""The Levenberg-Marquardt method (Levenberg 1944; Marquardt 1963).

It optimises the free values and the shifts together. A robust loss is handled by iteratively
reweighted least squares (IRLS), and bounds by an active set. Instead of adapting one damping
factor, each iteration tries several in one batch.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from diffphys.fitting.jacobians import stack_unknowns, unknown_bounds
from diffphys.fitting.linearization import (
    Linearization,
    active_unknowns,
    linearize,
    root_mean_square,
)
from diffphys.fitting.normal_equations import NormalEquations
from diffphys.fitting.objective import Candidate, Objective
from diffphys.fitting.step_sizes import (
    adapt_step_sizes,
    agrees_with_differences,
    initial_step_sizes,
    is_rough,
)

JACOBIANS = ("auto", "exact", "differences")
DAMPINGS = np.array([1e-7, 1e-4, 1e-2, 0.3, 10.0])
"""The damping factors that each iteration tries, relative to the diagonal of the Hessian."""
SHIFT_FRACTIONS = np.array([1.0, 0.3, 0.0])
"""For each damping factor, every segment takes the best of these fractions of its shifts' step."""
EXTRAPOLATION = 3.0
"""A robust loss or a chaotic segment makes steps too short, so the three least damped steps are
also tried at this multiple of their length."""
SHORTENING = 0.3
"""Tied windows make steps too long instead, since the gaps are not linear."""
TIGHTENING = 0.3
"""Loose ties are tightened after an iteration that lowers the loss by less than this fraction."""
TOLERANCE, PATIENCE = 2e-4, 2
"""The method ends after `PATIENCE` iterations in a row that each lower the loss by no more than the
fraction `TOLERANCE`."""


class LevenbergMarquardtState(NamedTuple):
    """All that the next iteration needs. The field names are keys of stored checkpoints."""

    point: np.ndarray
    shifts: np.ndarray
    nudges: np.ndarray
    """The finite difference step size of each unknown."""
    size: Any
    """The root mean square of the residuals."""
    losses: np.ndarray
    """The loss at the start and after each iteration."""
    idle: int
    """The number of iterations in a row that lowered the loss by no more than `TOLERANCE`."""
    rough: int
    """1 if the last linearization found the loss to be rough, and otherwise 0."""
    exact: int = 0
    """1 while the Jacobian is exact, and 0 once it is from differences."""
    loosening: int = 0
    """How many more times the ties between windows are to be tightened."""


def levenberg_marquardt(
    objective: Objective,
    segments: np.ndarray,
    start: Candidate,
    iterations: int,
    jacobian: str,
    saved: Mapping[str, Any] | None = None,
    shifts_only: bool = False,
) -> Iterator[LevenbergMarquardtState]:
    """Yield the initial state, which is `saved` when resuming, and that after each iteration.

    With `jacobian="auto"`, the exact Jacobian is checked against differences at the start and
    before the end. If they disagree, the method goes on with differences.
    """
    if saved:
        iterate = LevenbergMarquardtState(**saved)
        _loss(objective, segments, Candidate(iterate.point, iterate.shifts), iterate.loosening)
    else:
        loosening = objective.ties.first_loosening if objective.ties else 0
        loss = _loss(objective, segments, start, loosening)
        exact = jacobian == "exact" or (jacobian == "auto" and objective.has_forward_mode)
        iterate = LevenbergMarquardtState(
            *start,
            initial_step_sizes(objective),
            1.0,
            np.array([loss]),
            0,
            0,
            int(exact),
            loosening,
        )
    yield iterate
    while (
        len(iterate.losses) <= iterations
        and iterate.idle < PATIENCE
        and np.isfinite(iterate.losses[-1])
    ):
        at, step_sizes = Candidate(iterate.point, iterate.shifts), iterate.nudges
        active = active_unknowns(objective, iterate.size)
        active[: len(at.point)] = not shifts_only
        model = linearize(objective, segments, at, active, None if iterate.exact else step_sizes)
        check = iterate.exact and jacobian == "auto" and (len(iterate.losses) == 1 or iterate.idle)
        if check and not agrees_with_differences(objective, segments, at, model):
            iterate = iterate._replace(exact=0, idle=0)
            continue
        at, loss, decrease = _best_step(objective, segments, at, model, active, iterate.losses[-1])
        loosening, idle = iterate.loosening, decrease <= TOLERANCE * loss
        if loosening and decrease < TIGHTENING * loss:
            loosening, idle = loosening - 1, False
            loss = _loss(objective, segments, at, loosening)
        iterate = LevenbergMarquardtState(
            *at,
            step_sizes if iterate.exact else adapt_step_sizes(objective, step_sizes, model),
            root_mean_square(model.residual_rms),
            np.append(iterate.losses, loss),
            iterate.idle + 1 if idle else 0,
            int(is_rough(model, step_sizes, len(at.point))),
            iterate.exact,
            loosening,
        )
        yield iterate


def _loss(objective: Objective, segments: np.ndarray, at: Candidate, loosening: int) -> float:
    """Set how loose the objective's ties are from now on, and return the loss."""
    if objective.ties:
        objective.ties.loosening = int(loosening)
    return objective.losses(segments, at.point, at.shifts[segments]).sum()


def _best_step(
    objective: Objective,
    segments: np.ndarray,
    at: Candidate,
    linearization: Linearization,
    active: np.ndarray,
    loss: float,
) -> tuple[Candidate, float, float]:
    """Try all steps. Return the best candidate, its loss, and the decrease including the priors.

    If no step is an improvement, the candidate is `at` itself.
    """
    shared, variance = len(at.point), objective.noise_variance(loss)
    current = stack_unknowns(at, segments)
    low, high = unknown_bounds(objective, segments)
    equations = NormalEquations.of(objective, segments, at, linearization)
    equations = _add_priors(objective, segments, current, equations, variance)
    downhill = -equations.gradient
    downhill[:, :shared] = downhill[:, :shared].sum(0)
    free = active & ~((current <= low) & (downhill < 0)) & ~((current >= high) & (downhill > 0))
    equations = equations.restricted(free)

    diagonal = equations.diagonal
    floor = 1e-12 * diagonal.max(initial=0) + 1e-30
    steps = np.array([equations.plus_diagonal(own * diagonal + floor).step() for own in DAMPINGS])
    steps = np.concatenate([steps, (SHORTENING if objective.ties else EXTRAPOLATION) * steps[:3]])
    independent = active[shared:].any() and not objective.ties
    fractions = SHIFT_FRACTIONS if independent else SHIFT_FRACTIONS[:1]
    fractions = np.where(np.arange(len(active)) < shared, 1.0, fractions[:, None])[:, None]
    points, shifts = np.split(
        np.clip(current + steps[:, None] * fractions, low, high), [shared], -1
    )
    losses = objective.losses(segments, points, shifts)  # (steps, fractions, segments)
    value_priors, shift_priors = objective.prior_penalties(points[:, 0, 0], shifts, segments)
    costs = losses + variance * shift_priors
    chosen: tuple[Any, ...]
    if active[:shared].any() or objective.ties:
        totals = costs.min(1).sum(1) + variance * value_priors
        chosen = (int(totals.argmin()), costs[totals.argmin()].argmin(0), np.arange(len(segments)))
    else:
        each = np.unravel_index(costs.reshape(-1, len(segments)).argmin(0), costs.shape[:2])
        chosen = (*each, np.arange(len(segments)))

    point = points[chosen][0]
    before = objective.prior_penalties(at.point, at.shifts[segments], segments)
    decrease = loss + variance * (
        before[0] + before[1].sum() - objective.space.prior_penalty(point)
    )
    decrease -= costs[chosen].sum()
    if not decrease > 0:
        return at, loss, 0.0
    all_shifts = at.shifts.copy()
    all_shifts[segments] = shifts[chosen]
    return Candidate(point, all_shifts), losses[chosen].sum(), decrease


def _add_priors(
    objective: Objective,
    segments: np.ndarray,
    current: np.ndarray,
    equations: NormalEquations,
    variance: float,
) -> NormalEquations:
    """Add the priors' derivatives. The free values' priors are split equally among the segments."""
    space, shared = objective.space, equations.shared
    point, shifts = current[0, :shared], current[:, shared:]
    z_score_slope = space.jacobian_diagonal(point) / space.prior_std
    share = np.full((len(segments), 1), 1 / len(segments))
    of_shifts = objective.shooting.prior_precision[segments] + 0 * shifts
    gradient = np.hstack([share * space.prior_z_scores(point) * z_score_slope, of_shifts * shifts])
    precision = np.hstack([share * z_score_slope**2, of_shifts])
    equations = equations._replace(gradient=equations.gradient + variance * gradient)
    return equations.plus_diagonal(variance * precision)
