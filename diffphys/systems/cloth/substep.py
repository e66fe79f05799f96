"""Integrates the particles over one rigid-body substep, in several substeps of position Verlet.

Each substep makes a single pass over the constraints. Many small steps thus take the place of
solver iterations, as in "Small steps in physics simulation" (Macklin et al. 2019).
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffphys.backend.operations import remat
from diffphys.collision.manifold import FAR
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import SpatialVector
from diffphys.systems.cloth import constraint_setup
from diffphys.systems.cloth.attachments import Attachments
from diffphys.systems.cloth.constraint import (
    ParticleConstraint,
    SubstepState,
    gather_last,
    scatter_add_last,
)
from diffphys.systems.cloth.particles import ParticleState, ParticleSystem, concatenate_vectors
from diffphys.systems.cloth.rigid_contact import RigidContacts
from diffphys.systems.cloth.self_collision import MAX_TRAVEL, clamp_relative_speed
from diffphys.systems.cloth.surface_contact import SurfaceContacts

_SubstepCarry = tuple[SubstepState, list[Any], Vec3]
"""The particles, the memory of each constraint, and the impulse of the forces on each particle."""


def advance(system: ParticleSystem) -> tuple[ParticleState, SpatialVector]:
    """The particles after the rigid-body substep, and their mean load on each body.

    A particle substep drifts for h / 2, kicks the velocities with the forces, applies the
    constraints, and drifts for h / 2 again.
    """
    start, structure, h, rigid = system.start, system.structure, system.h, system.environment.rigid
    couplings: list[RigidContacts | SurfaceContacts | Attachments]
    couplings = [*constraint_setup.rigid_contacts(system), *constraint_setup.attachments(system)]
    tethers = list(constraint_setup.tethers(system))
    constraints: list[ParticleConstraint[Any]] = [
        *constraint_setup.self_collisions(system),
        *couplings,
    ]
    constraints += [*(tether for tether, _ in tethers), *constraint_setup.skin_constraints(system)]
    constant_force, wind = _external_forces(system)
    halfway = start.compensation + start.velocity * (system.body_h / 2)
    kick = _make_kick(system, wind)
    constant_force = constant_force + _elastic_forces(system, halfway, start.velocity, slow=True)

    @remat
    def substep(carry: _SubstepCarry, _: None) -> tuple[_SubstepCarry, None]:
        state, memories, impulse = carry
        displacement = state.displacement + state.velocity * (h / 2)
        force = _elastic_forces(system, displacement, state.velocity) + constant_force
        velocity = kick(state.velocity, force)
        old = state.body_deviation
        state = SubstepState(state.time + h, displacement, state.velocity, velocity, old, old)
        for number, constraint in enumerate(constraints):
            state, memories[number] = constraint.apply(state, memories[number])
        deviation = state.body_deviation and state.body_deviation.plus(
            rigid.particle_acceleration, -h
        )
        state = state._replace(
            displacement=displacement + state.velocity * (h / 2),
            body_deviation=deviation,
            old_body_deviation=None,
        )
        return (state, memories, impulse + force * h), None

    deviation = rigid.velocity.times(0.0) if system.environment.dynamic and couplings else None
    state = SubstepState(
        jnp.full((), -h / 2), start.compensation, start.velocity, start.velocity, deviation
    )
    first = state, [constraint.start() for constraint in constraints], start.velocity * 0.0
    (state, memories, impulse), _ = jax.lax.scan(substep, first, length=structure.substeps)

    memory_of = {
        id(constraint): memory for constraint, memory in zip(constraints, memories, strict=True)
    }
    for tether, roots in tethers:  # a tether's reaction counts as a force on its pin
        impulse += scatter_add_last(
            memory_of[id(tether)] * -system.mass[tether.indices], roots, len(system.mass)
        )
    loads = [coupling.points.load(memory_of[id(coupling)].impulse) for coupling in couplings]
    load = reduce(SpatialVector.plus, loads, rigid.velocity.times(0.0))
    pin_forces = gather_last(impulse, structure.pins) * (1 / system.body_h)
    return _final_state(system, state, pin_forces), load.times(1 / system.body_h)


def _elastic_forces(
    system: ParticleSystem, displacement: Vec3, velocity: Vec3, slow: bool = False
) -> Vec3:
    forces = []
    for _, fabric, indices in system.deformables():
        state = system.start.position[:, indices], displacement[:, indices], velocity[:, indices]
        terms = (
            group.force(*state) for group in (fabric.slow_elements if slow else fabric.elements)
        )
        forces.append(reduce(Vec3.__add__, terms, state[0].map(jnp.zeros_like)))
    return concatenate_vectors(forces)


def _external_forces(system: ParticleSystem) -> tuple[Vec3, Vec3]:
    """The force of gravity and drag on each particle in N, and the wind there in m/s."""
    forces, winds, environment = [], [], system.environment
    for entry, fabric, indices in system.deformables():
        position, velocity = system.start.position[:, indices], system.start.velocity[:, indices]
        force, wind = environment.gravity * fabric.mass, velocity * 0.0
        if air := fabric.air:
            if entry.name in environment.winds:
                air = air._replace(wind=Vec3(environment.winds[entry.name][:, None]))
            wind += air.velocity(environment.time + system.body_h / 2)
            force += air.force(entry.stencil, position, wind - velocity, system.body_h)
        forces.append(force)
        winds.append(wind)
    return concatenate_vectors(forces), concatenate_vectors(winds)


def _make_kick(system: ParticleSystem, wind: Vec3) -> Callable[[Vec3, Vec3], Vec3]:
    """The function that updates velocities by `air_damping`, a force and the speed limit.

    The speed limit applies only to particles that have self-collision.
    """
    structure = system.structure
    damped = any("air_damping" in fabric.values for fabric in system.fabrics)
    loss = -jnp.expm1(-system.per_particle("air_damping") * system.h) * structure.free
    flags = np.array([entry.self_collision for entry in structure.entries])
    colliding = flags[structure.owners] & structure.free
    if colliding.any():
        weights = system.mass * colliding
        mean = Vec3(
            (system.start.velocity * (weights / weights.sum())).array.sum(-1, keepdims=True)
        )
    max_speed = jnp.where(
        colliding, MAX_TRAVEL * system.per_particle("thickness") / system.body_h, FAR
    )

    def kick(velocity: Vec3, force: Vec3) -> Vec3:
        velocity = velocity + (wind - velocity) * loss if damped else velocity
        velocity += force * (system.inverse_mass * system.h)
        return clamp_relative_speed(velocity, mean, max_speed) if colliding.any() else velocity

    return kick


def _final_state(system: ParticleSystem, state: SubstepState, pin_forces: Vec3) -> ParticleState:
    """Move skinned and unused vertices, and add the displacements by Kahan summation."""
    start, displacement, velocity = system.start, state.displacement, state.velocity
    for entry, fabric, indices in system.deformables():
        if entry.solver == "skin":
            point, speed, *_ = constraint_setup.skin_cloth(system, entry, fabric)
            moved = point + speed * system.body_h - start.position[:, indices]
            displacement = Vec3(displacement.array.at[:, indices].set(moved.array))
            velocity = Vec3(velocity.array.at[:, indices].set(speed.array))
    if (representatives := system.structure.representatives) is not None:
        displacement, velocity = gather_last((displacement, velocity), representatives)
    position = start.position + displacement
    compensation = displacement - (position - start.position)
    return ParticleState(position, compensation, velocity, pin_forces, start.pairs)
