"""Bodies, planes and users' force laws as a system. Every scene has it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.rigid import energy_balance
from diffphys.rigid.bodies import Motion, SpatialVector, lever_arm
from diffphys.rigid.drawing import BodyVisual
from diffphys.rigid.model import Model
from diffphys.rigid.observables import Readout, body_readouts
from diffphys.rigid.parts import MASSLESS, Body, Force, Plane
from diffphys.rigid.plausibility import body_warnings
from diffphys.rigid.sites import Site, accelerometer_table, site_readouts, with_accelerometers
from diffphys.rigid.solver import residual
from diffphys.rigid.stage import Integrator
from diffphys.rigid.visual import Visual
from diffphys.scene.controls import Control, Shapes, add_controls, user_controls
from diffphys.scene.errors import located
from diffphys.scene.fields import EFFORTS, MOTION_FIELDS, VELOCITIES
from diffphys.scene.named_pytree import Table, column
from diffphys.scene.parts import Part, Parts, of_type
from diffphys.scene.settings import Settings
from diffphys.scene.state import Params, State
from diffphys.scene.system import SceneSpec, System
from diffphys.scene.topology import Topology

CONTROLS = {"dynamic": EFFORTS, "kinematic": VELOCITIES}
HISTORY_KEYS = ("last_rates", "last_known")
"""The keys of the tables of the Adams-Bashforth integrator."""
MAX_IMPLICIT_BODIES = 100
"""The limit on the number of bodies under implicit Euler, which solves a dense linear system."""


@dataclass(frozen=True)
class RigidBodies(System[None]):
    name = "bodies"
    parts = (Plane, Body, Force, Site)

    force_laws: tuple[tuple[str, Callable[..., Mapping[str, Any]]], ...]
    """The name and the function of each `Force`."""

    @classmethod
    def complete(cls, part: Part, parts: Parts, settings: Settings) -> Part:
        if not isinstance(part, Body):
            return part
        if part.massless:
            return replace(part, mass=MASSLESS["mass"], inertia=MASSLESS["inertia"])
        with located(part.label):
            shape = part.shape and part.shape._repair(part.motion == "dynamic")
        density = (part.density or part._default_density) if part.mass is None else None
        return replace(part, shape=shape, density=density)

    @classmethod
    def build(cls, spec: SceneSpec) -> Self:
        count = len(spec.topology.bodies)
        if spec.settings.integrator == "implicit_euler" and count > MAX_IMPLICIT_BODIES:
            reason = f"takes at most {MAX_IMPLICIT_BODIES} bodies, and the scene has {count}"
            spec.settings.require_verlet(reason, "Use fewer")
        return cls(tuple((name, law.function) for name, law in of_type(spec.parts, Force).items()))

    def initialize(self, parts: Parts, state: State, params: Params) -> State:
        jax.eval_shape(self.user_forces, state, params)
        bodies = of_type(parts, Body).values()
        return state._with(
            {
                field: jnp.asarray(np.reshape([getattr(b, field) for b in bodies], (-1, size)))
                for field, size in MOTION_FIELDS.items()
            }
        )

    def tables(self, topology: Topology) -> Iterator[Table]:
        count = len(topology.bodies)
        # The Kahan compensation of the positions.
        yield Table("residue", (count, 3), cleared=True)
        if topology.sites.names:
            yield accelerometer_table(topology.sites)
        if _has_residual(topology):
            yield from (residual.TABLE, energy_balance.TABLE)
        if topology.integrator == "adams_bashforth":
            yield Table(HISTORY_KEYS[0], (4, count, 3), cleared=True)
            yield Table(HISTORY_KEYS[1], (1,), cleared=True)

    def controls(self, topology: Topology) -> Shapes:
        bodies = (body for body in topology.bodies if not body.self_propelled)
        return {f"{b.name}.{field}": (3,) for b in bodies for field in CONTROLS.get(b.motion, ())}

    @property
    def calls_user_code(self) -> bool:
        return bool(self.force_laws)

    def build_warnings(self, parts: Parts) -> list[str]:
        return [text for body in of_type(parts, Body).values() for text in body_warnings(body)]

    def derive(self, model: Model) -> None:
        """The model itself holds the bodies' arrays."""

    def wrap(self, integrate: Integrator) -> Integrator:
        def with_sensors(model: Model, state: State, control: Control, motion: Motion) -> State:
            new = integrate(model, state, control, motion)
            return with_accelerometers(model, motion, new) if model.topology.sites.names else new

        return with_sensors

    def passive_load(self, model: Model, motion: Motion) -> SpatialVector | None:
        if (fraction := _gravity_compensation(model)) is None:
            return None
        lift = model.gravity * (-fraction * model.bodies.mass)
        return SpatialVector(lift, lift * 0.0)

    def energy(self, model: Model, motion: Motion, state: State) -> Iterator[Array]:
        if lift := self.passive_load(model, motion):
            centre = lever_arm(-motion.position, motion.offset(model.bodies))
            yield (lift.linear.dot(centre) * model.bodies.dynamic).sum(0)

    def readouts(self, topology: Topology) -> Mapping[str, Readout]:
        of_solver = residual.residual_readouts() if _has_residual(topology) else {}
        return body_readouts(topology) | site_readouts(topology.sites) | of_solver

    def visual(self, params: Params) -> Visual:
        return BodyVisual(params)

    def user_forces(self, state: State, params: Params) -> Control:
        """The sum of all force laws, in one world."""
        controls = params._static.controls.items()
        known = {name: shape for name, shape in controls if name.rpartition(".")[2] in EFFORTS}
        total: Control = {}
        for name, function in self.force_laws:
            with located(f'force "{name}"'):
                total = add_controls(total, user_controls(function, known, state, params))
        return total


def _gravity_compensation(model: Model) -> Array | None:
    names = [f"{body.name}.gravity_compensation" for body in model.topology.bodies]
    return column(model.params, names) if any(name in model.params for name in names) else None


def _has_residual(topology: Topology) -> bool:
    return any(system.uses_newton for system in topology.systems)
