"""The two ways to pose a contact problem: for sweeps, and for Newton's method."""

from functools import reduce
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import broadcast, spread_to, total
from diffphys.math import safe_math
from diffphys.math.indexing import into_lanes, out_of_lanes
from diffphys.rigid.bodies import Bodies, SpatialVector, gather_sides
from diffphys.rigid.solver.constraints import Constraints, PointConstraints, PointLaw
from diffphys.systems.contact import solver
from diffphys.systems.contact.contact_cache import ContactRows, ContactSlots
from diffphys.systems.contact.coulomb import CoulombLaw
from diffphys.systems.contact.rows import ContactPoseData, has_angular_rows
from diffphys.systems.contact.solver import ContactProblem, ContactSolution, NormalLaw

PENALTY, IMPACT_PENALTY = 10.0, 60.0
"""The penalty of a contact in units of the mass that it must hold: in a pass, and in an impact."""
MAX_PENALTY = 5e4
"""The largest penalty in units of the lighter body's mass, which float32 can still resolve."""
TYPICAL_ACCELERATION = 10.0
"""It converts the load of a contact to the mass that the contact holds, in m/s^2."""


class ContactMethod(Protocol):
    def pose(
        self,
        data: ContactPoseData,
        problem: ContactProblem,
        last: ContactRows,
        applied: ContactRows | None = None,
    ) -> Constraints:
        """`last` is the warm start, and `applied` is already in the velocities of the problem."""

    def impulses(self, data: ContactPoseData, found: Array) -> ContactRows:
        """Convert the solver's result."""


class Sweeps(NamedTuple):
    """Projected Gauss-Seidel."""

    most: int
    softness: float = 0.0
    law: NormalLaw = solver.rigid_normal_impulse

    def pose(
        self,
        data: ContactPoseData,
        problem: ContactProblem,
        last: ContactRows,
        applied: ContactRows | None = None,
    ) -> Constraints:
        unapplied = last if applied is None else last - applied
        start = ContactSolution(last, solver.velocity_change(*data[:2], unapplied))
        return SweptContacts(self, data, problem, start)

    def impulses(self, data: ContactPoseData, found: Array) -> ContactRows:
        return ContactRows(found)


class SweptContacts(NamedTuple):
    """The contacts as a `Block`."""

    sweeps: Sweeps
    data: ContactPoseData
    problem: ContactProblem
    guess: ContactSolution

    @property
    def iterations(self) -> int:
        return self.sweeps.most

    def start(self) -> ContactSolution:
        return self.guess

    def improve(self, found: ContactSolution, others: SpatialVector | None) -> ContactSolution:
        (slots, contacts, _), problem = self.data, self.problem
        count, softness, law = self.sweeps
        if others is not None:
            problem = problem._replace(speed=problem.speed + contacts.speeds(slots, others))
        count = count if others is None else 1
        return solver.solve(slots, contacts, problem, found, count, softness, law)

    def change(self, found: ContactSolution) -> SpatialVector:
        return self.data.contacts.weights.velocity(found.change)

    def result(self, found: ContactSolution) -> Array:
        return found.impulse.array


class Newton(NamedTuple):
    """Newton's method, which needs a penalty that is large beside the mass that a contact holds."""

    bodies: Bodies
    held: Array
    """For each body, the least mass that its contacts are taken to hold."""
    factor: float
    h: float | None
    """With the length of a substep, a contact's last load also counts as mass that it holds."""
    jointed: bool = False

    def pose(
        self,
        data: ContactPoseData,
        problem: ContactProblem,
        last: ContactRows,
        applied: ContactRows | None = None,
    ) -> Constraints:
        # What the position pass has applied tells best which points touch and which slide.
        guess = applied * 2.0 if applied and self.h and self.jointed else last
        penalty, mass = self.weights(data)
        minimum = 0.0 if problem.values is None else problem.values
        law = CoulombLaw(
            speed=problem.speed.array,
            guess=guess.array,
            applied=None if applied is None else applied.array,
            centre=last,
            penalty=penalty,
            mass=mass,
            active=problem.active,
            minimum=minimum,
            material=data.slots.material,
        )
        return point_constraints(data, law)

    def impulses(self, data: ContactPoseData, found: Array) -> ContactRows:
        return from_points(data.slots, found)

    def weights(self, data: ContactPoseData) -> tuple[ContactRows, ContactRows]:
        """The penalty of each row, and the lighter side's mass or inertia along it."""
        scales, light = lighter_side(data.slots, self.bodies)
        held = safe_math.at_least(_larger_side(data.slots, self.held), light)
        if self.h:
            load = total(data.memory.total_impulse.normal, 1)[:, None]
            held += safe_math.at_least(load, 0.0) / (TYPICAL_ACCELERATION * self.h)
        return scales * jnp.minimum(self.factor * held, MAX_PENALTY * light), scales * light


def point_constraints(data: ContactPoseData, law: PointLaw[Any]) -> PointConstraints:
    """The contacts for Newton's method, which takes a broad phase's slots as one list."""
    slots, contacts, _ = data
    values = contacts.axes, contacts.points.arms, law
    if not slots.from_broad_phase:
        return PointConstraints(slots.sides, *values)
    lanes, worlds = slots.sides[0].shape[1:]

    def unfolded(leaf: Any) -> Any:
        if not np.ndim(leaf):
            return leaf
        shape = len(slots.sides[0]), *leaf.shape[1:-1], lanes * worlds
        return out_of_lanes(spread_to(leaf, shape), lanes)

    sides = tuple(unfolded(side.reshape(len(side), 1, -1)) for side in slots.sides)
    return PointConstraints(sides, *jax.tree.map(unfolded, values))


def from_points(slots: ContactSlots, found: Array) -> ContactRows:
    """The solution of `point_constraints`, in the layout of the slots."""
    return ContactRows(
        into_lanes(found, slots.sides[0].shape[1]) if slots.from_broad_phase else found
    )


def lighter_side(slots: ContactSlots, bodies: Bodies) -> tuple[ContactRows, Array]:
    """For each row, the lighter side's mass or inertia along it over its mass; and that mass."""
    inverse = _larger_side(slots, bodies.inverse_mass)
    scales = [jnp.ones_like(inverse)] * 3
    if has_angular_rows(slots):
        turning = total(bodies.inverse_inertia.array * np.eye(3)[..., None], (1, 2)) / 3
        turning = _larger_side(slots, turning)
        scales += [safe_math.divide(inverse, turning, turning > 0, 1.0)] * 3
    mass = 1 / jnp.where(inverse > 0, inverse, 1.0)
    return ContactRows(jnp.stack(broadcast(*scales), axis=2)), mass


def _larger_side(slots: ContactSlots, of_bodies: Array) -> Array:
    return reduce(jnp.maximum, gather_sides(slots.sides, of_bodies))
