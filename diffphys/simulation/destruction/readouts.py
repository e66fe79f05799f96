"""What can be read of a destructible as a whole."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from jax import Array

from diffphys.core.indexing import gather
from diffphys.core.named import fields_of
from diffphys.destruction.damage import strength
from diffphys.destruction.setup import Entry
from diffphys.dynamics.bodies import Motion, angular_momentum
from diffphys.simulation.destruction.pieces import pieces_of
from diffphys.simulation.model import Model
from diffphys.simulation.state import State
from diffphys.simulation.topology import Topology

SUMMED = ("kinetic_energy", "momentum", "contact_force", "contact_torque")


def destructible_readouts(topology: Topology, of_bodies: Any) -> Iterator[tuple[str, Any]]:
    """`of_bodies` has the readouts of every body by field, some of which are summed here."""
    own = {"strength": _strength, "pieces": _pieces, "angular_momentum": _spin}
    for entry in topology.destructibles:
        yield from ((f"{entry.name}.{field}", partial(own[field], entry)) for field in own)
        for field in SUMMED:
            yield f"{entry.name}.{field}", partial(_summed, entry.rows, of_bodies[field])


def present(model: Model, state: State) -> Array:
    """For each body, whether it is dynamic, has a mass of its own, and has not been removed."""
    flags = model.bodies.dynamic & model.topology.counted[:, None]
    for entry in model.topology.destructibles:
        flags = flags.at[entry.rows].set(state._tables[f"{entry.name}.removed"][0] == 0)
    return flags


def _summed(rows: np.ndarray, readout: Any, *seen: Any) -> Array:
    return readout(*seen)[rows].sum(0, keepdims=True)


def _strength(entry: Entry, model: Model, *_: Any) -> Array:
    own = fields_of(model.params, entry.name)
    return strength(entry, own["hardness"], own["hardening"])[None]


def _pieces(entry: Entry, model: Model, motion: Motion, state: State) -> Array:
    """For each chunk, the one that stands for its piece."""
    number = pieces_of(model.topology, state).leader[entry.rows, 0] - entry.rows[0]
    return (number + (number < 0) * (entry.core + 1)).astype(motion.position.x.dtype)[None]


def _spin(entry: Entry, model: Model, motion: Motion, _: State) -> Array:
    """About the centre of mass of all chunks."""
    bodies, offset = model.bodies, motion.offset(model.bodies)
    assert offset
    each = bodies.mass, motion.position + offset, motion.velocity.linear
    mass, center, velocity = gather(each, entry.rows)
    arm = center - (center * (mass / mass.sum(0))).map(lambda rows: rows.sum(0))
    own = gather(angular_momentum(bodies, motion), entry.rows)
    return (own + arm.cross(velocity * mass)).array.sum(0, keepdims=True)
