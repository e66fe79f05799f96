"""Mapping values between joints, their axes, and the links and nodes of their trees.

"Axes" are only those that can move.
"""

import jax
import numpy as np
from jax import Array

from diffphys.math.indexing import gather
from diffphys.math.vectors import Mat3, Vec3, select
from diffphys.rigid.bodies import Bodies, Motion, SpatialVector, at_bodies
from diffphys.rigid.solver.links import Articulations, to_six_vector, to_spatial
from diffphys.systems.joints.aba import AbaNodes
from diffphys.systems.joints.kinematic_tree import KinematicForest, indices_of
from diffphys.systems.joints.kinematics import JointKinematics


def motion_subspace(forest: KinematicForest, kinematics: JointKinematics) -> Array:
    """The twist of each axis's link at a unit rate, `(axes, 6, worlds)`."""
    joint, angular = forest.axes // 6, (forest.axes % 6 >= 3)[:, None]
    direction = _axis_directions(kinematics.basis, forest.axes) * forest.sign[joint, None]
    lever = gather(child_arm(forest, kinematics), joint)
    linear = select(angular, lever.cross(direction), direction)
    return to_six_vector(SpatialVector(linear, direction * angular))


def link_arms(forest: KinematicForest, kinematics: JointKinematics) -> Vec3:
    """From each link's parent to the link, or zero if it has none."""
    arm = (kinematics.arm_a - kinematics.arm_b) * forest.sign[:, None]
    return at_bodies(arm, np.where(forest.links.parent < 0, -1, forest.joint[forest.link_nodes]))


def aba_nodes(forest: KinematicForest, trees: Articulations) -> AbaNodes:
    floating = (forest.joint < 0)[:, None] & (forest.axis[:, None] == np.arange(6))
    axis = on_nodes(forest, trees.axis) + floating[..., None]
    arm = at_bodies(trees.arm.array, np.where(forest.first, forest.link_of_joint[forest.joint], -1))
    link = indices_of(range(len(forest.body)), forest.link_nodes)
    return AbaNodes(axis, arm, *at_bodies((trees.mass, trees.inertia.array), link))


def child_arm(forest: KinematicForest, kinematics: JointKinematics) -> Vec3:
    """From the centre of mass of each joint's child to the joint."""
    return (
        kinematics.arm_b
        if (forest.sign > 0).all()
        else select(forest.sign[:, None] > 0, kinematics.arm_b, kinematics.arm_a)
    )


def offsets(forest: KinematicForest, kinematics: JointKinematics, rates: Array) -> Array:
    """The velocity, relative to each link's parent, that adds `rates` to the joints' rates."""
    relative = kinematics.relative(rates)
    gained = SpatialVector(relative.at(-child_arm(forest, kinematics)), relative.angular)
    joint = forest.joint[forest.link_nodes]
    return at_bodies(to_six_vector(gained) * forest.sign[:, None, None], joint)


def reactions(
    forest: KinematicForest, kinematics: JointKinematics, of_links: Array
) -> SpatialVector:
    """The impulse of each joint on b at its anchor, from those that the links receive."""
    force, torque = to_spatial(gather(of_links, forest.link_of_joint) * forest.sign[:, None, None])
    return SpatialVector(force, torque - child_arm(forest, kinematics).cross(force))


def inverse_effective_mass(
    forest: KinematicForest,
    ends: np.ndarray,
    kinematics: JointKinematics,
    bodies: Bodies,
    motion: Motion,
) -> Array:
    """The inverse effective mass of each axis if its two bodies were free, `(axes, worlds)`.

    That is the diagonal of the Delassus matrix. It only tunes the solver, and has no gradient.
    """
    kinematics, bodies, motion = jax.lax.stop_gradient((kinematics, bodies, motion))
    joint = forest.axes // 6
    slides = (forest.axes % 6 < 3)[:, None]
    direction = _axis_directions(kinematics.dual, forest.axes)
    root = motion.axes @ bodies.inverse_root

    def side(body: np.ndarray, arm: Vec3) -> Array:
        inverse_mass, weight = at_bodies((bodies.inverse_mass, root), body[joint])
        torque = select(slides, gather(arm, joint).cross(direction), direction)
        weighted = weight.apply_transposed(torque)
        return inverse_mass * slides + weighted.dot(weighted)

    return side(ends[0], kinematics.arm_a) + side(ends[1], kinematics.arm_b)


def on_axes(forest: KinematicForest, of_joints: Array) -> Array:
    """Select the axes that can move from an array `(joints, 6, worlds)`."""
    return gather(of_joints.reshape(-1, of_joints.shape[-1]), forest.axes)


def on_joints(forest: KinematicForest, of_axes: Array) -> Array:
    """The inverse of `on_axes`, with zeros for the rigidly locked axes."""
    count = len(forest.end)
    return at_bodies(of_axes, indices_of(range(6 * count), forest.axes)).reshape(count, 6, -1)


def on_nodes(forest: KinematicForest, values: Array) -> Array:
    """Give each node its entry of a generalised vector or of the axes' part of one, or zero."""
    return at_bodies(
        values, indices_of(range(len(forest.joint)), forest.node_of_coordinate[: len(values)])
    )


def _axis_directions(matrices: Mat3, numbers: np.ndarray) -> Vec3:
    """The direction of each axis, numbered as 6 x joint + axis. The number -1 gives zero."""
    each = 3 * matrices.array.shape[1]
    index = np.where(numbers < 0, -1, numbers // 6 * each + numbers % each)
    return Vec3(at_bodies(matrices.array.reshape(-1, *matrices.array.shape[-2:]), index))
