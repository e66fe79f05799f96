"""A batched, derivative-free global search for the basin in which the descent starts.

Contact and oscillation give the loss many local minima, which are fewer and wider over a short time
horizon. So each round keeps the elite candidates, judged over a longer horizon than in the round
before, and samples more near them. Candidates across the bounds come from Latin hypercube sampling
(McKay, Beckman and Conover 1979). Those near the elite come from Gaussian noise and from difference
vectors, as in differential evolution (Storn and Price 1997).
"""

from typing import NamedTuple

import numpy as np

from diffphys.fitting.checkpoint import Checkpointer
from diffphys.fitting.objective import Objective
from diffphys.fitting.parameter_space import ParameterSpace
from diffphys.scene.errors import DiffphysError

HORIZONS = (1 / 8, 1 / 4, 1 / 2, 1.0)
"""For each round, the fraction of each segment's duration that counts. Later rounds use it all."""
MIN_ROUNDS, MAX_ROUNDS = 5, 8
MAX_SEGMENTS = 512
"""The search evaluates at most this many segments, spread evenly through the list. It leaves
out the tied windows that have unobserved coordinates."""
MIN_GROUP_SIZE = 16
"""The smallest number of candidates that is evaluated between two records of progress."""
MAX_WIDTH = 0.1
"""The upper limit of `SearchResult.width`, as a fraction of the bounds."""


class SearchResult(NamedTuple):
    point: np.ndarray
    width: np.ndarray
    """The spread of the elite candidates along each axis, which scales the gradient descent."""
    dropped: int = 0
    """The number of candidates that diverged."""


def search(
    objective: Objective, starts: int, seed: int, checkpointer: Checkpointer
) -> SearchResult:
    """Find the best point, with `starts` candidates in each round.

    The candidates follow from the seed and the losses, so the checkpoint holds only the losses.
    """
    space = objective.space
    random = np.random.default_rng(seed)
    if starts == 1 or not len(space.guess):
        return SearchResult(space.guess, np.full_like(space.guess, MAX_WIDTH))
    count = len(objective.fitted)
    known = objective.fitted[~objective.shooting.hidden[objective.fitted].any(1)]
    chosen = known[np.unique(np.linspace(0, len(known) - 1, MAX_SEGMENTS).round().astype(int))]
    rounds = int(np.clip(len(space.guess) + 3, MIN_ROUNDS, MAX_ROUNDS))
    group = max(MIN_GROUP_SIZE, objective.batch_size // len(chosen))

    losses = checkpointer.stage_states["search"].get("losses", np.empty((0, len(HORIZONS))))
    points = np.vstack([space.guess, _latin_hypercube(space, starts - 1, random)])
    for round_index in range(rounds):
        while len(losses) < len(points):
            losses = np.vstack(
                [losses, _horizon_losses(objective, chosen, points[len(losses) :][:group])]
            )
            best_so_far = objective.candidate_at(points[losses[:, -1].argmin()])
            least = losses[:, -1].min() * count / len(chosen)
            checkpointer.record(
                "search", {"losses": losses}, best_so_far, least, len(losses) / starts / rounds
            )
        order = np.argsort(
            losses[: len(points), min(round_index, len(HORIZONS) - 1)], kind="stable"
        )
        elite = points[order[: max(2, starts // 16)]]
        uniform_count = starts // 4 if round_index < len(HORIZONS) else 0
        points = np.vstack(
            [
                points,
                _latin_hypercube(space, uniform_count, random),
                _sample_near(elite, starts - uniform_count, random),
            ]
        )

    if not np.isfinite(losses[:, -1]).any():
        raise DiffphysError(
            "The simulation diverged for every candidate. Narrow the bounds of the stiffest or "
            "lightest part, or raise substeps."
        )
    magnitude = np.abs(elite[0] - space.to_point(np.zeros_like(space.guess)))
    least = np.where(space.log, 2e-3, 0.02 * magnitude + 1e-4)
    width = np.minimum(np.maximum(elite.std(0), least), MAX_WIDTH)
    return SearchResult(elite[0], width, int(np.isinf(losses[:, -1]).sum()))


def _horizon_losses(objective: Objective, segments: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The losses as `(candidates, horizons)`. They are infinite for a candidate that diverges."""
    batches = objective.batches(segments, points[:, None], 0 * objective.shooting.sigmas[segments])
    losses = np.concatenate([each.losses for each in batches]).reshape(
        len(points), len(segments), -1
    )
    time_fraction = objective.time_fraction[segments]
    return np.stack([losses.sum((1, 2), float, where=time_fraction <= end) for end in HORIZONS], 1)


def _latin_hypercube(space: ParameterSpace, count: int, random: np.random.Generator) -> np.ndarray:
    """Latin hypercube samples of the unit cube.

    Every second sample is instead log-uniform within a factor of 10 of the guess, where that lies
    within the bounds.
    """
    strata = np.stack([random.permutation(count) for _ in space.guess], 1)
    points = (strata + random.uniform(size=strata.shape)) / max(count, 1)
    scaled = space.to_numbers(space.guess) * 10 ** (2 * points - 1)
    log_uniform = (
        (np.arange(count) % 2 == 1)[:, None] & (scaled > space.low) & (scaled < space.high)
    )
    return np.where(log_uniform & (scaled != 0), space.to_point(scaled), points)


def _sample_near(elite: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Samples around the elite, at a range of distances, reflected at the bounds.

    Half of them also move along the difference of two elite points, and so along the valley in
    which those lie.
    """
    spread = (elite.std(0) + 1e-4) * 10 ** random.uniform(-1, 0.3, (count, 1))
    points = np.resize(elite, (count, elite.shape[1])) + spread * random.normal(size=spread.shape)
    first, second = elite[random.integers(len(elite), size=(2, count))]
    along = np.resize(elite, points.shape) + (first - second) * random.normal(0, 0.7, (count, 1))
    points = np.where(np.arange(count)[:, None] % 2, points, 0.75 * along + 0.25 * points)
    return np.abs(1 - np.abs(1 - np.abs(points)) % 2)
