"""The joints' part of Newton's method: the balance of momentum, stacked rows, and equalities."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.linear_algebra import determinant_sign, matmul, solve_sparse
from diffphys.backend.operations import product, spread_to, total
from diffphys.math.indexing import concatenate, gather, look_up, padded
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import EYE, Bodies, Motion, at_bodies
from diffphys.rigid.solver import equalities
from diffphys.rigid.solver.constraints import (
    AxisLaw,
    CoupledRows,
    LinearSolver,
    PointConstraints,
    RowConstraints,
    TreeConstraints,
)
from diffphys.rigid.solver.equalities import Equalities
from diffphys.rigid.solver.links import Articulations, Links, to_six_vector
from diffphys.rigid.solver.point_rows import PointRows

ROUNDING = 2.0
"""This many rounding errors are added to the diagonal of the matrix. Where rounding has swamped a
light body's inertia, a step is then too short, and not too long."""
LEAST_GAIN = 1e-9
"""It keeps the softness of a coupled row finite, in units of the row's effective mass."""


class RowIterate(NamedTuple):
    impulses: Array
    deviation: Array
    """Each rate minus its `AxisLaw.reference`, without the rounding of a subtraction."""


class TreeIterate(NamedTuple):
    velocity: Array
    """The change of the generalised velocity."""
    rows: dict[str, RowIterate]
    """By the name of each `RowConstraints` that has any rows."""
    of_equalities: Array | None

    def plus(self, change: "TreeIterate", length: Array) -> "TreeIterate":
        new: TreeIterate = jax.tree.map(lambda old, own: old + length * own, self, change)
        for name, old in self.rows.items():
            deviation = jnp.where(length != 0, change.rows[name].deviation, old.deviation)
            new.rows[name] = new.rows[name]._replace(deviation=deviation)
        return new


class RowMode(NamedTuple):
    mode: Any
    law: AxisLaw


RowModes = dict[str, RowMode]


class RowResidual(NamedTuple):
    impulses: Array
    """Those of the linear law, minus those of the iterate."""
    shift: Array
    """The change of each rate that takes it to its reference."""


class TreeResidual(NamedTuple):
    force: Array
    """The generalised impulse that the linear laws leave unbalanced."""
    rows: dict[str, RowResidual]
    of_equalities: Array | None


class MatrixQuality(NamedTuple):
    error: Array
    """An estimate of the relative error that rounding gives a solution."""
    sign: Array
    """That of the determinant."""


