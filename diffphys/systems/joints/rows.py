"""The constraint row from which locks, limits, friction, dampers and motors are all made.

In a pass, a row's impulse is `force + gain (target - rate)`, clamped between `low` and `high`. The
bounds are handled by an active set method. `inverse_mass` is the inverse effective mass of each
axis.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import first_largest, total
from diffphys.math import safe_math
from diffphys.math.indexing import padded
from diffphys.math.vectors import stack
from diffphys.rigid.solver.constraints import AxisLaw

RIGID_GAIN, STICKING_GAIN = 1e11, 1e8
"""The gain of a lock or a limit, and the lower gain of friction or a velocity motor, which must
yield to them."""
UNBOUNDED = 1e12
MAX_CORRECTION_SPEED = 2.0
"""The highest speed, in m/s or rad/s, at which a rigid row corrects a position error."""
DOMINANCE_RATIO = 100.0
"""A row dominates its axis if its gain is this many times the axis's effective mass."""


class JointRow(NamedTuple):
    gain: Any
    target: Any = 0.0
    force: Any = 0.0
    low: Any = -UNBOUNDED
    high: Any = UNBOUNDED


class ActiveSet(NamedTuple):
    """Which rows of each axis are at a bound, and which one, if any, dominates the axis."""

    at_low: Array
    at_high: Array
    dominant: Array


def xpbd_row(
    error: Array, compliance: Array, inverse_mass: Array, h: float, time_fraction: Array
) -> JointRow:
    """A compliant row, after XPBD (Macklin, Müller and Chentanez 2016).

    It gives the impulse, over half a substep, of the force -(error + θ h rate) / compliance. Here θ
    = h² w / (compliance + h² w), and w is the row's inverse effective mass. A soft row is thus an
    undamped Verlet spring, and a stiff one blends into the constraint error + h rate = 0.
    """
    scaled = compliance * (1 / h**2)
    gain = time_fraction / (2 * scaled * (scaled / inverse_mass + 1) + 1 / RIGID_GAIN)
    return JointRow(
        gain, error * (-1 / h), time_fraction * error * (-0.5 / h) / (scaled + inverse_mass)
    )


def correctable_error(
    error: Array,
    compliance: Array | float,
    h: float,
    before_drift: bool,
    speed: Array | float = MAX_CORRECTION_SPEED,
) -> Array:
    """The part of its error that a row acts on. A rigid row corrects it only before the drift."""
    rigid = safe_math.clamp(error, -speed * h, speed * h) if before_drift else jnp.zeros_like(error)
    return jnp.where(compliance > 0, error, rigid)


def stack_rows(rows: Sequence[JointRow], like: Array) -> JointRow:
    """Stack the rows into one whose fields are `(rows, axes, worlds)`.

    The bounds are those of the rows up to the last that has any, or of the first row alone.
    """
    filled = stack(*(JointRow(*(jnp.zeros_like(like) + field for field in row)) for row in rows))
    count = 1 + max((n for n, row in enumerate(rows) if row.high is not UNBOUNDED), default=0)
    return filled._replace(low=filled.low[:count], high=filled.high[:count])


def active_set(
    rows: JointRow, rate: Array, impulse: Array, inverse_mass: Array, bounded: bool
) -> ActiveSet:
    """Predict which rows end at a bound, from each axis's last rate and impulse."""
    at_low = at_high = jnp.zeros(rows.gain.shape, bool)
    if bounded:
        found = _rows_at_bounds(rows, rate, impulse, inverse_mass)
        at_low, at_high = (padded(own, len(rows.gain)) for own in found)
    gain = jnp.where(at_low | at_high, 0.0, rows.gain)
    first = np.arange(len(gain))[:, None, None] == first_largest(gain)
    return ActiveSet(at_low, at_high, first & (gain * inverse_mass > DOMINANCE_RATIO))


def row_mode(
    rows: JointRow, impulses: Array, rate: Array, inverse_mass: Array, bounded: bool
) -> tuple[ActiveSet, Array]:
    """The active set at an iterate, and for each world by how much that violates the law."""
    impulse = total(impulses, 0)
    active = active_set(rows, rate, impulse, inverse_mass, bounded)
    reference, gains, impulses, _ = linear_law(rows, active, rate)
    gain = total(gains, 0)
    surplus = total(impulses, 0) - impulse + gain * (reference - rate)
    return active, (jnp.abs(surplus) / (gain + 1 / inverse_mass + jnp.abs(impulse))).max(0)


def linear_law(rows: JointRow, active: ActiveSet, rate: Array) -> AxisLaw:
    at_low, at_high, dominant = active
    gain = jnp.where(at_low | at_high, 0.0, rows.gain)
    low, high = (padded(own, len(gain)) for own in (rows.low, rows.high))
    force = jnp.where(at_high, high, jnp.where(at_low, low, rows.force))
    is_stiff = dominant.any(0)
    reference = jnp.where(is_stiff, total(jnp.where(dominant, rows.target, 0.0), 0), rate)
    impulses = force + gain * jnp.where(dominant, 0.0, rows.target - reference)
    return AxisLaw(reference, gain, impulses, is_stiff)


def _rows_at_bounds(
    rows: JointRow, rate: Array, impulse: Array, inverse_mass: Array
) -> tuple[Array, Array]:
    """Which rows are at their lower bound, and which at their upper, if each axis moves alone.

    Take the rate at which a row just reaches a bound. Compare the impulse that all rows would
    supply at that rate with the impulse needed to reach it. The sign of the surplus tells on which
    side of that rate the solution lies.
    """
    bounds, count = jnp.stack([rows.low, rows.high]), len(rows.low)
    gain, target, force = (own[:count] for own in rows[:3])
    beyond = (force - bounds) / jnp.maximum(gain, 1 / UNBOUNDED)
    lead = (rows.target - target[:, None]) - beyond[:, :, None]
    limited, unlimited = jnp.split(rows.force + rows.gain * lead, [count], axis=2)
    own = np.eye(count, dtype=bool)[:, :, None, None]
    limited = jnp.where(own, bounds[:, :, None], jnp.clip(limited, rows.low, rows.high))
    supplied = total(jnp.concatenate([limited, unlimited], 2), 2)
    surplus = supplied - impulse - (target - rate + beyond) / inverse_mass
    return (surplus[0] >= 0) | (rows.low >= rows.high), surplus[1] <= 0
