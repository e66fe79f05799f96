"""Keeping parameters in range, for users who write their own optimisation loop."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.fitting.parameter_space import as_free, field_range
from diffphys.fitting.result import to_python_floats
from diffphys.scene.errors import DiffphysError, located
from diffphys.scene.schema import Numbers
from diffphys.scene.state import Params

MARGIN = 1e-4
"""A value stays this fraction of its range inside it, since a gradient on a bound can be zero."""


def check_params(params: Params) -> None:
    """Raise an error that names the first value which is not finite, or is out of its range.

    `params.replace` checks no ranges, so that it works under `jit`. Call this outside of `jit`.
    """
    if not isinstance(params, Params):
        raise DiffphysError(f"Expected params, but got {type(params).__name__}.")
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(params)):
        raise DiffphysError("check_params needs plain numbers. Call it outside of jit and grad.")
    for name, rule in params._static.rules:
        value = to_python_floats(params[name])  # 1.3, and not 1.2999999523
        if params._leading():
            rule = Numbers(rule.unit, None, rule.low, rule.high, rule.positive)
        replace(rule, shapes=None).check(name, value)


def keep_in_range(params: Params, bounds: Mapping[str, tuple[float, float]] | None = None) -> Any:
    """An optax transformation that shortens the updates which would take a value out of range.

    Chain it after the optimiser, and give `update` the values, as a dict by name. One update moves
    a value at most halfway to a bound. Names that are not in `params` or `bounds` are left free.

    Args:
        params: the scene, whose fields have ranges of their own, such as 0 to 1 for a restitution.
        bounds: narrower ranges, as `(low, high)` by name.
    """
    import optax  # slow to import

    given = {}
    for name, pair in (bounds or {}).items():
        with located(f'bounds "{name}"'):
            free = as_free(pair).checked()
            given[name] = float(free.low), float(free.high)

    def shortened(name: str, value: Array, update: Array) -> Array:
        low, high = field_range(params, name) if name in params else (-np.inf, np.inf)
        own_low, own_high = given.get(name, (low, high))
        low, high = max(low, own_low), min(high, own_high)
        margin = (
            MARGIN * (high - low) if np.isfinite(high - low) else jnp.finfo(value.dtype).eps ** 2
        )
        moved = jnp.clip(value + update, (value + low) / 2, (value + high) / 2)
        return jnp.clip(moved, low + margin, high - margin) - value

    def update(updates: Mapping[str, Any], values: Any) -> dict[str, Any]:
        if not isinstance(values, Mapping):
            raise DiffphysError(
                "keep_in_range needs the values as a dict by name: "
                "optimiser.update(gradient, memory, values)."
            )
        if unused := given.keys() - values.keys():
            raise DiffphysError(f'bounds has "{min(unused)}", which is not among the values.')
        return {
            name: jax.tree.map(
                lambda v, u, n=name: shortened(n, jnp.asarray(v), u), values[name], own
            )
            for name, own in updates.items()
        }

    return optax.stateless(update)
