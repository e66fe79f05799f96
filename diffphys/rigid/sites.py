"""Sites, which are frames on bodies, and the sensors that need nothing but the bodies' motion."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.casts import Caster
from diffphys.collision.colliders import Poses
from diffphys.collision.support_tables import ball_probe
from diffphys.math.vectors import Quat, Vec3
from diffphys.rigid.bodies import Motion, SpatialVector, at_bodies, lever_arm, rotations_at_bodies
from diffphys.rigid.colliders import derive_colliders
from diffphys.rigid.model import Model
from diffphys.rigid.observables import Observable, Readout, part_readouts
from diffphys.rigid.parts import Body
from diffphys.rigid.state import unpack_motion
from diffphys.scene.batch_layout import each_world
from diffphys.scene.errors import DiffphysError, suggestion
from diffphys.scene.named_pytree import Table, field_of
from diffphys.scene.parts import WORLD, Part, Parts, of_type
from diffphys.scene.schema import IDENTITY_QUAT, ORIENTATION, ZERO, Numbers, PartName, ruled, vector
from diffphys.scene.state import State
from diffphys.scene.topology import Sites

ACCELEROMETERS = "site_accelerometers"
MAX_RANGE = 1000.0
"""What a range finder reads if it sees nothing, in m."""


@dataclass(frozen=True)
class Site(Part):
    """A frame on a body, or on "world". Sensors, tendons and actuators are placed by sites.

    `position` and `orientation` are in the body's frame. The touch sensor feels contacts within
    `radius`, or all of the body's if that is left out.
    """

    kind = "site"
    name: str = ruled(PartName())
    body: str = ruled(PartName())
    """The name of the body that it is fixed in, or "world"."""
    _: KW_ONLY
    position: Any = ruled(vector("m"), ZERO)
    """In the body's frame, in m."""
    orientation: Any = ruled(ORIENTATION, IDENTITY_QUAT)
    """A quaternion w, x, y, z, in the body's frame."""
    radius: float | None = ruled(Numbers("m", positive=True), None)
    """The reach of its touch sensor, in m. By default the whole body."""


class SiteFrames(NamedTuple):
    """Sites at one motion of the bodies, in the world's axes."""

    position: Vec3
    orientation: Quat
    arm: Vec3
    """From the body's centre of mass to the site."""
    velocity: SpatialVector

    def to_own_axes(self, vector: Vec3) -> Vec3:
        return self.orientation.inverse().rotate(vector)


def scene_sites(parts: Parts) -> Sites:
    sites = of_type(parts, Site)
    rows = {name: row for row, name in enumerate(of_type(parts, Body))} | {WORLD: -1}
    for site in (site for site in sites.values() if site.body not in rows):
        raise DiffphysError(
            f'{site.label}: body is "{site.body}", but must be a body or "world". '
            f"{suggestion(site.body, rows)}"
        )
    return Sites(tuple(sites), tuple(rows[site.body] for site in sites.values()))


def site_frames(sites: Sites, model: Model, motion: Motion) -> SiteFrames:
    values, rows = partial(field_of, model.wide_params, sites.names), np.array(sites.bodies)
    rotation = rotations_at_bodies(motion.orientation, rows)
    known = motion.position, motion.offset(model.bodies), motion.velocity
    origin, offset, twist = at_bodies(known, rows)
    reach = rotation.rotate(Vec3(values("position")))
    arm, orientation = lever_arm(reach, offset), Quat.of(values("orientation")).unit()
    velocity = SpatialVector(twist.at(arm), twist.angular)
    return SiteFrames(origin + reach, rotation * orientation, arm, velocity)


def accelerometer_table(sites: Sites) -> Table:
    return Table(ACCELEROMETERS, (len(sites.names), 3), cleared=True, added=True)


def with_accelerometers(model: Model, start: Motion, end: State) -> State:
    """Record the mean specific force of a step, in each site's axes halfway through it."""
    motions = start, unpack_motion(end, model.bodies)
    old, new = (site_frames(model.topology.sites, model, motion) for motion in motions)
    change = new.velocity.linear - old.velocity.linear
    halfway = Quat.of(old.orientation.array + new.orientation.array).unit()
    force = halfway.inverse().rotate(change * (1 / model.topology.dt) - model.gravity)
    return end._with({ACCELEROMETERS: force.array})


def site_readouts(sites: Sites) -> dict[str, Readout]:
    def of_frames(value: Callable[[SiteFrames], Vec3 | Quat]) -> Observable:
        return lambda model, motion, _: value(site_frames(sites, model, motion)).array

    fields: dict[str, Observable] = {
        "position": of_frames(lambda own: own.position),
        "orientation": of_frames(lambda own: own.orientation),
        "velocity": of_frames(lambda own: own.velocity.linear),
        "angular_velocity": of_frames(lambda own: own.velocity.angular),
        "gyro": of_frames(lambda own: own.to_own_axes(own.velocity.angular)),
        "accelerometer": lambda _, __, state: state._tables[ACCELEROMETERS],
    }
    ranges = {f"{name}.range": Readout(partial(_range, sites.named(name))) for name in sites.names}
    return part_readouts(sites.names, fields) | ranges


def _range(site: Sites, model: Model, motion: Motion, _: State) -> Array:
    """The distance along a site's z axis to the first shape of any other body."""
    shapes, frames = model.topology.shapes, site_frames(site, model, motion)
    owners = shapes.collision_filter.owners(shapes.bodies)
    wanted = (owners != site.bodies[0]) | (owners < 0)
    farthest = jnp.full_like(frames.position.x, MAX_RANGE)
    if not wanted.any():
        return farthest

    def in_one_world(given: Any) -> Array:
        colliders, poses, origin, direction, limit = jax.tree.map(lambda x: x[..., None], given)
        probe = ball_probe(origin, jnp.zeros_like(limit))
        item, distance, *_ = Caster(colliders, poses, owners, wanted).cast(probe, direction, limit)
        return jnp.where(item >= 0, distance, limit)[..., 0]

    colliders, poses = derive_colliders(model.params, True), Poses(motion.position, motion.axes)
    given = colliders, poses, frames.position, frames.orientation.matrix().z, farthest
    return each_world(in_one_world, given)