class TreeEquations:
    """`free` marks the bodies that get a floating link if they have no joint."""

    def __init__(
        self,
        bodies: Bodies,
        free: np.ndarray,
        motion: Motion,
        rows: Mapping[str, RowConstraints[Any]],
    ) -> None:
        self.rows = rows
        self.joints = joints = next(
            (own for own in rows.values() if isinstance(own, TreeConstraints)), None
        )
        self.zero = zero = jnp.zeros_like(motion.position.x[:1])
        links = (joints.links if joints else Links.none()).with_free_bodies(free)
        count = len(links.body)
        axis, arm = zero[:0, None].repeat(6, 1), zero[:, None].repeat(3, 1).repeat(count, 0)
        self.offset, self.equalities = None, None
        if joints:
            axis, arm = joints.axis, padded(joints.arm.array, count)
            self.offset = padded(joints.offset, count)
            if own := joints.equalities:
                self.equalities = own._replace(on_links=padded(own.on_links, count, axis=1))
        self.trees = Articulations.at(links, axis, Vec3(arm), bodies, motion)
        self.coupled = {
            name: (jax.vmap(links.shares)(own.on_bodies), own.on_axes)
            for name, own in rows.items()
            if isinstance(own, CoupledRows)
        }
        """The Jacobians of any `CoupledRows`, for the links' twists and for the axes' rates."""
        self._link_of = partial(look_up, links.of_bodies(len(free)))

    def point_rows(self, points: PointConstraints) -> PointRows:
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
        guesses = {
            n: self.in_all_worlds(r.guess) for n, r in self.rows.items() if r.guess is not None
        }
        rows = {name: RowIterate(own, jnp.zeros_like(own[0])) for name, own in guesses.items()}
        return TreeIterate(velocity, rows, of_equalities)

    def twists(self, x: TreeIterate) -> Array:
        return self.trees.twists(x.velocity, self.offset)

    def rates(self, x: TreeIterate) -> dict[str, Array]:
        changes = {name: self._along(own, x) for name, own in self.coupled.items()}
        of_axes = x.velocity[: len(self.trees.axis)]
        return {name: own.rate + changes.get(name, of_axes) for name, own in self.rows.items()}

    def transmitted(self, x: TreeIterate, unbalanced: Array) -> Array:
        """The impulse from each link's parent, given the points' wrenches minus the momenta."""
        outside = [(own[0], total(x.rows[name].impulses, 0)) for name, own in self.coupled.items()]
        if self.equalities and x.of_equalities is not None:
            outside.append((self.equalities.on_links, x.of_equalities))
        for on_links, impulse in outside:
            unbalanced += product(on_links, impulse[:, None, None], summed=0)
        return -self.trees.transmitted(unbalanced)

    def modes(self, x: TreeIterate) -> tuple[RowModes, Array]:
        """The rows' modes at an iterate, and by how much it violates their laws."""
        rates, modes, worst = self.rates(x), {}, self.zero[0]
        for name, own in x.rows.items():
            mode, violation = self.rows[name].mode(own.impulses, rates[name])
            modes[name] = RowMode(mode, self.rows[name].law(mode, rates[name]))
            worst = jnp.maximum(worst, violation)
        return modes, worst

    def varied(self, x: TreeIterate, modes: RowModes) -> RowModes:
        """The same modes with laws that have derivatives. Their values are the same."""
        rates, varied = self.rates(x), {}
        for name, (mode, fixed) in modes.items():
            law = self.rows[name].law(mode, rates[name])
            deviation = jnp.where(law.is_stiff, x.rows[name].deviation, 0.0)
            impulses = law.impulses - (law.gains - fixed.gains) * deviation
            varied[name] = RowMode(mode, law._replace(impulses=impulses))
        return varied

    def residual(self, x: TreeIterate, modes: RowModes, force: Array) -> TreeResidual:
        """`force` is the generalised impulse of the points, minus the change of momentum."""
        rates, rows, error = self.rates(x), {}, None
        for name, (_, (reference, _, impulses, _)) in modes.items():
            impulse, own = total(impulses, 0), self.coupled.get(name)
            force += self._force(own, impulse) if own else padded(impulse, len(force))
            rows[name] = RowResidual(impulses - x.rows[name].impulses, reference - rates[name])
        if (equal := self.equalities) and x.of_equalities is not None:
            force += self._force(equal[:2], x.of_equalities)
            error = equal.target - equal.softness * x.of_equalities - self._along(equal[:2], x)
        return TreeResidual(force, rows, error)

    def step(self, modes: RowModes, residual: TreeResidual, solve: LinearSolver) -> TreeIterate:
        """The change of the iterate that removes a residual."""
        force, rows, error = residual
        shift = next((own.shift for name, own in rows.items() if name not in self.coupled), None)
        deviation, of_equalities, deviations = solve(force, shift), None, {}
        shift = jnp.zeros_like(force) if shift is None else padded(shift, len(force))

        # The linear law of a coupled row is an equality whose softness is the inverse of its gain.
        outside = [self._as_equalities(name, modes[name], rows[name]) for name in self.coupled]
        if self.equalities and error is not None:
            outside.append(self.equalities._replace(target=error))
        if outside:
            whole = concatenate(outside)
            jacobian = jax.vmap(self.trees.generalised)(whole.on_links)
            jacobian += padded(whole.on_axes, len(force), axis=1)
            responses = jax.vmap(lambda row: solve(row, None))(jacobian)
            left = whole.target - product(jacobian, deviation + shift, summed=1)
            change, impulses = equalities.solve(whole, jacobian, responses, left)
            deviation += change
            is_stiff = whole.softness < whole.inverse_effective_mass
            beyond = jnp.where(
                is_stiff, -whole.softness * impulses, product(jacobian, change, 1) - left
            )
            count = sum(len(rows[name].shift) for name in self.coupled)
            deviations = dict.fromkeys(self.coupled, beyond[:count])
            of_equalities = self.equalities and impulses[count:]
        changes = {}
        for name, own in rows.items():
            beyond = deviations.get(name, deviation[: len(self.trees.axis)])
            changes[name] = RowIterate(
                own.impulses - product(modes[name].law.gains, beyond), beyond
            )
        return TreeIterate(deviation + shift, changes, of_equalities)

    def axis_gain(self, modes: RowModes) -> Array | None:
        """The sum of the gains on each axis, if there are any rows."""
        of_axes = (own for name, own in modes.items() if name not in self.coupled)
        return next((total(own.law.gains, 0) for own in of_axes), None)

    def matrix_solver(
        self, modes: RowModes, matrix: Array, pattern: np.ndarray
    ) -> tuple[LinearSolver, MatrixQuality]:
        """The solver for a matrix H and the axes' gains."""
        size, least, gain = len(matrix), self._least_inertia(), self.axis_gain(modes)
        added = jnp.zeros_like(least) if gain is None else padded(gain, size)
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

    def _as_equalities(self, name: str, mode: RowMode, residual: RowResidual) -> Equalities:
        inverse_mass = self.rows[name].inverse_mass
        softness = 1 / (total(mode.law.gains, 0) + LEAST_GAIN / inverse_mass)
        return Equalities(*self.coupled[name], residual.shift, softness, inverse_mass)

    def _along(self, jacobians: Sequence[Array], x: TreeIterate) -> Array:
        """The change of the rates that have these Jacobians, for the links and for the axes."""
        on_links, on_axes = jacobians
        of_axes = product(on_axes, x.velocity[: len(self.trees.axis)], summed=1)
        return product(on_links, self.twists(x), (1, 2)) + of_axes

    def _force(self, jacobians: Sequence[Array], impulses: Array) -> Array:
        """The transpose of `_along`."""
        on_links, on_axes = jacobians
        force = self.trees.generalised(product(on_links, impulses[:, None, None], summed=0))
        return force + padded(product(on_axes, impulses[:, None], summed=0), len(force))
