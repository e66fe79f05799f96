"""Projected gradient descent with an optax optimiser, differentiating through the simulation.

The default is Adam (Kingma and Ba 2015) with a cosine decay of the learning rate.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.fitting.checkpoint import Checkpointer
from diffphys.fitting.global_search import SearchResult
from diffphys.fitting.objective import Candidate, Objective
from diffphys.math import safe_math

LEARNING_RATE = 0.2
STALL_ITERATIONS = 5
"""The descent ends when the loss has been exactly the same this many times in a row."""
MIN_SEGMENTS_TO_CLIP = 8
"""With fewer segments than this, an outlying gradient cannot be recognised, so none is clipped."""

Variables = tuple[Array, Array]
"""The optimiser's variables: the displacement of the point from the search's result, in units of
the search's width, and the shifts."""


def descend(
    objective: Objective,
    search_result: SearchResult,
    optimizer: Any,
    iterations: int,
    checkpointer: Checkpointer,
) -> None:
    """Run the optimiser, and leave the best candidate that it visited in `checkpointer.best`."""
    import optax  # slow to import

    if optimizer is None:
        rate = optax.cosine_decay_schedule(LEARNING_RATE, iterations + 1)
        optimizer = optax.adam(rate, 0.8, 0.95)
    optimizer = optax.with_extra_args_support(optimizer)
    segments = objective.fitted
    low = -search_result.point / search_result.width, objective.shooting.low[segments]
    high = (1 - search_result.point) / search_result.width, objective.shooting.high[segments]

    def loss(variables: Variables) -> tuple[Array, Array]:
        """The loss with the priors, and the loss of the data alone."""
        shared = safe_math.clamp(variables[0], low[0], high[0])
        shifts = variables[1]
        per_segment, segment_shifts = _clip_gradient((jnp.tile(shared, (len(segments), 1)), shifts))
        points = search_result.point + search_result.width * per_segment
        data_loss = objective.compare(segments, points, segment_shifts).losses.sum()
        value_prior, shift_priors = objective.prior_penalties(
            search_result.point + search_result.width * shared, shifts, segments
        )
        return data_loss + objective.noise_variance(data_loss) * (
            value_prior + shift_priors.sum()
        ), data_loss

    @jax.jit
    def iterate(variables: Variables, opt_state: Any) -> tuple[tuple[Array, Array], Variables, Any]:
        values, gradient = jax.value_and_grad(loss, has_aux=True)(variables)
        extra = {"value": values[0], "grad": gradient, "value_fn": lambda m: loss(m)[0]}
        updates, opt_state = optimizer.update(gradient, opt_state, variables, **extra)
        return (
            values,
            jax.tree.map(jnp.clip, optax.apply_updates(variables, updates), low, high),
            opt_state,
        )

    variables = jax.tree.map(lambda bound: jnp.zeros(bound.shape), low)
    leaves, treedef = jax.tree.flatten((variables, optimizer.init(variables)))
    fresh = objective.candidate_at(search_result.point)._asdict() | {"least": np.inf, "losses": []}
    saved: dict[str, Any] = checkpointer.stage_states["descent"] or fresh
    leaves = [jnp.asarray(np.asarray(saved.get(str(i), leaf))) for i, leaf in enumerate(leaves)]
    variables, opt_state = jax.tree.unflatten(treedef, leaves)
    best = Candidate(saved["point"], saved["shifts"])
    least = saved["least"]
    losses = [*saved["losses"]]
    checkpointer.best = best if np.isfinite(least) else checkpointer.best
    while len(losses) <= iterations and not _has_stalled(losses):
        (value, data_loss), updated, opt_state = iterate(variables, opt_state)
        losses.append(float(data_loss))
        if value < least:
            shifts = np.pad(np.asarray(variables[1], float), ((0, len(objective.held_out)), (0, 0)))
            point = np.clip(
                search_result.point + search_result.width * np.asarray(variables[0]), 0, 1
            )
            best, least = Candidate(point, shifts), float(value)
        variables = updated
        saved = {str(i): leaf for i, leaf in enumerate(jax.tree.leaves((variables, opt_state)))}
        saved |= best._asdict() | {"least": least, "losses": losses}
        checkpointer.record("descent", saved, best, least, len(losses) / (iterations + 1))


def _has_stalled(losses: list[float]) -> bool:
    return len(losses) >= STALL_ITERATIONS and len(set(losses[-STALL_ITERATIONS:])) == 1


@jax.custom_vjp
def _clip_gradient(variables: Variables) -> Variables:
    """The identity, with per-segment gradient clipping in reverse mode.

    Clipping keeps one chaotic segment from dominating the sum of the gradients.
    """
    return variables


def _clip_gradient_backward(_: None, gradient: Variables) -> tuple[Variables]:
    """Zero what is not finite, and clip each segment's norm to twice the upper quartile."""
    shared, shifts = jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(leaf), leaf, 0.0), gradient)
    if len(shared) >= MIN_SEGMENTS_TO_CLIP:
        norm = jnp.linalg.norm(shared, axis=1, keepdims=True)
        limit = 2 * jnp.nanquantile(jnp.where(norm > 0, norm, jnp.nan), 0.75)
        shared *= jnp.where(norm > limit, limit / norm, 1.0)
    return ((shared, shifts),)


_clip_gradient.defvjp(lambda variables: (variables, None), _clip_gradient_backward)
