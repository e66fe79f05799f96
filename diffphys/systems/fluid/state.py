"""Packs the particles into the tables of a state, and unpacks them. Here worlds are last."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from diffphys.math.indexing import concatenate
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import SpatialVector
from diffphys.scene.fields import PARTICLE_FIELDS
from diffphys.scene.named_pytree import NamedPytree, Table
from diffphys.systems.fluid.structure import FluidStructure

LOAD, PROFILE = "fluid_load", "fluid_profile"


class Particles(NamedTuple):
    """Its vectors are `(3, particles)`, and then any axis of worlds."""

    position: Vec3
    velocity: Vec3
    pressure: Array
    profile: Vec3 | None
    """With side walls, the shape of the flow between them (`side_walls.py`)."""


def fluid_tables(structure: FluidStructure, parts: int) -> list[Table]:
    """`parts` counts the bodies and the planes."""
    shapes = {"positions": (3,), "velocities": (3,), "pressures": ()}
    tables = [
        Table(name, (1, entry.particles, *shape), (name,), can_diverge=True)
        for entry in structure.entries
        for name, shape in ((f"{entry.name}.{field}", own) for field, own in shapes.items())
    ]
    if structure.side_walls is not None:
        tables.append(Table(PROFILE, (3, len(structure.owners)), cleared=True))
    return [*tables, Table(LOAD, (2, parts, 3), cleared=True)]


def unpack_particles(structure: FluidStructure, state: NamedPytree) -> Particles:
    def joined(field: str) -> Array:
        return concatenate([state._tables[f"{name}.{field}"][0] for name in structure.names])

    position, velocity = (Vec3(joined(field).swapaxes(0, 1)) for field in PARTICLE_FIELDS)
    profile = None if structure.side_walls is None else Vec3(state._tables[PROFILE])
    return Particles(position, velocity, joined("pressures"), profile)


def unpack_load(state: NamedPytree) -> SpatialVector:
    """The fluids' mean wrench on each body and plane, over the last substep of the bodies."""
    return SpatialVector(*map(Vec3, state._tables[LOAD]))


def pack_fluid(
    structure: FluidStructure, particles: Particles, load: SpatialVector
) -> dict[str, Array]:
    tables = {LOAD: jnp.stack([vector.array for vector in load])}
    if particles.profile:
        tables[PROFILE] = particles.profile.array
    for name, rows in zip(structure.names, structure.slices, strict=True):
        for field, vectors in zip(PARTICLE_FIELDS, particles[:2], strict=True):
            tables[f"{name}.{field}"] = vectors.array[None, :, rows].swapaxes(1, 2)
        tables[f"{name}.pressures"] = particles.pressure[None, rows]
    return tables
