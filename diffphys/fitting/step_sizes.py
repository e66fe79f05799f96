"""The step sizes of finite differences, and what differences tell of the loss's roughness.

Each step size is adapted to change the residuals by a set fraction of their size. That is far above
rounding error, and smooths over the finest noise of contact.
"""

import numpy as np

from diffphys.fitting.linearization import Linearization, linearize, root_mean_square
from diffphys.fitting.objective import Candidate, Objective

TARGET_CHANGE, MIN_CHANGE = 0.2, 3e-3
"""A finite difference step should change the residuals by this fraction of their size, and by at
least this fraction of the channel's scale."""
VALUE_STEP_SIZES, SHIFT_STEP_SIZES = (1e-7, 1e-3, 0.05), (0.01, 1.0, 10.0)
"""The smallest, initial and largest step: in the unit cube for values, and in sigmas for shifts."""
ROUGHNESS_THRESHOLD = 0.5
"""The loss is rough if, for most values, a step's nonlinear change is above this fraction of its
linear change."""
MAX_SLOPE_RATIO = 1.5
"""An exact slope and that of a difference disagree if one is this many times the other."""


def initial_step_sizes(objective: Objective) -> np.ndarray:
    return _step_size_limits(objective)[1]


def adapt_step_sizes(
    objective: Objective, step_sizes: np.ndarray, linearization: Linearization
) -> np.ndarray:
    """Rescale each step size towards the one that changes the residuals by the target amount."""
    smallest, _, largest = _step_size_limits(objective)
    changes = root_mean_square(linearization.slopes) * step_sizes
    target = max(TARGET_CHANGE * root_mean_square(linearization.residual_rms), MIN_CHANGE)
    factor = np.where(np.isnan(changes), 1, target / np.maximum(changes, 1e-30))
    return np.clip(step_sizes * factor.clip(0.03, 30), smallest, largest)


def is_rough(linearization: Linearization, step_sizes: np.ndarray, shared: int) -> bool:
    """Whether, for most free values, the residuals' nonlinear change rivals their linear change."""
    changes = (root_mean_square(linearization.slopes) * step_sizes)[:shared]
    nonlinearity = root_mean_square(linearization.nonlinearity)[:shared]
    has_effect = changes > MIN_CHANGE / 10
    return bool(
        has_effect.any()
        and np.median(nonlinearity[has_effect] / changes[has_effect]) > ROUGHNESS_THRESHOLD
    )


def agrees_with_differences(
    objective: Objective, segments: np.ndarray, at: Candidate, exact: Linearization
) -> bool:
    """Whether an exact linearization also holds over a finite step in each free value.

    It does not if chaos makes the loss rough, or if a value acts only through a threshold.
    """
    initial = initial_step_sizes(objective)
    step_sizes = np.maximum(adapt_step_sizes(objective, initial, exact), initial)
    shared = np.arange(len(initial)) < len(at.point)
    differences = linearize(objective, segments, at, shared, step_sizes)
    changes = [(root_mean_square(own.slopes) * step_sizes)[shared] for own in (exact, differences)]
    smaller, larger = np.sort(changes, 0)
    alike = larger <= MAX_SLOPE_RATIO * smaller + MIN_CHANGE / 10
    return bool(alike.all()) and not is_rough(differences, step_sizes, len(at.point))


def _step_size_limits(objective: Objective) -> np.ndarray:
    """`(3, unknowns)`: the smallest, initial and largest step sizes."""
    counts = len(objective.space.guess), objective.shooting.sigmas.shape[1]
    return np.repeat([VALUE_STEP_SIZES, SHIFT_STEP_SIZES], counts, 0).T
