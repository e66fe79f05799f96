"""Readouts of joints and tendons, and the force and torque sensors of sites."""

from collections.abc import Callable
from functools import partial

import numpy as np
from jax import Array

from diffphys.math.indexing import gather
from diffphys.rigid.bodies import Motion, at_bodies, perturb_pose
from diffphys.rigid.model import Model
from diffphys.rigid.observables import Observable, Readout, part_readouts
from diffphys.rigid.sites import site_frames
from diffphys.rigid.solver.links import to_spatial
from diffphys.scene.state import State
from diffphys.scene.topology import Topology
from diffphys.systems.joints.kinematic_tree import indices_of
from diffphys.systems.joints.model import JointModel
from diffphys.systems.joints.state import (
    ACCELERATIONS,
    TENDON_IMPULSES,
    unpack_coordinates,
    unpack_joints,
)
from diffphys.systems.joints.structure import JointStructure
from diffphys.systems.joints.tendons import Tendons
from diffphys.systems.joints.tree_mapping import child_arm, on_axes, on_joints

ACCELERATION_FIELDS = ("offset_acceleration", "angle_acceleration")


def with_accelerations(structure: JointStructure, old: State, new: State) -> State:
    """Record the mean acceleration of each axis in a step."""
    if ACCELERATIONS not in new._tables:
        return new
    change = unpack_coordinates(structure, new).rate - unpack_coordinates(structure, old).rate
    return new._with({ACCELERATIONS: on_axes(structure.forest, change) / new._static.dt})


def joint_readouts(
    structure: JointStructure, topology: Topology, arrays: Callable[[Model], JointModel]
) -> dict[str, Readout]:
    def of_tendons(number: int, model: Model, motion: Motion, state: State) -> Array:
        kinematics, _ = arrays(model).measure(motion, unpack_coordinates(structure, state))
        return Tendons(structure, model, arrays(model)).measure(motion, kinematics)[number]

    def of_sites(half: int, model: Model, motion: Motion, state: State) -> Array:
        return _site_reactions(structure, arrays(model), model, motion, state)[half]

    reactions = ("reaction_force", "reaction_torque")
    tendon_fields: dict[str, Observable] = {
        "length": partial(of_tendons, 0),
        "length_rate": partial(of_tendons, 1),
        "tension": lambda model, _, state: state._tables[TENDON_IMPULSES] / -model.topology.h,
    }
    accelerations = {
        field.name: Readout(
            partial(_accelerations, indices_of(field.numbers, structure.forest.axes), field.shape)
        )
        for field in structure.coordinate_fields(ACCELERATION_FIELDS)
    }
    joints = (joint.name for joint in structure.joints)
    return (
        part_readouts(joints, {name: partial(_reaction, n) for n, name in enumerate(reactions)})
        | accelerations
        | part_readouts((tendon.name for tendon in structure.tendons), tendon_fields)
        | part_readouts(
            topology.sites.names, {name: partial(of_sites, n) for n, name in enumerate(reactions)}
        )
    )


def _reaction(half: int, model: Model, _: Motion, state: State) -> Array:
    return to_spatial(state._tables["joint_reaction"])[half].array / model.topology.h


def _accelerations(
    axes: np.ndarray, shape: tuple[int, ...], _: Model, __: Motion, state: State
) -> Array:
    return gather(state._tables[ACCELERATIONS], axes).reshape(1, *shape, -1)


def _site_reactions(
    structure: JointStructure, joints: JointModel, model: Model, motion: Motion, state: State
) -> tuple[Array, Array]:
    """The force, and the torque about each site, that its body's parent exerts, in the site's axes.

    Unlike a joint's reaction, they include the efforts of the control. They are means over the
    last substep, and so are taken at its middle.
    """
    forest, sites, memory = structure.forest, model.topology.sites, unpack_joints(structure, state)
    motion = perturb_pose(model.bodies, motion, motion.velocity.times(-joints.h / 2))
    kinematics, _ = joints.measure(motion, memory.coordinates)
    driven = kinematics.load(on_joints(forest, memory.effort))
    on_child = driven.plus(memory.total.reaction, 1 / joints.h).times(forest.sign[:, None])
    carrying = [row for row, joint in enumerate(structure.joints) if joint.has_coordinates]
    joint_of = {forest.child[row]: row for row in reversed(carrying)}
    rows = np.array([joint_of.get(body, -1) for body in sites.bodies])
    (force, torque), anchor = at_bodies((on_child, child_arm(forest, kinematics)), rows)
    frames = site_frames(sites, model, motion)
    torque += (anchor - frames.arm).cross(force)
    return frames.to_own_axes(force).array, frames.to_own_axes(torque).array
