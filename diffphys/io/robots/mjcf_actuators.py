"""Translating the actuators of a compiled MJCF model.

An affine actuator's force is `gain * input + bias[0] + bias[1] * length + bias[2] * rate`. The last
two terms become the motor of its joint or tendon, which the solver takes implicitly, and the first
two become that motor's target.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from diffphys.io.robots.mjcf_compile import codes, is_disabled, name_of
from diffphys.presets.robot.description import RobotModel

TRN, DYN, GAIN, BIAS = map(codes, (mujoco.mjtTrn, mujoco.mjtDyn, mujoco.mjtGain, mujoco.mjtBias))
UNLIMITED = np.array([-np.inf, np.inf])
Values = dict[tuple[str, str, str], Any]


class Driven(NamedTuple):
    """A joint, a tendon or a site."""

    kind: str
    name: str
    fields: dict[str, Any]
    """The keywords of its part, to which a motor's are added."""
    effort_range: np.ndarray
    """That of all its actuators together."""


class MjcfActuator(NamedTuple):
    row: int
    name: str
    gear: float
    """It is 1 at a site, whose gear is a wrench."""
    gain: float
    bias: np.ndarray
    input_range: np.ndarray
    force_range: np.ndarray
    time_constant: float | None

    @property
    def is_servo(self) -> bool:
        return bool(self.bias[1:].any())

    @property
    def effort_range(self) -> np.ndarray:
        return np.sort(self.gear * self.force_range)


def read_actuators(
    model: Any, driven: dict[tuple[str, int], Driven], robot: RobotModel
) -> list[Values]:
    """Add the actuators to a robot. Returns the values that each keyframe sets for them."""
    keyframes: list[Values] = [{} for _ in range(model.nkey)]
    groups: dict[tuple[str, int], list[MjcfActuator]] = {}
    for target, actuator in _supported(model, driven, robot):
        groups.setdefault(target, []).append(actuator)
    found = {}
    for target, actuators in groups.items():
        kind, name, fields, _ = driven[target]
        _add_motor(driven[target], actuators, robot)
        for own in actuators:
            keywords = _keywords(model, own, driven[target])
            found[own.row] = kind, keywords
            inputs = np.r_[0.0, model.key_ctrl[:, model.actuator_ctrladr[own.row]]]
            outputs = keywords["gain"] * inputs.clip(*own.input_range) + keywords.get("offset", 0.0)
            if own.is_servo and len(actuators) == 1 and own.time_constant is None:
                place, settings = (kind, name, keywords["drives"]), outputs
                fields[keywords["drives"]] = outputs[0]
            elif outputs.any():
                place, settings, keywords["input"] = ("actuator", own.name, "input"), inputs, 0.0
            else:
                continue
            for number, values in enumerate(keyframes):
                values[place] = settings[1 + number]
                if own.time_constant is not None:
                    values["actuator", own.name, "activation"] = model.key_act[
                        number, model.actuator_actadr[own.row]
                    ]
    robot.actuators += [found[row] for row in sorted(found)]
    return keyframes


def _supported(
    model: Any, driven: dict[tuple[str, int], Driven], robot: RobotModel
) -> Iterator[tuple[tuple[str, int], MjcfActuator]]:
    kinds = {
        TRN.JOINT: "joint",
        TRN.JOINTINPARENT: "joint",
        TRN.TENDON: "tendon",
        TRN.SITE: "site",
    }
    names = set[str]()
    for row in range(len(model.actuator_trntype)):
        target = kinds.get(model.actuator_trntype[row], ""), int(model.actuator_trnid[row, 0])
        name = name_of(
            model,
            "actuator",
            row,
            f"{driven[target].name}_motor" if target in driven else f"actuator{row}",
        )
        while name in names:
            name += "_motor"
        names.add(name)
        affine, filtered = (
            model.actuator_biastype[row] == BIAS.AFFINE,
            model.actuator_dyntype[row] in (DYN.FILTER, DYN.FILTEREXACT),
        )
        control = model.actuator_ctrladr[row]
        limited = model.actuator_ctrllimited[control] and not is_disabled(model, "clampctrl")
        inputs = model.actuator_ctrlrange[control] if limited else UNLIMITED
        off = (
            is_disabled(model, "actuation")
            or model.opt.disableactuator >> model.actuator_group[row] & 1
        )
        actuator = MjcfActuator(
            row,
            name,
            1.0 if target[0] == "site" else model.actuator_gear[row, 0],
            model.actuator_gainprm[row, 0] * (not off),
            model.actuator_biasprm[row, :3] * (affine and not off),
            inputs.clip(*model.actuator_actrange[row])
            if model.actuator_actlimited[row]
            else inputs,
            model.actuator_forcerange[row] if model.actuator_forcelimited[row] else UNLIMITED,
            max(model.actuator_dynprm[row, 0], 1e-9) if filtered else None,
        )
        if fault := _fault(model, actuator, target[0] if target in driven else None):
            robot.drop(f'The {fault} of actuator "{name}"', "that actuator is left out")
            continue
        if model.actuator_delay[row]:
            robot.drop(f'The delay of actuator "{name}"', "it acts at once")
        yield target, actuator


