"""A JAX peer's step as a batched rollout, shared among the cores as diffphys's is."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from scenes import STEPS


def compiled(
    start: Callable[[jax.Array], Any],
    step: Callable[[Any], Any],
    kept: Callable[[Any], tuple[jax.Array, ...]],
    speeds: np.ndarray,
    gradient: bool,
) -> Callable[[], np.ndarray]:
    """Its result is the first of what is `kept`, at the end of the first world."""

    @jax.checkpoint
    def advance(state: Any, _: None) -> tuple[Any, Any]:
        return (after := step(state)), kept(after)

    def forward(own: jax.Array) -> tuple[jax.Array, Any]:
        end, rows = jax.lax.scan(advance, start(own), length=STEPS)
        return kept(end)[0], rows

    def backward(own: jax.Array) -> tuple[jax.Array, Any]:
        return jax.grad(lambda x: ((end := forward(x)[0]).sum(), end), has_aux=True)(own)[::-1]

    run: Any = backward if gradient else forward
    if len(speeds) > 1:
        mesh = Mesh(jax.devices(), ("worlds",))
        split = PartitionSpec("worlds")
        run = jax.shard_map(
            jax.vmap(run), mesh=mesh, in_specs=split, out_specs=split, check_vma=False
        )
    given = speeds if len(speeds) > 1 else speeds[0]
    program = jax.jit(run).lower(given).compile()
    return lambda: np.asarray(jax.block_until_ready(program(given))[0])[
        0 if len(speeds) > 1 else ...
    ]
