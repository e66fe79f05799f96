"""The unknowns of multiple shooting (Bock and Plitt 1984): the initial state of each segment.

Each initial state is estimated from the data, and the fit may shift it under a weak Gaussian prior.
A window that is tied to the one before it (`ties.py`) has all coordinates free, and no prior.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from diffphys.fitting.initial_state import InitialEstimate, estimate_start
from diffphys.fitting.observations import Observations, ShootingSegment
from diffphys.fitting.parameter_space import Free
from diffphys.fitting.sensors import Sensors, jointed_bodies, poses_from_markers
from diffphys.fitting.ties import have_predecessors
from diffphys.io.poses import POSE_OF_RATE
from diffphys.scene.errors import DiffphysError, quoted, warn
from diffphys.scene.fields import is_particle_field
from diffphys.scene.named_pytree import pick, split_name
from diffphys.scene.state import Params, State

SHIFT_PRIOR_STD = 10.0
"""The standard deviation of a shift's prior, in sigmas. It is wide, so that it only restrains what
the data leave undetermined."""
SIGMAS_IN_BOUNDS = 20
"""A value that is free in each recording has a sigma of its range divided by this."""
TIED_SIGMA = 0.01
"""The least sigma in a tied window, as a fraction of the name's scale."""


class ShootingVariables:
    """The estimated initial states of all segments, and the layout and bounds of their shifts.

    A segment's shifts are one flat row, in which each is measured in its own sigma.
    """

    def __init__(
        self,
        state: State,
        params: Params,
        segments: Sequence[ShootingSegment],
        observations: Observations,
        sensors: Sensors,
        each: Mapping[str, Free],
        tied: Mapping[str, float],
    ) -> None:
        """`tied` has the scale of each name that is tied. No other name can then be shifted."""
        estimates = [
            _estimate_segment_start(state, params, segment, observations.rows, sensors)
            for segment in segments
        ]
        names = {name for starts in estimates for name in starts} | {split_name(n)[0] for n in each}
        later = have_predecessors(segments)
        if tied:
            _check_tied(each, tied)
            names = {*tied, *filter(is_particle_field, names)}
        elif later.any():
            _warn_of_unobserved_bodies(params, names)
        stacked = {name: _stack_estimates(state, name, estimates) for name in sorted(names)}
        for name, scale in tied.items():
            sigma = stacked[name].sigma
            sigma[later] = np.maximum(sigma[later], TIED_SIGMA * scale)
        bounds = {n: np.stack([s.sigma - np.inf, s.sigma + np.inf]) for n, s in stacked.items()}
        for key, free in each.items():
            name = split_name(key)[0]
            _free_within_bounds(stacked[name], bounds[name], key, free)
        for name in tied:
            bounds[name][:, later] = np.array([-np.inf, np.inf])[:, None, None]

        self.values = {name: start.value for name, start in stacked.items()}
        self.values["time"] = np.array([data.time[0] for _, data in segments])
        self.widths = {
            n: s.sigma.shape[1] for n, s in stacked.items() if s.sigma.any() or n in tied
        }
        empty = np.zeros((len(segments), 0))
        self.sigmas = np.hstack([empty, *(stacked[name].sigma for name in self.widths)])
        self.low, self.high = (
            np.hstack([empty, *(bounds[n][i] for n in self.widths)]) for i in (0, 1)
        )
        scales = [observations.scales.get(name, 1e-30) for name in self.widths]
        widths = np.array([*self.widths.values()], int)
        self.relative_sigmas = self.sigmas.mean(0) / np.repeat(scales, widths)
        """Each shift's mean sigma over its channel's scale. It is huge if that is not compared."""
        continued = later & bool(tied)
        self.prior_precision = np.where(continued, 0.0, SHIFT_PRIOR_STD**-2)[:, None]
        self.hidden = continued[:, None] & np.hstack(
            [empty > 0, *(_unobserved(name, w, segments) for name, w in self.widths.items())]
        )
        """Marks the shifts of tied windows' coordinates that the recording does not show."""

    def shifts_by_name(self, segments: np.ndarray, shifts: Any) -> dict[str, Any]:
        """Split rows of shifts by the names of the state, and convert them to physical units."""
        offsets = shifts * self.sigmas[segments]
        ends = np.cumsum([0, *self.widths.values()])
        return {n: offsets[:, a:b] for n, a, b in zip(self.widths, ends, ends[1:], strict=False)}


