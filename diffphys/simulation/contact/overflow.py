"""Telling the user that a broad phase has had to drop contacts."""

import jax
import numpy as np

from diffphys.core.errors import warn
from diffphys.simulation.contact.storage import OVERFLOW
from diffphys.simulation.state import Params, State


def reported(state: State, params: Params) -> State:
    """The same state. Inside `jit` or `grad` nothing can be said, and the flag alone tells."""
    flags = state._tables["flags"]
    if params._static.touching.budget and not isinstance(flags, jax.core.Tracer):
        warn_if_overflowed(np.asarray(flags)[..., OVERFLOW], params)
    return state


def warn_if_overflowed(flags: np.ndarray, params: Params) -> None:
    if np.any(flags):
        budget = params._static.touching.budget or 0
        warn(
            f"More pairs of shapes came close than contact_budget = {budget} has room for, so some "
            f"contacts were dropped. Raise it, to {2 * budget} or more."
        )
