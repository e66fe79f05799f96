"""Tendons: their lengths, their Jacobians, and the energy that they store."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import product, total
from diffphys.math import safe_math
from diffphys.math.indexing import concatenate, gather, scatter_add
from diffphys.rigid.bodies import Motion, SpatialVector, response
from diffphys.rigid.model import Model
from diffphys.rigid.sites import site_frames
from diffphys.rigid.solver.links import to_six_vector, to_spatial
from diffphys.scene.controls import Control
from diffphys.scene.named_pytree import column, field_of
from diffphys.systems.joints.kinematics import JointKinematics
from diffphys.systems.joints.limits_motors import FAR, JointLimits, JointMotors, damping_at
from diffphys.systems.joints.model import JointModel
from diffphys.systems.joints.structure import JointStructure
from diffphys.systems.joints.tree_mapping import on_axes


class TendonGeometry(NamedTuple):
    length: Array
    on_bodies: Array
    """The Jacobian for the bodies' twists, `(tendons, bodies, 6, worlds)`."""
    on_axes: Array
    """The Jacobian for the rates of the joints' axes, `(tendons, axes, worlds)`."""

    def rate(self, velocity: SpatialVector, axis_rates: Array) -> Array:
        along_paths = product(self.on_bodies, to_six_vector(velocity), (1, 2))
        return along_paths + product(self.on_axes, axis_rates, summed=1)


class Tendons(NamedTuple):
    """All tendons of a scene. Each array has a row for each."""

    structure: JointStructure
    model: Model
    joints: JointModel

    @property
    def names(self) -> list[str]:
        return [tendon.name for tendon in self.structure.tendons]

    def has(self, *fields: str) -> bool:
        return any(
            f"{name}.{field}" in self.model.params for name in self.names for field in fields
        )

    def value(self, field: str, default: float = 0.0, control: Control | None = None) -> Array:
        """A field of all tendons, from the control if it is there, and else from the params."""
        values = field_of(self.model.wide_params, self.names, field, default)
        given = [(control or {}).get(f"{name}.{field}") for name in self.names]
        if all(own is None for own in given):
            return values
        each = zip(jnp.unstack(values), given, strict=True)
        return concatenate([(old if new is None else new)[None] for old, new in each])

    def damping(self, rate: Array) -> Array:
        exponent = self.value("damping_exponent", 1.0) if self.has("damping_exponent") else None
        return damping_at(self.value("damping"), exponent, rate)

    def limits(self) -> JointLimits:
        none = jnp.zeros_like(self.value("lower"))
        bounds = self.value("lower", -FAR), self.value("upper", FAR)
        return JointLimits(*bounds, none, none, none, none + 1e15)

    def motors(self, control: Control) -> JointMotors:
        value = partial(self.value, control=control)
        most, places = value("max_effort", FAR), self.model.params
        given = np.array([[f"{name}.min_effort" in places] for name in self.names])
        return JointMotors(
            target=value("target"),
            target_rate=value("target_rate"),
            stiffness=value("motor_stiffness"),
            damping=value("motor_damping"),
            max_effort=most,
            min_effort=jnp.where(given, value("min_effort"), -most),
            exact=np.zeros_like(given),
        )

    def stretch(self, length: Array) -> Array:
        """How far each spring is beyond the range in which it is slack."""
        beyond, slack = length - self.value("rest"), self.value("slack")
        return jnp.where(beyond > 0, safe_math.at_least(beyond - slack, 0.0), beyond)

    def geometry(self, motion: Motion, kinematics: JointKinematics) -> TendonGeometry:
        tendons, count, axes = self.structure.tendons, len(self.names), len(self.joints.forest.axes)
        bodies, zero = len(motion.position.x), jnp.zeros_like(motion.position.x[0])
        weights = jnp.zeros((count * axes, len(zero)), zero.dtype)
        if summed := [(row, own) for row, own in enumerate(tendons) if own.joints]:
            given = [
                column(self.model.wide_params, [f"{own.name}.weights"])[0] for _, own in summed
            ]
            places = [row * axes + self.structure.axis_of(own.joints) for row, own in summed]
            weights = scatter_add(concatenate(given), np.concatenate(places), count * axes)
        weights = weights.reshape(count, axes, len(zero))
        length = product(weights, on_axes(self.joints.forest, kinematics.position), summed=1)
        on_bodies = jnp.zeros((count * bodies, 6, len(zero)), zero.dtype)

        paths = [(row, own.sites) for row, own in enumerate(tendons) if own.sites]
        if segments := [(row, *ends) for row, path in paths for ends in pairwise(path)]:
            rows, *ends = zip(*segments, strict=True)
            sites = [self.model.topology.sites.named(*names) for names in ends]
            start, end = (site_frames(own, self.model, motion) for own in sites)
            span = end.position - start.position
            length += scatter_add(span.length(), np.array(rows), count)
            for own, frames, pull in zip(
                sites, (start, end), (-span.unit(), span.unit()), strict=True
            ):
                kept = np.flatnonzero(np.array(own.bodies) >= 0)
                if kept.size:
                    wrench = gather(
                        to_six_vector(SpatialVector(pull, frames.arm.cross(pull))), kept
                    )
                    places = (np.array(rows) * bodies + own.bodies)[kept]
                    on_bodies += scatter_add(wrench, places, count * bodies)
        return TendonGeometry(length, on_bodies.reshape(count, bodies, 6, -1), weights)

    def inverse_mass(self, geometry: TendonGeometry, motion: Motion, of_axes: Array) -> Array:
        """An estimate of each tendon's inverse effective mass, which only tunes the solver."""
        geometry, motion, bodies = jax.lax.stop_gradient((geometry, motion, self.model.bodies))
        responses = jax.vmap(lambda row: to_six_vector(response(bodies, motion, to_spatial(row))))
        inverse = product(geometry.on_bodies, responses(geometry.on_bodies), (1, 2))
        inverse += product(geometry.on_axes**2, of_axes, summed=1)
        return safe_math.at_least(inverse, 1e-12)

    def measure(self, motion: Motion, kinematics: JointKinematics) -> tuple[Array, Array]:
        """The length of each tendon, and its rate."""
        geometry = self.geometry(motion, kinematics)
        rate = geometry.rate(motion.velocity, self.joints.axis_rates(kinematics, motion))
        return geometry.length, rate

    def energy(self, length: Array, rate: Array) -> Array:
        """The energy in all springs and armatures, in J."""
        each = (
            self.value("stiffness") * self.stretch(length) ** 2 + self.value("armature") * rate**2
        )
        return total(each, 0) / 2
