"""The joints' part of Newton's method: the balance of momentum, the axes' rows, and equalities."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.linear_algebra import determinant_sign, matmul, solve_sparse
from diffphys.backend.operations import product, spread_to, total
from diffphys.math.indexing import gather, look_up, padded
from diffphys.math.vectors import Vec3, select
from diffphys.rigid.bodies import EYE, Bodies, Motion, at_bodies
from diffphys.rigid.solver import equalities
from diffphys.rigid.solver.constraints import (
    AxisLaw,
    LinearSolver,
    PointConstraints,
    TreeConstraints,
)
from diffphys.rigid.solver.links import Articulations, Links, to_six_vector
from diffphys.rigid.solver.point_rows import PointRows

ROUNDING = 2.0
"""This many rounding errors are added to the diagonal of the matrix. Where rounding has swamped a
light body's inertia, a step is then too short, and not too long."""


class TreeIterate(NamedTuple):
    velocity: Array
    """The change of the generalised velocity."""
    on_axes: Array | None
    of_equalities: Array | None
    deviation: Array | None
    """Each axis's rate minus its `AxisLaw.reference`, without the rounding of a subtraction."""

    def plus(self, change: "TreeIterate", length: Array) -> "TreeIterate":
        new: TreeIterate = jax.tree.map(lambda old, own: old + length * own, self, change)
        return new._replace(deviation=select(length != 0, change.deviation, self.deviation))


class AxisModes(NamedTuple):
    mode: Any
    law: AxisLaw


class TreeResidual(NamedTuple):
    force: Array
    """The generalised impulse that the linear laws leave unbalanced."""
    on_axes: Array | None
    """The impulses of the linear laws, minus those of the iterate."""
    shift: Array | None
    """The change of each axis's rate that takes it to its reference."""
    of_equalities: Array | None


class MatrixQuality(NamedTuple):
    error: Array
    """An estimate of the relative error that rounding gives a solution."""
    sign: Array
    """That of the determinant."""


