"""The objective of a fit: residuals and losses for a batch of candidates at once."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple

import jax
import numpy as np

from diffphys.fitting.comparison import Comparison, SimulationModel
from diffphys.fitting.observations import Observations, ShootingSegment
from diffphys.fitting.parameter_space import COMPLEX_STEP, ParameterSpace
from diffphys.fitting.predict import make_schedule, pad_and_stack
from diffphys.fitting.sensors import Sensors
from diffphys.fitting.shooting_variables import ShootingVariables
from diffphys.fitting.ties import Ties, tied_scales
from diffphys.scene.fields import is_particle_field
from diffphys.scene.state import Params, State
from diffphys.scene.trajectory import Trajectory

MIN_BATCH_SIZE, MIN_BATCH_SIZE_WITH_PARTICLES, MAX_BATCH_SIZE = 32, 16, 1024
MANY_ITEMS = 256
"""A world with more particles fills the SIMD lanes alone, so that a small batch wastes least."""
MAX_WORLD_STEPS = 2_000_000
"""The limit on worlds times steps in one batch, which bounds its memory."""


class Candidate(NamedTuple):
    """A value for every unknown. The field names are keys of stored checkpoints."""

    point: np.ndarray
    """The shared free values, in the unit cube."""
    shifts: np.ndarray
    """`(segments, shifts)`: the offsets of the initial states, in sigmas."""


class Objective:
    """The loss of a fit. The first `fitted` segments make it up, and the others are held out."""

    def __init__(
        self,
        scene: tuple[State, Params],
        space: ParameterSpace,
        segments: Sequence[ShootingSegment],
        fitted: int,
        observations: Observations,
        sensors: Sensors,
        loss: str,
        continuity: float | None = None,
    ) -> None:
        self.scene, self.space, self.segments = scene, space, segments
        self.observations, self.loss = observations, loss
        self.fitted, self.held_out = np.split(np.arange(len(segments)), [fitted])
        tied = tied_scales(*scene, segments, observations) if continuity else {}
        shooting = ShootingVariables(*scene, segments, observations, sensors, space.each, tied)
        self.shooting, self.ties = shooting, None
        if continuity:
            scales = np.repeat(
                [tied[name] for name in shooting.widths], [*shooting.widths.values()]
            )
            self.ties = Ties(segments, observations, fitted, scales, shooting.sigmas, continuity)
        steps, self.schedule = make_schedule([segment.data for segment in segments], scene[1])
        vertices = tuple(observations.vertices.values())
        self.model: Any = SimulationModel(steps, vertices, sensors, loss)
        times = [segment.data.time - segment.data.time[0] for segment in segments]
        self.last_rows = np.array([len(time) - 1 for time in times])
        self.time_fraction = pad_and_stack([time / time[-1] for time in times], np.inf)
        """How far through its segment each sample is, from 0 to 1."""
        has_particles = any(map(is_particle_field, scene[0]))
        min_size = MIN_BATCH_SIZE_WITH_PARTICLES if has_particles else MIN_BATCH_SIZE
        preferred = max(min_size, 2 ** (fitted * 8).bit_length() // 2)
        if (
            max(system.batch_items for system in scene[1]._static.systems) > MANY_ITEMS
            and has_particles
        ):
            preferred = max(2 * jax.device_count(), 4)
        self.batch_size = max(min(preferred, MAX_BATCH_SIZE, MAX_WORLD_STEPS // steps), 1)
        """The number of worlds in every batch. It is fixed so that a whole fit compiles one
        program and its derivative."""

    def data(self, segments: np.ndarray) -> Any:
        """All that the model needs of these segments, and that no unknown changes."""
        starts = self.shooting.values
        own = self.schedule, self.observations.rows, starts
        following = (segments + 1) % len(self.segments)
        return (
            *self.scene,
            *jax.tree.map(lambda leaf: leaf[segments], own),
            {name: starts[name][following] for name in self.shooting.widths if self.ties},
            self.last_rows[segments],
            self.observations.normalization,
        )

    def unknowns(self, segments: np.ndarray, points: Any, shifts: Any) -> Any:
        """The shifts and the free values, by name and in their own units."""
        return self.shooting.shifts_by_name(segments, shifts), self.space.scene_values(points)

    def compare(self, segments: np.ndarray, points: Any, shifts: Any) -> Comparison:
        """Simulate and compare one world for each row of the arguments. This is differentiable."""
        return _compare(self.model, self.data(segments), self.unknowns(segments, points, shifts))

    def batches(
        self, segments: np.ndarray, points: np.ndarray, shifts: np.ndarray
    ) -> Iterator[Comparison]:
        """Yield `compare` for any number of worlds, one batch at a time.

        The leading axes of the arguments are broadcast together and flattened.
        """
        return self._in_batches(self.compare, segments, points, shifts)

    def compare_all(
        self, segments: np.ndarray, points: np.ndarray, shifts: np.ndarray
    ) -> Comparison:
        return _concatenate(self.batches(segments, points, shifts))

    def differentiate_all(
        self, segments: np.ndarray, unknowns: np.ndarray, directions: np.ndarray
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The outputs of each world, and their derivatives along its direction of the unknowns."""
        return _concatenate(self._in_batches(self._differentiate, segments, unknowns, directions))

    @cached_property
    def has_forward_mode(self) -> bool:
        """False if a user's function has no forward derivative, as a callback has none."""
        unknowns = np.append(self.space.guess, 0 * self.shooting.sigmas[0])
        try:
            self.differentiate_all(self.fitted[:1], unknowns, 0 * unknowns)
        except (TypeError, ValueError, NotImplementedError):
            return False
        return True

    def losses(self, segments: np.ndarray, points: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """The total loss of each world, in the shape to which the leading axes broadcast.

        With tied windows, the last of those axes must be that of the segments.
        """
        shape = np.broadcast_shapes(segments.shape, points.shape[:-1], shifts.shape[:-1])
        totals, ends = _concatenate(
            (each.losses.sum(1, dtype=float), each.ends)
            for each in self.batches(segments, points, shifts)
        )
        if not self.ties:
            return totals.reshape(shape)
        gaps = self.ties.gaps(segments, ends.reshape(*shape, -1), shifts)
        return totals.reshape(shape) + np.nan_to_num((gaps**2).sum(-1) / 2, nan=np.inf)

    def noise_variance(self, loss: Any) -> Any:
        """The loss that equals one unit of negative log likelihood, and so weights the priors.

        The variance of the noise is estimated from the residuals, whose loss is `loss`.
        """
        return 2 * loss / self.observations.scalar_count

    def prior_penalties(self, points: Any, shifts: Any, segments: np.ndarray) -> tuple[Any, Any]:
        """The negative log prior of the free values, and that of each segment's shifts."""
        of_shifts = (shifts**2 * self.shooting.prior_precision[segments]).sum(-1) / 2
        return self.space.prior_penalty(points), of_shifts

    def signature(self) -> Any:
        """A pytree of the numbers and names that identify this objective.

        Stored checkpoints hold its fingerprint, so any change here keeps them from resuming.
        """
        space, params = self.space, self.scene[1]
        settings = repr((space.entries, params.dt, params._static.h, self.loss))
        arrays = [space.low, space.high, space.log, space.prior_mean, space.prior_std]
        data = self.schedule, self.observations.rows, self.observations.weights, self.fitted
        return self.scene, settings, arrays, data, self.shooting.values, self.shooting.sigmas

    def candidate_at(self, point: np.ndarray) -> Candidate:
        """The candidate at this point whose shifts are all zero."""
        return Candidate(point, np.zeros_like(self.shooting.sigmas))

    def predictions(self, comparison: Comparison, recordings: Sequence[Any]) -> list[Trajectory]:
        """The model's trajectory for each recording, with its segments joined end to end."""
        paths, segments = [], self.segments
        for number, group in groupby(range(len(segments)), lambda i: segments[i].recording):
            indices = list(group)
            channels = {
                name: np.concatenate(
                    [rows[i, int(i > indices[0]) : len(segments[i].data)] for i in indices]
                )
                for name, rows in comparison.model.items()
            }
            vertices = self.observations.vertices
            channels |= {n: own.to_all_vertices(channels[n]) for n, own in vertices.items()}
            paths.append(Trajectory(recordings[number].time, channels, recordings[number].controls))
        return paths

    def _differentiate(
        self, segments: np.ndarray, unknowns: np.ndarray, directions: np.ndarray
    ) -> Any:
        """The map to the scene's values runs in NumPy, so its derivative is a complex step."""
        moved = np.split(unknowns + COMPLEX_STEP * 1j * directions, [len(self.space.guess)], 1)
        values = self.unknowns(segments, *moved)
        tangents = jax.tree.map(lambda leaf: leaf.imag / COMPLEX_STEP, values)
        return _jvp(self.model, self.data(segments), jax.tree.map(np.real, values), tangents)

    def _in_batches(
        self, function: Callable[..., Any], segments: np.ndarray, *arrays: np.ndarray
    ) -> Iterator[Any]:
        shape = np.broadcast_shapes(segments.shape, *(array.shape[:-1] for array in arrays))
        count, lengths = int(np.prod(shape)), self.schedule.step.max(1)

        def dispatch(first: int) -> tuple[Any, np.ndarray]:
            indices = np.arange(first, first + self.batch_size).clip(max=count - 1)
            chosen = np.broadcast_to(segments, shape)[np.unravel_index(indices, shape)]
            order = np.argsort(-lengths[chosen], kind="stable")  # SIMD lanes then end together
            rows = np.unravel_index(indices[order], shape)
            arguments = (np.broadcast_to(a, (*shape, a.shape[-1]))[rows] for a in arrays)
            return function(chosen[order], *arguments), np.argsort(order)[: count - first]

        dispatched = chain(map(dispatch, range(0, count, self.batch_size)), [None])
        for batch, _ in pairwise(dispatched):  # the next batch runs while this one is used
            assert batch
            yield jax.tree.map(lambda leaf, rows=batch[1]: np.asarray(leaf)[rows], batch[0])


def _concatenate(batches: Iterator[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)


@partial(jax.jit, static_argnums=0)
def _compare(model: Any, data: Any, unknowns: Any) -> Comparison:
    return model.compare(data, unknowns)


@partial(jax.jit, static_argnums=0)
def _jvp(model: Any, data: Any, unknowns: Any, tangents: Any) -> Any:
    return jax.jvp(lambda own: _compare(model, data, own).outputs, [unknowns], [tangents])
