"""Solving all constraints together, by a semismooth Newton method in joint coordinates.

The unknowns are the change of the generalised velocity and the impulses. An iteration takes each
constraint to be in one mode, such as open, sticking or sliding, and solves the linear system that
results. This is the primal-dual active set method (Alart and Curnier 1991; Hüeber, Stadler and
Wohlmuth 2008). Its derivative is one more linear solve, at the solution.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.linear_algebra import solve_sparse
from diffphys.backend.operations import any_world, product, spread_to, total
from diffphys.math.implicit import implicit_root
from diffphys.math.indexing import gather, look_up
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Bodies, Motion, at_bodies, response
from diffphys.rigid.solver import equalities
from diffphys.rigid.solver.constraints import (
    LinearSolver,
    PointConstraints,
    Solution,
    TreeConstraints,
    TreeSolution,
)
from diffphys.rigid.solver.links import Articulations, Links, to_six_vector, to_spatial
from diffphys.rigid.solver.newton_matrix import PointRows, newton_matrix, sparsity

TOLERANCE = 1e-4
"""A solve has converged if no law is violated by more than this, in m/s or rad/s, times one plus
the largest change of speed in m/s. In float64 the tolerance is 1e-6 times as large."""
GUESS_TOLERANCE = 0.1
"""A warm start is taken as it is within this fraction of the tolerance, so that nothing creeps."""
ROUNDING = 2.0
"""This many rounding errors are added to the diagonal of the matrix. Where rounding has swamped a
light body's inertia, a step is then too short, and not too long."""

SCHEDULE = (
    (6, 1.0, False),
    (8, 0.5, False),
    (2, 1.0, False),
    (14, 0.25, False),
    (2, 1.0, False),
    (1, 1.0, True),
    (7, 0.5, True),
)
"""The iterations: how many, their step length, and whether friction is taken as viscous. Nearly all
solves end in the first group. Short steps break the cycles of modes that full ones can fall into,
and the viscous steps leave a solve that has failed with impulses that add no energy."""


def tolerance(dtype: Any) -> float:
    return TOLERANCE * (1e-6 if dtype == jnp.float64 else 1.0)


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


def solve(
    bodies: Bodies, dynamic: np.ndarray, motion: Motion, constraints: Mapping[str, Any]
) -> Solution:
    """Solve any `PointConstraints`, and at most one `TreeConstraints`."""
    points = {n: own for n, own in constraints.items() if isinstance(own, PointConstraints)}
    joints = next((own for name, own in constraints.items() if name not in points), None)
    problem = NewtonProblem(bodies, dynamic, motion, joints, list(points.values()))
    found, residual = implicit_root(
        problem.search,
        lambda x: problem.modes(x, np.False_)[0],
        problem.residual,
        lambda modes, change: problem.step(modes, change)[0],
    )
    twists = problem.twists(found)
    impulses: dict[str, Any] = dict(zip(points, found.at_points, strict=True))
    if joints:
        unbalanced = problem.unbalanced(twists, found.at_points, found.of_equalities)
        transmitted = -problem.trees.transmitted(unbalanced)[: len(joints.links.body)]
        name = next(name for name in constraints if name not in points)
        impulses[name] = TreeSolution(problem.rates(found), found.on_axes, transmitted)
    change = problem.trees.links.mean(twists, len(dynamic))
    return Solution(to_spatial(change), impulses, residual)


