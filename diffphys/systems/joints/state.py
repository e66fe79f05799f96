"""Storing the joints' coordinates and warm start in a state whose worlds are last."""

from collections.abc import Iterable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.math.indexing import gather
from diffphys.math.vectors import Vec3
from diffphys.rigid.solver.links import to_six_vector, to_spatial
from diffphys.scene.fields import POSITIONS, RATES
from diffphys.scene.named_pytree import NamedPytree, Table, column, tabulate
from diffphys.systems.joints.model import (
    JointCoordinates,
    JointImpulses,
    JointSolution,
    JointWarmStart,
)
from diffphys.systems.joints.structure import AxisField, JointStructure, values_on_axes

WARM_START_TABLES = (
    "joint_early",
    "joint_change",
    "joint_reaction",
    "joint_wound",
    "joint_impulse",
    "joint_stop",
    "joint_effort",
    "joint_energy_error",
)
ACCELERATIONS, TENDON_IMPULSES = "joint_acceleration", "tendon_impulse"
ADDED_TABLES = WARM_START_TABLES[-2:]


def joint_tables(structure: JointStructure) -> list[Table]:
    fields = [*structure.coordinate_fields(POSITIONS), *structure.coordinate_fields(RATES)]
    named = {field.name: np.zeros(field.shape) for field in fields}
    coordinates = [table._replace(derived=True) for table in tabulate(named)[0]]
    flags = tabulate({name: np.zeros(()) for name in _broken_flags(structure)})[0]
    count, axes = len(structure.joints), len(structure.forest.axes)
    shapes = [*[(len(structure.dynamic), 6)] * 2, (count, 6), (count, 3), *[(axes,)] * 3]
    shapes.append((len(structure.mechanism_table.base),))
    memory = [
        Table(key, shape, cleared=True, added=key in ADDED_TABLES)
        for key, shape in zip(WARM_START_TABLES, shapes, strict=True)
        if shape[0]
    ]
    added = {ACCELERATIONS: axes, TENDON_IMPULSES: len(structure.tendons)}
    memory += [Table(key, (n,), cleared=True, added=True) for key, n in added.items() if n]
    return [*coordinates, *flags, *memory]


def unpack_coordinates(structure: JointStructure, state: NamedPytree) -> JointCoordinates:
    """Read the joints' coordinates. Those of locked axes are not stored, and are zero."""
    count = len(structure.joints)
    zero = jnp.zeros_like(state._tables["joint_wound"][:1, 0])

    def of_axes(fields: Iterable[AxisField]) -> Array:
        values = values_on_axes(list(fields), partial(column, state), np.arange(6 * count), zero)
        return values.reshape(count, 6, -1)

    broken = column(state, [f"{joint.name}.broken" for joint in structure.joints]) + zero
    position, rate = (of_axes(structure.coordinate_fields(names)) for names in (POSITIONS, RATES))
    return JointCoordinates(position, rate, Vec3(state._tables["joint_wound"]), broken)


def unpack_joints(structure: JointStructure, state: NamedPytree) -> JointWarmStart:
    empty = state._tables["joint_wound"][:0, 0]
    first, change, reaction, _, impulse, limit_impulse, effort, energy_error = (
        state._tables.get(key, empty) for key in WARM_START_TABLES
    )
    total = JointImpulses(to_spatial(change), to_spatial(reaction), impulse)
    position_pass = JointSolution(
        jax.tree.map(jnp.zeros_like, total)._replace(change=to_spatial(first)), limit_impulse
    )
    no_work = jnp.zeros_like(effort)
    return JointWarmStart(
        unpack_coordinates(structure, state), position_pass, total, effort, energy_error, no_work
    )


def pack_coordinates(
    structure: JointStructure, state: NamedPytree, current: JointCoordinates
) -> dict[str, Array]:
    tables, places = {"joint_wound": current.winding.array}, state._layout.places
    for names, values in ((POSITIONS, current.position), (RATES, current.rate)):
        numbers = {field.name: field.numbers for field in structure.coordinate_fields(names)}
        for table in {places[name][0].key: places[name][0] for name in numbers}.values():
            index = np.concatenate([numbers[name] for name in table.names])
            rows = gather(values.reshape(-1, values.shape[-1]), index)
            tables[table.key] = rows.reshape(*table.shape, -1)
    if flags := _broken_flags(structure):
        tables[places[flags[0]][0].key] = gather(
            current.broken, np.flatnonzero(structure.breakable)
        )
    return tables


def pack_joints(
    structure: JointStructure, state: NamedPytree, memory: JointWarmStart
) -> dict[str, Array]:
    change, reaction, impulse = memory.total
    current = memory.coordinates
    first, limit_impulse = memory.position_pass.impulses.change, memory.position_pass.limit_impulse
    arrays = (
        to_six_vector(first),
        to_six_vector(change),
        to_six_vector(reaction),
        current.winding.array,
        impulse,
        limit_impulse,
        memory.effort,
        memory.energy_error,
    )
    tables = {
        key: array for key, array in zip(WARM_START_TABLES, arrays, strict=True) if len(array)
    }
    return tables | pack_coordinates(structure, state, current)


def _broken_flags(structure: JointStructure) -> list[str]:
    return [f"{structure.joints[row].name}.broken" for row in np.flatnonzero(structure.breakable)]
