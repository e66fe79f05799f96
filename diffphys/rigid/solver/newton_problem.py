"""The equations that `newton.py` solves: their residual, and the Newton step that removes it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import product, spread_to, total
from diffphys.math.indexing import gather, look_up, padded
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Bodies, Motion, at_bodies, response
from diffphys.rigid.solver import equalities
from diffphys.rigid.solver.constraints import (
    LinearSolver,
    PointConstraints,
    TreeConstraints,
)
from diffphys.rigid.solver.links import Articulations, Links, to_six_vector, to_spatial
from diffphys.rigid.solver.newton_matrix import PointRows, linear_solver, newton_matrix, sparsity


class Iterate(NamedTuple):
    velocity: Array
    """The change of the generalised velocity."""
    at_points: list[Array]
    on_axes: Array | None
    of_equalities: Array | None
    deviation: Array | None
    """Each axis's rate minus its `AxisLaw.reference`, without the rounding of a subtraction."""


class Modes(NamedTuple):
    of_points: list[Any]
    of_axes: Any
    axis_gains: Array | None


class Residual(NamedTuple):
    force: Array
    """The generalised impulse that the linear laws leave unbalanced."""
    at_points: list[Array]
    """The impulses of the linear laws, minus those of the iterate."""
    on_axes: Array | None
    shift: Array | None
    """The change of each axis's rate that takes it to its reference."""
    of_equalities: Array | None


