"""Checking the names and shapes of the controls that a user gives, and adding controls up."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.scene.errors import DiffphysError, UnknownNameError, suggestion
from diffphys.scene.named_pytree import as_floats, check_index, split_name

Control = dict[str, Array]
"""Values by name, with no index in the names. Inside a step each has its worlds last."""
Shapes = Mapping[str, tuple[int, ...]]


def as_arrays(values: Mapping[str, Any] | None, what: str) -> dict[str, Array]:
    if values is not None and not isinstance(values, Mapping):
        raise DiffphysError(f"{what} is {values!r}, but must be a dict of values by name.")
    return {name: as_floats(name, value, float) for name, value in (values or {}).items()}


def whole_controls(
    values: Mapping[str, Any], known: Shapes, leading: Sequence[tuple[str, ...]] = ((),)
) -> Control:
    """Check controls, and pad one such as "ball.force[2]" with zeros to a whole vector.

    `leading` lists the sets of axes, such as `("worlds", "steps")`, that may precede a value's own.
    Each result has all axes of the last set, with size 1 for those that it was not given.
    """
    controls: Control = {}
    for name, value in as_arrays(values, "A control").items():
        base = split_name(name)[0]
        if base not in known:
            lacks = base.endswith(".input") and not any(own.endswith(".input") for own in known)
            cause = " The scene has no actuators." * lacks
            raise UnknownNameError(
                f'There is no control "{name}".{cause} {suggestion(base, known)}'
            )
        shape, index = known[base], check_index(name, known[base])
        whole = value[..., None] * (jnp.arange(shape[0]) == index[0]) if index else value
        given = next((axes for axes in leading if len(axes) == whole.ndim - len(shape)), None)
        if given is None or whole.shape[len(given) :] != shape:
            own = () if index else tuple(map(str, shape))
            wanted = " or ".join(f"({', '.join(axes + own)})" for axes in leading)
            raise DiffphysError(f'"{name}" has shape {value.shape}, but must have shape {wanted}.')
        sizes = dict(zip(given, whole.shape, strict=False))
        whole = whole.reshape((*(sizes.get(axis, 1) for axis in leading[-1]), *shape))
        controls = add_controls(controls, {base: whole})
    return controls


def add_controls(first: Control, second: Control) -> Control:
    """The sum of two controls. A name that one of them lacks counts as zero there."""
    return first | {name: value + first.get(name, 0.0) for name, value in second.items()}


def user_controls(function: Callable[..., Any], known: Shapes, *arguments: Any) -> Control:
    """Call a policy or a force law, and check the controls that it returns."""
    values = function(*arguments)
    if not isinstance(values, Mapping):
        raise DiffphysError(
            f"the function returned {type(values).__name__}, but must return a dict by name, such "
            'as {"ball.force": force}.'
        )
    dtype = jax.tree.leaves(arguments[0])[0].dtype
    return {
        name: jnp.asarray(value, dtype) for name, value in whole_controls(values, known).items()
    }
