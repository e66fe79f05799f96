"""Telling the user that a broad phase has had to drop contacts."""

from typing import Any

import jax
import numpy as np
from jax import Array

from diffphys.core.errors import warn
from diffphys.simulation.contact.storage import OVERFLOW
from diffphys.simulation.state import Params, State


def reported(state: State, params: Params) -> State:
    """The same state."""
    warn_if_overflowed(state._tables["flags"], params, np.s_[..., OVERFLOW])
    return state


def warn_if_overflowed(flags: Array, params: Params, which: Any = ()) -> None:
    """Inside `jit` or `grad` nothing can be said, and the flag alone tells."""
    budget = params._static.touching.budget
    if budget and not isinstance(flags, jax.core.Tracer) and np.asarray(flags)[which].any():
        warn(
            f"More pairs of shapes came close than contact_budget = {budget} has room for, so some "
            f"contacts were dropped. Raise it, to {2 * budget} or more."
        )
