"""The characters' step, which runs before the rigid-body step.

Each controller collides against the bodies' predicted end-of-step poses. Its displacement divided
by `dt` is then used as the velocity of its kinematic body.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.casts import Caster
from diffphys.collision.colliders import Colliders, Poses
from diffphys.collision.manifold import Collider
from diffphys.math.indexing import gather
from diffphys.math.vectors import Quat, Vec3
from diffphys.rigid.bodies import Motion, drift
from diffphys.rigid.colliders import derive_colliders
from diffphys.rigid.forces import ALL_FORCES, ALL_TORQUES
from diffphys.rigid.model import Model, current_params
from diffphys.rigid.parts import can_collide
from diffphys.rigid.state import unpack_motion
from diffphys.scene.batch_layout import each_world
from diffphys.scene.controls import Control, add_controls
from diffphys.scene.named_pytree import fields_of
from diffphys.scene.state import State
from diffphys.scene.topology import Topology
from diffphys.systems.character.controller import (
    CharacterInput,
    CharacterParams,
    CharacterState,
    MoveResult,
    move_character,
)
from diffphys.systems.character.loads import BodyTable, push_force, support_impulse
from diffphys.systems.character.parts import CONTROLS
from diffphys.systems.character.queries import contact_planes, nearest_items
from diffphys.systems.character.state import (
    MEMORY_FIELDS,
    NAMED_FIELDS,
    CharacterEntry,
    character_shape,
    with_crouched_shapes,
)


def step_characters(
    entries: Sequence[CharacterEntry], model: Model, state: State, control: Control
) -> tuple[State, Control]:
    """The state with the characters' velocities for this step, and the control with their loads.

    Characters move one after another. Those that have not moved yet are treated as being at rest.
    """
    topology = model.topology
    waiting = topology.moves("static")
    waiting[[entry.body for entry in entries]] = True
    for entry in entries:
        state, loads = _step_character(model, entry, state, control, ~waiting)
        waiting[entry.body] = False
        if topology.moves("dynamic").any():
            control = add_controls(control, loads)
    return state, control


def _step_character(
    model: Model, entry: CharacterEntry, state: State, control: Control, moving: np.ndarray
) -> tuple[State, Control]:
    """Move one character. Returns the state, and its loads on the bodies."""
    name, tables = entry.name, state._tables
    motion = unpack_motion(state, model.bodies)
    motion = motion._replace(velocity=motion.velocity.times(moving[:, None] * 1.0))
    predicted = drift(model.bodies, motion, model.topology.dt)
    old = {field: tables[f"{name}.{field}"][0] for field in NAMED_FIELDS | MEMORY_FIELDS}
    command = CharacterInput(
        *(control.get(f"{name}.{n}", jnp.zeros((*s, 1))) for n, s in CONTROLS.items())
    )
    fields = fields_of(model.params, name)
    feet, crouch_drop, *_ = character_shape(model.params, name)
    new, twist, loads = each_world(
        partial(_step_world, model.topology, entry),
        derive_colliders(current_params(model.params, state), any_convex=True),
        [_character_collider(model, entry, predicted, down) for down in (0.0, 1.0)],
        Poses(predicted.position, predicted.axes),
        BodyTable.of(model.bodies, motion),
        (CharacterParams(*(fields[field] for field in CharacterParams._fields)), command, old),
        (feet, crouch_drop, model.gravity.array[0], model.bodies.mass[entry.body]),
    )
    sunk = (new["crouched"] - old["crouched"]) * crouch_drop
    changed = {f"{name}.{field}": value[None] for field, value in new.items()}
    changed["position"] = tables["position"].at[entry.body, 2].add(-sunk)
    velocity, yaw_rate = twist
    changed["velocity"] = tables["velocity"].at[entry.body].set(velocity)
    spins = tables["angular_velocity"]
    yaw_rate = jnp.where(new["grounded"] > 0, yaw_rate, spins[entry.body, 2])
    changed["angular_velocity"] = spins.at[entry.body, 2].set(yaw_rate)
    return state._with(changed), loads


def _character_collider(
    model: Model, entry: CharacterEntry, motion: Motion, down: float
) -> Collider:
    """The character's collider about its own origin: standing if `down` is 0, crouched if 1."""
    colliders = derive_colliders(
        with_crouched_shapes(model.params, {entry.name: jnp.full(1, down)}), any_convex=True
    )
    pieces = colliders.world_pieces(Poses(motion.position * 0.0, motion.axes))
    return gather(pieces, np.flatnonzero(colliders.owners == entry.body))


