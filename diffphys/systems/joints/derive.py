"""Building the `JointModel` from the joints' parameters, and applying their controls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffphys.math.indexing import concatenate, gather, merge
from diffphys.math.vectors import Quat, Vec3, select
from diffphys.rigid.bodies import Bodies
from diffphys.scene.fields import EFFORTS
from diffphys.scene.named_pytree import column
from diffphys.scene.state import Params
from diffphys.systems.joints.equality import EqualityConstraints, Gears
from diffphys.systems.joints.kinematics import JointEnd, JointFrames, X
from diffphys.systems.joints.limits_motors import (
    FAR,
    AxisProperties,
    JointLimits,
    JointMotors,
    JointSprings,
)
from diffphys.systems.joints.model import JointModel
from diffphys.systems.joints.parts import ConeTwist, DistanceJoint, Hinge, Joint, SixDof
from diffphys.systems.joints.structure import (
    BREAK_FIELDS,
    TARGETS,
    AxisField,
    JointStructure,
    values_on_axes,
)

LOWER = ("lower", "linear_lower", "angular_lower")
UPPER = ("upper", "linear_upper", "angular_upper")


def derive_joints(
    structure: JointStructure, params: Params, bodies: Bodies, has_constraints: bool
) -> JointModel:
    topology = params._static
    values = _JointValues(params, structure, jnp.zeros_like(bodies.mass[:1]))
    ropes = any(joint.rope for joint in structure.joints)
    limited = ropes or values.given(*LOWER, *UPPER, "swing")
    has_limit_rows = limited or values.given("compliance", "length", *BREAK_FIELDS)
    stiffness = values.optional("stiffness")
    properties = AxisProperties(
        limits=_limits(values) if has_limit_rows else None,
        friction=values.optional("friction"),
        motors=_motors(values) if values.given("target_rate") else None,
        damping=values.optional("damping"),
        armature=values.optional("armature"),
        springs=None
        if stiffness is None
        else JointSprings(stiffness, values.per_axis(["rest"], 0.0)),
        damping_exponent=values.optional("damping_exponent", 1.0),
    )
    return JointModel(
        forest=structure.forest,
        bodies=bodies,
        frames=_frames(values),
        massive_bodies=structure.massive_bodies,
        properties=properties,
        equalities=EqualityConstraints(structure.forest, bodies, _gears(params, structure), None),
        break_load=_break_loads(values) if structure.breakable.any() else None,
        limited=limited,
        bounded=limited or values.given("friction", "max_effort", "min_effort", *BREAK_FIELDS),
        closed=not (
            topology.moves("kinematic").any()
            or topology.shapes.breakable
            or structure.gears
            or has_constraints
        ),
        alone=not topology.shapes.pairs,
        threshold=topology.restitution_threshold,
        h=topology.h,
    )


def apply_motor_targets(
    joints: JointModel, structure: JointStructure, control: Mapping[str, Array]
) -> JointModel:
    """Override the targets and effort limits of the motors with any that the control has."""
    if (motors := joints.properties.motors) is None:
        return joints
    axes = joints.forest.axes
    given = {name: [*structure.parameters(name)] for name in TARGETS}
    changed: dict[str, Any] = {
        n: _from_control(given[n], control, axes, getattr(motors, n)) for n in TARGETS
    }
    motors = motors._replace(**changed)
    return replace(joints, properties=joints.properties._replace(motors=motors))


def efforts(structure: JointStructure, control: Mapping[str, Array]) -> Array | None:
    """The efforts in the control, `(joints, 6, worlds)`, or None if it has none."""
    fields = list(structure.coordinate_fields(EFFORTS))
    if not any(field.name in control for field in fields):
        return None
    count = len(structure.joints)
    return _from_control(fields, control, np.arange(6 * count), 0.0).reshape(count, 6, -1)


def _from_control(
    fields: list[AxisField], control: Mapping[str, Array], numbers: np.ndarray, default: ArrayLike
) -> Array:
    def fetch(names: list[str]) -> Array:
        return concatenate([control[name][None] for name in names])

    return values_on_axes(
        [field for field in fields if field.name in control], fetch, numbers, default
    )


class _JointValues:
    """Gathers one field of the parameters at a time, for all joints or all axes."""

    def __init__(self, params: Params, structure: JointStructure, zero: Array) -> None:
        self.params, self.structure, self.zero = params, structure, zero

    def given(self, *fields: str) -> bool:
        return any(self.structure.has(field).any() for field in fields)

    def per_joint(self, field: str, default: ArrayLike) -> Array:
        names = [f"{joint.name}.{field}" for joint in self.structure.joints]
        return column(self.params, names, default)

    def per_axis(
        self, names: Sequence[str], default: ArrayLike, numbers: np.ndarray | None = None
    ) -> Array:
        fields = [field for name in names for field in self.structure.parameters(name)]
        numbers = self.structure.forest.axes if numbers is None else numbers
        return values_on_axes(fields, partial(column, self.params), numbers, self.zero + default)

    def optional(self, field: str, default: float = 0.0) -> Array | None:
        return self.per_axis([field], default) if self.given(field) and self.axes.size else None

    @property
    def axes(self) -> np.ndarray:
        return self.structure.forest.axes

    def axis_mask(self, per_joint: np.ndarray) -> np.ndarray:
        """Expand a mask over the joints to one over the axes."""
        return per_joint[self.axes // 6, None]


def _limits(values: _JointValues) -> JointLimits:
    structure = values.structure
    axis = values.axes[:, None] % 6
    moving = [a % 6 in structure.joints[a // 6].type.moving for a in values.axes]
    free = np.array(moving)[:, None] | values.axis_mask(structure.are(DistanceJoint, Joint))
    rod = values.axis_mask(
        np.array([j.type is DistanceJoint and not j.rope for j in structure.joints])
    )
    cone = values.axis_mask(structure.are(ConeTwist)) & (axis == 4)
    upper = values.per_axis([*UPPER, "length"], FAR * (free & ~cone))
    lower = jnp.where(rod & (axis == 0), upper, values.per_axis(LOWER, -FAR * free))
    compliance = values.per_axis(["compliance"], 0.0)
    ropes = jnp.where(values.axis_mask(structure.are(DistanceJoint)), compliance, 0.0)
    break_load = _break_loads(values)
    return JointLimits(
        lower,
        upper,
        lock_compliance=compliance,
        limit_compliance=values.per_axis(["limit_compliance"], ropes),
        restitution=values.per_axis(["restitution"], 0.0),
        break_load=gather(break_load.reshape(-1, break_load.shape[-1]), values.axes // 3),
        time_constant=values.optional("limit_time_constant"),
    )


def _break_loads(values: _JointValues) -> Array:
    return jnp.stack(
        [values.per_joint(field, 1e15) + values.zero for field in BREAK_FIELDS], axis=1
    )


def _motors(values: _JointValues) -> JointMotors:
    structure = values.structure
    driven = [number for field in structure.parameters("target_rate") for number in field.numbers]
    gains = structure.has("motor_stiffness") | structure.has("motor_damping")
    most = values.per_axis(["max_effort"], FAR)
    return JointMotors(
        target=values.per_axis(["target"], 0.0),
        target_rate=values.per_axis(["target_rate"], 0.0),
        stiffness=values.per_axis(["motor_stiffness"], 0.0),
        damping=values.per_axis(["motor_damping"], 0.0),
        max_effort=most,
        min_effort=values.per_axis(["min_effort"], -most) if values.given("min_effort") else None,
        exact=np.isin(values.axes, driven)[:, None] & ~values.axis_mask(gains),
    )


def _frames(values: _JointValues) -> JointFrames:
    structure = values.structure

    def end(side: str) -> JointEnd:
        frame = Quat.of(values.per_joint(f"frame_{side}", np.eye(4)[0])).unit()
        anchor = Vec3(values.per_joint(f"anchor_{side}", np.zeros(3)))
        return JointEnd(
            np.array([getattr(joint, side) for joint in structure.joints]), anchor, frame
        )

    twists, six_dof = structure.are(Hinge, ConeTwist), structure.are(SixDof)
    twist = Vec3.constant(X) * (values.zero + twists[:, None])
    if six_dof.any():
        twist = select(six_dof[:, None], _six_dof_twist_axis(values), twist)
    large_swing = structure.are(ConeTwist, SixDof) | (twists & structure.all_axes_move)
    turns = structure.forest.moves[:, 3:].any(1)
    return JointFrames(
        end("a"),
        end("b"),
        twist,
        radial=structure.are(DistanceJoint),
        cone=_inverse_cone_angles(values) if values.given("swing") else None,
        large_swing=bool(large_swing.any()),
        any_swing=bool((large_swing | (turns & ~twists)).any()),
        slides=bool((values.axes % 6 < 3).any()),
    )


def _six_dof_twist_axis(values: _JointValues) -> Vec3:
    """The twist axis of each six-axis joint, which is its angular axis with the widest range.

    It is zero if all three axes are free, or all are locked.
    """
    numbers = np.arange(6 * len(values.structure.joints)).reshape(-1, 6)[:, 3:].ravel()
    lower, upper = (values.per_axis([f"angular_{end}"], 0.0, numbers) for end in ("lower", "upper"))
    width = jnp.where(lower > upper, FAR, upper - lower).reshape(len(numbers) // 3, 3, -1)
    special = (width.max(1, keepdims=True) > 0) & (width.min(1, keepdims=True) < FAR)
    widest = width.argmax(1, keepdims=True) == np.arange(3)[:, None]
    return Vec3((widest & special).astype(width.dtype))


def _inverse_cone_angles(values: _JointValues) -> Vec3:
    pieces = []
    for row, joint in enumerate(values.structure.joints):
        inverse = values.zero
        if joint.type is ConeTwist:
            swing = column(values.params, [f"{joint.name}.swing"])
            inverse = 1 / swing.reshape(-1, inverse.shape[1])
        pieces.append(([row], Vec3.of(values.zero, inverse[:1], inverse[-1:])))
    return merge(pieces)


def _gears(params: Params, structure: JointStructure) -> Gears | None:
    if not structure.gears:
        return None
    names, *ends = zip(*structure.gears, strict=True)
    a, b = map(structure.axis_of, ends)
    fields = ("ratio", "offset", "compliance")
    return Gears(a, b, *(column(params, [f"{name}.{field}" for name in names]) for field in fields))
