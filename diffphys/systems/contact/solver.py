"""Projected Gauss-Seidel (PGS) over contact points, also called sequential impulses (Catto 2005).

A sweep visits the colours in order, and updates all points of one colour in parallel, as in a
Jacobi iteration. Friction is projected onto the round Coulomb friction cone, and not a pyramid. The
Delassus matrix J M^-1 J^T is never formed: impulses are applied to the bodies' velocities.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import product
from diffphys.math import safe_math
from diffphys.math.fixed_point import MAX_UNCHECKED_ITERATIONS, fixed_point
from diffphys.math.indexing import Index, concatenate, gather, gather_or_zero, scatter_add_or_drop
from diffphys.math.vectors import Tree
from diffphys.rigid.solver.gauss_seidel import exceeds_tolerance
from diffphys.systems.contact.contact_cache import ContactRows, ContactSlots
from diffphys.systems.contact.materials import ContactMaterial
from diffphys.systems.contact.rows import ContactConstraints, has_angular_rows, mass_splitting_count

SLIP_FLOOR, ANGULAR_SLIP_FLOOR = 0.01, 1e-5
"""Below these sizes, the direction of slip is regularised, and shrinks to zero with the slip. The
first applies to the impulse that would stop a sliding point, as a fraction of the normal impulse.
The second applies in the same way to the angular impulse that would stop a rotation, and is in m.
Without them, rounding would decide the gradient with respect to a friction coefficient of zero."""
MAX_UNROLLED_COLOURS = 3
"""The loop over up to this many colours is unrolled, so that no sweep copies their rows."""

NormalLaw = Callable[[Array, Array, Any], Array]
"""Maps the impulse that would stop a row, its effective mass and `ContactProblem.values` to the
normal impulse."""


def rigid_normal_impulse(unclamped: Array, _: Array, minimum: Array | None) -> Array:
    """The `NormalLaw` of rigid contact (the Signorini condition), with an optional lower bound."""
    return safe_math.at_least(unclamped, 0.0 if minimum is None else minimum)


class ContactProblem(NamedTuple):
    """Find impulses in the friction cone after which each active point obeys the normal law."""

    speed: Any
    """The initial velocity along each row minus its target, as `ContactRows`. It is None only in a
    pass that has not yet added the bodies' velocities."""
    active: Array
    """Marks the points to solve. The others must start with no impulse, and keep none."""
    values: Any = None
    """The parameters of the `NormalLaw`, with slots first."""


class ContactSolution(NamedTuple):
    impulse: ContactRows
    change: Array
    """The change of the mass-weighted velocities, `(bodies, 6, worlds)`."""


def velocity_change(
    slots: ContactSlots, contacts: ContactConstraints, impulse: ContactRows
) -> Array:
    """The change of the mass-weighted velocities that impulses along the rows cause."""
    return _apply_impulses(
        contacts.rows.jacobian, impulse, _body_indices(slots), len(contacts.weights.linear)
    )


def solve(
    slots: ContactSlots,
    contacts: ContactConstraints,
    problem: ContactProblem,
    start: ContactSolution,
    sweeps: int,
    softness: float = 0.0,
    law: NormalLaw = rigid_normal_impulse,
) -> ContactSolution:
    """Improve `start` by at most `sweeps` sweeps.

    A softness above 0 makes the contacts yield in proportion to their load.
    """
    count = len(start.change)
    rows = contacts.rows
    relaxation = _relaxation(slots, contacts, problem.active)
    mass = rows.effective_mass * (problem.active * relaxation)
    soft_scale = 1 / (1 + relaxation * softness)
    constants = (
        rows._replace(effective_mass=mass),
        problem,
        slots.material,
        soft_scale,
        _body_indices(slots),
    )

    take = gather_or_zero if slots.from_broad_phase else gather

    def relax(change: Array, colour: Any) -> tuple[Array, ContactRows]:
        """Update the impulses of one colour: first along the normal, and then for friction."""
        (rows, problem, material, soft_scale, bodies), old = colour
        single_body = count == 1 and not slots.from_broad_phase
        velocity = change if single_body else take(change, bodies.reshape(-1, *bodies.shape[2:]))
        velocity = velocity.reshape(len(bodies), 1, 1, -1, velocity.shape[-1])
        speed = problem.speed + ContactRows(product(rows.jacobian, velocity, summed=-2))
        trial = old - rows.effective_mass.times(speed)
        normal = law(trial.normal * soft_scale, rows.effective_mass.normal, problem.values)
        trial -= rows.effective_mass.times(rows.coupling) * (normal - old.normal)
        new = project_to_friction_cone(normal, trial, material)
        return change + _apply_impulses(rows.jacobian, new - old, bodies, count), new

    def by_colour(tree: Tree) -> Tree:
        return jax.tree.map(lambda x: x.reshape(slots.colours, -1, *x.shape[1:]), tree)

    unrolled = _unstack(by_colour(constants)) if slots.colours <= MAX_UNROLLED_COLOURS else None

    def sweep(last: tuple[Array, Any]) -> tuple[Array, Any]:
        change, impulses = last
        if unrolled is None:
            colours = by_colour(constants), impulses
            return jax.lax.scan(lambda *both: relax(*both), change, colours)
        improved = []
        for colour in zip(unrolled, impulses, strict=True):
            change, new = relax(change, colour)
            improved.append(new)
        return change, improved

    def not_converged(old: tuple[Array, Any], new: tuple[Array, Any]) -> Array:
        return exceeds_tolerance((new[0] - old[0]) * contacts.weights.linear[:, None])

    first: Any = by_colour(start.impulse)
    first = _unstack(first) if unrolled else first
    # One sweep mostly solves a single point, so convergence is checked from the first.
    few = 1 if problem.active.shape[:2] == (1, 1) else MAX_UNCHECKED_ITERATIONS
    change, last = fixed_point(sweep, (start.change, first), sweeps, not_converged, few)
    impulse = (
        concatenate(last)
        if unrolled
        else ContactRows(last.array.reshape(start.impulse.array.shape))
    )
    return ContactSolution(impulse, change)


