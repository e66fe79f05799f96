"""The equations of motion in the generalised coordinates of a `JointSpace`.

A floating body's six coordinates are the velocity of its origin and its angular velocity, in the
world's axes. Loops and gears are left open. Inverse dynamics is the recursive Newton-Euler
algorithm, whose outward pass is the derivative of the bodies' momenta along the motion.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import product
from diffphys.math.indexing import concatenate, gather, scatter_add
from diffphys.math.vectors import Tree, Vec3, select
from diffphys.rigid.bodies import (
    Motion,
    SpatialVector,
    acceleration,
    at_bodies,
    perturb_pose,
)
from diffphys.rigid.model import Model, in_each_world
from diffphys.rigid.solver.crba import mass_matrix
from diffphys.rigid.solver.links import Articulations, Links, to_six_vector, to_spatial
from diffphys.rigid.state import unpack_motion
from diffphys.scene.state import Params, State
from diffphys.systems.joints.kinematic_tree import indices_of
from diffphys.systems.joints.kinematics import JointKinematics
from diffphys.systems.joints.limits_motors import damping_at
from diffphys.systems.joints.model import JointCoordinates, JointModel
from diffphys.systems.joints.state import unpack_coordinates
from diffphys.systems.joints.system import JointSystem
from diffphys.systems.joints.tendons import Tendons
from diffphys.systems.joints.tree_mapping import motion_subspace, on_axes


class Coordinates(NamedTuple):
    """The layout of a generalised velocity: six numbers for each root, then the joints' axes."""

    roots: tuple[int, ...]
    """The rows of the bodies that float."""
    joints: tuple[int, ...]
    """The rows of the joints that have coordinates, welds included."""
    axes: tuple[int, ...]
    """Their axes, each numbered as 6 x joint + axis."""