class NewtonProblem:
    def __init__(
        self,
        bodies: Bodies,
        dynamic: np.ndarray,
        motion: Motion,
        joints: TreeConstraints[Any] | None,
        points: list[PointConstraints[Any]],
    ) -> None:
        self.bodies, self.motion, self.joints, self.points = bodies, motion, joints, points
        self.zero = zero = jnp.zeros_like(motion.position.x[:1])
        links = joints.links if joints else Links.none()
        links = links.with_free_bodies(dynamic) if points else links
        count = len(links.body)
        axis, arm = zero[:0, None].repeat(6, 1), zero[:, None].repeat(3, 1).repeat(count, 0)
        self.offset, self.equalities = None, None
        if joints:
            axis, arm = joints.axis, padded(joints.arm.array, count)
            self.offset = padded(joints.offset, count)
            if rows := joints.equalities:
                self.equalities = rows._replace(on_links=padded(rows.on_links, count, axis=1))
        self.trees = Articulations.at(links, axis, Vec3(arm), bodies, motion)
        link_of = partial(look_up, links.of_bodies(len(dynamic)))
        self.rows = [
            PointRows(
                tuple(map(link_of, own.sides)), own.jacobians, own.separation, own.both_dynamic
            )
            for own in points
        ]

    @property
    def is_linear(self) -> bool:
        return not self.points and not (self.joints and self.joints.bounded)

    def guess(self) -> Iterate:
        """The first iterate. If there are no joints, its velocities balance its impulses."""
        joints, links, zero = self.joints, self.trees.links, self.zero

        def wide(values: Array) -> Array:
            return spread_to(values, (*values.shape[:-1], zero.size))

        velocity, at_points = zero.repeat(links.size, 0), [wide(own.guess) for own in self.points]
        if joints is None:
            change = self.free_correction(self.trees.twists(velocity), at_points)
            return Iterate(change.reshape(velocity.shape), at_points, None, None, None)
        if joints.expected and not self.is_linear:
            of_roots = at_bodies(to_six_vector(joints.expected), links.body[links.roots])
            of_roots = of_roots.reshape(-1, zero.size)
            velocity = jnp.concatenate([joints.rates(joints.expected), of_roots])
        of_equalities = self.equalities and zero.repeat(len(self.equalities.target), 0)
        if joints.guess is None:
            return Iterate(velocity, at_points, None, of_equalities, None)
        on_axes = wide(joints.guess)
        return Iterate(velocity, at_points, on_axes, of_equalities, jnp.zeros_like(on_axes[0]))

    def twists(self, x: Iterate) -> Array:
        return self.trees.twists(x.velocity, self.offset)

    def rates(self, x: Iterate) -> Array:
        assert self.joints
        return self.joints.rate + x.velocity[: len(self.trees.axis)]

    def unbalanced(self, twists: Array, at_points: list[Array], equality: Array | None) -> Array:
        """The impulse on each link that does not come from its joints, minus its momentum."""
        wrench = -self.trees.momenta(twists)
        for own, rows, impulse in zip(self.points, self.rows, at_points, strict=True):
            impulse = impulse if own.applied is None else impulse - own.applied
            wrench += rows.wrenches(impulse, len(wrench))
        if self.equalities and equality is not None:
            wrench += product(self.equalities.on_links, equality[:, None, None], summed=0)
        return wrench

    def free_correction(self, twists: Array, at_points: list[Array]) -> Array:
        """What the twists of bodies without joints lack of the response to these impulses."""
        wrench = to_spatial(self.unbalanced(twists, at_points, None))
        bodies, motion = gather((self.bodies, self.motion), self.trees.links.body)
        return to_six_vector(response(bodies, motion, wrench))

    def modes(self, x: Iterate, viscous: Array | np.bool_ = np.False_) -> tuple[Modes, Array]:
        """The modes at an iterate, and by how much it violates any law."""
        each = zip(self.points, x.at_points, self._speeds(self.twists(x)), strict=True)
        found = [own.mode(impulse, speed, jnp.asarray(viscous)) for own, impulse, speed in each]
        modes, violations = Modes([mode for mode, _ in found], None, None), [v for _, v in found]
        if self.joints and x.on_axes is not None:
            mode, violation = self.joints.mode(x.on_axes, self.rates(x))
            gains = self.joints.law(mode, self.rates(x)).gains
            modes = modes._replace(of_axes=mode, axis_gains=gains)
            violations.append(violation)
        return modes, jnp.stack([self.zero[0], *violations]).max(0)

    def residual(self, x: Iterate, modes: Modes) -> Residual:
        twists, axes = self.twists(x), len(self.trees.axis)
        each = zip(self.points, modes.of_points, self._speeds(twists), strict=True)
        at_points = [own.impulse(mode, speed) for own, mode, speed in each]
        force = self.trees.generalised(self.unbalanced(twists, at_points, x.of_equalities))
        on_axes = shift = error = None
        if self.joints and x.on_axes is not None:
            assert modes.axis_gains is not None and x.deviation is not None
            reference, gains, impulses = self.joints.law(modes.of_axes, self.rates(x))
            impulses -= (gains - modes.axis_gains) * x.deviation  # zero, but for its derivative
            force += padded(total(impulses, 0), len(force))
            on_axes, shift = impulses - x.on_axes, reference - self.rates(x)
        if (rows := self.equalities) and x.of_equalities is not None:
            force += padded(product(rows.on_axes, x.of_equalities[:, None], summed=0), len(force))
            error = rows.target - rows.softness * x.of_equalities
            error -= product(rows.on_links, twists, (1, 2))
            error -= product(rows.on_axes, x.velocity[:axes], summed=1)
        changes = [new - old for new, old in zip(at_points, x.at_points, strict=True)]
        return Residual(force, changes, on_axes, shift, error)

    def step(self, modes: Modes, residual: Residual) -> tuple[Iterate, Array]:
        """The change of the iterate that removes a residual, and the relative error of that."""
        force, at_points, on_axes, shift, error = residual
        gains = [own.gain(mode) for own, mode in zip(self.points, modes.of_points, strict=True)]
        axis_gain = None if modes.axis_gains is None else total(modes.axis_gains, 0)
        solve, accuracy = self._linear_solver(gains, axis_gain)
        deviation, of_equalities = solve(force, shift), None
        shift = jnp.zeros_like(force) if shift is None else padded(shift, len(force))
        if (rows := self.equalities) and error is not None:
            jacobian = jax.vmap(self.trees.generalised)(rows.on_links)
            jacobian += padded(rows.on_axes, len(force), axis=1)
            responses = jax.vmap(lambda row: solve(row, None))(jacobian)
            error -= product(jacobian, deviation + shift, summed=1)
            change, of_equalities = equalities.solve(rows, jacobian, responses, error)
            deviation += change
        twists = self.trees.twists(deviation + shift)
        at_points = [
            own - product(gain, rows.speeds(twists)[:, :, None], summed=-2)
            for own, gain, rows in zip(at_points, gains, self.rows, strict=True)
        ]
        if on_axes is None or modes.axis_gains is None:
            return Iterate(deviation, at_points, None, of_equalities, None), accuracy
        of_axes = deviation[: len(self.trees.axis)]
        on_axes -= product(modes.axis_gains, of_axes)
        return Iterate(deviation + shift, at_points, on_axes, of_equalities, of_axes), accuracy

    def _speeds(self, twists: Array) -> list[Array]:
        return [own.speed + r.speeds(twists) for own, r in zip(self.points, self.rows, strict=True)]

    def _linear_solver(
        self, gains: list[Array], axis_gain: Array | None
    ) -> tuple[LinearSolver, Array]:
        """The solver for the Newton step, and its relative error from rounding."""
        trees = self.trees
        if not trees.links.size:
            return lambda force, _: force, self.zero[0]
        if self.joints and not self.points:
            return self.joints.factor_trees(trees, axis_gain), self.zero[0]
        mass, inertia = gather((trees.mass, trees.inertia.array), trees.links.roots)
        turning = product(inertia, np.eye(3)[..., None], summed=1)
        least = jnp.concatenate([mass[:, None].repeat(3, 1), turning], 1).reshape(
            -1, self.zero.size
        )
        least = jnp.concatenate([1 / self.joints.inverse_mass, least]) if self.joints else least
        added = jnp.zeros_like(least) if axis_gain is None else padded(axis_gain, len(least))
        matrix = newton_matrix(trees, self.rows, gains)
        return linear_solver(matrix, added, sparsity(trees.links, self.rows), least)