def _check_tied(each: Mapping[str, Free], tied: Collection[str]) -> None:
    if not_tied := [key for key in each if split_name(key)[0] not in tied]:
        raise DiffphysError(
            f"With continuity, each=True is for coordinates, and not {quoted(not_tied)}."
        )


def _unobserved(name: str, width: int, segments: Sequence[ShootingSegment]) -> np.ndarray:
    """`(segments, width)`: whether a window has no sample of a number, nor of the pose that it is
    the rate of."""
    part, _, field = name.rpartition(".")
    unobserved = np.ones((len(segments), width), bool)
    for row, (_, data) in zip(unobserved, segments, strict=True):
        for source in {name, f"{part}.{POSE_OF_RATE.get(field)}"} & data.channels.keys():
            row &= ~np.isfinite(data.channels[source]).any(0).ravel()[:width]
    return unobserved


def _estimate_segment_start(
    state: State,
    params: Params,
    segment: ShootingSegment,
    compared: Collection[str],
    sensors: Sensors,
) -> dict[str, InitialEstimate]:
    """Estimate a segment's initial state. A value that is measured but not compared is fixed."""
    data = segment.data
    channels = poses_from_markers(state, params, data.channels, sensors) | data.channels
    starts = estimate_start(state, data.time, channels, data.controls)
    for name in starts.keys() & data.channels.keys() - set(compared):
        first = np.isfinite(data.channels[name][0]).ravel()
        starts[name].sigma[first[: len(starts[name].sigma)]] = 0
    return _unobserved_spins(state, params, data.time, channels) | starts


def _unobserved_spins(
    state: State, params: Params, time: np.ndarray, channels: Mapping[str, np.ndarray]
) -> dict[str, InitialEstimate]:
    """Make the spin of each ball an unknown: positions do not show it, but it deflects bounces.

    The standard deviation of its prior is the angular velocity at which the ball would roll.
    """
    spins = {}
    for row, body in enumerate(params._static.bodies):
        name = f"{body.name}.angular_velocity"
        unjointed = body.name not in jointed_bodies(params)
        ball = params._static.shapes.is_ball(row) and f"{body.name}.radius" in params
        if unjointed and ball and f"{body.name}.position" in channels:
            horizontal_velocity = np.diff(
                channels[f"{body.name}.position"][:, :2], axis=0
            ).T / np.diff(time)
            speed = np.ma.median(np.ma.masked_invalid(abs(horizontal_velocity)), 1).filled(0).max()
            sigma = speed / float(params[f"{body.name}.radius"]) / SHIFT_PRIOR_STD
            spins[name] = InitialEstimate(np.asarray(state[name], float), np.full(3, sigma))
    return {name: start for name, start in spins.items() if start.sigma.any()}


def _stack_estimates(
    state: State, name: str, estimates: Sequence[dict[str, InitialEstimate]]
) -> InitialEstimate:
    scene_value = np.asarray(state[name], float)
    default = InitialEstimate(
        scene_value, np.zeros(3 if name.endswith(".orientation") else scene_value.size)
    )
    return InitialEstimate(
        *map(np.stack, zip(*(each.get(name, default) for each in estimates), strict=True))
    )


def _free_within_bounds(start: InitialEstimate, bounds: np.ndarray, key: str, free: Free) -> None:
    """Make a value of every segment's initial state free within its bounds. It works in place."""
    shape = start.value.shape[1:]
    sigma = (free.high - free.low) / SIGMAS_IN_BOUNDS
    columns = np.ravel(pick(np.arange(start.sigma.shape[1]).reshape(shape), key, shape))
    values = start.value.reshape(start.sigma.shape)
    values[:, columns] = np.clip(values[:, columns], free.low, free.high)
    start.sigma[:, columns] = sigma
    bounds[:, :, columns] = [(end - values[:, columns]) / sigma for end in (free.low, free.high)]


def _warn_of_unobserved_bodies(params: Params, names: Collection[str]) -> None:
    topology = params._static
    parts = {name.rpartition(".")[0] for name in names}
    placed = {link.b for link in topology.links if link.name in parts}
    unobserved = [
        body.name
        for row, body in enumerate(topology.bodies)
        if body.motion == "dynamic" and body.name not in parts and row not in placed
    ]
    if unobserved:
        warn(
            f"The recordings do not tell where {quoted(unobserved)} is, so every window starts it "
            "as the state has it. Tie the windows with continuity=10, or give its position and "
            "velocity as Free(low, high, each=True)."
        )
