"""Two ways to take the iterations of Newton's method: over all points, or over the active ones."""

from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import product
from diffphys.rigid.solver.active_points import ActivePoint, list_active
from diffphys.rigid.solver.crba import mass_matrix
from diffphys.rigid.solver.newton_problem import Iterate, NewtonProblem
from diffphys.rigid.solver.tree_equations import MatrixQuality, RowModes, TreeIterate

State = TypeVar("State")


class StepRule(NamedTuple):
    length: Array
    """The fraction of the Newton step to take."""
    viscous: Array
    """Whether sliding friction is taken as a damper."""
    oriented: Array
    """Whether to step backwards if the matrix has a negative determinant (Branin 1972).

    With enough friction, pressing on a sliding point can draw it further in (Painlevé's paradox).
    The Newton step then points away from the mode in which the solution lies.
    """

    def applied(self, quality: MatrixQuality) -> tuple[Array, Array]:
        """The signed length of the step, and the fraction of the imbalance that it leaves."""
        length = self.length * jnp.where(self.oriented, quality.sign, 1.0)
        return length, quality.error + (1 - length)


class Iteration(Protocol[State]):
    """A residual is the largest violation of a law or of the balance of momentum, in m/s or rad/s,
    over one plus the largest change of speed in m/s."""

    def start(self) -> tuple[State, Array]:
        """The guess and its residual, which is infinite if its impulses are out of balance."""

    def improve(self, x: State, rule: StepRule) -> tuple[State, Array]:
        """The next iterate and its residual."""

    def result(self, x: State) -> tuple[Iterate, Array]:
        """The iterate, and what its points add to the wrench on each link."""


class AllPoints(NamedTuple):
    """For bodies without joints, whose matrix has small blocks, and for joints without points."""

    problem: NewtonProblem

    def start(self) -> tuple[Iterate, Array]:
        x, zero = self.problem.guess(), self.problem.zero
        return x, zero + jnp.inf if self.problem.joints else self._residual(x, zero)

    def improve(self, x: Iterate, rule: StepRule) -> tuple[Iterate, Array]:
        problem = self.problem
        modes = problem.modes(x, rule.viscous)
        change, quality = problem.step(modes, problem.residual(x, modes))
        length, left = rule.applied(quality)
        at_points = jax.tree.map(lambda old, own: old + length * own, x.at_points, change.at_points)
        new = Iterate(x.trees.plus(change.trees, length), at_points)
        error = left * _fastest(problem.trees.twists(change.trees.velocity))
        return new, self._residual(new, error)

    def result(self, x: Iterate) -> tuple[Iterate, Array]:
        return x, self.problem.wrenches(x.at_points)

    def _residual(self, x: Iterate, error: Array) -> Array:
        speed = _fastest(self.problem.equations.twists(x.trees))
        return jnp.maximum(self.problem.violation(x), error) / (1 + speed)


class PointState(NamedTuple):
    impulse: Array
    speed: Array


class ActiveIterate(NamedTuple):
    trees: TreeIterate
    row_modes: RowModes
    twists: Array
    points: PointState
    """For each entry of the list."""


class OnlyActivePoints:
    """For joints with points. The mass matrix and the Jacobians are formed once.

    The balance of momentum is still taken link by link. A product with the mass matrix would lose
    to rounding the momentum of a light link that spins between heavy ones.
    """

    def __init__(self, problem: NewtonProblem) -> None:
        equations, trees, laws = problem.equations, problem.trees, problem.laws
        self.problem, self.equations = problem, equations
        self.mass = equations.in_all_worlds(mass_matrix(trees))
        active = [law.takes_part for law in laws]
        self.points = list_active(trees, problem.rows, active, laws, laws[0].speed.shape[-2])

    def start(self) -> tuple[ActiveIterate, Array]:
        guess = self.equations.guess(expected=True)
        twists = self.equations.twists(guess)

        def first(_: None, point: ActivePoint, __: None) -> tuple[None, PointState]:
            law = point.values
            speed = law.speed + point.rows.speeds(twists, law.speed.shape[-2])
            return None, PointState(law.guess, speed)

        modes, _ = self.equations.modes(guess)
        x = ActiveIterate(guess, modes, twists, self.points.scan(first, None)[1])
        return x, self.problem.zero + jnp.inf

    def improve(self, x: ActiveIterate, rule: StepRule) -> tuple[ActiveIterate, Array]:
        equations, trees = self.equations, self.problem.trees

        def linearise(sums: Any, point: ActivePoint, own: PointState) -> tuple[Any, Any]:
            (force, columns), law = sums, point.values
            mode = law.mode(*own, rule.viscous)
            impulse, gain = law.impulse(mode, own.speed), law.gain(mode)
            force += point.force(law.unapplied(impulse))
            return (force, point.add_gain(columns, gain)), (own, impulse, gain)

        start = -trees.generalised(trees.momenta(x.twists)), list(jnp.unstack(self.mass))
        (force, columns), linear = self.points.scan(linearise, start, x.points)
        matrix, modes = jnp.stack(columns, 1), x.row_modes
        solve, quality = equations.matrix_solver(modes, matrix, self.problem.pattern)
        change = equations.step(modes, equations.residual(x.trees, modes, force), solve)
        length, left = rule.applied(quality)

        def advance(worst: Array, point: ActivePoint, linear: Any) -> tuple[Array, PointState]:
            (old, impulse, gain), speed = linear, point.speed(change.velocity)
            impulse = (impulse - old.impulse) - product(gain, speed[:, :, None], summed=-2)
            new = PointState(old.impulse + length * impulse, old.speed + length * speed)
            violation = jnp.where(point.number < 0, 0.0, point.values.violation(*new)[0, 0])
            return jnp.maximum(worst, violation), new

        new, added = x.trees.plus(change, length), trees.twists(change.velocity)
        (modes, violation), twists = equations.modes(new), x.twists + length * added
        worst, points = self.points.scan(
            advance, jnp.maximum(violation, left * _fastest(added)), linear
        )
        return ActiveIterate(new, modes, twists, points), worst / (1 + _fastest(twists))

    def result(self, x: ActiveIterate) -> tuple[Iterate, Array]:
        at_points, wrenches = self.points.expanded(x.points.impulse, len(x.twists))
        return Iterate(x.trees, at_points), wrenches


def _fastest(twists: Array) -> Array:
    return jnp.abs(twists[:, :3]).max((0, 1))
