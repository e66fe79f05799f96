"""External wrenches on the bodies, from controls and from users' force laws."""

from typing import Any

import jax.numpy as jnp

from diffphys.math.indexing import concatenate
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Motion, SpatialVector
from diffphys.rigid.model import Model
from diffphys.rigid.state import observed_state
from diffphys.rigid.system import RigidBodies
from diffphys.scene.batch_layout import each_world
from diffphys.scene.controls import Control, add_controls
from diffphys.scene.state import State
from diffphys.scene.topology import Topology

ALL_FORCES, ALL_TORQUES = "*.force", "*.torque"
"""Controls through which a system loads any of the bodies. Each has a row for every body."""


def control_load(topology: Topology, control: Control, dtype: Any) -> SpatialVector | None:
    """The wrench that the controls apply to each body, or None if they name no body."""
    of_systems = None
    if ALL_FORCES in control:
        of_systems = SpatialVector(Vec3(control[ALL_FORCES]), Vec3(control[ALL_TORQUES]))
    if not any(name.partition(".")[0] in topology.index for name in control):
        return of_systems
    zero = jnp.zeros((3, 1), dtype)

    def of_all(field: str) -> Vec3:
        names = [f"{body.name}.{field}" for body in topology.bodies]
        if not control.keys() & names:
            return Vec3(zero[None].repeat(len(names), 0))
        return Vec3(concatenate([control.get(name, zero)[None] for name in names]).astype(dtype))

    named = SpatialVector(of_all("force"), of_all("torque"))
    return named.plus(of_systems) if of_systems else named


def with_force_laws(model: Model, control: Control, now: State, motion: Motion) -> Control:
    """The control plus the output of all `Force` parts at this motion. `now` gives the time."""
    bodies = model.topology.find(RigidBodies)
    if bodies is None or not bodies.force_laws:
        return control
    observed = observed_state(model, now, motion)
    return add_controls(control, each_world(bodies.user_forces, observed, model.params))
