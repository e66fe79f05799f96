"""The energy balance of a substep: the kinetic energy may grow by no more than the work supplied.

Contacts and joints are passive, but their discrete forms are not always. A solve can fail to
converge, and correcting positions in a jam does work. The balance compares energies that it has
measured, so it holds whatever the solver did.

Loads do their work at the mean of the velocities at the two ends of the substep. Lifting a body out
of an overlap changes neither velocity, and so does not count. Gains are summed over the substeps,
and what is beyond a tolerance is taken from the groups of tied bodies that have just gained.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world, remat, total
from diffphys.math import safe_math
from diffphys.math.indexing import gather, scatter_add
from diffphys.math.vectors import Tree
from diffphys.rigid.bodies import Motion, SpatialVector, kinetic_energy, work
from diffphys.rigid.model import Model
from diffphys.rigid.stage import Stage
from diffphys.scene.named_pytree import Table
from diffphys.scene.state import State

TABLE = Table("energy_surplus", (1,), cleared=True, added=True)
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 2e-3, 1e-3
"""The gain that is left alone: this fraction of the kinetic energy, plus this many J/kg."""
GROSS = 10.0
"""A gross gain doubles the energy that is available, and adds this many J/kg more."""

AllData = dict[str, Any]


class Ledger(NamedTuple):
    surplus: Array
    """The energy that the world has gained, in J. Losses offset it only up to the tolerance."""
    budget: Array
    """Each group's kinetic energy as the substep began, plus the loads' work before any impact."""
    kicks: SpatialVector
    """The change of velocity that the loads have made since then."""
    drifted: Array
    """The fraction of its drift that each body took. Forces do no work in the rest."""


@dataclass(frozen=True)
class EnergyBalance:
    """In a scene to which it does not apply, it does nothing, and the ledger is None."""

    model: Model
    stages: Mapping[str, Stage[Any, Any]]

    def unpack(self, state: State, motion: Motion) -> Ledger | None:
        topology = self.model.topology
        driven = topology.moves("kinematic").any() or self.model.clusters is not None
        balanced = all(stage.is_balanced for stage in self.stages.values())
        if driven or not balanced or TABLE.key not in state._tables:
            return None
        return _opened(state._tables[TABLE.key], jnp.zeros_like(self._mass), motion)

    def pack(self, state: State, ledger: Ledger | None) -> State:
        return state if ledger is None else state._with({TABLE.key: ledger.surplus})

    def supplied(
        self, ledger: Ledger | None, change: SpatialVector, earlier: Array | None = None
    ) -> Ledger | None:
        """Note a change of velocity by loads, and any `earlier` work of theirs on each body."""
        if ledger is None:
            return None
        budget = ledger.budget if earlier is None else ledger.budget + self._sum(earlier)
        return ledger._replace(budget=budget, kicks=ledger.kicks.plus(change))

    def before_drift(
        self, ledger: Ledger | None, start: SpatialVector, motion: Motion, data: AllData
    ) -> tuple[Motion, AllData]:
        """Take out only a gross gain, which would throw the bodies apart.

        The velocity pass takes back a smaller one. `start` is the velocity after any impact.
        """
        if ledger is None:
            return motion, data
        energy, budget = self._measure(ledger, start, motion, data)
        return self._limited(
            motion, data, energy, 2 * _available(energy, budget) + GROSS * self._mass
        )

    def end_substep(
        self, ledger: Ledger | None, start: SpatialVector, motion: Motion, data: AllData, ran: Array
    ) -> tuple[Motion, AllData, Ledger | None]:
        """Take out any gain beyond the tolerance. `ran` is false if the substep had no length."""
        if ledger is None:
            return motion, data, None
        energy, budget = self._measure(ledger, start, motion, data)
        budget = jnp.where(ran, budget, energy)
        gains = safe_math.at_least(energy - budget, 0.0)
        gained, lost = total(gains, 0), total(safe_math.at_least(budget - energy, 0.0), 0)
        tolerance = total(RELATIVE_TOLERANCE * budget + ABSOLUTE_TOLERANCE * self._mass, 0)
        room = lost + safe_math.at_least(tolerance - ledger.surplus, 0.0)
        over = gained > room
        share = safe_math.divide(room, gained, over, 0.0)
        allowed = jnp.where(over & (gains > 0), budget + share * gains, energy)
        surplus = ledger.surplus + jnp.where(over, room, gained) - lost
        surplus = safe_math.at_least(surplus, -safe_math.at_least(-ledger.surplus, tolerance))
        motion, data = self._limited(motion, data, energy, allowed)
        return motion, data, _opened(surplus, allowed, motion)

    def _measure(
        self, ledger: Ledger, start: SpatialVector, motion: Motion, data: AllData
    ) -> tuple[Array, Array]:
        """The kinetic energy of each group, and how much of it is accounted for."""
        bodies = self.model.bodies
        energy = kinetic_energy(bodies, motion)
        supplied = work(bodies, motion, ledger.kicks, start.plus(motion.velocity)) / 2
        for name, stage in self.stages.items():
            if own := stage.energy(data[name]):
                energy, supplied = energy + own.kinetic, supplied + own.supplied
        energy, supplied = self._sum((energy, supplied * ledger.drifted))
        most = 2 * _available(energy, safe_math.at_least(ledger.budget + supplied, 0.0))
        # Work at a velocity that is about to be scaled down must be scaled down with it.
        inflated = (supplied > 0) & (energy > most)
        scale = safe_math.sqrt(safe_math.divide(most, energy, inflated, 1.0))
        return energy, safe_math.at_least(ledger.budget + supplied * scale, 0.0)

    def _limited(
        self, motion: Motion, data: AllData, energy: Array, allowed: Array
    ) -> tuple[Motion, AllData]:
        """Slow each group to its allowed energy.

        A mechanism that floats keeps its linear momentum, unless that alone has too much energy.
        """

        @remat
        def slowed() -> tuple[SpatialVector, dict[str, Any]]:
            momentum = self._sum(motion.velocity.linear * self.model.bodies.mass)
            travel = momentum * safe_math.divide(1.0, self._mass, self._floats[:, None], 0.0)
            outer = momentum.dot(travel) / 2
            scales = [
                safe_math.sqrt(safe_math.divide(top, bottom, over & (top < bottom), 1.0))
                for top, bottom in (
                    (safe_math.at_least(allowed - outer, 0.0), energy - outer),
                    (allowed, outer),
                )
            ]
            scale, rest = gather((scales[0], travel * (scales[1] - scales[0])), self._groups)
            linear, angular = motion.velocity.times(scale)
            memories = {name: own.scaled(data[name], scale) for name, own in self.stages.items()}
            return SpatialVector(linear + rest, angular), memories

        over = energy > allowed
        unchanged = motion.velocity, {name: own.memory for name, own in data.items()}
        velocity, memories = jax.lax.cond(any_world(over), slowed, lambda: unchanged)
        data = {name: own._replace(memory=memories[name]) for name, own in data.items()}
        return motion._replace(velocity=velocity), data

    def _sum(self, of_bodies: Tree) -> Tree:
        return scatter_add(of_bodies, self._groups, self._groups.max() + 1)

    @cached_property
    def _groups(self) -> np.ndarray:
        """The number of each body's group."""
        return np.unique(self.model.islands.groups, return_inverse=True)[1]

    @property
    def _mass(self) -> Array:
        return self._sum(self.model.bodies.mass * self.model.topology.moves("dynamic")[:, None])

    @property
    def _floats(self) -> np.ndarray:
        """Whether each group has several bodies, none of which is joined to anything fixed."""
        topology = self.model.topology
        floats, dynamic = np.bincount(self._groups) > 1, np.append(topology.moves("dynamic"), False)
        for _, a, b, *_ in topology.links:
            if dynamic[a] != dynamic[b]:
                floats[self._groups[a if dynamic[a] else b]] = False
        return floats


def _available(energy: Array, budget: Array) -> Array:
    """Each group's budget, plus all that the others have lost, which an impact can pass on."""
    lost = safe_math.at_least(budget - energy, 0.0)
    return budget + (total(lost, 0) - lost)


def _opened(surplus: Array, energy: Array, motion: Motion) -> Ledger:
    """The ledger as a substep begins."""
    no_kicks = jax.tree.map(jnp.zeros_like, motion.velocity)
    return Ledger(surplus, energy, no_kicks, jnp.ones_like(motion.position.x))