class NewtonProblem:
    def __init__(
        self,
        bodies: Bodies,
        dynamic: np.ndarray,
        motion: Motion,
        joints: TreeConstraints[Any] | None,
        points: list[PointConstraints[Any]],
    ) -> None:
        self.joints, self.points, self.free = joints, points, (bodies, motion)
        self.zero = zero = jnp.zeros_like(motion.position.x[:1])
        links = joints.links if joints else Links.none()
        links = links.with_free_bodies(dynamic) if points else links
        count = len(links.body)
        axis, arm = zero[:0, None].repeat(6, 1), zero[:, None].repeat(3, 1).repeat(count, 0)
        self.offset, self.equalities = None, None
        if joints:
            axis, arm, self.offset = (
                joints.axis,
                *(_pad(x, count) for x in (joints.arm.array, joints.offset)),
            )
            if rows := joints.equalities:
                self.equalities = rows._replace(on_links=_pad(rows.on_links, count, axis=1))
        self.trees = Articulations.at(links, axis, Vec3(arm), bodies, motion)
        of_bodies = links.of_bodies(len(dynamic))
        self.rows = [
            PointRows(
                tuple(look_up(of_bodies, side) for side in own.sides),
                own.jacobians,
                own.both_dynamic,
            )
            for own in points
        ]

    def search(self) -> tuple[Iterate, Array]:
        """Iterate from the guess. Returns the last iterate and its residual."""
        start, zero = self._start(), self.zero[0]
        if not self.points and not (self.joints and self.joints.bounded):
            return self._improved(start, self.modes(start, np.False_)[0], 1.0)[0], zero
        counts, *columns = zip(*SCHEDULE, strict=True)
        lengths, viscous = (jnp.asarray(np.repeat(column, counts)) for column in columns)

        def iterate(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            x, error, _, _, count = carry
            modes, violation = self.modes(x, viscous[count])
            residual = jnp.maximum(violation, error) / (1 + _largest(self.twists(x)[:, :3]))
            wanted = tolerance(zero.dtype) * jnp.where(count == 0, GUESS_TOLERANCE, 1.0)
            going = ~(residual <= wanted) & (count < sum(counts))

            def improve() -> tuple[Iterate, Array]:
                new, new_error = self._improved(x, modes, lengths[count].astype(zero.dtype) * going)
                return new, jnp.where(going, new_error, error)

            improved = jax.lax.cond(any_world(going), improve, lambda: (x, error))
            return *improved, residual, going, count + 1

        # Only the guess for free bodies balances its impulses, and so can be the solution.
        first = start, zero + (jnp.inf if self.joints else 0.0), zero, zero == 0, 0
        x, _, residual, *_ = jax.lax.while_loop(lambda own: any_world(own[3]), iterate, first)
        return x, residual

    def _start(self) -> Iterate:
        joints, trees, zero = self.joints, self.trees, self.zero

        def wide(values: Array) -> Array:
            return spread_to(values, (*values.shape[:-1], zero.size))

        velocity, at_points = zero.repeat(trees.links.size, 0), [wide(p.guess) for p in self.points]
        if joints is None:
            wrench = to_spatial(self.unbalanced(trees.twists(velocity), at_points, None))
            velocity = to_six_vector(response(*gather(self.free, trees.links.body), wrench))
            velocity = velocity.reshape(-1, zero.size)
            return Iterate(velocity, at_points, None, None, None)
        if joints.expected and (self.points or joints.bounded):
            of_roots = at_bodies(
                to_six_vector(joints.expected), trees.links.body[trees.links.roots]
            )
            velocity = jnp.concatenate(
                [joints.rates(joints.expected), of_roots.reshape(-1, zero.size)]
            )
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

    def modes(self, x: Iterate, viscous: Any) -> tuple[Modes, Array]:
        """The modes at an iterate, and by how much it violates any law."""
        each = zip(self.points, x.at_points, self._speeds(self.twists(x)), strict=True)
        found = [own.mode(impulse, speed, viscous) for own, impulse, speed in each]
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
            force += _pad(total(impulses, 0), len(force))
            on_axes, shift = impulses - x.on_axes, reference - self.rates(x)
        if (rows := self.equalities) and x.of_equalities is not None:
            force += _pad(product(rows.on_axes, x.of_equalities[:, None], summed=0), len(force))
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
        shift = jnp.zeros_like(force) if shift is None else _pad(shift, len(force))
        if (rows := self.equalities) and error is not None:
            jacobian = jax.vmap(self.trees.generalised)(rows.on_links)
            jacobian += _pad(rows.on_axes, len(force), axis=1)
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

    def _improved(self, x: Iterate, modes: Modes, length: Any) -> tuple[Iterate, Array]:
        """The next iterate, and an estimate of the error that rounding has left in it, in m/s."""
        change, accuracy = self.step(modes, self.residual(x, modes))
        new = jax.tree.map(lambda old, own: old + length * own, x, change)
        size = _largest(self.trees.twists(change.velocity)[:, :3])
        return new._replace(
            deviation=jax.tree.map(
                lambda a, b: jnp.where(length > 0, a, b), change.deviation, x.deviation
            )
        ), (accuracy + 1 - length) * size

    def _speeds(self, twists: Array) -> list[Array]:
        return [own.speed + r.speeds(twists) for own, r in zip(self.points, self.rows, strict=True)]

    def _linear_solver(
        self, gains: list[Array], axis_gain: Array | None
    ) -> tuple[LinearSolver, Array]:
        """The function that solves (H + diag(axis_gain)) x = force - H shift, and its relative error."""
        size = self.trees.links.size
        if not size:
            return lambda force, _: force, self.zero[0]
        if not self.points:
            assert self.joints
            return self.joints.factor_trees(self.trees, axis_gain), self.zero[0]
        matrix = newton_matrix(self.trees, self.rows, gains)
        flat, places = matrix.reshape(size**2, -1), np.arange(size) * (size + 1)
        diagonal = gather(flat, places)
        rounding = ROUNDING * jnp.finfo(matrix.dtype).eps * jnp.abs(diagonal)
        added = jnp.zeros_like(rounding) if axis_gain is None else _pad(axis_gain, size)
        source = np.arange(size**2)
        source[places] = size**2 + np.arange(size)
        flat = jnp.concatenate([flat, diagonal + (added + rounding)])
        stiffened = gather(flat, source).reshape(matrix.shape)
        accuracy = jnp.minimum((rounding / (self._own_inertias() + added)).max(0), 1.0)
        pattern = sparsity(self.trees.links, self.rows)

        def solve(force: Array, shift: Array | None) -> Array:
            if shift is not None:
                force -= product(matrix[:, : len(shift)], shift, summed=1)
            return solve_sparse(stiffened, force[:, None], pattern)[:, 0]

        return solve, accuracy

    def _own_inertias(self) -> Array:
        """For each generalised coordinate, the inertia that it has at least."""
        trees = self.trees
        mass, inertia = gather((trees.mass, trees.inertia.array), trees.links.roots)
        turning = product(inertia, np.eye(3)[..., None], summed=1)
        of_roots = jnp.concatenate([mass[:, None].repeat(3, 1), turning], 1).reshape(
            -1, self.zero.size
        )
        return (
            jnp.concatenate([1 / self.joints.inverse_mass, of_roots]) if self.joints else of_roots
        )


def _pad(values: Array, count: int, axis: int = 0) -> Array:
    """Append zeros along an axis, up to `count`."""
    widths = [(0, count - size if n == axis else 0) for n, size in enumerate(values.shape)]
    return jnp.pad(values, widths)


def _largest(values: Array) -> Array:
    return jnp.abs(values).max((0, 1))
