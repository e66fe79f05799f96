"""From the bonds that hold to the pieces that move, and the limit on debris. Worlds are last."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.core.indexing import gather
from diffphys.core.vectors import Vec3
from diffphys.dynamics.contact.found import FoundPairs
from diffphys.dynamics.islands import Islands
from diffphys.dynamics.pieces import Pieces
from diffphys.simulation.model import Model
from diffphys.simulation.packing import pack_motion, unpack_motion
from diffphys.simulation.state import State
from diffphys.simulation.topology import Topology

OUT_OF_SIGHT = 1e4
"""Debris that is removed is held this far below where it was, in m."""


def pieces_of(topology: Topology, state: State) -> Pieces:
    entries = topology.destructibles
    count = len(topology.bodies)
    links = [
        (
            tuple(e.rows[e.neighbours.array[:, :2].T]),
            _holds(state, e.name, e.neighbours.array[:, 2]),
        )
        for e in entries
    ]
    ties = np.array([(entry.body, entry.rows[entry.core]) for entry in entries]).T
    leader = Islands(np.ones(count, bool), ties).labels(links, state._tables["time"].shape[-1])
    assert leader is not None
    places, clearance = np.zeros((count, 3, 1)), np.zeros(count)
    for entry in entries:
        places[entry.rows, :, 0], clearance[entry.rows] = entry.origins.array, entry.clearance
    origins = Vec3(jnp.asarray(places, float))
    return Pieces(leader, origins - gather(origins, leader), clearance)


def with_pieces(model: Model, state: State) -> Model:
    """The model in which every chunk has the mass of the piece that it is part of."""
    if not model.topology.destructibles:
        return model
    pieces = pieces_of(model.topology, state)
    bodies = pieces.bodies(model.bodies, model.topology.counted[:, None], _held(model, state))
    model = model._replace(bodies=bodies, pieces=pieces)
    if contact := model.contact:
        assert isinstance(contact.pairing, FoundPairs)
        pairing = replace(contact.pairing, bodies=bodies, pieces=pieces)
        model = model._replace(contact=replace(contact, bodies=bodies, pairing=pairing))
    return model._replace(impacts=model.impacts and replace(model.impacts, bodies=bodies))


def aligned(model: Model, state: State) -> State:
    """The state in which all chunks of a piece go with the first, or with the destructible."""
    model = with_pieces(model, state)
    assert model.pieces
    motion = model.pieces.follow(unpack_motion(state, model.bodies))
    moves = model.bodies.dynamic | ~model.topology.moves("dynamic")[:, None]
    return pack_motion(state, model.bodies, motion._replace(velocity=motion.velocity.times(moves)))


def within_budget(model: Model, state: State) -> State:
    """The state without the lightest loose pieces, where there are more than `debris`."""
    limited = [entry for entry in model.topology.destructibles if entry.debris]
    joined = with_pieces(model, state) if limited else model
    for entry in limited:
        assert joined.pieces and entry.debris
        rows, key = np.r_[entry.body, entry.rows], f"{entry.name}.removed"
        leader = joined.pieces.leader[rows] - entry.body
        loose = joined.bodies.dynamic[rows]
        leads = loose & (leader[:, 0] == np.arange(len(rows))[:, None])
        rank = jnp.argsort(jnp.argsort(jnp.where(leads, -joined.bodies.mass[rows], 0.0), 0), 0)
        goes = loose & (gather(rank, leader) >= entry.debris)
        tables = state._tables
        moved = {"position": tables["position"].at[rows, 2].add(-OUT_OF_SIGHT * goes)}
        for field in ("velocity", "angular_velocity"):
            moved[field] = tables[field].at[rows].set(tables[field][rows] * ~goes[:, None])
        state = state._with(moved | {key: jnp.where(goes[None, 1:], 1.0, tables[key])})
    return state


def _holds(state: State, name: str, bonds: np.ndarray) -> Array:
    return gather(state._tables[f"{name}.broken"][0], bonds) == 0


def _held(model: Model, state: State) -> Array:
    held = jnp.zeros(model.bodies.mass.shape, bool)
    for entry in model.topology.destructibles:
        removed = state._tables[f"{entry.name}.removed"][0] > 0
        held = held.at[entry.rows].set(removed | entry.pinned.array[:, None])
    return held
