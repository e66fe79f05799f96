"""The particles' own substeps, which fill one of the rigid bodies'."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.cloth import grips, layers
from diffphys.cloth.holds import Hold, Now, Rigid, added_at, at
from diffphys.cloth.limits import Limits, Skin, skin
from diffphys.cloth.model import Fabric, inverse_mass
from diffphys.cloth.pairs import Pairs, refreshed
from diffphys.cloth.structure import Entry, Structure
from diffphys.collision.manifold import FAR
from diffphys.collision.points import Distances
from diffphys.core.kernels import fence, recomputed
from diffphys.core.vectors import Vec3
from diffphys.dynamics.bodies import Spatial
from diffphys.dynamics.parts import DEFAULT_FRICTION

LEEWAY = 1e-3
"""Shapes this far beyond a particle's way are still looked out for, in m."""


class Particles(NamedTuple):
    position: Vec3
    residue: Vec3
    """The part of the position that is too small to show in it yet."""
    velocity: Vec3
    pin_forces: Vec3
    """The means over the last substep of the bodies."""
    pairs: Pairs | None
    """What is near what. They are kept within a step."""


class Surroundings(NamedTuple):
    time: Array
    gravity: Vec3
    winds: dict[str, Array]
    """Those that are set by controls, by the name of the cloth."""
    rigid: Rigid
    dynamic: bool
    """Whether any body is."""
    distances: Callable[[Vec3, Array], Distances]
    parts: np.ndarray
    """The rigid part of each shape that it tells of."""
    friction: Array
    """`(rigid parts, entries)`."""


