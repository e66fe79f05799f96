"""Storing the contact warm start in the tables of the state, and reading it back."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.math.indexing import (
    concatenate,
    gather,
    into_lanes,
    look_up,
    out_of_lanes,
    padded,
    scatter_add,
)
from diffphys.math.vectors import Vec3
from diffphys.rigid.clusters import IMPACTS, PERSISTENT_IMPULSES
from diffphys.rigid.solver.links import to_six_vector, to_spatial
from diffphys.scene.fields import OVERFLOW
from diffphys.scene.named_pytree import NamedPytree, Table
from diffphys.scene.state import State
from diffphys.systems.contact.candidate_pairs import COLOURS
from diffphys.systems.contact.contact_cache import NEAR, ContactRows, ContactWarmStart, PairList
from diffphys.systems.contact.structure import ContactStructure

EARLY, TOTAL, ARM, ITEMS = "contact_early", "contact_total", "contact_arm", "contact_items"
RECEIVED = "contact_received"
"""The impulse on each body and plane in the last step."""


def contact_tables(structure: ContactStructure) -> Iterator[Table]:
    if not (slots := structure.slots):
        return
    yield Table(RECEIVED, (len(structure.shapes.parts), 3), cleared=True, added=True)
    if near := structure.near_group:
        slots = sum(group.slots for group in structure.groups), slots[1]
        yield Table(NEAR, (near.slots,), cleared=True)
    impulse = (*slots, 6 if structure.angular_friction else 3)
    for key, shape in ((EARLY, impulse), (TOTAL, impulse), (ARM, (*slots, 3))):
        yield Table(key, shape, cleared=True)
    if structure.shapes.breakable:
        yield Table(IMPACTS, (structure.shapes.bodies, 4))
    if structure.budget:
        yield Table(ITEMS, (slots[0], 2), cleared=True)


def unpack_contact(state: NamedPytree) -> ContactWarmStart:
    tables = state._tables
    memory = ContactWarmStart(
        ContactRows(tables[EARLY]), ContactRows(tables[TOTAL]), Vec3(tables[ARM])
    )
    if ITEMS not in tables:
        return memory
    impacts = jnp.zeros_like(tables[IMPACTS]) if IMPACTS in tables else None
    pair_list = PairList(tables[ITEMS], tables["flags"][OVERFLOW, None], impacts)
    if PERSISTENT_IMPULSES in tables:
        none = to_spatial(jnp.zeros_like(tables[PERSISTENT_IMPULSES]))
        pair_list = pair_list._replace(persistent=none)
    return into_lanes(memory, len(tables[ITEMS]) // COLOURS)._replace(pair_list=pair_list)


def pack_contact(state: NamedPytree, memory: ContactWarmStart) -> dict[str, Array]:
    tables = {}
    if pair_list := memory.pair_list:
        memory = out_of_lanes(memory.of_slots, len(pair_list.items) // COLOURS)
        # A pair that is apart may have a kept manifold, whose arms are out of date.
        loaded = (memory.total_impulse.normal != 0) | (memory.position_impulse.normal != 0)
        memory = memory._replace(arm=memory.arm * loaded.any(1, keepdims=True))
        flags = state._tables["flags"].at[OVERFLOW].set(pair_list.overflow[0])
        tables = {ITEMS: pair_list.items, "flags": flags}
        tables |= {} if pair_list.impacts is None else {IMPACTS: pair_list.impacts}
        tables |= (
            {PERSISTENT_IMPULSES: to_six_vector(pair_list.persistent)}
            if pair_list.persistent
            else {}
        )
    return tables | {
        EARLY: memory.position_impulse.array,
        TOTAL: memory.total_impulse.array,
        ARM: memory.arm.array,
    }


def with_all_pairs(structure: ContactStructure, state: State) -> State:
    """The state with a row of the warm start for every static pair, as the readouts need it."""
    if not (structure.slots and (near := structure.near_group)):
        return state
    pairs = state._tables[NEAR].astype(int)[:, None]
    fixed = [jnp.asarray(group.rows)[:, None, None] for group in structure.groups[:-1]]
    rows = concatenate([*fixed, look_up(near.rows, pairs)])
    stored = {key: state._tables[key] for key in (EARLY, TOTAL, ARM)}
    return state._with(scatter_add(stored, rows, structure.slots[0]))


def with_near_pairs(
    structure: ContactStructure, memory: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Migrate a stored warm start that has a row for every static pair, as those of 0.1.0 do.

    The most loaded pairs get the slots. Any worlds are first.
    """
    near, impulse = structure.near_group, memory.get(TOTAL)
    if not near or NEAR in memory or impulse is None or impulse.shape[-3:-1] != structure.slots:
        return memory
    loads = impulse[..., 0].sum(-1)[..., near.rows]
    pairs = np.argsort(-loads, kind="stable")[..., : near.slots]
    fixed = (np.tile(group.rows, (*pairs.shape[:-1], 1)) for group in structure.groups[:-1])
    rows = np.concatenate([*fixed, near.rows[pairs]], -1)[..., None, None]
    kept = {key: np.take_along_axis(memory[key], rows, -3) for key in (EARLY, TOTAL, ARM)}
    return memory | kept | {NEAR: pairs}


def with_slots(
    whole: ContactWarmStart, rows: np.ndarray, own: ContactWarmStart
) -> ContactWarmStart:
    """Replace some slots of a warm start. Points that `own` lacks become zero."""

    def replaced(old: Array, new: Array) -> Array:
        new = padded(new, old.shape[1], axis=1)
        source = np.arange(len(old))
        source[rows] = len(old) + np.arange(len(rows))
        return gather(concatenate([old, new]), source)

    return jax.tree.map(replaced, whole, own)
