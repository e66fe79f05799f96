"""Points on rigid bodies that exchange impulses with particles, for contacts and attachments.

All points are solved at once, as in a Jacobi iteration. Mass splitting (Tonge, Benevolenski and
Voroshilov 2012) keeps that stable: each point sees only its share of the body's mass.
"""

from typing import Generic, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import total
from diffphys.math import safe_math
from diffphys.math.indexing import Index
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import SpatialVector
from diffphys.systems.cloth.constraint import (
    RigidBodies,
    SubstepState,
    gather_last,
    scatter_add_last,
)

MAX_RELAXATION = 1.25
"""All particles on a body may together correct this multiple of an error. Up to 4/3 is stable."""

Error = TypeVar("Error", Array, Vec3)


class BodyPoints(NamedTuple):
    """Points that are fixed on bodies, each coupled to one particle."""

    rigid: RigidBodies
    body: Index
    arm: Vec3
    """The vector from the body's centre of mass to the point, in m."""
    velocity: Vec3
    """The point's velocity at the start of the rigid-body substep, in m/s."""
    acceleration: Vec3
    """The point's acceleration if the particles repeat their last load, in m/s^2."""
    predicted_acceleration: Vec3
    """The same, with the particles' contribution discounted for a light body."""
    mass: Array
    """The effective mass of the point and its particle, in kg. It is 0 for an unused point."""
    split_inverse_mass: Array
    """A bound on the point's velocity per unit impulse, if all points of the body get as much."""
    assumed_acceleration: Vec3
    """The part of `predicted_acceleration` that the particles have yet to cause."""

    @staticmethod
    def of(
        rigid: RigidBodies,
        body: Index,
        point: Vec3,
        inverse_mass: Array,
        used: Array,
        count: Array | None = None,
    ) -> "BodyPoints":
        """Split each body's mass among its `used` points. `inverse_mass` is that of the particles.

        If the body's share is still heavy compared with the particle, the effective mass is the
        particle's own, and one impulse satisfies the constraint exactly. `count` is the number of
        points on each body, if it has others that are solved at the same time.
        """
        carrier = gather_last(rigid, body)
        arm = point - carrier.center
        levers = carrier.axes.crossed_by(arm)
        angular = total(Vec3(levers.array).dot(Vec3((carrier.inverse_inertia @ levers).array)), -2)
        count = count_points(rigid, body, used) if count is None else count
        split_inverse_mass = (carrier.inverse_mass + angular) * count[body]
        inverse_effective_mass = jnp.maximum(
            inverse_mass, (inverse_mass + split_inverse_mass) / MAX_RELAXATION
        )
        # For a light body, the assumption that the particles repeat their last load is discounted.
        # Otherwise that load would oscillate from one substep to the next.
        discount = safe_math.divide(
            split_inverse_mass**2, split_inverse_mass**2 + inverse_mass**2 / 16, used, 0.0
        )
        velocity, acceleration, expected = (
            x.at(arm)
            for x in (carrier.velocity, carrier.acceleration, carrier.particle_acceleration)
        )
        predicted_acceleration = acceleration - expected * discount
        mass = safe_math.divide(1.0, inverse_effective_mass, used, 0.0)
        assumed_acceleration = expected * (1 - discount)
        return BodyPoints(
            rigid,
            body,
            arm,
            velocity,
            acceleration,
            predicted_acceleration,
            mass,
            split_inverse_mass,
            assumed_acceleration,
        )

    def velocities(self, state: SubstepState, h: float) -> tuple[Vec3, Vec3]:
        """The velocities of the points before and after the kick of this particle substep."""
        before = self.velocity + self.acceleration * (state.time - h / 2)
        if state.body_deviation:
            before = before + gather_last(state.body_deviation, self.body).at(self.arm)
        return before, before + self.predicted_acceleration * h

    def load(self, impulse: Vec3) -> SpatialVector:
        """The linear and angular impulse on each body, in reaction to `impulse` on particles."""
        wrenches = SpatialVector(-impulse, impulse.cross(self.arm))
        count = len(self.rigid.inverse_mass)
        return SpatialVector(*(scatter_add_last(part, self.body, count) for part in wrenches))

    def apply_impulse(self, state: SubstepState, change: Vec3, impulse: Vec3) -> SubstepState:
        """Add `change` to the particles' velocities, and apply the reaction to the bodies."""
        body_deviation = state.body_deviation and state.body_deviation.plus(
            self.rigid.response(self.load(impulse))
        )
        return state._replace(velocity=state.velocity + change, body_deviation=body_deviation)


def count_points(rigid: RigidBodies, body: Index, used: Array) -> Array:
    return jnp.zeros_like(rigid.inverse_mass).at[body].add(used)


class CouplingMemory(NamedTuple, Generic[Error]):
    """What contacts and attachments carry from one particle substep to the next."""

    error: Error
    """The gap of each contact, or the offset of each attached particle from its anchor, in m."""
    impulse: Vec3
    """The accumulated impulse on each particle, in N s."""
