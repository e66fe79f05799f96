"""The derivatives of one step in generalised coordinates, by forward-mode differentiation."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.rigid.bodies import Motion
from diffphys.rigid.model import Model, in_each_world
from diffphys.rigid.state import observed_state, unpack_motion
from diffphys.robotics.dynamics import Coordinates, JointSpaceDynamics, in_joint_space
from diffphys.scene.controls import Control, whole_controls
from diffphys.scene.state import Params, State
from diffphys.simulation.step import step
from diffphys.systems.joints.actuators import ActuatorSystem


@partial(jax.jit, static_argnums=0)
def linearize(
    layout: Coordinates, state: State, params: Params, control: Control
) -> tuple[Array, Array]:
    """See `JointSpace.linearize`."""
    known = params._static.controls
    whole = whole_controls(control, known, [(), ("worlds",)])
    axes = [0 if own._leading() else None for own in (state, params)]
    batched = {name: 0 if len(value) > 1 else None for name, value in whole.items()}
    control = {name: value if len(value) > 1 else value[0] for name, value in whole.items()}
    if 0 in (*axes, *batched.values()):
        return jax.vmap(partial(linearize, layout), (*axes, batched))(state, params, control)

    actuators = params._static.find(ActuatorSystem)
    inputs = actuators.default_inputs(params) if actuators else {}
    size = 6 * len(layout.roots) + len(layout.axes)

    def stepped(change: Array) -> State:
        def displaced(dynamics: JointSpaceDynamics, motion: Motion, change: Array) -> State:
            moved = dynamics.displaced(motion, change[:size], change[size : 2 * size])
            return observed_state(dynamics.model, dynamics.state, moved)

        each = zip(inputs.items(), change[2 * size :], strict=True)
        changed = {name: control.get(name, default) + own for (name, default), own in each}
        return step(
            in_joint_space(layout, displaced, params, state, change), params, control | changed
        )

    def in_coordinates(model: Model, new: State, tangent: State) -> Array:
        dynamics = JointSpaceDynamics(model, new, layout)
        motion, change = jax.jvp(partial(unpack_motion, bodies=model.bodies), [new], [tangent])
        _, velocity = jax.jvp(dynamics.velocities, [motion], [change])
        return jnp.concatenate([dynamics.displacement(motion, change), velocity])

    def column(unit: Array) -> Array:
        return in_each_world(in_coordinates, params, *jax.jvp(stepped, [0 * units[0]], [unit]))

    units = jnp.eye(2 * size + len(inputs))
    whole_matrix = jax.vmap(column, out_axes=1)(units)
    return whole_matrix[:, : 2 * size], whole_matrix[:, 2 * size :]
