"""Minimising a loss that chaos makes rough, through a parabola fitted to a cloud of candidates.

Slopes there tell of the ripples and not of the valley, so a descent stalls, and standard errors
from them are far too small. The cloud grows along each axis until the valley's rise across it
stands clear of the ripples.
"""

from typing import NamedTuple

import numpy as np

from diffphys.fitting.journal import Journal
from diffphys.fitting.objective import Candidate, Objective

MOST_NUMBERS, ROUNDS, POINTS_PER_TERM = 8, 10, 3
RISE = 2.0
"""Of the parabola at one standard deviation of the cloud, in those of the ripples."""
FIRST_WIDTH, WIDEST, LONGEST_STEP = 0.02, 0.2, 1.5
"""The first two in the free space, and the last in widths of the cloud."""


class Parabola(NamedTuple):
    """In the cloud's own axes."""

    slopes: np.ndarray
    """A row for each piece."""
    curvatures: np.ndarray
    directions: np.ndarray
    ripples: float
    """How far the loss would stray from it, if its pieces strayed independently."""
    misfit: float
    """How far it does, which is more if the cloud is too wide for a parabola."""


def smooth(objective: Objective, start: Candidate, seed: int, journal: Journal) -> np.ndarray:
    """Leaves the bottom in the journal, and returns its covariance. The starts are held."""
    size = len(start.point)
    pieces = objective.fitted
    random = np.random.default_rng(seed)
    count = POINTS_PER_TERM * (size + 1) * (size + 2) // 2 + 8
    centre, axes = start.point, FIRST_WIDTH * np.eye(size)
    losses = journal.memory["smoothing"].get("losses", np.empty((0, len(pieces))))
    points = np.empty((0, size))
    for number in range(ROUNDS):
        cloud = np.clip(centre + random.normal(size=(count, size)) @ axes.T, 0, 1)
        points = np.vstack([points, cloud])
        if len(losses) < len(points):
            found = objective.losses(pieces, cloud[:, None], start.shifts[pieces])
            losses = np.vstack([losses, found])
        recent = slice(max(len(points) - 2 * count, 0), len(points))
        parabola = _fitted(objective, points[recent], losses[recent], centre, axes)
        axes = axes @ parabola.directions
        wanted = 2 * RISE * parabola.ripples + 1e-30
        curvatures = np.maximum(parabola.curvatures, wanted / 4)
        slopes = parabola.slopes @ parabola.directions
        moves = axes @ (slopes / curvatures).T
        step = np.clip(-slopes.sum(0) / curvatures, -LONGEST_STEP, LONGEST_STEP)
        centre = np.clip(centre + axes @ step, 0, 1)
        most = np.clip(2 * parabola.ripples / (parabola.misfit + 1e-30), 0.7, 1.7)
        axes = _narrowed(axes * np.sqrt(wanted / curvatures).clip(0.5, most))
        typical = np.median(losses[recent].sum(1))
        done = (number + 1) / ROUNDS
        journal.note("smoothing", {"losses": losses}, start._replace(point=centre), typical, done)
    return len(pieces) * np.atleast_2d(np.cov(moves))


def _fitted(
    objective: Objective,
    points: np.ndarray,
    losses: np.ndarray,
    centre: np.ndarray,
    axes: np.ndarray,
) -> Parabola:
    sound = np.isfinite(losses).all(1)
    points = points[sound]
    losses = losses[sound]
    size = len(centre)
    priors = objective.variance(losses.mean(1)) * objective.priors(points, points[:, :0])[0]
    losses = losses + priors[:, None]
    places = np.linalg.solve(axes, (points - centre).T).T
    rows, columns = np.triu_indices(size)
    terms = np.c_[np.ones(len(places)), places, places[:, rows] * places[:, columns]]
    factors = np.linalg.lstsq(terms, losses, rcond=None)[0]
    half = np.zeros((size, size))
    half[rows, columns] = factors[size + 1 :].sum(1)
    misses = (terms @ factors - losses) / np.sqrt(max(len(terms) - terms.shape[1], 1))
    ripples, misfit = (float(np.linalg.norm(each)) for each in (misses, misses.sum(1)))
    return Parabola(factors[1 : size + 1].T, *np.linalg.eigh(half + half.T), ripples, misfit)


def _narrowed(axes: np.ndarray) -> np.ndarray:
    directions, widths, _ = np.linalg.svd(axes)
    return directions * widths.clip(1e-6, WIDEST)
