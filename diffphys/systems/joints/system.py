"""The system for joints, gears, actuators and users' constraints."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import numpy as np
from jax import Array

from diffphys.rigid.bodies import Motion
from diffphys.rigid.model import Model, in_each_world
from diffphys.rigid.observables import Observable, Readout, part_readouts
from diffphys.rigid.parts import check_ends
from diffphys.rigid.state import pack_motion, unpack_motion
from diffphys.rigid.visual import Visual
from diffphys.scene.controls import Control, Shapes
from diffphys.scene.errors import DiffphysError
from diffphys.scene.named_pytree import Table
from diffphys.scene.parts import Part, Parts, of_type
from diffphys.scene.settings import BY_IMPULSES, Settings
from diffphys.scene.state import Params, State
from diffphys.scene.system import SceneSpec, System
from diffphys.scene.topology import Link, Topology
from diffphys.systems.joints.derive import apply_actuators, apply_motor_targets, derive_joints
from diffphys.systems.joints.drawing import JointVisual
from diffphys.systems.joints.forward_kinematics import ForwardKinematics
from diffphys.systems.joints.model import JointModel
from diffphys.systems.joints.parts import JOINTS, Actuator, Constraint, DistanceJoint, Gear, Joint
from diffphys.systems.joints.setup import (
    actuator_entries,
    complete_joint,
    gear_entries,
    joint_entries,
    one_axis_joints,
)
from diffphys.systems.joints.stage import JointStage
from diffphys.systems.joints.state import joint_tables, pack_coordinates, unpack_coordinates
from diffphys.systems.joints.structure import JointStructure
from diffphys.systems.joints.user_constraints import NamedConstraints, user_constraints


@dataclass(frozen=True)
class JointSystem(System[JointModel]):
    name = "joints"
    parts = (*JOINTS.values(), Gear, Actuator, Constraint)

    structure: JointStructure
    actuators: tuple[tuple[str, str], ...]
    """The name of each actuator, and of the control that it sets."""
    constraints: NamedConstraints

    @classmethod
    def complete(cls, part: Part, parts: Parts, settings: Settings) -> Part:
        if isinstance(part, Gear):
            check_ends(part, one_axis_joints(parts), "a hinge or a slider")
        return complete_joint(part, parts) if isinstance(part, Joint) else part

    @classmethod
    def build(cls, spec: SceneSpec) -> Self | None:
        settings, parts, _, topology = spec
        joints, actuators = tuple(joint_entries(parts)), tuple(actuator_entries(parts))
        if not joints:
            return None
        settings.require_verlet(
            f"sums forces, but joints and constraints act {BY_IMPULSES}", "Use springs"
        )
        structure = JointStructure(
            joints, tuple(gear_entries(parts)), topology.bodies, topology.layout
        )
        functions = tuple((name, own.function) for name, own in of_type(parts, Constraint).items())
        return cls(structure, actuators, functions)

    def initialize(self, parts: Parts, state: State, params: Params) -> State:
        if self.constraints:
            jax.eval_shape(partial(user_constraints, self.constraints), state, params)
        return state

    def tables(self, topology: Topology) -> list[Table]:
        return joint_tables(self.structure)

    def controls(self, topology: Topology) -> Shapes:
        of_joints = {field.name: field.shape for field in self.structure.controls}
        return of_joints | {f"{name}.input": () for name, _ in self.actuators}

    def links(self) -> list[Link]:
        each = zip(self.structure.joints, self.structure.forest.moves.sum(1).tolist(), strict=True)
        return [Link(j.name, j.a, j.b, j.type is not DistanceJoint, axes) for j, axes in each]

    def ties(self, topology: Topology) -> list[tuple[int, int]]:
        """A user's constraint can couple any bodies, and so ties them all together."""
        bodies = np.flatnonzero(topology.moves("dynamic"))
        hubs = bodies[[0] * len(bodies)] if self.constraints else self.structure.mechanisms[bodies]
        to_hubs = zip(bodies.tolist(), hubs.tolist(), strict=True)
        return [*((joint.a, joint.b) for joint in self.structure.joints), *to_hubs]

    @property
    def uses_newton(self) -> bool:
        return True

    @property
    def calls_user_code(self) -> bool:
        return bool(self.constraints)

    def derive(self, model: Model) -> JointModel:
        return derive_joints(
            self.structure, model.wide_params, model.bodies, bool(self.constraints)
        )

    def begin_step(self, model: Model, state: State, control: Control) -> tuple[State, Control]:
        return state, apply_actuators(self.actuators, model.params, control)

    def stage(self, model: Model, control: Control) -> JointStage:
        joints = apply_motor_targets(model.arrays(self), self.structure, control)
        return JointStage(self.structure, joints, self.constraints, model, control)

    def observe(self, model: Model, state: State, motion: Motion) -> State:
        _, current = model.arrays(self).measure(motion, unpack_coordinates(self.structure, state))
        return state._with(pack_coordinates(self.structure, state, current))

    def reset(self, names: tuple[str, ...], params: Params, state: State, old: State) -> State:
        rods = {link.name for link in self.links() if not link.places_b}
        if all(n.partition(".")[0] in rods and n in state._static.coordinates for n in names):
            raise DiffphysError(
                f'"{names[0]}" does not say where the bodies are. Set their positions.'
            )
        return _forward_kinematics(self, names, params, state, old)

    def readouts(self, topology: Topology) -> Mapping[str, Readout]:
        fields: dict[str, Observable] = {
            "reaction_force": partial(_reaction, slice(0, 3)),
            "reaction_torque": partial(_reaction, slice(3, 6)),
        }
        return part_readouts((joint.name for joint in self.structure.joints), fields)

    def energy(self, model: Model, motion: Motion, state: State) -> Iterator[Array]:
        yield model.arrays(self).energy(motion, unpack_coordinates(self.structure, state))

    def visual(self, params: Params) -> Visual:
        return JointVisual(self.structure.joints)

    def start_dependent_fields(self) -> Iterable[str]:
        return "anchor_a", "anchor_b", "frame_a", "frame_b", "length"

    def paired_fields(self) -> Iterable[tuple[str, ...]]:
        return [("angular_lower", "angular_upper")]


def _reaction(axes: slice, model: Model, _: Motion, state: State) -> Array:
    return state._tables["joint_reaction"][:, axes] / model.topology.h


@partial(jax.jit, static_argnums=(0, 1))
def _forward_kinematics(
    system: JointSystem, names: tuple[str, ...], params: Params, new: State, old: State
) -> State:
    structure = system.structure

    def assemble(model: Model, new: State, old: State) -> State:
        bodies = [body.name for body in model.topology.bodies]
        coordinates = (unpack_coordinates(structure, state) for state in (old, new))
        solver = ForwardKinematics(model.arrays(system), structure, bodies, names)
        motion, current = solver.assemble(unpack_motion(new, model.bodies), *coordinates)
        moved = pack_motion(new, model.bodies, motion)
        return moved._with(pack_coordinates(structure, new, current))

    return in_each_world(assemble, params, new, old)
