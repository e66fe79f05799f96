"""The `Vehicle` part, and the validation of its fields."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from diffphys.rigid.parts import Body
from diffphys.scene.errors import DiffphysError, warn
from diffphys.scene.schema import Choice, Count, Numbers, ruled

MAX_WHEELS = 32
AXLE_TOLERANCE = 1e-3
"""Wheels whose x coordinates differ by less than this are on the same axle, in m."""
TABLE_SHAPES = ((-1,),)
MAX_IDLE_SPEED = 400.0
"""In rad/s. A higher idle speed was probably given in rpm, and causes a warning."""


@dataclass(frozen=True)
class PerWheel(Numbers):
    """A field with one value for all wheels, one per axle from the front, or one per wheel."""

    shapes: Any = ((), (-1,))


@dataclass(frozen=True)
class PacejkaCoefficients(PerWheel):
    """The coefficients B, C and E of Pacejka's Magic Formula."""

    shapes: Any = ((3,), (-1, 3))

    def check(self, name: str, value: Any) -> Any:
        array = super().check(name, value)
        b, c, e = array.T
        if np.any((b <= 0) | (c <= 0) | (c > 2) | (e > 1)):
            raise self._error(name, array, "B above 0, C from above 0 to 2, and E at most 1")
        return array


@dataclass(frozen=True)
class HubPositions(Numbers):
    def check(self, name: str, value: Any) -> Any:
        listed = isinstance(value, list | tuple | np.ndarray) and np.iterable(value)
        if not listed or not 0 < len(value) <= MAX_WHEELS:
            raise DiffphysError(f"{name} must list the (x, y, z) of 1 to {MAX_WHEELS} wheels (m).")
        return super().check(name, value)


class AxleIndices:
    def check(self, name: str, value: Any) -> tuple[int, ...]:
        if not isinstance(value, list | tuple | range):
            raise DiffphysError(f"{name} is {value!r}, but must list axles, such as [0].")
        return tuple(Count(low=0).check(f"one of {name}", axle) for axle in value)


