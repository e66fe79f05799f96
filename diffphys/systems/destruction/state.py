"""The layout of the tables that hold each destructible's bonds and chunks in a state."""

from collections.abc import Iterator
from typing import NamedTuple

from jax import Array

from diffphys.scene.named_pytree import NamedPytree, Table
from diffphys.systems.destruction.setup import DestructibleEntry

CONTROLS = {"blast": (), "blast_position": (3,), "blast_radius": ()}


class BondState(NamedTuple):
    """One row for each bond. A state has each field under the name "name.field"."""

    damage: Array
    broken: Array
    break_time: Array
    break_impulse: Array
    break_position: Array


def destructible_tables(entry: DestructibleEntry) -> Iterator[Table]:
    bonds = len(entry.bond_areas)
    shapes = dict.fromkeys(BondState._fields, (bonds,))
    others = {"break_position": (bonds, 3), "removed": (len(entry.origins),)}
    if entry.patches:
        others["stress"] = (bonds,)
        yield Table(f"{entry.name}.strain", (len(entry.neighbours), 6), cleared=True)
        yield Table(f"{entry.name}.contact_load", (len(entry.origins), 6), cleared=True)
    for field, shape in (shapes | others).items():
        yield Table(f"{entry.name}.{field}", (1, *shape), (f"{entry.name}.{field}",))


def unpack_bonds(entry: DestructibleEntry, state: NamedPytree) -> BondState:
    return BondState(*(state._tables[f"{entry.name}.{field}"][0] for field in BondState._fields))


def pack_bonds(entry: DestructibleEntry, bonds: BondState) -> dict[str, Array]:
    return {f"{entry.name}.{field}": rows[None] for field, rows in bonds._asdict().items()}