def _collision_mask(topology: Topology, body: int) -> np.ndarray:
    """For each part, whether the character collides with it."""
    shapes, character = topology.shapes, topology.shapes.parts[body]
    collides = np.array([can_collide(character, other) for other in shapes.parts])
    collides[[body, *(a + b - body for a, b in shapes.excluded if body in (a, b))]] = False
    return collides


def _step_world(
    topology: Topology,
    entry: CharacterEntry,
    colliders: Colliders,
    probes: list[Collider],
    poses: Poses,
    bodies: BodyTable,
    given: tuple[CharacterParams, CharacterInput, dict[str, Array]],
    sizes: tuple[Array, Array, Array, Array],
) -> tuple[dict[str, Array], tuple[Array, Array], Control]:
    """Move one character in one world.

    Returns its new state by field, its velocity and its ground's yaw rate, and its loads.
    """
    params, command, old = given
    feet, crouch_drop, gravity, mass = sizes
    dt = topology.dt
    shapes = topology.shapes
    count = len(topology.bodies)
    up = np.eye(3)[2]
    collides = _collision_mask(topology, entry.body)
    item_parts = shapes.collision_filter.parts

    def row_of(part: Array) -> Array:
        return jnp.where((part >= 0) & (part < count), part, count).astype(int)

    origin = poses.position.array[entry.body] + old["crouched"] * crouch_drop * up
    ground_row = row_of(jnp.where(old["grounded"] > 0, old["ground"], -1))
    arm, ground_velocity = bodies.at(ground_row, origin + feet * up)
    rotation = Quat.exp(Vec3(bodies.angular_velocity[ground_row][None, :, None] * dt))
    ground_shift = (
        bodies.velocity[ground_row] * dt
        + rotation.displace(Vec3(arm[None, :, None])).array[0, :, 0]
    )
    carried = jnp.where(old["grounded"] > 0, ground_velocity, old["carried_velocity"])

    colliders, poses, (standing, crouched) = jax.tree.map(
        lambda leaf: leaf[..., None], (colliders, poses, probes)
    )
    caster = Caster(colliders, poses, shapes.collision_filter.owners(count), collides[item_parts])
    start = Vec3((origin + ground_shift)[None, :, None])
    crouched = crouched._replace(center=crouched.center - Vec3(crouch_drop * up[None, :, None]))
    items = nearest_items(
        caster, standing._replace(center=standing.center + start), (command.move + carried) * dt
    )
    state = CharacterState(old["grounded"], old["crouched"], carried, old["foothold"])
    query = partial(contact_planes, caster, items, start, (standing, crouched), params.skin)
    result: MoveResult = move_character(params, command, state, query, feet, gravity, dt)

    near_parts = jnp.asarray(item_parts)[items]
    state = result.state
    ground = jnp.where(state.grounded > 0, near_parts[result.support], -1)
    pushed = row_of(jnp.where(result.blocker >= 0, near_parts[result.blocker], -1))
    relative_velocity = command.move + ground_velocity - bodies.velocity[pushed]
    deficit = (relative_velocity * result.push_direction).sum()
    push = push_force(old["push"], bodies.mass[pushed], deficit, params.push_force, dt)

    grounded, was_grounded = state.grounded > 0, old["grounded"] > 0
    below = jnp.where(grounded, row_of(ground), ground_row)
    arm, below_velocity = bodies.at(below, origin + result.displacement + feet * up)
    lever = jnp.cross(arm, up)
    falling = gravity[2] * dt + jnp.where(
        was_grounded & (below == ground_row), old["vertical_speed"], carried[2]
    )
    takeoff = params.jump_speed * (was_grounded & ~grounded & (command.jump > 0.5))
    impulse = support_impulse(bodies, below, lever, mass, below_velocity[2] + takeoff - falling)
    is_pushed, is_below = (np.arange(count)[:, None] == row for row in (pushed, below))
    loads = {
        ALL_FORCES: is_pushed * push * result.push_direction - is_below * impulse / dt * up,
        ALL_TORQUES: -(is_below * impulse / dt * lever),
    }

    carried = jnp.where(grounded, bodies.at(below, origin + feet * up)[1], state.carried_velocity)
    named = state.grounded, ground * 1.0, state.crouched, carried
    memory = state.foothold, push, falling + impulse / mass
    return (
        dict(zip(NAMED_FIELDS | MEMORY_FIELDS, (*named, *memory), strict=True)),
        ((ground_shift + result.displacement) / dt, bodies.angular_velocity[below, 2]),
        loads,
    )
