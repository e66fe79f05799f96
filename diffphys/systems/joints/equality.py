"""Equality constraints outside the trees: the welds that close loops, gears, and users' own.

This module gives their Jacobians, errors and rates. `rigid/solver/equalities.py` solves them.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import product
from diffphys.math.indexing import concatenate, gather
from diffphys.rigid.bodies import Bodies, Motion, drift, perturb_pose
from diffphys.rigid.solver.links import to_six_vector
from diffphys.systems.joints.kinematic_tree import KinematicForest, indices_of


class ConstraintFunction(Protocol):
    def __call__(self, motion: Motion, elapsed: Array) -> tuple[Array, Array]:
        """The values and compliances of users' constraints, for a pose `elapsed` s from now."""


class EqualityRows(NamedTuple):
    """The equality constraints at one pose. The first axis of each array is the constraint row."""

    on_links: Array
    on_axes: Array
    error: Array
    compliance: Array
    inverse_effective_mass: Array


class Gears(NamedTuple):
    a: np.ndarray
    """The index of each gear's first axis among the forest's axes."""
    b: np.ndarray
    ratio: Array
    offset: Array
    compliance: Array

    def residual(self, of_axes: Array) -> Array:
        """The position or rate of b, minus `ratio` times that of a."""
        return gather(of_axes, self.b) - self.ratio * gather(of_axes, self.a)


class EqualityConstraints(NamedTuple):
    """All equality constraints. Their rows are in the order of welds, gears and users' own."""

    forest: KinematicForest
    bodies: Bodies
    gears: Gears | None
    users: ConstraintFunction | None

    def rows(
        self, motion: Motion, position: Array | None, inverse_mass: Array | None
    ) -> EqualityRows | None:
        """The rows at this pose, given the position and inverse effective mass of each axis."""
        rows = [self._weld_rows()] if len(self.forest.welds) else []
        if self.gears:
            assert position is not None and inverse_mass is not None
            rows.append(self._gear_rows(self.gears, position, inverse_mass))
        if self.users:
            rows.append(self._user_rows(self.users, motion))
        return concatenate(rows) if rows else None

    def speeds(
        self, rows: EqualityRows, motion: Motion, guess: Motion, rate: Array, h: float | None
    ) -> Array:
        """The rate of each row's error: instantaneous, or with `h`, the mean over such a drift.

        That mean is linearised about the velocities of `guess`.
        """
        speeds = [jnp.zeros_like(rows.error[: 6 * len(self.forest.welds)])]
        if self.gears:
            speeds.append(self.gears.residual(rate))
        if users := self.users:
            now = jnp.zeros_like(motion.position.x[:1])
            middle = drift(self.bodies, guess, h / 2) if h else motion

            def along(time: Array) -> Array:
                moved = perturb_pose(self.bodies, middle, middle.velocity.times(time))
                return users(moved, time + (h or 0.0) / 2)[0]

            speed = jax.jvp(along, [now], [now + 1])[1]
            if h:
                rest = to_six_vector(motion.velocity.plus(guess.velocity, -1.0))
                rest = gather(rest, self.forest.links.body)
                speed += product(rows.on_links[-len(speed) :], rest, summed=(1, 2))
            speeds.append(speed)
        return jnp.concatenate(speeds)

    def owners(self, rows: EqualityRows) -> np.ndarray:
        """For each row, a body in its island."""
        forest = self.forest
        owners = [forest.body[forest.welds[:, 0]].repeat(6)]
        if self.gears:
            owners.append(forest.child[forest.axes[self.gears.a] // 6])
        rest = len(rows.error) - sum(map(len, owners))
        return np.concatenate([*owners, np.full(rest, forest.body.max())])

    def _weld_rows(self) -> EqualityRows:
        forest = self.forest
        links = indices_of(forest.welds.ravel(), forest.link_nodes).reshape(-1, 2)
        original, copy = np.eye(len(forest.link_nodes))[links.T]
        on_links = np.einsum("wn,ij->winj", copy - original, np.eye(6))
        on_links = on_links.reshape(-1, len(forest.link_nodes), 6, 1)
        inverse_mass = gather(self._body_inverse_masses(), forest.body[forest.welds[:, 0]])
        inverse_mass = inverse_mass.reshape(len(on_links), -1)
        zero = jnp.zeros_like(inverse_mass)
        on_axes = zero[:, None].repeat(len(forest.axes), 1)
        return EqualityRows(jnp.asarray(on_links, zero.dtype), on_axes, zero, zero, inverse_mass)

    def _gear_rows(self, gears: Gears, position: Array, inverse_mass: Array) -> EqualityRows:
        a, b = np.eye(len(self.forest.axes))[[gears.a, gears.b], :, None]
        on_axes = jnp.asarray(b, position.dtype) - product(a, gears.ratio[:, None])
        diagonal = gather(inverse_mass, gears.b) + gears.ratio**2 * gather(inverse_mass, gears.a)
        on_links = jnp.zeros((len(on_axes), len(self.forest.link_nodes), 6, 1), position.dtype)
        error = gears.residual(position) - gears.offset
        return EqualityRows(
            on_links, on_axes, error, gears.compliance, jax.lax.stop_gradient(diagonal)
        )

    def _user_rows(self, users: ConstraintFunction, motion: Motion) -> EqualityRows:
        """Worlds are independent, so one VJP gives a row of the Jacobian in all of them."""
        now = jnp.zeros_like(motion.position.x[:1])
        error, pull_back, compliance = jax.vjp(
            lambda displacement: users(perturb_pose(self.bodies, motion, displacement), now),
            jax.tree.map(jnp.zeros_like, motion.velocity),
            has_aux=True,
        )
        basis = jnp.eye(len(error), dtype=error.dtype)[..., None] + jnp.zeros_like(error)
        on_bodies = to_six_vector(jax.vmap(pull_back)(basis)[0])
        on_links = jax.vmap(self.forest.links.shares)(on_bodies)
        diagonal = jax.lax.stop_gradient(
            product(on_bodies**2, self._body_inverse_masses(), summed=(1, 2))
        )
        diagonal = jnp.where(diagonal > 0, diagonal, 1.0)
        on_axes = jnp.zeros_like(error)[:, None].repeat(len(self.forest.axes), 1)
        return EqualityRows(on_links, on_axes, error, compliance, diagonal)

    def _body_inverse_masses(self) -> Array:
        """Each body's inverse mass and mean inverse inertia, thrice each, `(bodies, 6, worlds)`."""
        bodies = jax.lax.stop_gradient(self.bodies)
        angular = product(bodies.inverse_inertia.array, np.eye(3)[..., None] / 3, summed=(1, 2))
        return jnp.stack([bodies.inverse_mass, angular], axis=1).repeat(3, axis=1)
