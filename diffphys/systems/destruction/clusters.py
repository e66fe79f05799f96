"""Rigid clusters as the connected components of intact bonds, and the limit on debris.

Arrays have their worlds last.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.geometry.drawing import OUT_OF_SIGHT
from diffphys.math.indexing import gather
from diffphys.math.vectors import Vec3
from diffphys.rigid.clusters import Clusters
from diffphys.rigid.islands import Islands
from diffphys.rigid.model import Model
from diffphys.rigid.state import pack_motion, unpack_motion
from diffphys.scene.fields import VELOCITIES
from diffphys.scene.state import State
from diffphys.scene.topology import Topology
from diffphys.systems.destruction.setup import DestructibleEntries


def find_clusters(entries: DestructibleEntries, topology: Topology, state: State) -> Clusters:
    count = len(topology.bodies)
    links = [
        (
            tuple(e.rows[e.neighbours.array[:, :2].T]),
            _intact(state, e.name, e.neighbours.array[:, 2]),
        )
        for e in entries
    ]
    ties = np.array([(entry.body, entry.rows[entry.frame_chunk]) for entry in entries]).T
    worlds = state._tables["time"].shape[-1]
    labels = Islands(np.ones(count, bool), ties).labels(links, worlds)
    assert labels is not None
    leader = jnp.broadcast_to(labels.reshape(count, 1, -1), (count, 1, worlds))
    positions, clearance = np.zeros((count, 3, 1)), np.zeros(count)
    for entry in entries:
        positions[entry.rows, :, 0], clearance[entry.rows] = entry.origins.array, entry.clearance
    origins = Vec3(jnp.asarray(positions, float))
    return Clusters(leader, origins - gather(origins, leader), clearance)


def cluster_model(entries: DestructibleEntries, model: Model, state: State) -> Model:
    """The model in which every chunk has the mass properties of the piece that it belongs to."""
    clusters, counted = (
        find_clusters(entries, model.topology, state),
        model.topology.shapes.has_own_mass,
    )
    bodies = clusters.bodies(
        model.bodies, counted[:, None], immovable_chunks(entries, model, state)
    )
    return model._replace(bodies=bodies, clusters=clusters)


def align_chunks(entries: DestructibleEntries, model: Model, state: State) -> State:
    """The state in which every chunk has the pose and the velocity that its piece's leader implies.

    The leader is the piece's first body: the destructible itself, or else a chunk.
    """
    model = cluster_model(entries, model, state)
    assert model.clusters
    motion = model.clusters.follow(unpack_motion(state, model.bodies))
    moves = model.bodies.dynamic | ~model.topology.moves("dynamic")[:, None]
    return pack_motion(state, model.bodies, motion._replace(velocity=motion.velocity.times(moves)))


def limit_debris(entries: DestructibleEntries, model: Model, state: State) -> State:
    """Remove the lightest loose pieces of each destructible that has more than `debris` of them."""
    limited = [entry for entry in entries if entry.debris]
    joined = cluster_model(entries, model, state) if limited else model
    for entry in limited:
        assert joined.clusters and entry.debris
        rows, key = np.r_[entry.body, entry.rows], f"{entry.name}.removed"
        leader = joined.clusters.leader[rows] - entry.body
        loose = joined.bodies.dynamic[rows]
        leads = loose & (leader[:, 0] == np.arange(len(rows))[:, None])
        rank = jnp.argsort(jnp.argsort(jnp.where(leads, -joined.bodies.mass[rows], 0.0), 0), 0)
        remove = loose & (gather(rank, leader) >= entry.debris)
        tables = state._tables
        moved = {"position": tables["position"].at[rows, 2].add(-OUT_OF_SIGHT * remove)}
        for field in VELOCITIES:
            moved[field] = tables[field].at[rows].set(tables[field][rows] * ~remove[:, None])
        state = state._with(moved | {key: jnp.where(remove[None, 1:], 1.0, tables[key])})
    return state


def _intact(state: State, name: str, bonds: np.ndarray) -> Array:
    return gather(state._tables[f"{name}.broken"][0], bonds) == 0


def immovable_chunks(entries: DestructibleEntries, model: Model, state: State) -> Array:
    """For each body, whether it is a pinned or a removed chunk."""
    immovable = jnp.zeros(model.bodies.mass.shape, bool)
    for entry in entries:
        removed = state._tables[f"{entry.name}.removed"][0] > 0
        pinned = jnp.broadcast_to(entry.pinned.array[:, None], removed.shape)
        if len(entry.breakable_pins):
            holds = _intact(state, entry.name, np.flatnonzero(entry.is_pin))
            pinned = pinned.at[entry.breakable_pins.array].set(holds)
        immovable = immovable.at[entry.rows].set(removed | pinned)
    return immovable
