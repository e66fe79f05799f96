"""The rows of each axis: its lock or limits, friction, motor, spring, damper and armature.

`inverse_mass` is the inverse effective mass of each axis, and `span` is the time for which a row
acts, in s.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.rigid.damper import damper_share
from diffphys.systems.joints.rows import STICKING_GAIN, JointRow, correctable_error, xpbd_row

FAR = 1e9
"""The position given to a limit that does not exist."""
IMPEDANCE = 0.95
"""The share of a load that a limit with a time constant bears without yielding."""
LINEAR_RATE = 0.01
"""Below about this rate, in m/s or rad/s, a damper is linear whatever its exponent."""


class JointLimits(NamedTuple):
    lower: Array
    upper: Array
    lock_compliance: Array
    limit_compliance: Array
    restitution: Array
    break_load: Array
    """The force or torque that breaks the joint."""
    time_constant: Array | None = None
    """Above 0, a limit stops its axis over about this time, in s."""


class JointMotors(NamedTuple):
    target: Array
    target_rate: Array
    stiffness: Array
    damping: Array
    max_effort: Array
    min_effort: Array | None
    """If it is None, it is minus `max_effort`."""
    exact: np.ndarray
    """Marks the velocity motors without gains, which hold their target rate exactly."""


class JointSprings(NamedTuple):
    stiffness: Array
    rest: Array


class AxisProperties(NamedTuple):
    """The properties of the axes, each `(axes, worlds)`. One that no joint has is None."""

    limits: JointLimits | None
    friction: Array | None
    motors: JointMotors | None
    damping: Array | None
    armature: Array | None
    springs: JointSprings | None
    damping_exponent: Array | None = None

    @property
    def has_passive(self) -> bool:
        return any(value is not None for value in (self.damping, self.armature, self.springs))


class Limit(NamedTuple):
    """The lock of each axis if it is locked, and otherwise the nearer of its two limits."""

    error: Array
    """The position minus that of the lock or limit."""
    side: Array
    """1 for an upper limit, -1 for a lower one, and 0 for a lock."""
    present: Array
    compliance: Array
    gradual: Array | bool = False
    """Whether it is a limit with a time constant."""

    @property
    def gap(self) -> Array:
        return -self.side * self.error

    @property
    def hard(self) -> Array:
        """Whether it is a limit that is not soft, at which an impact can occur."""
        soft = (self.compliance > 0) | self.gradual
        return self.present & (self.side != 0) & ~soft

    @property
    def reached(self) -> Array:
        return self.present & (self.gap <= 0)


def nearest_limit(limits: JointLimits, position: Array, intact: Array) -> Limit:
    lower, upper = limits.lower, limits.upper
    locked, above = lower == upper, position - lower > upper - position
    bound = jnp.where(locked, (lower + upper) / 2, jnp.where(above, upper, lower))
    present = (lower <= upper) & (jnp.abs(bound) < FAR) & intact
    return Limit(
        error=jnp.where(present, position - bound, 0.0),
        side=jnp.where(locked, 0, jnp.where(above, 1, -1)).astype(position.dtype),
        present=present,
        compliance=jnp.where(locked, limits.lock_compliance, limits.limit_compliance),
        gradual=limits.time_constant is not None and ~locked & (limits.time_constant > 0),
    )


def limit_row(
    limits: JointLimits,
    limit: Limit,
    active: Array,
    inverse_mass: Array,
    h: float,
    time_fraction: Array | float,
    before_drift: bool,
) -> JointRow:
    """The row of each lock or limit.

    A lock is bilateral, and a limit is unilateral. A hard limit acts only where it is `active`. No
    row's impulse exceeds the one that breaks the joint in a substep.
    """
    error = correctable_error(limit.error, limit.compliance, h, before_drift)
    enabled = jnp.where(limit.hard, active, limit.present & ~jnp.asarray(limit.gradual))
    max_impulse = limits.break_load * h
    low = jnp.where(limit.side < 0, 0.0, -max_impulse)
    high = jnp.where(limit.side > 0, 0.0, max_impulse)
    row = xpbd_row(error, limit.compliance, inverse_mass, h, time_fraction * enabled)
    return row._replace(low=low, high=high)


def with_gradual_limits(
    row: JointRow,
    limit: Limit,
    time_constant: Array,
    rate: Array,
    mass: Array,
    h: float,
    span: Array,
) -> JointRow:
    """Fill in the rows of the limits that have a time constant. `rate` is that before the pass.

    Beyond such a limit, an axis moves as a critically damped oscillator would, nearly whatever its
    load. These are MuJoCo's soft constraints (Todorov 2014).
    """
    gradual = limit.present & limit.gradual & (span > 0)
    phase = span / jnp.where(gradual, time_constant, 1.0)
    target = (rate - phase**2 * limit.error / jnp.where(gradual, span, 1.0)) / (1 + phase) ** 2
    impedance = IMPEDANCE * damper_share(-limit.gap, rate, h)
    gain = mass * impedance / (1 - impedance)
    return row._replace(
        gain=jnp.where(gradual, gain, row.gain), target=jnp.where(gradual, target, row.target)
    )


def shift_bounds(row: JointRow, limit: Limit, impulse: Array | float) -> JointRow:
    """Move the bound of each hard limit from zero to `impulse`."""
    return row._replace(
        low=jnp.where(limit.hard & (limit.side < 0), impulse, row.low),
        high=jnp.where(limit.hard & (limit.side > 0), impulse, row.high),
    )


def friction_row(friction: Array, span: Array) -> JointRow:
    """The row of dry friction, which holds the rate at zero with a bounded impulse."""
    return JointRow(STICKING_GAIN, low=-friction * span, high=friction * span)


def damping_at(damping: Array, exponent: Array | None, rate: Array) -> Array:
    """The effort over the rate, of a damper whose effort grows with a power of the rate."""
    if exponent is None:
        return damping
    return damping * jnp.exp((exponent - 1) / 2 * jnp.log(rate**2 + LINEAR_RATE**2))


def implicit_damping(stiffness: Array, inverse_mass: Array, h: float) -> Array:
    """The added damping that makes a stiff spring implicit, by the blend of `xpbd_row`."""
    stiff = h**2 * inverse_mass * stiffness
    return h * stiffness * stiff / (1 + stiff)


def motor_row(
    motors: JointMotors, error: Array, inverse_mass: Array, h: float, span: Array
) -> JointRow:
    """The row of a PD motor or a velocity motor. `error` is the target minus the position."""
    damping = motors.damping + implicit_damping(motors.stiffness, inverse_mass, h)
    force = motors.stiffness * error + motors.damping * motors.target_rate
    max_impulse = motors.max_effort * span
    return JointRow(
        gain=jnp.where(motors.exact, STICKING_GAIN, damping * span),
        target=jnp.where(motors.exact, motors.target_rate, 0.0),
        force=force * span,
        low=-max_impulse if motors.min_effort is None else motors.min_effort * span,
        high=max_impulse,
    )


def passive_row(
    before: Array, damper: Array, implicit: Array | float, armature: Array | float, impulse: Array
) -> JointRow:
    """The row of an armature, a damper and a known `impulse`, such as that of a spring.

    The armature resists any change from the rate `before`. The damper resists a blend of the rate
    after the pass, with the weight `implicit`, and the rate before it.
    """
    return JointRow(damper * implicit + armature, before, impulse - damper * before)


def implicit_fraction(damper: Array, inverse_mass: Array) -> Array:
    """The weight that a damper gives to the final rate in the velocity pass.

    It tends to 1 for a stiff damper. A soft damper uses the rate of the drift again, which keeps
    the step second order.
    """
    stiff = (2 * damper * inverse_mass) ** 2
    return stiff / (1 + stiff)