class TreeEquations:
    """`free` marks the bodies that get a floating link if they have no joint."""

    def __init__(
        self, bodies: Bodies, free: np.ndarray, motion: Motion, joints: TreeConstraints[Any] | None
    ) -> None:
        self.joints = joints
        self.zero = zero = jnp.zeros_like(motion.position.x[:1])
        links = (joints.links if joints else Links.none()).with_free_bodies(free)
        count = len(links.body)
        axis, arm = zero[:0, None].repeat(6, 1), zero[:, None].repeat(3, 1).repeat(count, 0)
        self.offset, self.equalities = None, None
        if joints:
            axis, arm = joints.axis, padded(joints.arm.array, count)
            self.offset = padded(joints.offset, count)
            if rows := joints.equalities:
                self.equalities = rows._replace(on_links=padded(rows.on_links, count, axis=1))
        self.trees = Articulations.at(links, axis, Vec3(arm), bodies, motion)
        self._link_of = partial(look_up, links.of_bodies(len(free)))

    def rows(self, points: PointConstraints) -> PointRows:
        return PointRows(tuple(map(self._link_of, points.sides)), points.axes, points.arms)

    def in_all_worlds(self, values: Array) -> Array:
        return spread_to(values, (*values.shape[:-1], self.zero.size))

    def guess(self, expected: bool) -> TreeIterate:
        """The first iterate, whose velocity is zero or the one that the joints have `expected`."""
        joints, links, zero = self.joints, self.trees.links, self.zero
        velocity = zero.repeat(links.size, 0)
        if joints and joints.expected and expected:
            of_roots = at_bodies(to_six_vector(joints.expected), links.body[links.roots])
            of_roots = of_roots.reshape(-1, zero.size)
            velocity = jnp.concatenate([joints.rates(joints.expected), of_roots])
        of_equalities = self.equalities and zero.repeat(len(self.equalities.target), 0)
        if joints is None or joints.guess is None:
            return TreeIterate(velocity, None, of_equalities, None)
        on_axes = self.in_all_worlds(joints.guess)
        return TreeIterate(velocity, on_axes, of_equalities, jnp.zeros_like(on_axes[0]))

    def twists(self, x: TreeIterate) -> Array:
        return self.trees.twists(x.velocity, self.offset)

    def rates(self, x: TreeIterate) -> Array:
        assert self.joints
        return self.joints.rate + x.velocity[: len(self.trees.axis)]

    def transmitted(self, x: TreeIterate, unbalanced: Array) -> Array:
        """The impulse from each link's parent, given the points' wrenches minus the momenta."""
        if self.equalities:
            unbalanced += self._of_equalities(x)
        return -self.trees.transmitted(unbalanced)

    def modes(self, x: TreeIterate) -> tuple[AxisModes | None, Array]:
        """The axes' modes at an iterate, and by how much it violates their laws."""
        if self.joints is None or x.on_axes is None:
            return None, self.zero[0]
        mode, violation = self.joints.mode(x.on_axes, self.rates(x))
        return AxisModes(mode, self.joints.law(mode, self.rates(x))), violation

    def varied(self, x: TreeIterate, modes: AxisModes | None) -> AxisModes | None:
        """The same modes with a law that has derivatives. Its value is the same."""
        if self.joints is None or modes is None or x.deviation is None:
            return modes
        law = self.joints.law(modes.mode, self.rates(x))
        impulses = law.impulses - (law.gains - modes.law.gains) * x.deviation
        return modes._replace(law=law._replace(impulses=impulses))

    def residual(self, x: TreeIterate, modes: AxisModes | None, force: Array) -> TreeResidual:
        """`force` is the generalised impulse of the points, minus the change of momentum."""
        on_axes = shift = error = None
        if modes and x.on_axes is not None:
            reference, _, impulses = modes.law
            force += padded(total(impulses, 0), len(force))
            on_axes, shift = impulses - x.on_axes, reference - self.rates(x)
        if (rows := self.equalities) and x.of_equalities is not None:
            force += self.trees.generalised(self._of_equalities(x))
            force += padded(product(rows.on_axes, x.of_equalities[:, None], summed=0), len(force))
            error = rows.target - rows.softness * x.of_equalities
            error -= product(rows.on_links, self.twists(x), (1, 2))
            error -= product(rows.on_axes, x.velocity[: len(self.trees.axis)], summed=1)
        return TreeResidual(force, on_axes, shift, error)

    def step(
        self, modes: AxisModes | None, residual: TreeResidual, solve: LinearSolver
    ) -> TreeIterate:
        """The change of the iterate that removes a residual."""
        force, on_axes, shift, error = residual
        deviation, of_equalities = solve(force, shift), None
        shift = jnp.zeros_like(force) if shift is None else padded(shift, len(force))
        if (rows := self.equalities) and error is not None:
            jacobian = jax.vmap(self.trees.generalised)(rows.on_links)
            jacobian += padded(rows.on_axes, len(force), axis=1)
            responses = jax.vmap(lambda row: solve(row, None))(jacobian)
            error -= product(jacobian, deviation + shift, summed=1)
            change, of_equalities = equalities.solve(rows, jacobian, responses, error)
            deviation += change
        if on_axes is None or modes is None:
            return TreeIterate(deviation, None, of_equalities, None)
        of_axes = deviation[: len(self.trees.axis)]
        on_axes -= product(modes.law.gains, of_axes)
        return TreeIterate(deviation + shift, on_axes, of_equalities, of_axes)

    def matrix_solver(
        self, modes: AxisModes | None, matrix: Array, pattern: np.ndarray
    ) -> tuple[LinearSolver, MatrixQuality]:
        """The solver for a matrix H and the axes' gains."""
        size, least = len(matrix), self._least_inertia()
        added = padded(total(modes.law.gains, 0), size) if modes else jnp.zeros_like(least)
        diagonal = gather(matrix.reshape(size**2, -1), np.arange(size) * (size + 1))
        rounding = ROUNDING * jnp.finfo(matrix.dtype).eps * jnp.abs(diagonal)

        def solve(force: Array, shift: Array | None) -> Array:
            if shift is not None:
                force -= matmul(matrix[:, : len(shift)].swapaxes(0, 1), shift[:, None])[:, 0]
            return solve_sparse(matrix, added + rounding, force[:, None], pattern)[:, 0]

        error = jnp.minimum((rounding / (least + added)).max(0), 1.0)
        return solve, MatrixQuality(error, determinant_sign(matrix, added + rounding, pattern))

    def _least_inertia(self) -> Array:
        """The inertia that each generalised coordinate has at least."""
        trees = self.trees
        mass, inertia = gather((trees.mass, trees.inertia.array), trees.links.roots)
        of_roots = jnp.concatenate([mass[:, None].repeat(3, 1), product(inertia, EYE, summed=1)], 1)
        least = of_roots.reshape(-1, self.zero.size)
        return jnp.concatenate([1 / self.joints.inverse_mass, least]) if self.joints else least

    def _of_equalities(self, x: TreeIterate) -> Array:
        assert self.equalities and x.of_equalities is not None
        return product(self.equalities.on_links, x.of_equalities[:, None, None], summed=0)
