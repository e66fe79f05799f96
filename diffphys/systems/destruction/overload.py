"""Breaking the bonds that persistent loads overstress, at the end of a step. Worlds are last."""

import math

from jax import Array

from diffphys.math.indexing import gather, scatter_add, scatter_min
from diffphys.math.vectors import Vec3, without_gradient
from diffphys.rigid.bodies import Motion, SpatialVector
from diffphys.rigid.clusters import PERSISTENT_IMPULSES
from diffphys.rigid.forces import control_load
from diffphys.rigid.model import Model
from diffphys.rigid.solver.links import to_six_vector, to_spatial
from diffphys.rigid.state import unpack_motion
from diffphys.scene.controls import Control
from diffphys.scene.named_pytree import fields_of
from diffphys.scene.state import State
from diffphys.systems.destruction.clusters import cluster_model, immovable_chunks
from diffphys.systems.destruction.damage import bond_positions, with_breaks
from diffphys.systems.destruction.setup import DestructibleEntries, DestructibleEntry
from diffphys.systems.destruction.state import pack_bonds, unpack_bonds
from diffphys.systems.destruction.stress import SpringBeds, equilibrium

LOAD_TIME = 0.05
"""Contact loads are smoothed with this time constant, in s. Otherwise the force of a slow landing
would grow as `dt` shrinks."""
FIRST_TO_BREAK = 0.95
"""A bond breaks only if its overload is at least this fraction of the largest. The load then finds
its new path before others break."""
LEAST_LOAD = 0.1
"""The solve's tolerance assumes at least this load on each chunk, in N/kg."""


def break_overloaded(
    entries: DestructibleEntries, model: Model, state: State, control: Control
) -> State:
    """Update the stresses of the destructibles that have a tensile strength, and break bonds."""
    if not (loaded := [entry for entry in entries if entry.patches]):
        return state
    held, fixed, control = without_gradient((state, model, control))
    joined = cluster_model(entries, fixed, held)
    motion = unpack_motion(held, joined.bodies)
    free = ~immovable_chunks(entries, fixed, held)
    for entry in loaded:
        tables = _solve(entry, fixed, joined, held, control, motion, free[entry.rows])
        strength = fields_of(fixed.params, entry.name)
        hardening = strength["hardening"] ** entry.bond_levels.array[:, None]
        overload = tables[f"{entry.name}.stress"][0] / (strength["tensile_strength"] * hardening)
        breaks = (overload > 1) & (overload >= FIRST_TO_BREAK * overload.max(0))
        positions = bond_positions(entry, motion)
        bonds = with_breaks(unpack_bonds(entry, state), breaks, held, positions, 0.0)
        state = state._with(tables | pack_bonds(entry, bonds))
    return state


def _solve(
    entry: DestructibleEntry,
    model: Model,
    joined: Model,
    state: State,
    control: Control,
    motion: Motion,
    free: Array,
) -> dict[str, Array]:
    """The entry's tables of stress, strain and smoothed contact load."""
    name, rows, tables, dt = entry.name, entry.rows, state._tables, model.topology.dt
    axes = gather(motion.axes, rows)

    def local(wrench: SpatialVector) -> SpatialVector:
        return SpatialVector(*map(axes.apply_transposed, gather(wrench, rows)))

    contact = to_spatial(tables[f"{name}.contact_load"])
    now = local(to_spatial(tables[PERSISTENT_IMPULSES])).times(1 / dt)
    contact = contact.plus(now.plus(contact, -1.0), -math.expm1(-dt / LOAD_TIME))
    weight = axes.apply_transposed(model.gravity) * model.bodies.mass[rows]
    applied = contact._replace(linear=contact.linear + weight)
    if controlled := control_load(model.topology, control, weight.array.dtype):
        applied = applied.plus(local(controlled))

    bonds, beds = entry.neighbours.array[:, 2], SpringBeds.of(entry)
    intact = gather(tables[f"{name}.broken"][0], bonds) == 0
    loads = _with_inertial_loads(entry, model, joined, local(motion.velocity).angular, applied)
    least = LEAST_LOAD * model.bodies.mass[rows, None]
    scale = applied._replace(
        linear=Vec3(abs(applied.linear.array) + abs(loads.linear.array) + least)
    )
    strains = equilibrium(beds, intact, free, loads, scale, to_spatial(tables[f"{name}.strain"]))
    stress = -scatter_min(-beds.peak_stress(strains) * intact, bonds, len(entry.bond_areas), 0.0)
    return {
        f"{name}.stress": abs(stress)[None],
        f"{name}.strain": to_six_vector(strains),
        f"{name}.contact_load": to_six_vector(contact),
    }


def _with_inertial_loads(
    entry: DestructibleEntry, model: Model, joined: Model, spin: Vec3, applied: SpatialVector
) -> SpatialVector:
    """Add the inertial loads of each piece's rigid motion (d'Alembert's principle)."""
    assert joined.clusters and joined.bodies.center_of_mass
    rows, piece, own = entry.rows, joined.bodies, model.bodies
    mass, inertia, arm = gather((own.mass, own.inertia, -joined.bodies.center_of_mass), rows)
    force = applied.linear - spin.cross(spin.cross(arm)) * mass
    torque = applied.angular - spin.cross(inertia.apply(spin))
    on_bodies = scatter_add(SpatialVector(force, torque + arm.cross(force)), rows, len(own.mass))
    net = joined.clusters.sum_per_cluster(on_bodies)
    response = SpatialVector(
        net.linear * piece.inverse_mass, piece.inverse_inertia.apply(net.angular)
    )
    response = gather(response, rows)
    return SpatialVector(force - response.at(arm) * mass, torque - inertia.apply(response.angular))
