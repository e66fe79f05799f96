"""The compiled comparison of the model with the data, for a batch of worlds."""

from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from diffphys import rotations
from diffphys.backend.operations import product
from diffphys.fitting.losses import robust_loss
from diffphys.fitting.markers import VertexMarkers
from diffphys.fitting.predict import sample_rollouts
from diffphys.fitting.sensors import Sensors
from diffphys.fitting.ties import end_offsets
from diffphys.scene.named_pytree import split_name
from diffphys.scene.schema import IDENTITY_QUAT

ENDS = ""
"""The key of the `ends` among the outputs. No channel has an empty name."""


class Comparison(NamedTuple):
    """The model compared with the data. Arrays have the leading axes `(worlds, samples)`."""

    model: dict[str, Any]
    residuals: dict[str, Any]
    """For each channel, model minus data over the channel's scale, as `(worlds, samples, n)`."""
    losses: Any
    """Each sample's loss, which is infinite once its world has diverged. The sum over the fitted
    segments is the total loss, apart from that of any gaps between them."""
    overflow: Any
    ends: Any = None
    """With tied windows, `(worlds, shifts)`: the last state minus the next segment's estimate."""

    @property
    def outputs(self) -> dict[str, Any]:
        """What a Jacobian differentiates: the residuals, and any ends as one more sample."""
        return self.residuals | ({} if self.ends is None else {ENDS: self.ends[:, None]})


class SimulationModel(NamedTuple):
    """The static arguments of a comparison of simulated channels, for which it is compiled."""

    steps: int
    vertices: tuple[VertexMarkers, ...]
    sensors: Sensors
    loss: str

    def compare(self, data: Any, unknowns: Any) -> Comparison:
        """The arguments are from `Objective.data` and `Objective.unknowns`."""
        state, params, schedule, observed, starts, next_starts, last, normalization = data
        vertices = {markers.name: markers for markers in self.vertices}
        names = chain.from_iterable(vertices[n].names if n in vertices else [n] for n in observed)
        vary = _merge_free_values(apply_shifts(starts, unknowns[0]), unknowns[1])
        model, flags = sample_rollouts(
            state, params, vary, schedule, self.steps, (*names, *next_starts), self.sensors
        )
        model |= {name: markers.stack(model) for name, markers in vertices.items()}
        comparison = compare_channels(self.loss, model, observed, normalization, **flags)
        if not next_starts:
            return comparison
        ends = {name: model[name][jnp.arange(len(last)), last] for name in next_starts}
        return comparison._replace(ends=end_offsets(ends, next_starts))


def compare_channels(
    loss: str,
    model: dict[str, Array],
    observed: dict[str, Array],
    normalization: dict[str, tuple[Array, Array]],
    diverged: Array,
    overflow: Array,
) -> Comparison:
    """`normalization` has each channel's scale and weight."""
    residuals = {
        n: _residual(n, model[n], rows) / normalization[n][0] for n, rows in observed.items()
    }
    losses = sum(
        normalization[n][1] * robust_loss(loss, product(e, e, -1)) for n, e in residuals.items()
    )
    losses += jnp.where(diverged, jnp.inf, 0.0)
    losses = jnp.where(jnp.isnan(losses), jnp.inf, losses)
    return Comparison({n: model[n] for n in observed}, residuals, losses, overflow)


@jax.jit
def apply_shifts(starts: dict[str, Array], shifts: dict[str, Array]) -> dict[str, Array]:
    """Add the shifts, in their own units. That of an orientation is a rotation vector."""
    moved = dict(starts)
    for name, shift in shifts.items():
        if name.endswith(".orientation"):
            moved[name] = rotations.multiply(rotations.exp(shift), starts[name])
        else:
            moved[name] = starts[name] + shift.reshape(starts[name].shape)
    return moved


def _merge_free_values(starts: dict[str, Array], free: dict[str, Array]) -> dict[str, Array]:
    """Merge the initial states and the free values. Where both set a value, the free one wins."""
    merged = dict(starts)
    for name, rows in free.items():
        base, index = split_name(name)
        merged |= {base: merged[base].at[:, *index].set(rows)} if base in starts else {name: rows}
    return merged


def _residual(name: str, model: Array, observed: Array) -> Array:
    """Model minus data, unscaled, and 0 where the data are missing.

    For an orientation, it is the rotation vector of the shortest rotation from data to model.
    """
    known = jnp.isfinite(observed)
    if name.endswith(".orientation"):
        whole = known.all(-1, keepdims=True)
        undone = rotations.inverse(jnp.where(whole, observed, jnp.array(IDENTITY_QUAT)))
        return jnp.where(whole, rotations.log(rotations.multiply(undone, model)), 0.0)
    error = jnp.where(known, model - jnp.where(known, observed, 0.0), 0.0)
    return error.reshape(*error.shape[:2], -1)