@dataclass(frozen=True)
class JointSpaceDynamics:
    """Generalised vectors are `(coordinates, worlds)`."""

    model: Model
    state: State
    layout: Coordinates

    def mass_matrix(self, motion: Motion) -> Array:
        matrix = mass_matrix(self._trees(motion))
        matrix += product(self._axis_values("armature")[:, None], np.eye(len(matrix))[..., None])
        if (tendons := self._tendons) and tendons.has("armature"):
            jacobian = self._columns(motion, lambda moving: self._tendon_state(moving)[1])
            weighted = jacobian * tendons.value("armature")
            matrix += product(jacobian[:, None], weighted, summed=2)
        return matrix

    def inertial_forces(self, motion: Motion, accelerations: Array) -> Array:
        """The generalised force that these accelerations take, against gravity alone."""
        bodies, velocity = self.model.bodies, self.velocities(motion)

        def momenta(time: Array) -> tuple[Array, Array]:
            posed = perturb_pose(bodies, motion, motion.velocity.times(time))
            moved = self.with_velocities(posed, velocity + time * accelerations)
            twists = gather(to_six_vector(moved.velocity), self._links.body)
            return self._trees(posed).momenta(twists), self._tendon_state(moved)[1]

        now = jnp.zeros_like(bodies.mass[:1])
        _, (wrench, tendon_acceleration) = jax.jvp(momenta, [now], [now + 1])
        trees, (force, torque) = self._trees(motion), to_spatial(wrench)
        wrench = to_six_vector(SpatialVector(force - self.model.gravity * trees.mass, torque))
        needed = trees.generalised(wrench) + self._axis_values("armature") * accelerations
        if tendons := self._tendons:
            needed += self._of_tendons(motion, tendons.value("armature") * tendon_acceleration)
        return needed

    def passive_forces(self, motion: Motion) -> Array:
        """The generalised force of springs, dampers, friction, drag and gravity compensation."""
        model, trees, velocity = self.model, self._trees(motion), self.velocities(motion)
        each = (system.passive_load(model, motion) for system in model.topology.systems)
        free = acceleration(model.bodies, motion, list(filter(None, each)), model.gravity * 0.0)
        force = trees.generalised(trees.momenta(gather(to_six_vector(free), self._links.body)))
        has_exponent = self._joints and self._joints.properties.damping_exponent is not None
        exponent = self._axis_values("damping_exponent") if has_exponent else None
        force -= damping_at(self._axis_values("damping"), exponent, velocity) * velocity
        force -= self._axis_values("friction") * jnp.sign(velocity)
        if (joints := self._joints) and (springs := joints.properties.springs):
            position = on_axes(joints.forest, self._measure(motion)[0].position)
            force += self._from_axes(springs.stiffness * (springs.rest - position))
        if tendons := self._tendons:
            length, rate = self._tendon_state(motion)
            tension = tendons.value("stiffness") * tendons.stretch(length)
            tension += tendons.damping(rate) * rate + tendons.value("friction") * jnp.sign(rate)
            force -= self._of_tendons(motion, tension)
        return force

    def jacobian(self, motion: Motion, body: int, point: Vec3) -> Array:
        """`(6, coordinates, worlds)`, for a point in the world that moves with a body."""
        arm = point - at_bodies(self._centres(motion), np.array([body]))

        def twist(moving: Motion) -> Array:
            own = at_bodies(moving.velocity, np.array([body]))
            return to_six_vector(SpatialVector(own.at(arm), own.angular))[0]

        return self._columns(motion, twist).swapaxes(0, 1)

    def velocities(self, motion: Motion) -> Array:
        pieces = []
        if roots := self.layout.roots:
            twist, offset = gather((motion.velocity, self._offsets(motion)), np.array(roots))
            at_origin = to_six_vector(twist._replace(linear=twist.at(-offset)))
            pieces.append(at_origin.reshape(-1, at_origin.shape[-1]))
        if axes := self.layout.axes:
            rates = self._measure(motion)[1].rate
            pieces.append(gather(rates.reshape(-1, rates.shape[-1]), np.array(axes)))
        return concatenate(pieces)

    def with_velocities(self, motion: Motion, velocities: Array, driven: bool = True) -> Motion:
        """The motion with this generalised velocity. Kinematic bodies move only if `driven`."""
        links, trees, centres = self._links, self._trees(motion), self._centres(motion)
        others = motion.velocity.times(driven * ~self.model.topology.moves("dynamic")[:, None])
        base, origin = at_bodies((others, centres), self._parents[links.body])
        carried = SpatialVector(base.at(gather(centres, links.body) - origin), base.angular)
        twists = scatter_add(
            trees.twists(velocities, to_six_vector(carried)), links.body, len(centres.x)
        )
        return motion._replace(velocity=others.plus(to_spatial(twists)))

    def displaced(self, motion: Motion, position: Array, velocity: Array) -> Motion:
        """The motion after a change of the generalised position and velocity, to first order."""
        bodies, before = self.model.bodies, self.velocities(motion)
        posed = perturb_pose(bodies, motion, self.with_velocities(motion, position, False).velocity)
        new, old = (
            self.with_velocities(posed, before + velocity),
            self.with_velocities(motion, before),
        )
        return posed._replace(velocity=motion.velocity.plus(new.velocity.plus(old.velocity, -1.0)))

    def displacement(self, motion: Motion, change: Motion) -> Array:
        """The change of the generalised position for a tangent of the motion."""
        turn = (change.orientation * motion.orientation.inverse()).v * 2.0
        shift = change.position + change.compensation + turn.cross(self._offsets(motion))
        return self.velocities(motion._replace(velocity=SpatialVector(shift, turn)))

    @property
    def _system(self) -> JointSystem | None:
        return self.model.topology.find(JointSystem)

    @property
    def _joints(self) -> JointModel | None:
        """Without cones, whose axes turn with the swing."""
        if self._system is None:
            return None
        joints = self.model.arrays(self._system)
        return replace(joints, frames=joints.frames._replace(cone=None))

    @property
    def _tendons(self) -> Tendons | None:
        system, joints = self._system, self._joints
        if system is None or joints is None or not system.structure.tendons:
            return None
        return Tendons(system.structure, self.model, joints)

    @cached_property
    def _parents(self) -> np.ndarray:
        """The body that each body is joined to on the way to its root, or -1."""
        parents = np.full(len(self.model.topology.bodies), -1)
        for row in self._tree_joints:
            assert self._system
            joint, child = (
                self._system.structure.joints[row],
                self._system.structure.forest.child[row],
            )
            parents[child] = joint.a + joint.b - child
        return parents

    @cached_property
    def _tree_joints(self) -> list[int]:
        """The joints that close no loop."""
        if self._system is None:
            return []
        forest = self._system.structure.forest
        return [row for row in self.layout.joints if forest.end[row] not in forest.welds[:, 1]]

    @cached_property
    def _links(self) -> Links:
        """A link for each dynamic body, in which the roots' coordinates count as axes."""
        parents, (roots, _, axes) = np.append(self._parents, -1), self.layout
        dynamic = np.flatnonzero(self.model.topology.moves("dynamic"))
        above, depths = dynamic, np.zeros(len(dynamic), int)
        while ((above := parents[above]) >= 0).any():
            depths += above >= 0
        body = dynamic[np.argsort(depths, kind="stable")]
        moved = np.repeat(roots, 6)
        if self._system:
            moved = np.r_[moved, self._system.structure.forest.child[np.array(axes, int) // 6]]
        return Links(
            body, indices_of(parents[body], body), np.zeros(0, int), indices_of(moved, body)
        )

    def _trees(self, motion: Motion) -> Articulations:
        links, (roots, _, axes), pieces = self._links, self.layout, []
        if roots:
            offset = gather(self._offsets(motion), np.repeat(roots, 6))
            unit = to_spatial(
                jnp.tile(jnp.eye(6, dtype=offset.x.dtype), (len(roots), 1))[..., None]
            )
            pieces.append(to_six_vector(unit._replace(linear=unit.at(offset))))
        if axes and (joints := self._joints):
            own = motion_subspace(joints.forest, self._measure(motion)[0])
            in_tree = np.isin(np.array(axes) // 6, self._tree_joints)[:, None, None]
            pieces.append(gather(own, indices_of(axes, joints.forest.axes)) * in_tree)
        centres = gather(self._centres(motion), links.body)
        arm = select(
            (links.parent >= 0)[:, None], centres - at_bodies(centres, links.parent), centres * 0.0
        )
        return Articulations.at(links, concatenate(pieces), arm, self.model.bodies, motion)

    def _measure(self, motion: Motion) -> tuple[JointKinematics, JointCoordinates]:
        assert self._system and self._joints
        return self._joints.measure(motion, unpack_coordinates(self._system.structure, self.state))

    def _offsets(self, motion: Motion) -> Vec3:
        return motion.offset(self.model.bodies) or motion.position * 0.0

    def _centres(self, motion: Motion) -> Vec3:
        return motion.position + self._offsets(motion)

    def _from_axes(self, values: Array) -> Array:
        """A generalised vector, from values on the axes of the joints' forest."""
        assert self._joints
        places = indices_of(self.layout.axes, self._joints.forest.axes)
        return at_bodies(values, np.r_[np.full(6 * len(self.layout.roots), -1), places])

    def _axis_values(self, field: str) -> Array:
        values = getattr(self._joints.properties, field) if self._joints else None
        if values is None:
            return jnp.zeros((self._links.size, 1), self.model.bodies.mass.dtype)
        return self._from_axes(values)

    def _columns(self, motion: Motion, linear: Callable[[Motion], Array]) -> Array:
        """A linear function of the bodies' velocities, at a unit rate of each coordinate."""
        zero = jnp.zeros_like(motion.position.x[0])
        units = jnp.eye(self._links.size, dtype=zero.dtype)[..., None] + zero
        return jax.vmap(lambda unit: linear(self.with_velocities(motion, unit, False)))(units)

    def _tendon_state(self, motion: Motion) -> tuple[Array, Array]:
        if (tendons := self._tendons) is None:
            return motion.position.x[:0], motion.position.x[:0]
        return tendons.measure(motion, self._measure(motion)[0])

    def _of_tendons(self, motion: Motion, forces: Array) -> Array:
        """The generalised force of these forces along the tendons."""
        return product(self._columns(motion, lambda own: self._tendon_state(own)[1]), forces, 1)


def in_joint_space(
    layout: Coordinates, function: Callable[..., Tree], params: Params, state: State, *vectors: Any
) -> Tree:
    """`function(dynamics, motion, *vectors)` in each world, along any leading axes."""
    shapes = params._leading(), state._leading(), *(np.shape(own)[:-1] for own in vectors)
    if any(shapes[2:]):
        leading = len(jnp.broadcast_shapes(*shapes))
        axes = [0 if len(shape) == leading else None for shape in shapes]
        return jax.vmap(partial(in_joint_space, layout, function), axes)(params, state, *vectors)

    def evaluate(model: Model, state: State, *vectors: Any) -> Tree:
        columns = jax.tree.map(lambda vector: vector[:, None], vectors)
        motion = unpack_motion(state, model.bodies)
        return function(JointSpaceDynamics(model, state, layout), motion, *columns)

    return in_each_world(evaluate, params, state, shared=vectors)
