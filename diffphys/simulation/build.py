"""From parts to a state and params."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffphys.cloth import setup
from diffphys.cloth.parts import Deformable
from diffphys.core.errors import DiffphysError, located
from diffphys.core.named import Layout, tabulate
from diffphys.core.records import Numbers, Record
from diffphys.destruction.parts import Destructible
from diffphys.destruction.setup import Chunk, broken_up
from diffphys.dynamics.joints.parts import Constraint, Joint
from diffphys.dynamics.parts import (
    TRACE,
    WATER,
    Body,
    Force,
    Law,
    Pair,
    Part,
    Plane,
    Preset,
    Spring,
)
from diffphys.simulation.anchors import with_frames, with_rest_length
from diffphys.simulation.cloth.substeps import with_substeps
from diffphys.simulation.contact.budget import choose_budget
from diffphys.simulation.functions import user_constraints, user_forces
from diffphys.simulation.readouts import with_coordinates
from diffphys.simulation.relations import (
    actuator_entries,
    character_entries,
    check_names,
    cloth_structure,
    destructible_entries,
    gear_entries,
    joint_entries,
    touching_parts,
    vehicle_entries,
)
from diffphys.simulation.settings import Settings
from diffphys.simulation.stability import check_integrator, check_stable, contact_defaults
from diffphys.simulation.state import Params, State, state_layout
from diffphys.simulation.topology import MOTION_FIELDS, BodyEntry, Link, Topology
from diffphys.simulation.vehicle.starting import check_suspension, with_rolling_wheels
from diffphys.vehicle import setup as vehicle_setup
from diffphys.vehicle.parts import Vehicle


def build(*parts: Part | Preset | Iterable[Any], **settings: Any) -> tuple[State, Params]:
    """Check a scene, and return its starting state and its parameters.

    Args:
        parts: bodies, planes, springs, joints and so on, or lists of them.
        settings: `dt` (1/240 s), `substeps` (4), `gravity` ((0, 0, -9.81) m/s^2), `integrator`
            ("verlet"), `contact` ("impulse", "penalty" or "barrier"), `sweeps`, `contact_budget`,
            `restitution_threshold` (0.05 m/s), `contact_stiffness` (N/m), `contact_damping`
            (N s/m), `contact_margin` (m) and `cloth_substeps`. Those with no default here are
            chosen for the scene.
    """
    scene = Settings(**settings).checked()
    checked = [own for part in _flatten(parts) for own in _expanded(part.checked(), scene)]
    check_names(checked)
    bodies = {part.name: part for part in checked if isinstance(part, Body)}
    cloths = [part for part in checked if isinstance(part, Deformable)]
    if not bodies and not cloths:
        raise DiffphysError("The scene has no body or cloth. Add at least one.")
    if scene.cloth_substeps and not cloths:
        raise DiffphysError("cloth_substeps would do nothing, as there is no cloth or soft body.")
    complete = [_completed(part, bodies, scene) for part in checked]

    params = _params(scene, complete)
    check_integrator(params._static)
    if scene.contact != "impulse":
        params = _params(contact_defaults(params, scene), complete)
    if cloths:
        params = Params(_interned(with_substeps(params, scene.cloth_substeps)), params._tables)
    state = _state(params._static, list(bodies.values()), cloths)
    check_stable(params)
    if vehicles := params._static.vehicles:
        check_suspension(params)
        state = with_rolling_wheels(tuple(f"{v.name}.velocity" for v in vehicles), params, state)
    jax.eval_shape(user_forces, state, params)
    if params._static.constraints:
        jax.eval_shape(user_constraints, state, params)
    return with_coordinates(state, params) if params._static.joints else state, params


def _flatten(parts: Iterable[Any]) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, Part):
            yield part
        elif isinstance(part, Preset):
            yield from _flatten(part.checked().parts())
        elif isinstance(part, list | tuple | Iterator):
            yield from _flatten(part)
        else:
            raise DiffphysError(
                f"build takes parts such as Body, Plane and Spring, or lists of them, not {part!r}."
            )


def _expanded(part: Part, scene: Settings) -> Sequence[Part]:
    if not isinstance(part, Destructible):
        return [part]
    if scene.contact != "impulse" or scene.integrator != "verlet":
        raise DiffphysError(
            f'{part.label}: damage comes from impacts, so it needs contact="impulse" and '
            'integrator="verlet".'
        )
    return broken_up(part)


def _completed(part: Part, bodies: dict[str, Body], scene: Settings) -> Part:
    """The part, with those defaults filled in that depend on its other fields or on the scene."""
    if isinstance(part, Chunk):
        return part
    if isinstance(part, Body) and part.massless:
        return replace(part, mass=TRACE["mass"], inertia=TRACE["inertia"])
    if isinstance(part, Body):
        with located(part.label):
            shape = part.shape and part.shape._mended(part.motion == "dynamic")
        density = WATER if part.mass is None and part.density is None else part.density
        part = replace(part, shape=shape, density=density)
        return vehicle_setup.completed(part) if isinstance(part, Vehicle) else part
    if isinstance(part, Deformable):
        with located(part.label):
            return setup.completed(part, bodies)
    if isinstance(part, Spring):
        return with_rest_length(part, bodies)
    if isinstance(part, Joint):
        return with_frames(part.completed(), bodies)
    if isinstance(part, Pair):
        with located(part.label):
            scene.check_used(part)
    return part


def _parameters(scene: Settings, parts: list[Any]) -> Iterator[tuple[str, Numbers, Any]]:
    yield from (entry for entry in scene.numbers() if entry[0].startswith(("gravity", "contact_")))
    for part in parts:
        for field, rule, value in part.numbers():
            if not (isinstance(part, Body | Deformable) and field in MOTION_FIELDS):
                yield f"{part.name}.{field}", rule, value


def _absent(parts: list[Any]) -> Iterator[tuple[str, str]]:
    """Each number that a part could have been given, and what to do about it."""
    for part in (part for part in parts if not isinstance(part, Chunk)):
        for field in _optional_numbers(part):
            fix = f"{part.label} was built without {field}. Give it one in the scene"
            density = getattr(part, "density_field", "density")
            if field in ("mass", density):
                fix += f" in place of {density if field == 'mass' else 'mass'}"
            if field in ("mass", "inertia") and isinstance(part, Body):
                fix += ", or get the derived value from diffphys.read"
            if field in ("anchor", "axis"):
                own = "anchor" if field == "anchor" else "frame"
                fix = f"build turns it into {own}_a and {own}_b, in the bodies' frames. Use those"
            if isinstance(part, Vehicle) and field in part.unused():
                fix = f"{part.label} has no use for it, as {part.unused()[field]}"
            yield f"{part.name}.{field}", fix + "."


def _optional_numbers(part: Record) -> list[str]:
    return [
        name
        for name, field in part.__dataclass_fields__.items()
        if isinstance(field.metadata.get("rule"), Numbers) and getattr(part, name) is None
    ]


def _params(scene: Settings, parts: list[Any]) -> Params:
    entries = list(_parameters(scene, parts))
    values = {name: np.asarray(value, float) for name, _, value in entries}
    tables, arrays = tabulate(values)
    touching = touching_parts(parts)
    bundles = tuple(bundle for part in parts if isinstance(part, Law) for bundle in part.bundles())
    topology = Topology(
        dt=float(scene.dt),
        substeps=scene.substeps,
        integrator=scene.integrator,
        contact=scene.contact,
        sweeps=scene.sweeps,
        restitution_threshold=float(scene.restitution_threshold),
        bodies=tuple(BodyEntry(p.name, p.motion, p.massless) for p in parts if isinstance(p, Body)),
        planes=tuple(part.name for part in parts if isinstance(part, Plane)),
        springs=tuple(Link(p.name, p.a, p.b) for p in parts if isinstance(p, Spring)),
        touching=replace(touching, budget=choose_budget(touching, scene.contact_budget, values)),
        forces=tuple((p.name, p.function) for p in parts if isinstance(p, Force)),
        joints=tuple(joint_entries(parts)),
        gears=tuple(gear_entries(parts)),
        actuators=tuple(actuator_entries(parts)),
        constraints=tuple((p.name, p.function) for p in parts if isinstance(p, Constraint)),
        cloth=cloth_structure(parts, touching),
        vehicles=tuple(vehicle_entries(parts)),
        characters=tuple(character_entries(parts)),
        destructibles=tuple(destructible_entries(parts)),
        layout=Layout(tables, bundles, tuple(_absent(parts))),
        rules=tuple((name, rule) for name, rule, _ in entries),
    )
    return Params(_interned(topology), {key: jnp.asarray(array) for key, array in arrays.items()})


@lru_cache(maxsize=64)
def _interned(topology: Topology) -> Topology:
    """The first of equal topologies, so that they compare by identity and share their slots."""
    return topology


def _state(topology: Topology, bodies: list[Body], cloths: list[Deformable]) -> State:
    layout = state_layout(topology)
    arrays = {table.key: np.zeros(table.shape) for table in layout.tables}
    for field, size in MOTION_FIELDS.items():
        arrays[field] = np.reshape([getattr(body, field) for body in bodies], (-1, size))
    for cloth in cloths:
        arrays[f"{cloth.name}.positions"] += setup.start_points(cloth)
        arrays[f"{cloth.name}.velocities"] += cloth.velocity
    for entry in topology.vehicles:
        arrays[f"{entry.name}.engaged_gear"] += 1
    for name, row in topology.characters:
        arrays[f"{name}.ground"] -= 1
        arrays[f"{name}.carried_velocity"] += bodies[row].velocity
    return State(layout, {key: jnp.asarray(array) for key, array in arrays.items()})