def project_to_friction_cone(
    normal: Array, trial: ContactRows, material: ContactMaterial
) -> ContactRows:
    """Combine the normal impulse with the trial friction impulses, clamped to the friction cone.

    Sliding, spinning and rolling are each limited to their coefficient times the normal impulse.
    """
    impulse = along_normal(normal, trial)
    for friction, rows, floor in friction_cones(material, trial):
        part = ContactRows(jnp.where(rows, trial.array, 0.0))
        limit, square = friction * normal, part.dot(part)
        limit_square = safe_math.at_least(limit**2, safe_math.negligible(square))
        sticks = (limit > 0) & (square <= limit_square)
        slip = safe_math.at_least(square, (floor * normal) ** 2)
        impulse += part * jnp.where(sticks, 1.0, limit * safe_math.inverse_sqrt(slip))
    return impulse


def friction_cones(
    material: ContactMaterial, like: ContactRows
) -> list[tuple[Array, np.ndarray, float]]:
    """For each kind of friction in use: its coefficient, a mask of its rows, and its slip floor."""
    rows = np.arange(like.array.shape[-2])[:, None]
    kinds = (
        (material.friction, (1, 2), SLIP_FLOOR),
        (material.spinning_friction, (3,), ANGULAR_SLIP_FLOOR),
        (material.rolling_friction, (4, 5), ANGULAR_SLIP_FLOOR),
    )
    return [(mu, np.isin(rows, own), floor) for mu, own, floor in kinds if mu is not None]


def along_normal(size: Array, like: ContactRows) -> ContactRows:
    """Rows with `size` along the normal and zero elsewhere, and as many rows as `like` has."""
    return ContactRows(np.arange(like.array.shape[-2])[:, None] == 0) * size


def _unstack(tree: Tree) -> list[Tree]:
    count = len(jax.tree.leaves(tree)[0])
    return [jax.tree.map(itemgetter(number), tree) for number in range(count)]


def _relaxation(slots: ContactSlots, contacts: ContactConstraints, active: Array) -> Array:
    """The under-relaxation factor 2 / (n + 1), for n points that push one body in parallel.

    It is 1 for a single point, and is stable even if all points coincide. The angular rows of a
    point count as one more point.
    """
    points = active.sum(1, dtype=contacts.weights.linear.dtype)
    if slots.from_broad_phase:
        points = mass_splitting_count(slots, points, contacts.weights.linear > 0, by_colour=True)
    return 2 / (points[:, None] * (2 if has_angular_rows(slots) else 1) + 1)


def _body_indices(slots: ContactSlots) -> Index:
    """The bodies of each slot, `(slots, sides, ...)`.

    The world's Jacobian is zero, so in a fixed slot any body can stand in for it.
    """
    return jnp.stack(slots.sides, 1) if slots.from_broad_phase else np.stack(slots.sides, 1).clip(0)


def _apply_impulses(jacobian: Array, impulse: ContactRows, bodies: Index, count: int) -> Array:
    """The transposed Jacobian times the impulses, summed for each of `count` bodies."""
    changes = product(jacobian, impulse.array[..., None, :], summed=(1, 2))
    bodies = bodies.reshape(-1, *bodies.shape[2:])
    return scatter_add_or_drop(changes.reshape(-1, 6, changes.shape[-1]), bodies, count)
