"""Gymnasium's MuJoCo tasks (Towers et al. 2024), with the observations and rewards of version 5.

Contact forces are left out of both. The models are read from the installed package.
"""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from diffphys import rotations
from diffphys.envs.base import Env, Ranges
from diffphys.envs.extras import import_gymnasium
from diffphys.envs.gymnasium_tasks import Task
from diffphys.io.robots.robot import Robot
from diffphys.rigid.parts import Plane
from diffphys.robotics.joint_space import JointSpace
from diffphys.scene.errors import DiffphysWarning
from diffphys.scene.parts import Part
from diffphys.scene.state import Params, State
from diffphys.simulation.build import build

LIMIT_TIME_CONSTANT = 0.02
"""MuJoCo's default, in s."""
FAILURE_WIDTH = 0.1
"""The derivative of `done` is that of a logistic step of this width, in a range's half widths."""


class Locomotion(Env):
    def __init__(
        self,
        task: Task,
        *,
        soft: bool = True,
        randomise: Ranges | None = None,
        disturb: Ranges | None = None,
        **settings: Any,
    ) -> None:
        folder = Path(import_gymnasium().__path__[0]) / "envs" / "mujoco" / "assets"
        with warnings.catch_warnings(action="ignore", category=DiffphysWarning):  # of softness
            parts = Robot(folder / f"{task.file}.xml").parts()
        defaults: dict[str, Any] = {"dt": task.dt, "substeps": task.substeps}
        if soft:
            parts = [_as_in_mujoco(part, task.margin) for part in parts]
        if soft and settings.get("contact", "pyramidal") == "pyramidal":
            stiffness, damping = task.contact
            defaults |= {
                "contact": "pyramidal",
                "contact_stiffness": stiffness,
                "contact_damping": damping,
            }
        state, params = build(parts, **defaults | settings)
        self.task, self.space = task, JointSpace(params)
        self.floats = "torso.position" in self.space.position_names
        actions = {
            name: (params[f"{motor}.lower"], params[f"{motor}.upper"])
            for name in self.space.input_names
            for motor in [name.removesuffix(".input")]
        }
        super().__init__(state, params, actions, randomise=randomise, disturb=disturb)

    def start(self, key: Array, params: Params) -> State:
        task, (first, second) = self.task, jax.random.split(key)
        rest, size = self.space.positions(self.state), self.space.velocities(self.state).shape
        positions = rest + task.noise * jax.random.uniform(first, rest.shape, minval=-1)
        if task.normal_velocities:
            velocities = task.noise * jax.random.normal(second, size)
        else:
            velocities = task.noise * jax.random.uniform(second, size, minval=-1)
        return JointSpace(params).set(self.state, positions, velocities)

    def observe(self, state: State, params: Params, action: Array) -> Array:
        positions, velocities = self.space.positions(state), self.space.velocities(state)
        if self.floats:  # MuJoCo has this angular velocity in the body's axes
            spin = rotations.rotate(rotations.inverse(positions[3:7]), velocities[3:6])
            velocities = jnp.concatenate([velocities[:3], spin, velocities[6:]])
        limit = self.task.max_velocity
        return jnp.concatenate([positions[self.task.hidden :], jnp.clip(velocities, -limit, limit)])

    def reward(self, before: State, after: State, params: Params, action: Array) -> Array:
        task, healthy = self.task, 1 - jax.lax.stop_gradient(self.failed(after, params))
        speed = (self._progress(after, params) - self._progress(before, params)) / self.dt
        cost = task.control_cost * jnp.sum(action**2)
        return task.healthy_reward * healthy + task.forward_weight * speed - cost

    def failed(self, state: State, params: Params) -> Array:
        """It is 0 or 1. Its derivative is that of a smooth step, so a trainer can avoid the end."""
        positions, exact, smooth = self.space.positions(state), jnp.ones(()), jnp.ones(())
        for number, (low, high) in self.task.healthy.items():
            inside = jnp.minimum(positions[number] - low, high - positions[number])
            exact *= inside > 0
            smooth *= jax.nn.sigmoid(inside / (FAILURE_WIDTH * min((high - low) / 2, 1.0)))
        return 1 - exact - (smooth - jax.lax.stop_gradient(smooth))

    def _progress(self, state: State, params: Params) -> Array:
        return self.space.positions(state)[0]


class Humanoid(Locomotion):
    """It also observes MuJoCo's `cinert`, `cvel` and `qfrc_actuator`."""

    def observe(self, state: State, params: Params, action: Array) -> Array:
        mass, axes, offset, centre = self._links(state, params)
        arm = centre - mass @ centre / mass.sum()
        own = axes @ self._of_links(params, "inertia") @ axes.swapaxes(1, 2)
        shift = (arm**2).sum(1)[:, None, None] * jnp.eye(3) - arm[:, :, None] * arm[:, None]
        inertia = (own + mass[:, None, None] * shift)[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
        spin = self._of_links(state, "angular_velocity")
        velocity = self._of_links(state, "velocity") + jnp.cross(spin, offset - arm)
        inputs = self._control(jnp.clip(action, self.action_low, self.action_high))
        joints = [name.partition(".")[0] for name in self.space.effort_names]
        efforts = [inputs[f"{name}_motor.input"] * params[f"{name}_motor.gain"] for name in joints]
        pieces = (
            jnp.c_[inertia, mass[:, None] * arm, mass],
            jnp.c_[spin, velocity],
            jnp.stack(efforts),
        )
        return jnp.concatenate([super().observe(state, params, action), *map(jnp.ravel, pieces)])

    def _progress(self, state: State, params: Params) -> Array:
        mass, _, _, centre = self._links(state, params)
        return mass @ centre[:, 0] / mass.sum()

    def _links(self, state: State, params: Params) -> tuple[Array, Array, Array, Array]:
        """Each link's mass, axes, and centre of mass from its origin and from the world's."""
        axes = rotations.to_matrix(self._of_links(state, "orientation"))
        offset = (axes * self._of_links(params, "center_of_mass")[:, None]).sum(-1)
        centre = self._of_links(state, "position") + offset
        return self._of_links(params, "mass"), axes, offset, centre

    def _of_links(self, source: State | Params, field: str) -> Array:
        """The values of the file's bodies, without the massless ones between joints."""
        names = [body.name for body in self.params._static.bodies]
        return jnp.stack(
            [source[f"{name}.{field}"] for name in names if not name.endswith("_link")]
        )


def _as_in_mujoco(part: Any, margin: float) -> Part:
    if isinstance(part, Plane):
        return replace(part, offset=margin)
    if not hasattr(part, "limit_time_constant") or getattr(part, "lower", None) is None:
        return part
    return replace(part, limit_time_constant=LIMIT_TIME_CONSTANT)
