"""The readouts of a destructible as a whole."""

from collections.abc import Iterator
from functools import partial

from jax import Array

from diffphys.math.indexing import gather
from diffphys.rigid.bodies import Motion, angular_momentum
from diffphys.rigid.model import Model
from diffphys.rigid.observables import Readout
from diffphys.scene.state import State
from diffphys.systems.destruction.clusters import find_clusters
from diffphys.systems.destruction.damage import bond_strength
from diffphys.systems.destruction.setup import DestructibleEntries, DestructibleEntry


def destructible_readouts(entries: DestructibleEntries) -> Iterator[tuple[str, Readout]]:
    for entry in entries:
        yield f"{entry.name}.strength", Readout(partial(_strength, entry))
        yield f"{entry.name}.pieces", Readout(partial(_pieces, entries, entry))
        yield f"{entry.name}.angular_momentum", Readout(partial(_angular_momentum, entry))


def _strength(entry: DestructibleEntry, model: Model, *_: object) -> Array:
    return bond_strength(entry, model.params)[None]


def _pieces(
    entries: DestructibleEntries,
    entry: DestructibleEntry,
    model: Model,
    motion: Motion,
    state: State,
) -> Array:
    """For each chunk, the index of the chunk that represents its piece."""
    number = find_clusters(entries, model.topology, state).leader[entry.rows, 0] - entry.rows[0]
    return (number + (number < 0) * (entry.frame_chunk + 1)).astype(motion.position.x.dtype)[None]


def _angular_momentum(entry: DestructibleEntry, model: Model, motion: Motion, _: State) -> Array:
    """The total angular momentum of the chunks about their common centre of mass."""
    bodies, offset = model.bodies, motion.offset(model.bodies)
    assert offset
    each = bodies.mass, motion.position + offset, motion.velocity.linear
    mass, center, velocity = gather(each, entry.rows)
    arm = center - (center * (mass / mass.sum(0))).map(lambda rows: rows.sum(0))
    spin = gather(angular_momentum(bodies, motion), entry.rows)
    return (spin + arm.cross(velocity * mass)).array.sum(0, keepdims=True)
