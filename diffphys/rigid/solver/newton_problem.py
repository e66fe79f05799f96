"""The equations that `newton.py` solves: their residual, and the Newton step that removes it.

The step's matrix is H = M + J^T G J, for the points' gains G. Sliding friction makes G, and so H,
unsymmetric. The residual here visits all points, and is what derivatives are taken of.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import product
from diffphys.math.indexing import gather
from diffphys.rigid.bodies import Bodies, Motion, response
from diffphys.rigid.solver.active_points import list_active
from diffphys.rigid.solver.constraints import (
    LinearSolver,
    PointConstraints,
    RowConstraints,
)
from diffphys.rigid.solver.crba import mass_matrix
from diffphys.rigid.solver.free_matrix import free_matrix
from diffphys.rigid.solver.links import to_six_vector, to_spatial
from diffphys.rigid.solver.point_rows import sparsity
from diffphys.rigid.solver.tree_equations import (
    MatrixQuality,
    RowModes,
    TreeEquations,
    TreeIterate,
    TreeResidual,
)


class Iterate(NamedTuple):
    trees: TreeIterate
    at_points: list[Array]


class Modes(NamedTuple):
    of_rows: RowModes
    of_points: list[Any]


class Residual(NamedTuple):
    trees: TreeResidual
    at_points: list[Array]
    """The impulses of the linear laws, minus those of the iterate."""


class NewtonProblem:
    def __init__(
        self,
        bodies: Bodies,
        dynamic: np.ndarray,
        motion: Motion,
        rows: Mapping[str, RowConstraints[Any]],
        points: list[PointConstraints],
    ) -> None:
        self.bodies, self.motion = bodies, motion
        self.equations = TreeEquations(bodies, dynamic & bool(points), motion, rows)
        self.joints = self.equations.joints
        self.trees, self.zero = self.equations.trees, self.equations.zero[0]
        self.laws = [own.law for own in points]
        self.rows = [self.equations.point_rows(own) for own in points]
        self.pattern = sparsity(self.trees.links, self.rows)

    @property
    def is_linear(self) -> bool:
        return not self.laws and not any(own.bounded for own in self.equations.rows.values())

    def guess(self) -> Iterate:
        """The first iterate. If there are no joints, its velocities balance its impulses."""
        x = self.equations.guess(expected=not self.is_linear)
        at_points = [self.equations.in_all_worlds(law.guess) for law in self.laws]
        if self.joints is None:
            change = self.free_correction(self.equations.twists(x), at_points)
            x = x._replace(velocity=change.reshape(x.velocity.shape))
        return Iterate(x, at_points)

    def wrenches(self, at_points: list[Array]) -> Array:
        """What these impulses add to the wrench on each link."""
        count = len(self.trees.links.body)
        wrench = jnp.zeros((count, 6, self.zero.size), self.zero.dtype)
        for law, rows, impulse in zip(self.laws, self.rows, at_points, strict=True):
            wrench += rows.wrenches(law.unapplied(impulse), count)
        return wrench

    def free_correction(self, twists: Array, at_points: list[Array]) -> Array:
        """What the twists of bodies without joints lack of the response to these impulses."""
        wrench = to_spatial(self.wrenches(at_points) - self.trees.momenta(twists))
        bodies, motion = gather((self.bodies, self.motion), self.trees.links.body)
        return to_six_vector(response(bodies, motion, wrench))

    def modes(self, x: Iterate, viscous: Array | np.bool_ = np.False_) -> Modes:
        each = zip(self.laws, x.at_points, self._speeds(x), strict=True)
        of_points = [law.mode(impulse, speed, jnp.asarray(viscous)) for law, impulse, speed in each]
        return Modes(self.equations.modes(x.trees)[0], of_points)

    def violation(self, x: Iterate) -> Array:
        """By how much an iterate violates any law."""
        each = zip(self.laws, x.at_points, self._speeds(x), strict=True)
        of_points = [law.violation(impulse, speed).max((0, 1)) for law, impulse, speed in each]
        return jnp.stack([self.equations.modes(x.trees)[1], *of_points]).max(0)

    def residual(self, x: Iterate, modes: Modes) -> Residual:
        each = zip(self.laws, modes.of_points, self._speeds(x), strict=True)
        at_points = [law.impulse(mode, speed) for law, mode, speed in each]
        unbalanced = self.wrenches(at_points) - self.trees.momenta(self.equations.twists(x.trees))
        of_rows = self.equations.varied(x.trees, modes.of_rows)
        return Residual(
            self.equations.residual(x.trees, of_rows, self.trees.generalised(unbalanced)),
            jax.tree.map(jnp.subtract, at_points, x.at_points),
        )

    def step(self, modes: Modes, residual: Residual) -> tuple[Iterate, MatrixQuality]:
        """The change of the iterate that removes a residual."""
        gains = [law.gain(mode) for law, mode in zip(self.laws, modes.of_points, strict=True)]
        solve, quality = self._linear_solver(modes.of_rows, gains)
        change = self.equations.step(modes.of_rows, residual.trees, solve)
        twists = self.trees.twists(change.velocity)
        at_points = [
            own - product(gain, rows.speeds(twists, own.shape[-2])[:, :, None], summed=-2)
            for own, gain, rows in zip(residual.at_points, gains, self.rows, strict=True)
        ]
        return Iterate(change, at_points), quality

    def _speeds(self, x: Iterate) -> list[Array]:
        twists, each = self.equations.twists(x.trees), zip(self.laws, self.rows, strict=True)
        return [law.speed + rows.speeds(twists, law.speed.shape[-2]) for law, rows in each]

    def _linear_solver(
        self, modes: RowModes, gains: list[Array]
    ) -> tuple[LinearSolver, MatrixQuality]:
        trees, exact = self.trees, MatrixQuality(self.zero, self.zero + 1)
        if not trees.links.size:
            return lambda force, _: force, exact
        if self.joints is None:
            matrix = free_matrix(trees, self.rows, gains)
        elif not gains:
            return self.joints.factor_trees(trees, self.equations.axis_gain(modes)), exact
        else:
            touching = [(gain != 0).any((2, 3)) for gain in gains]
            points = list_active(trees, self.rows, touching, gains, gains[0].shape[2])
            columns, _ = points.scan(
                lambda columns, point, _: (point.add_gain(columns, point.values), None),
                list(jnp.unstack(self.equations.in_all_worlds(mass_matrix(trees)))),
            )
            matrix = jnp.stack(columns, 1)
        return self.equations.matrix_solver(modes, matrix, self.pattern)
