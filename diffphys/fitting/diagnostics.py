"""Builds the result of a fit from its best candidate, with warnings where it is unreliable."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffphys.fitting.combinations import determined_combinations
from diffphys.fitting.comparison import Comparison, apply_shifts
from diffphys.fitting.losses import DELTA
from diffphys.fitting.objective import Candidate, Objective
from diffphys.fitting.observations import observed_mask
from diffphys.fitting.result import FitResult, to_python_floats
from diffphys.fitting.uncertainty import Uncertainty, estimate_uncertainty
from diffphys.io.sanity_checks import scale_warning
from diffphys.rigid.reset import reset
from diffphys.scene.errors import quoted, warn
from diffphys.scene.fields import is_particle_field
from diffphys.scene.state import Params, State
from diffphys.scene.trajectory import Trajectory
from diffphys.simulation.overflow import warn_if_overflowed

ON_BOUND = 1e-4
"""A value is on a bound if it is closer to it than this fraction of its range, and also closer than
a tenth of its standard error."""
POOR_FIT = 0.7
"""A channel is poorly fitted if its mean error is above this fraction of its scale."""

_reset = jax.jit(reset)


def build_result(
    objective: Objective,
    best: Candidate,
    recordings: Sequence[Trajectory],
    descent: dict[str, Any],
    exact: bool,
    surface_covariance: np.ndarray | None,
    dropped: int,
    finished: bool,
) -> FitResult:
    """Evaluate the best candidate on all segments, estimate its covariance and issue warnings.

    `descent` is the saved state of the descent stage. `surface_covariance` is the covariance from
    the response surface, if that stage ran.
    """
    space = objective.space
    state, params = objective.scene
    comparison = objective.compare_all(np.arange(len(best.shifts)), best.point, best.shifts)
    fitted = jax.tree.map(lambda leaf: leaf[objective.fitted], comparison)
    uncertainty = estimate_uncertainty(
        objective, best, fitted, exact, descent.get("nudges"), surface_covariance
    )
    values = space.scene_values(best.point)
    params = params.replace({name: value for name, value in values.items() if name not in state})
    states = _initial_states(
        objective, params, best, {n: v for n, v in values.items() if n in state}
    )
    errors = _mean_errors(objective, comparison, objective.fitted)

    warnings = [*_warnings(objective, best, uncertainty, errors)]
    warnings += ["The fit was interrupted, and this is the best so far."] * (not finished)
    for message in warnings:
        warn(message)
    warn_if_overflowed(comparison.overflow, params)
    for system in params._static.systems:
        for message in system.warnings(params, space.targets):
            warn(message)

    deviations = np.sqrt(np.diag(uncertainty.covariance))
    correlations = uncertainty.covariance / (np.outer(deviations, deviations) + 1e-300)
    unconstrained = uncertainty.undetermined & np.isinf(space.prior_std)
    deviations = np.where(unconstrained, np.inf, deviations * uncertainty.scales)
    numbers = np.asarray(space.reported(best.point), jnp.result_type(float))
    by_key, open_ = space.reported_by_key, uncertainty.undetermined
    undetermined = np.compress(open_, space.labels).tolist()
    of_data = uncertainty.data_covariance[np.ix_(open_, open_)]
    return FitResult(
        values={key: to_python_floats(value) for key, value in by_key(numbers).items()}
        | {key: [to_python_floats(start[key]) for start in states] for key in space.each},
        standard_errors={key: array.tolist() for key, array in by_key(deviations).items()},
        correlations={
            label: dict(zip(space.labels, row.tolist(), strict=True))
            for label, row in zip(space.labels, correlations, strict=True)
            if np.isfinite(row).all()
        },
        undetermined=undetermined,
        errors=errors,
        held_out_errors=_mean_errors(objective, comparison, objective.held_out),
        loss=float(fitted.losses.sum()),
        warnings=warnings,
        dropped=dropped,
        finished=finished,
        params=params,
        states=states,
        predictions=objective.predictions(comparison, recordings),
        losses=[float(loss) for loss in descent.get("losses", ())],
        combinations=determined_combinations(
            of_data, uncertainty.scales[open_], numbers[open_], undetermined
        ),
        jacobian="exact" if exact else "differences",
    )


def _warnings(
    objective: Objective, best: Candidate, uncertainty: Uncertainty, errors: dict[str, float]
) -> Iterator[str]:
    space = objective.space
    if uncertainty.undetermined.any():
        undetermined = np.compress(uncertainty.undetermined, space.labels)
        yield (
            f"Not determined by the data: {quoted(undetermined)}. "
            "Other values would fit as well. Hold one fixed, give it a prior, or record a motion "
            "that depends on it."
        )
    margin = np.fmin(ON_BOUND, np.sqrt(np.diag(uncertainty.covariance)) / 10) + 1e-7
    on_bound = (np.minimum(best.point, 1 - best.point) < margin) & ~uncertainty.undetermined
    if on_bound.any():
        yield (
            f"On a bound: {quoted(np.compress(on_bound, space.labels))}. The best value may lie "
            "beyond it, and the standard error does not hold there. Widen the bounds if you can."
        )
    if uncertainty.rough:
        yield (
            "Small changes of the values change the motion erratically, so the standard errors are "
            "too small, and a better fit may exist. Give a window, or a shorter one."
        )
    scales = objective.observations.scales
    first = objective.segments[0].data
    for name in (name for name in errors if errors[name] > DELTA * scales[name]):
        if name in first.channels and (message := scale_warning(name, first.time, first[name])):
            yield message
    if poor := [name for name, error in errors.items() if error > POOR_FIT * scales[name]]:
        yield (
            f"The model hardly explains {quoted(poor)}. Check that the data are in metres and "
            "seconds with z up, and that the scene and the bounds suit them. For long or chaotic "
            "runs, give a window."
        )


def _initial_states(
    objective: Objective, params: Params, best: Candidate, shared: dict[str, Any]
) -> list[State]:
    """The fitted initial state of each recording. `shared` holds the free values of the state."""
    shooting = objective.shooting
    recordings = [segment.recording for segment in objective.segments]
    shifts = shooting.shifts_by_name(np.arange(len(recordings)), best.shifts)
    rows = jax.device_get(apply_shifts(shooting.values, shifts))
    firsts = np.unique(recordings, return_index=True)[1]
    per_recording = (
        {name: column[first] for name, column in rows.items()} | shared for first in firsts
    )
    return [_reset(objective.scene[0], params, values) for values in per_recording]


def _mean_errors(
    objective: Objective, comparison: Comparison, segments: np.ndarray
) -> dict[str, float]:
    """The mean distance of each channel from its observations, in its own unit."""
    means = {}
    for name, rows in objective.observations.rows.items() if len(segments) else ():
        residuals = comparison.residuals[name][segments]
        known = observed_mask(rows[segments])
        if is_particle_field(name):
            residuals = residuals.reshape(rows[segments].shape)
            known = np.isfinite(rows[segments]).any(-1)
        if known.any():
            distance = np.linalg.norm(residuals[known], axis=-1).mean()
            means[name] = float(distance * objective.observations.scales[name])
    return means
