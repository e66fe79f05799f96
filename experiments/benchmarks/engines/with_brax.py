"""A variant is a pipeline."""

from importlib import import_module

import jax.numpy as jnp
from brax.io import mjcf
from scenes import Scene

from engines import Run
from engines.stepped import compiled


def prepare(name: str, scene: Scene, variant: str, worlds: int, gradient: bool) -> Run:
    system = mjcf.loads(scene.xml)
    pipeline = import_module(f"brax.{variant}.pipeline")
    rest, idle = jnp.zeros(system.qd_size()), jnp.zeros(system.act_size())
    row = system.link_names.index(scene.watched)
    return compiled(
        lambda speeds: pipeline.init(system, system.init_q, rest.at[:6].set(speeds)),
        lambda state: pipeline.step(system, state, idle),
        lambda state: (state.x.pos[row], state.q, state.qd),
        scene.starts(worlds),
        gradient,
    )
