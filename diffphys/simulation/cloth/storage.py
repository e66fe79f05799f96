"""Where a state whose worlds are last keeps the particles."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from diffphys.cloth.pairs import unsearched
from diffphys.cloth.structure import Structure
from diffphys.cloth.swarm import Particles
from diffphys.core.indexing import concatenate
from diffphys.core.named import Named, Table
from diffphys.core.vectors import Vec3
from diffphys.dynamics.bodies import Spatial

FIELDS = ("positions", "velocities")
MEMORY = RESIDUE, PINS, LOAD = "cloth_residue", "cloth_pins", "cloth_load"
MOST_SINGLES = 64
"""Up to this many vertices are recorded one by one, and not as all of their cloth."""


class Memory(NamedTuple):
    particles: Particles
    """`(3, particles, worlds)`."""
    load: Spatial
    """Their mean force and torque on each body in the last substep."""


def particle_names(structure: Structure | None) -> list[str]:
    """Each is a table of its own."""
    entries = structure.entries if structure else ()
    return [f"{entry.name}.{field}" for entry in entries for field in FIELDS]


def is_of_vertices(name: str) -> bool:
    return "." in name and name.rpartition(".")[2] in FIELDS


def cloth_tables(structure: Structure, bodies: int) -> list[Table]:
    counts = [entry.count for entry in structure.entries for _ in FIELDS]
    named = zip(particle_names(structure), counts, strict=True)
    shapes = (3, structure.firsts[-1]), (3, len(structure.pins)), (2, bodies, 3)
    memory = [Table(key, shape) for key, shape in zip(MEMORY, shapes, strict=True)]
    return [*(Table(name, (1, count, 3), (name,)) for name, count in named), *memory]


def unpack_cloth(structure: Structure, state: Named) -> Memory:
    tables = state._tables
    position, velocity = (
        concatenate([tables[f"{entry.name}.{field}"][0] for entry in structure.entries])
        for field in FIELDS
    )
    arrays = position.swapaxes(0, 1), tables[RESIDUE], velocity.swapaxes(0, 1), tables[PINS]
    start, residue, speed, pins = map(Vec3, arrays)
    pairs = structure.surfaces and unsearched(structure.surfaces, start)
    return Memory(Particles(start, residue, speed, pins, pairs), Spatial(*map(Vec3, tables[LOAD])))


def pack_cloth(structure: Structure, memory: Memory) -> dict[str, Array]:
    (position, residue, velocity, pins, _), load = memory
    tables = {RESIDUE: residue.array, PINS: pins.array, LOAD: jnp.stack([v.array for v in load])}
    for entry, own in zip(structure.entries, structure.slices, strict=True):
        for field, vectors in zip(FIELDS, (position, velocity), strict=True):
            tables[f"{entry.name}.{field}"] = vectors.array[None, :, own].swapaxes(1, 2)
    return tables
