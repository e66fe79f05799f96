"""Rigid contact with Coulomb friction, as constraints for Newton's method.

Contact is made hard by one step of an augmented Lagrangian. An impulse is the last substep's, minus
a penalty times the velocity, projected onto the friction cone. A steady load therefore causes
neither overlap nor creep, and points that are redundant get unique impulses.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import product
from diffphys.math import safe_math
from diffphys.rigid.solver.constraints import PointLaw
from diffphys.systems.contact.contact_cache import ContactRows
from diffphys.systems.contact.materials import ContactMaterial
from diffphys.systems.contact.solver import along_normal, friction_cones, project_to_friction_cone


class Slip(NamedTuple):
    """The linear law of one kind of friction: sliding, spinning or rolling."""

    direction: ContactRows
    """The direction of the friction at a point that slips, and zero at one that sticks."""
    across: Array
    """The fraction of the penalty that acts across that direction. It is 1 in sticking."""


class ContactMode(NamedTuple):
    touching: Array
    slips: list[Slip]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CoulombLaw(PointLaw[ContactMode]):
    speed: Array
    guess: Array
    applied: Array | None
    centre: ContactRows
    """The impulses at zero velocity, which are the multipliers of the augmented Lagrangian."""
    penalty: ContactRows
    """The impulse that each unit of velocity adds, in kg or kg m^2."""
    mass: ContactRows
    """An estimate of each row's effective mass. It guides the iteration, but not its result."""
    active: Array
    minimum: Array | float
    """The lower bound of the normal impulse."""
    material: ContactMaterial

    def violation(self, impulse: Array, speed: Array) -> Array:
        own, (trial, _, load) = ContactRows(impulse), self._trial(impulse, speed)
        error = own - project_to_friction_cone(load, trial, self.material)
        weights = self.mass * (1 + jnp.abs(own.normal) / self.mass.normal)
        return jnp.abs(error.array / weights.array).max(2)

    def mode(self, impulse: Array, speed: Array, viscous: Array) -> ContactMode:
        mass, penalty, own = self.mass, self.penalty, ContactRows(impulse)
        trial, touching, load = self._trial(impulse, speed)
        slips = []
        for friction, rows, floor in friction_cones(self.material, trial):
            part, bound = ContactRows(jnp.where(rows, trial.array, 0.0)), friction * load
            before = ContactRows(jnp.where(rows, impulse, 0.0))
            size = safe_math.sqrt(part.dot(part))
            # Friction that has reversed the slip must be more than sticking needs.
            sticks = (bound > 0) & ((size <= bound) | (part.dot(own) < 0))
            slides, length = ~sticks & (bound > 0), safe_math.at_least(size, floor * load)
            direction = part * safe_math.divide(
                1.0, length, ~(sticks | viscous) & (length > 0), 0.0
            )
            drag = jnp.where(
                viscous, safe_math.sqrt((part - before).dot(part - before)), size - bound
            )
            resistance = bound + penalty.normal / mass.normal * drag
            across = safe_math.divide(bound, resistance, slides, sticks.astype(size.dtype))
            slips.append(Slip(direction, across))
        return ContactMode(touching, slips)

    def impulse(self, mode: ContactMode, speed: Array) -> Array:
        trial = self.centre - self.penalty.times(ContactRows(speed))
        normal = jnp.where(mode.touching, trial.normal, self.minimum * self.active)
        impulse = along_normal(normal, trial)
        cones = friction_cones(self.material, trial)
        for (friction, rows, _), (direction, across) in zip(cones, mode.slips, strict=True):
            part = ContactRows(jnp.where(rows, trial.array, 0.0))
            impulse += (
                direction * (friction * normal - across * part.dot(direction)) + part * across
            )
        return impulse.array

    def gain(self, mode: ContactMode) -> Array:
        eye = np.eye(self.speed.shape[-2])[..., None]
        terms = [product(mode.touching[:, :, None, None], eye[:, :1] * eye[:1])]
        cones = friction_cones(self.material, ContactRows(self.speed))
        for (friction, rows, _), (direction, across) in zip(cones, mode.slips, strict=True):
            along = along_normal(friction * mode.touching, direction) - direction * across
            terms.append(product(direction.array[..., None, :], along.array[:, :, None]))
            terms.append(product(across[:, :, None, None], eye * rows))
        return product(reduce(jnp.add, terms), self.penalty.array[:, :, None])

    def _trial(self, impulse: Array, speed: Array) -> tuple[ContactRows, Array, Array]:
        """The impulse that would stop each point alone, whether that touches, and its load."""
        own = ContactRows(impulse)
        slip = ContactRows(speed) + (own - self.centre).times(self.penalty.map(jnp.reciprocal))
        trial = own - self.mass.times(slip)
        touching = self.active & (trial.normal > self.minimum)
        return trial, touching, jnp.where(touching, trial.normal, self.minimum * self.active)
