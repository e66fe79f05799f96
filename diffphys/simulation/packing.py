"""Between a state whose worlds are last and the arrays that the physics works on."""

from typing import Any

from diffphys.core.vectors import Quat, Vec3
from diffphys.dynamics.bodies import Bodies, Motion, Spatial
from diffphys.simulation.cloth.storage import pack_cloth, unpack_cloth
from diffphys.simulation.contact.storage import pack_contact, unpack_contact
from diffphys.simulation.joints import storage
from diffphys.simulation.model import Model
from diffphys.simulation.state import State
from diffphys.simulation.vehicle.system import pack_fleet, unpack_fleet


def unpack_motion(state: State, bodies: Bodies) -> Motion:
    tables = state._tables
    orientation = Quat.of(tables["orientation"]).unit()
    spin = Vec3(tables["angular_velocity"])
    velocity = Spatial(Vec3(tables["velocity"]), spin)
    axes = orientation.matrix()
    if bodies.center_of_mass:
        velocity = Spatial(velocity.at(axes.apply(bodies.center_of_mass)), spin)
    return Motion(Vec3(tables["position"]), Vec3(tables["residue"]), orientation, axes, velocity)


def pack_motion(state: State, bodies: Bodies, motion: Motion) -> State:
    offset = motion.offset(bodies)
    return state._with(
        {
            "position": motion.position.array,
            "residue": motion.residue.array,
            "orientation": motion.orientation.array,
            "velocity": (motion.velocity.at(-offset) if offset else motion.velocity.linear).array,
            "angular_velocity": motion.velocity.angular.array,
        }
    )


def unpack_memories(model: Model, state: State, motion: Motion) -> list[Any]:
    """The memory of each system: of contact, cloth, vehicles and joints, if the scene has them."""
    memories: list[Any] = []
    if model.contact:
        memories.append(unpack_contact(state))
    if cloth := model.topology.cloth:
        memories.append(unpack_cloth(cloth, state))
    if model.fleet:
        memories.append(unpack_fleet(model, state, motion))
    if structure := model.topology.structure:
        memories.append(storage.unpack_joints(structure, state))
    return memories


def pack_memories(model: Model, state: State, memories: list[Any]) -> State:
    each = iter(memories)
    if model.contact:
        state = state._with(pack_contact(state, next(each)))
    if cloth := model.topology.cloth:
        state = state._with(pack_cloth(cloth, next(each)))
    if model.fleet:
        state = state._with(pack_fleet(model, next(each)))
    if structure := model.topology.structure:
        state = state._with(storage.pack_joints(structure, state, next(each)))
    return state


def measured(model: Model, state: State, motion: Motion | None = None) -> State:
    """The state, with the joints' coordinates as they follow from its bodies or from a motion."""
    if model.joints is None or (structure := model.topology.structure) is None:
        return state
    last = storage.unpack_coordinates(structure, state)
    _, now = model.joints.measure(motion or unpack_motion(state, model.bodies), last)
    return state._with(storage.pack_coordinates(structure, state, now))


def as_seen(model: Model, state: State, motion: Motion) -> State:
    """The state that a user's function sees within a step."""
    return measured(model, pack_motion(state, model.bodies, motion), motion)