@dataclass(frozen=True, kw_only=True)
class Vehicle(Body):
    """A body on wheels, with x forward and z up.

    `wheels` lists the position of each hub with the suspension fully extended, in the body's frame.
    The defaults are those of a road car, scaled to the vehicle's mass and wheels.
    """

    kind = "vehicle"
    wheels: Any = ruled(HubPositions("m", shapes=((-1, 3),)), ())
    """The place of each hub when it hangs free, in the body's frame, in m."""
    wheel_radius: Any = ruled(PerWheel("m", positive=True), 0.3)
    """In m."""
    wheel_inertia: Any = ruled(PerWheel("kg m^2", positive=True), None)
    """In kg m^2. By default scaled to the mass and the radius."""
    wheel_cast: str = ruled(Choice(("ray", "sphere")), "ray")
    """How a wheel finds the ground: by a "ray", or by a "sphere", which rolls up kerbs."""

    suspension_stiffness: Any = ruled(PerWheel("N/m", positive=True), None)
    """In N/m. By default it sags by a quarter of the wheel's radius."""
    suspension_travel: Any = ruled(PerWheel("m", positive=True), None)
    """In m. By default 0.6 radii, or twice the sag if that is more."""
    bump_damping: Any = ruled(PerWheel("N s/m", low=0), None)
    """In N s/m. By default 0.3 of critical."""
    rebound_damping: Any = ruled(PerWheel("N s/m", low=0), None)
    """In N s/m. By default 0.45 of critical."""
    anti_roll_stiffness: Any = ruled(PerWheel("N/m", low=0), 0.0)
    """The force for each difference between the travels of an axle's sides, in N/m."""

    tire_model: str = ruled(Choice(("pacejka", "linear")), "pacejka")
    """It is "pacejka" or "linear"."""
    tire_friction: Any = ruled(PerWheel(low=0), 1.0)
    """The peak force along the tyre, over the load."""
    lateral_friction: Any = ruled(PerWheel(low=0), None)
    """The same across it. By default `tire_friction`."""
    load_sensitivity: Any = ruled(PerWheel(low=0), 0.0)
    """Friction is divided by 1 + this (load / an even share of the weight - 1)."""
    longitudinal_curve: Any = ruled(PacejkaCoefficients(), None)
    """Pacejka's B, C and E along the tyre. By default (12, 1.6, 0.5)."""
    lateral_curve: Any = ruled(PacejkaCoefficients(), None)
    """The same across it. By default (10, 1.3, 0)."""
    slip_stiffness: Any = ruled(PerWheel("N", positive=True), None)
    """Of the linear model, in N. By default 20 times a wheel's share of the weight."""
    cornering_stiffness: Any = ruled(PerWheel("N/rad", positive=True), None)
    """Of the linear model, in N/rad. By default 13 times that share."""
    relaxation_length: Any = ruled(PerWheel("m", positive=True), None)
    """How far a tyre rolls to build up its force, in m. By default a sixth of a radius."""
    rolling_resistance: Any = ruled(PerWheel(low=0), 0.012)
    """The resisting torque, over the load times the radius."""

    steered_axles: Any = ruled(AxleIndices(), (0,))
    """Their numbers, from 0 at the front."""
    steering_map: Any = ruled(Numbers("rad", ((), (-1,)), low=-1.2, high=1.2), 0.6)
    """The angle at full command in rad, or angles at even steps from -1 to 1."""
    steering_lag: float = ruled(Numbers("s", low=0), 0.0)
    """A time constant, in s."""
    ackermann: float = ruled(Numbers(low=-1, high=2), 1.0)
    """At 1 all wheels circle one point, and at 0 they stay parallel."""

    brake_torque: Any = ruled(PerWheel("N m", low=0), None)
    """On each wheel, in N m. By default enough to lock all."""
    handbrake_torque: Any = ruled(PerWheel("N m", low=0), None)
    """On each wheel, in N m. By default enough to lock the last axle."""

    powertrain: str = ruled(Choice(("automatic", "manual", "electric")), "automatic")
    """It is "automatic", "manual" or "electric"."""
    torque_speeds: Any = ruled(Numbers("rad/s", TABLE_SHAPES, low=0), None)
    """The speeds of the torque curve, from idling to the limiter, in rad/s."""
    engine_torque: Any = ruled(Numbers("N m", ((-1,), (-1, -1))), None)
    """At those speeds, in N m. By default it pulls 0.4 of the weight in first gear."""
    engine_braking: float | None = ruled(Numbers("N m", low=0), None)
    """At the highest speed, in N m. By default 0.2 of the peak, or 0.05 if electric."""
    engine_inertia: float | None = ruled(Numbers("kg m^2", positive=True), None)
    """In kg m^2. By default scaled to the peak torque."""
    throttle_deadzone: float = ruled(Numbers(low=0, high=0.9), 0.0)
    """The throttle below which the engine gives nothing more."""
    throttle_lag: float = ruled(Numbers("s", low=0), 0.0)
    """A time constant, in s."""
    clutch_torque: float | None = ruled(Numbers("N m", low=0), None)
    """In N m. By default 1.5 times the peak torque."""
    gear_ratios: Any = ruled(Numbers("", TABLE_SHAPES, positive=True), None)
    """By default five, from 3.5 to 0.8."""
    reverse_ratio: float | None = ruled(Numbers(positive=True), None)
    """By default that of the first gear."""
    shift_time: float | None = ruled(Numbers("s", positive=True), None)
    """How long a change of gear takes, in s. By default 0.3."""
    shift_speeds: Any = ruled(Numbers("rad/s", ((2,),), positive=True), None)
    """Where it shifts down and up, in rad/s. By default 0.35 and 0.92 of the highest speed."""
    final_drive: float | None = ruled(Numbers(positive=True), None)
    """By default 3.9, or 9 if electric."""

    drive: str = ruled(Choice(("front", "rear", "all", "none")), "rear")
    """The driven axles: "front", "rear", "all" or "none"."""
    torque_split: float | None = ruled(Numbers(low=0, high=1), None)
    """The front's share, if all are driven. By default even."""
    differential_preload: Any = ruled(PerWheel("N m", low=0), None)
    """How far an axle's sides can differ in torque, in N m. By default it is open."""
    differential_lock: Any = ruled(PerWheel(low=0, high=1), None)
    """The fraction of the axle's torque by which they can differ beyond that."""
    center_preload: float | None = ruled(Numbers("N m", low=0), None)
    """The preload between the front and the rest, in N m. By default it is open."""

    @property
    def axles(self) -> np.ndarray:
        """The index of each wheel's axle, counted from the front."""
        order = np.argsort(-self.wheels[:, 0])
        steps = -np.diff(self.wheels[order, 0], prepend=self.wheels[order[0], 0])
        return np.cumsum(steps > AXLE_TOLERANCE)[np.argsort(order)]

    def _check_together(self) -> None:
        if self.mass is None or self.motion != "dynamic":
            raise DiffphysError("it must be dynamic, and have a mass (kg).")
        super()._check_together()
        wheels, axles = len(self.wheels), self.axles.max() + 1
        for name, rule, value in self.numbers():
            listed = isinstance(rule, PerWheel) and value.ndim > len(rule.shapes[0])
            if listed and len(value) not in (wheels, axles):
                raise DiffphysError(
                    f"{name} has {len(value)} values, but must have one, or one for each of the "
                    f"{axles} axles or {wheels} wheels."
                )
        if max(self.steered_axles, default=0) >= axles:
            raise DiffphysError(f"steered_axles must count its {axles} axles from 0, at the front.")
        if self.steering_map.shape in ((0,), (1,)):
            raise DiffphysError("steering_map must be one angle, or a list of two or more (rad).")
        for name, reason in self.unused().items():
            if getattr(self, name) is not None:
                raise DiffphysError(f"{name} would do nothing, as {reason}. Leave it out.")
        self._check_tables()

    def _why_absent(self, field: str) -> str:
        if reason := self.unused().get(field):
            return f"{self.label} has no use for it, as {reason}"
        return super()._why_absent(field)

    def unused(self) -> dict[str, str]:
        """The fields that have no effect with the chosen models, each with the reason."""
        gearbox = "clutch_torque gear_ratios reverse_ratio shift_time shift_speeds"
        fields = {
            ("tire_model", "pacejka"): "slip_stiffness cornering_stiffness",
            ("tire_model", "linear"): "longitudinal_curve lateral_curve",
            ("powertrain", "manual"): "shift_speeds",
            ("powertrain", "electric"): gearbox,
        }
        fields |= {("drive", d): "torque_split center_preload" for d in ("front", "rear", "none")}
        reasons = {
            name: f'{choice} is "{word}"'
            for (choice, word), names in fields.items()
            for name in names.split()
            if getattr(self, choice) == word
        }
        mapped = np.ndim(self.engine_torque) == 2
        return reasons | ({"engine_braking": "engine_torque is a map"} if mapped else {})

    def _check_tables(self) -> None:
        speeds, torque = self.torque_speeds, self.engine_torque
        if (speeds is None) != (torque is None):
            raise DiffphysError("torque_speeds and engine_torque go together. Give both.")
        for name, table, trend, sign in (
            ("torque_speeds", speeds, "rise", 1),
            ("shift_speeds", self.shift_speeds, "rise", 1),
            ("gear_ratios", self.gear_ratios, "fall", -1),
        ):
            if table is not None and not (len(table) and (sign * np.diff(table) > 0).all()):
                raise DiffphysError(
                    f"{name} is {table.tolist()}, but must {trend} from first to last."
                )
        if speeds is None:
            return
        if min(torque.shape) < 2 or torque.shape[-1] != len(speeds) or torque.max() <= 0:
            raise DiffphysError(
                f"engine_torque must have a number for each of the {len(speeds)} in torque_speeds, "
                "which are two or more, or such rows from closed to full throttle. One is above 0."
            )
        if self.powertrain != "electric" and speeds[0] == 0:
            raise DiffphysError("torque_speeds starts at 0, but must start at the speed of idling.")
        if speeds[0] > MAX_IDLE_SPEED:
            warn(f"it idles at {speeds[0]:g} rad/s. Multiply torque_speeds in rpm by pi / 30.")
