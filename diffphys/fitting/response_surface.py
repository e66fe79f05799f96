"""Minimises a loss that chaos makes rough, by the response surface method (Box and Wilson 1951).

On such a loss, local derivatives describe the noise and not the basin, so a descent stalls and its
standard errors are far too small. Instead, each round fits a quadratic surrogate by least squares
to a Gaussian cloud of candidates, and takes a Newton step on it. The cloud grows along each axis
until the rise of the quadratic across it stands clear of the noise.
"""

from typing import Any, NamedTuple

import numpy as np

from diffphys.fitting.checkpoint import Checkpointer
from diffphys.fitting.objective import Candidate, Objective

MAX_DIMENSION, ROUNDS, POINTS_PER_TERM = 8, 10, 3
SIGNAL_TO_NOISE = 2.0
"""The target rise of the quadratic over one standard deviation of the cloud, in standard deviations
of the noise."""
INITIAL_WIDTH, MAX_WIDTH, MAX_STEP = 0.02, 0.2, 1.5
"""The widths are in the unit cube, and the step is in widths of the cloud."""
STEP_FRACTIONS, MAX_INCREASE = (1.0, 0.5, 0.25, 0.0), 4.0
"""A step is shortened to the first of these fractions at which the loss is within `MAX_INCREASE`
times the noise of the lowest loss so far. Otherwise it would overshoot a valley that bends, or that
ends at a cliff."""


class QuadraticSurface(NamedTuple):
    """A quadratic fitted to the loss, in coordinates along the cloud's axes."""

    gradients: np.ndarray
    """`(segments, dimension)`: the gradient of each segment's loss at the cloud's centre."""
    curvatures: np.ndarray
    """The eigenvalues of the Hessian. Its eigenvectors are the columns of `directions`."""
    directions: np.ndarray
    noise: float
    """The standard deviation that the loss would have about it, if the segments were
    independent."""
    lack_of_fit: float
    """The actual standard deviation, which is larger if the cloud is too wide for a quadratic."""


class _LossCache:
    """Each segment's loss for all candidates, in order. Those in a checkpoint are not run again."""

    def __init__(self, objective: Objective, start: Candidate, saved: dict[str, Any]) -> None:
        self.objective, self.shifts = objective, start.shifts[objective.fitted]
        self.losses, self.used = saved.get("losses", np.empty((0, len(self.shifts)))), 0

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        first, self.used = self.used, self.used + len(points)
        if len(self.losses) < self.used:
            new = self.objective.losses(self.objective.fitted, points[:, None], self.shifts)
            self.losses = np.vstack([self.losses, new])
        return self.losses[first : self.used]


def minimize(
    objective: Objective, start: Candidate, seed: int, checkpointer: Checkpointer
) -> np.ndarray:
    """Leave the minimum in `checkpointer.best`, and return its covariance in the unit cube.

    The shifts are held fixed. The covariance comes from how the segments' Newton steps differ.
    """
    size = len(start.point)
    segments = objective.fitted
    random = np.random.default_rng(seed)
    count = POINTS_PER_TERM * (size + 1) * (size + 2) // 2 + 8
    centre, axes = start.point, INITIAL_WIDTH * np.eye(size)
    trials, lowest = _LossCache(objective, start, checkpointer.stage_states["smoothing"]), np.inf
    clouds: list[tuple[np.ndarray, np.ndarray]] = []
    for round_index in range(ROUNDS):
        cloud = np.clip(centre + random.normal(size=(count, size)) @ axes.T, 0, 1)
        clouds.append((cloud, trials.evaluate(cloud)))
        points, losses = map(np.vstack, zip(*clouds[-2:], strict=True))
        surface = _fit_quadratic(objective, points, losses, centre, axes)
        axes = axes @ surface.directions
        target_curvature = 2 * SIGNAL_TO_NOISE * surface.noise + 1e-30
        curvatures = np.maximum(surface.curvatures, target_curvature / 4)
        gradients = surface.gradients @ surface.directions
        newton_steps = axes @ (gradients / curvatures).T
        step = np.clip(-gradients.sum(0) / curvatures, -MAX_STEP, MAX_STEP)
        ends = np.clip(centre + np.outer(STEP_FRACTIONS, axes @ step), 0, 1)
        end_losses = _add_priors(objective, ends, trials.evaluate(ends)).sum(1)
        lowest = min(lowest, end_losses.min())
        taken = (
            end_losses <= max(lowest + MAX_INCREASE * surface.noise, end_losses.min())
        ).argmax()
        centre = ends[taken]
        max_growth = np.clip(
            2 * surface.noise / (surface.lack_of_fit + 1e-30), 0.7, 0.7 if taken else 1.7
        )
        axes = _clip_widths(axes * np.sqrt(target_curvature / curvatures).clip(0.5, max_growth))
        best, done = start._replace(point=centre), (round_index + 1) / ROUNDS
        checkpointer.record("smoothing", {"losses": trials.losses}, best, end_losses[taken], done)
    return len(segments) * np.atleast_2d(np.cov(newton_steps))


def _add_priors(objective: Objective, points: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """Add the free values' priors to `(points, segments)` losses, split equally among segments."""
    variance = objective.noise_variance(np.where(np.isfinite(losses), losses, 0.0).mean(1))
    return losses + (variance * objective.space.prior_penalty(points))[:, None]


def _fit_quadratic(
    objective: Objective,
    points: np.ndarray,
    losses: np.ndarray,
    centre: np.ndarray,
    axes: np.ndarray,
) -> QuadraticSurface:
    """Fit a quadratic to each segment's loss by least squares, without the points that diverged."""
    finite = np.isfinite(losses).all(1)
    points = points[finite]
    losses = losses[finite]
    size = len(centre)
    losses = _add_priors(objective, points, losses)
    coordinates = np.linalg.solve(axes, (points - centre).T).T
    rows, columns = np.triu_indices(size)
    design = np.c_[
        np.ones(len(coordinates)), coordinates, coordinates[:, rows] * coordinates[:, columns]
    ]
    coefficients = np.linalg.lstsq(design, losses, rcond=None)[0]
    half = np.zeros((size, size))
    half[rows, columns] = coefficients[size + 1 :].sum(1)
    residuals = (design @ coefficients - losses) / np.sqrt(max(len(design) - design.shape[1], 1))
    noise, lack_of_fit = (float(np.linalg.norm(each)) for each in (residuals, residuals.sum(1)))
    return QuadraticSurface(
        coefficients[1 : size + 1].T, *np.linalg.eigh(half + half.T), noise, lack_of_fit
    )


def _clip_widths(axes: np.ndarray) -> np.ndarray:
    """The principal axes of the cloud, with their lengths clipped to the allowed range."""
    directions, widths, _ = np.linalg.svd(axes)
    return directions * widths.clip(1e-6, MAX_WIDTH)
