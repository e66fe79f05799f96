"""From the params to the vehicles' arrays, and finding the ground under their wheels."""

from functools import partial
from typing import NamedTuple

import numpy as np
from jax import Array

from diffphys.collision.scenery import Poses, Scenery
from diffphys.core.indexing import gather
from diffphys.core.named import field_of, fields_of
from diffphys.dynamics.bodies import Bodies, Motion
from diffphys.dynamics.parts import can_meet
from diffphys.simulation.contact.shapes import derive_scenery
from diffphys.simulation.state import Params
from diffphys.simulation.topology import Topology
from diffphys.simulation.worlds import each_world
from diffphys.vehicle import ground
from diffphys.vehicle.footing import Patch, patch
from diffphys.vehicle.model import Car, car


class Fleet(NamedTuple):
    cars: list[Car]
    friction: Array
    """Of each part as a ground, by which it scales a tyre's."""
    scenery: Scenery


def derive_fleet(params: Params, wide: Params, bodies: Bodies) -> Fleet | None:
    """`wide` has the params spread to all worlds."""
    if not (entries := params._static.vehicles):
        return None
    cars = [car(entry, fields_of(wide, entry.name), bodies) for entry in entries]
    friction = field_of(wide, params._static.touching.materials, "friction", 1.0)
    return Fleet(cars, friction, derive_scenery(params, any_convex=True))


def survey(topology: Topology, fleet: Fleet, own: Car, motion: Motion) -> Patch:
    """Wheels see the parts that the vehicle's group and mask let it touch."""
    touching, body = topology.touching, own.entry.body
    me = touching.parts[body]
    rules = touching.rules
    poses = Poses(motion.position, motion.axes)
    seen = np.array([can_meet(me, other) and other != me for other in touching.parts])
    cast = ground.strut_casts(own, gather(poses, np.array([body])))
    found = ground.nothing(cast)
    for number in np.flatnonzero(seen[touching.bodies :]).tolist():
        plane = ground.on_plane(fleet.scenery, number, touching.bodies + number, cast)
        found = ground.nearer(found, plane, cast)
    wanted = seen[rules.parts] & (rules.parts < touching.bodies)
    if wanted.any():
        search = partial(ground.on_shapes, rules.owners(touching.bodies), rules.parts, wanted)
        found = ground.nearer(found, each_world(search, fleet.scenery, poses, cast), cast)
    moving = not topology.moves("static")[rules.parts[wanted]].all()
    return patch(found, fleet.friction, motion, moving)