def _fault(model: Any, own: MjcfActuator, kind: str | None) -> str | None:
    """What keeps an actuator from being translated."""
    row = own.row
    gain, bias = model.actuator_gaintype[row], model.actuator_biastype[row]
    if kind is None or not own.gear or (kind == "site" and own.is_servo):
        return "transmission"
    if model.actuator_plugin[row] >= 0:
        return "plugin"
    if model.actuator_dyntype[row] != DYN.NONE and own.time_constant is None:
        return "kind of dynamics"
    if gain != GAIN.FIXED and (gain != GAIN.AFFINE or model.actuator_gainprm[row, 1:3].any()):
        return "variable gain"
    if bias not in (BIAS.NONE, BIAS.AFFINE) or (own.bias[1:] > 0).any():
        return "kind of bias"
    return None


def _add_motor(driven: Driven, actuators: list[MjcfActuator], robot: RobotModel) -> None:
    servos = [own for own in actuators if own.is_servo]
    limited = any(np.isfinite(own.force_range).any() for own in servos) and len(servos) > 1
    if limited or (len(actuators) > max(len(servos), 1) and np.isfinite(driven.effort_range).any()):
        robot.drop(
            f'Limiting several actuators on "{driven.name}" both alone and together',
            "their sum can differ while one is at its limit",
        )
    if not servos:
        return
    stiffness, damping = np.abs(np.sum([own.gear**2 * own.bias[1:] for own in servos], 0))
    driven.fields.update(
        {"motor_damping": damping} | ({"motor_stiffness": stiffness} if stiffness else {})
    )
    least, most = np.sum([own.effort_range for own in servos], 0).clip(*driven.effort_range)
    if np.isfinite(most):
        driven.fields.update(
            {"max_effort": max(most, 0.0)} | ({"min_effort": least} if least != -most else {})
        )


def _keywords(model: Any, own: MjcfActuator, driven: Driven) -> dict[str, Any]:
    keywords: dict[str, Any] = {"name": own.name, "joint": driven.name}
    scale, inputs, efforts = own.gear, own.input_range, UNLIMITED
    if own.is_servo:
        drives, gain = (
            ("target", "motor_stiffness") if own.bias[1] else ("target_rate", "motor_damping")
        )
        keywords["drives"], scale = drives, own.gear / driven.fields[gain]
    elif own.gain == 1 and not own.bias[0] and own.time_constant is None:
        inputs, efforts = inputs.clip(*own.force_range), driven.effort_range
    else:
        efforts = own.effort_range.clip(*driven.effort_range)
    if driven.kind == "site":
        keywords["force"], keywords["torque"] = model.actuator_gear[own.row].reshape(2, 3).copy()
    numbers = {"offset": scale * own.bias[0] or None, "time_constant": own.time_constant}
    numbers |= dict(
        zip(("lower", "upper", "min_effort", "max_effort"), (*inputs, *efforts), strict=True)
    )
    given = {
        key: value for key, value in numbers.items() if value is not None and np.isfinite(value)
    }
    return keywords | {"gain": scale * own.gain} | given
