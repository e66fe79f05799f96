"""Where the state keeps the memory of contact."""

import jax.numpy as jnp
from jax import Array

from diffphys.core.indexing import into_lanes, out_of_lanes
from diffphys.core.named import Named, Table
from diffphys.core.vectors import Vec3
from diffphys.dynamics.contact.found import COLOURS
from diffphys.dynamics.contact.slots import Along, Listing, Memory
from diffphys.simulation.topology import FLAGS, Topology

MEMORY = EARLY, TOTAL, ARM, ITEMS = "contact_early", "contact_total", "contact_arm", "contact_items"
BLOWS = "contact_blows"
OVERFLOW = FLAGS.index("overflow")


def contact_tables(topology: Topology) -> list[Table]:
    if not (slots := topology.touching.slots):
        return []
    impulse = (*slots, 6 if topology.twists else 3)
    tables = [Table(EARLY, impulse), Table(TOTAL, impulse), Table(ARM, (*slots, 3))]
    tables += [Table(BLOWS, (len(topology.bodies), 4))] if topology.destructibles else []
    return [*tables, Table(ITEMS, (slots[0], 2))] if topology.touching.budget else tables


def unpack_contact(state: Named) -> Memory:
    tables = state._tables
    memory = Memory(Along(tables[EARLY]), Along(tables[TOTAL]), Vec3(tables[ARM]))
    if ITEMS not in tables:
        return memory
    blows = jnp.zeros_like(tables[BLOWS]) if BLOWS in tables else None
    listing = Listing(tables[ITEMS], tables["flags"][OVERFLOW, None], blows)
    return into_lanes(memory, len(tables[ITEMS]) // COLOURS)._replace(listing=listing)


def pack_contact(state: Named, memory: Memory) -> dict[str, Array]:
    tables = {}
    if listing := memory.listing:
        memory = out_of_lanes(memory._replace(listing=None), len(listing.items) // COLOURS)
        flags = state._tables["flags"].at[OVERFLOW].set(listing.lost[0])
        tables = {ITEMS: listing.items, "flags": flags}
        tables |= {} if listing.blows is None else {BLOWS: listing.blows}
    return tables | {EARLY: memory.early.array, TOTAL: memory.total.array, ARM: memory.arm.array}