@dataclass(frozen=True)
class Substep:
    structure: Structure
    fabrics: list[Fabric]
    around: Surroundings
    start: Particles
    span: float

    def run(self) -> tuple[Particles, Spatial]:
        """The particles after `span`, and their mean load on each body.

        Each of their substeps drifts halfway, kicks, and drifts on.
        """
        start, structure, h, rigid = self.start, self.structure, self.h, self.around.rigid
        touching, tethers = list(self._grips()), list(self._tethers())
        holds: list[Hold] = [*self._layers(), *touching, *(t for t, _ in tethers), *self._skins()]
        (steady, calm), pins = self._steady(), structure.pins
        halfway = start.residue + self.velocity * (self.span / 2)
        steady = fence(steady + self._elastic(halfway, self.velocity, slow=True))

        @recomputed
        def substep(carry: tuple[Now, list[Any], Vec3], _: None) -> tuple[Any, None]:
            now, memories, held = fence(carry)
            shift = fence(now.shift + now.velocity * (h / 2))
            force = self._elastic(shift, now.velocity) + steady
            velocity = fence(calm(now.velocity + force * (self.inverse_mass * h)))
            now = Now(now.time + h, shift, now.velocity, velocity, now.swerve)
            for number, hold in enumerate(holds):
                now, memories[number] = hold.apply(now, memories[number])
            swerve = now.swerve and now.swerve.plus(rigid.expected, -h)
            now = now._replace(shift=shift + now.velocity * (h / 2), swerve=swerve)
            return (now, memories, held + force * h), None

        swerve = rigid.velocity.times(0.0) if self.around.dynamic and touching else None
        now = Now(jnp.full((), -h / 2), start.residue, self.velocity, self.velocity, swerve)
        first = now, [hold.start() for hold in holds], self.velocity * 0.0
        (now, memories, held), _ = jax.lax.scan(substep, first, length=structure.substeps)

        after = {id(hold): memory for hold, memory in zip(holds, memories, strict=True)}
        for tether, roots in tethers:
            pull = after[id(tether)] * -self.mass[tether.which]
            held += added_at(pull, roots, len(self.mass))
        loads = [own.grips.load(after[id(own)].impulse) for own in touching]
        load = reduce(Spatial.plus, loads, rigid.velocity.times(0.0))
        return self._ended(now, at(held, pins) * (1 / self.span)), load.times(1 / self.span)

    @property
    def h(self) -> float:
        return self.span / self.structure.substeps

    @cached_property
    def mass(self) -> Array:
        return jnp.concatenate([fabric.mass for fabric in self.fabrics])

    @cached_property
    def inverse_mass(self) -> Array:
        return inverse_mass(self.mass, self.structure.free)

    @cached_property
    def velocity(self) -> Vec3:
        return self.start.velocity * self.structure.free

    def _each(self) -> Iterator[tuple[Entry, Fabric, slice]]:
        return zip(self.structure.entries, self.fabrics, self.structure.slices, strict=True)

    def _painted(self, field: str, default: float = 0.0) -> Array:
        """A field of every particle."""
        each = [own.values.get(field, default) + jnp.zeros_like(own.mass) for own in self.fabrics]
        return jnp.concatenate(each)

    def _elastic(self, shift: Vec3, velocity: Vec3, slow: bool = False) -> Vec3:
        forces = []
        for _, fabric, own in self._each():
            state = self.start.position[:, own], shift[:, own], velocity[:, own]
            each = (rows.force(*state) for rows in (fabric.slow_rows if slow else fabric.rows))
            forces.append(reduce(Vec3.__add__, each, state[0].map(jnp.zeros_like)))
        return _joined(forces)

    def _steady(self) -> tuple[Vec3, Callable[[Vec3], Vec3]]:
        """The force of gravity and of the air, and what else slows a velocity in each substep."""
        forces, winds = [], []
        for entry, fabric, own in self._each():
            force, wind = self.around.gravity * fabric.mass, self.velocity[:, own] * 0.0
            if air := fabric.air:
                if entry.name in self.around.winds:
                    air = air._replace(wind=Vec3(self.around.winds[entry.name][:, None]))
                wind += air.velocity(self.around.time + self.span / 2)
                flow = wind - self.velocity[:, own]
                force += air.force(entry.stencil, self.start.position[:, own], flow, self.span)
            forces.append(force)
            winds.append(wind)
        damped = any("air_damping" in fabric.values for fabric in self.fabrics)
        loss = -jnp.expm1(-self._painted("air_damping") * self.h) * self.structure.free
        wind, colliding = _joined(winds), self._colliding()
        if colliding.any():
            weights = self.mass * colliding
            mean = Vec3((self.velocity * (weights / weights.sum())).array.sum(-1, keepdims=True))
        fastest = jnp.where(colliding, layers.FASTEST * self._painted("thickness") / self.span, FAR)

        def calm(velocity: Vec3) -> Vec3:
            velocity = velocity + (wind - velocity) * loss if damped else velocity
            return layers.capped(velocity, mean, fastest) if colliding.any() else velocity

        return fence(_joined(forces)), calm

    def _colliding(self) -> np.ndarray:
        flags = np.array([entry.self_collision for entry in self.structure.entries])
        return flags[self.structure.owners] & self.structure.free

    @cached_property
    def rest(self) -> Vec3:
        """With the parts far from each other, so that none is another's neighbour."""
        each = [fabric.rest - fabric.rest[:, :1] for fabric in self.fabrics]
        width = 4 * sum(jnp.abs(own.array).max() for own in jax.lax.stop_gradient(each))
        return _joined([Vec3(own.array + number * width) for number, own in enumerate(each)])

    @cached_property
    def pairs(self) -> Pairs | None:
        if not (surfaces := self.structure.surfaces) or not self.start.pairs:
            return None
        given = self.start.pairs, self._painted("thickness"), self.rest, self.start.position
        return refreshed(surfaces, *jax.lax.stop_gradient(given))

    def _layers(self) -> Iterator[layers.Layers]:
        if (surfaces := self.structure.surfaces) and self.pairs:
            fields = ("thickness", 0.0), ("friction", DEFAULT_FRICTION), ("repulsion", 0.0)
            coat = layers.Coat(*(self._painted(*field) for field in fields))
            mobility, (position, origin, *_) = self.inverse_mass * self.structure.loose, self.start
            for rows in layers.approaches(surfaces, self.pairs, position):
                state = position, self.velocity * self.span, origin
                yield layers.layers(rows, coat, self.rest, *state, mobility, self.h)

    def _grips(self) -> Iterator[grips.Obstacles | grips.Attachments]:
        structure, around, rigid = self.structure, self.around, self.around.rigid
        state = self.start.position, self.velocity
        allowed = structure.touches.array[:, around.parts].T
        if allowed.any():
            linear, angular = jax.lax.stop_gradient(rigid.velocity)
            arms = state[0][None] - at(rigid.center, np.arange(len(rigid.inverse_mass))[:, None])
            speeds = linear.length()[:, None] + angular.length()[:, None] * arms.length()
            radius = self._painted("thickness") / 2
            margin = 2 * self.span * (self.velocity.length() + speeds.max(0)) + radius + LEEWAY
            margin = jax.lax.stop_gradient(margin)
            gap, normal = around.distances(state[0][None], (radius + margin)[None])
            gap += normal.dot(self.start.residue) - radius
            found = Distances(jnp.where(at(allowed, structure.owners), gap, FAR), normal)
            bodies = np.minimum(around.parts, len(rigid.inverse_mass) - 1)
            friction = at(around.friction[around.parts], structure.owners)
            mobility = self.inverse_mass * structure.loose
            yield grips.obstacles(rigid, found, bodies, friction, *state, mobility, margin, self.h)
        if len(structure.attached[0]):
            anchors = _joined(
                [Vec3(f.values["anchors"].T) for e, f, _ in self._each() if e.attached]
            )
            yield grips.attachments(
                rigid, *structure.attached, anchors, *state, self.inverse_mass, self.h, self.span
            )

    def _tethers(self) -> Iterator[tuple[Limits, np.ndarray]]:
        """With the particle at the root of each."""
        for entry, fabric, own in self._each():
            if entry.tethers:
                pin, detour = (each.array for each in entry.tethers)
                position, slack = self.start.position[:, own], fabric.values["tether_slack"]
                length = (fabric.rest - at(fabric.rest, pin)).length() * detour * (1 + slack)
                offset, free = position - at(position, pin), entry.free & (pin >= 0)
                limits = Limits(own, offset, offset * 0.0, length, None, free, self.h)
                yield limits, pin.clip(0) + own.start

    def _skin(self, entry: Entry, fabric: Fabric) -> Skin:
        assert entry.binding
        return skin(entry.binding, fabric.values["bone_weights"], self.around.rigid, self.span)

    def _skins(self) -> Iterator[Limits]:
        for entry, fabric, own in self._each():
            if entry.binding and entry.solver != "skin":
                point, velocity, *normals = self._skin(entry, fabric)
                radius, depth = (fabric.values.get(f) for f in ("max_distance", "backstop"))
                backstop: Any = None if depth is None else (depth, *normals)
                offset = self.start.position[:, own] - point
                yield Limits(own, offset, velocity, radius, backstop, entry.free, self.h)

    def _ended(self, now: Now, pin_forces: Vec3) -> Particles:
        shift, velocity = now.shift, now.velocity
        for entry, fabric, own in self._each():
            if entry.solver == "skin":
                point, speed, *_ = self._skin(entry, fabric)
                moved = point + speed * self.span - self.start.position[:, own]
                shift = Vec3(shift.array.at[:, own].set(moved.array))
                velocity = Vec3(velocity.array.at[:, own].set(speed.array))
        if (leaders := self.structure.leaders) is not None:
            shift, velocity = at((shift, velocity), leaders)
        position = fence(self.start.position + fence(shift))
        residue = shift - (position - self.start.position)
        return Particles(position, residue, velocity, pin_forces, self.pairs)


def _joined(each: list[Vec3]) -> Vec3:
    return Vec3(jnp.concatenate([own.array for own in each], axis=-1))
