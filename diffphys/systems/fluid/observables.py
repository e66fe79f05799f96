"""The derived values of fluids, their loads on solids, and the gauges at sites."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.colliders import Poses
from diffphys.math import safe_math
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import Motion
from diffphys.rigid.model import Model
from diffphys.rigid.observables import Observable, Readout, fragment_sums, part_readouts
from diffphys.rigid.sites import site_frames
from diffphys.scene.named_pytree import field_of
from diffphys.scene.state import State
from diffphys.scene.topology import Sites, Topology
from diffphys.systems.fluid.state import LOAD
from diffphys.systems.fluid.structure import FluidStructure, Material
from diffphys.systems.fluid.walls import borne_weight, measure, shape_parts

TOTALS = ("mass", "center_of_mass", "momentum", "kinetic_energy", "energy")
DRY = 0.15
"""A pressure gauge fades to zero where less than this share of its surroundings is fluid."""
GAUGE_WIDTH = 0.8
"""The standard deviation of a height gauge's Gaussian section, in spacings."""


def fluid_readouts(structure: FluidStructure, topology: Topology) -> dict[str, Readout]:
    force: dict[str, Observable] = {"fluid_force": lambda _, __, state: state._tables[LOAD][0]}
    torque: dict[str, Observable] = {"fluid_torque": lambda _, __, state: state._tables[LOAD][1]}
    readouts = {
        f"{name}.{field}": Readout(partial(fluid_total, structure, name, field))
        for name in structure.names
        for field in TOTALS
    }
    readouts |= part_readouts((part.name for part in topology.shapes.parts), force)
    readouts |= part_readouts((body.name for body in topology.bodies), torque)
    readouts |= fragment_sums(topology, force)
    for name in topology.sites.names:
        gauge = Gauge(structure, topology.sites.named(name))
        readouts[f"{name}.fluid_pressure"] = Readout(gauge.pressure)
        readouts[f"{name}.fluid_height"] = Readout(gauge.height)
    return readouts


def fluid_total(
    structure: FluidStructure, name: str, field: str, model: Model, _: Motion, state: State
) -> Array:
    """A sum or a mean over one fluid's particles. The energy includes that of compression."""
    density, sound_speed = (field_of(model.params, [name], f) for f in ("density", "sound_speed"))
    position, velocity = (
        Vec3(state._tables[f"{name}.{f}"][0]) for f in ("positions", "velocities")
    )
    mass, pressure = density * structure.volume, state._tables[f"{name}.pressures"][0]
    if field == "center_of_mass":
        return position.array.mean(0, keepdims=True)
    kinetic = velocity.dot(velocity) / 2
    potential = (pressure / (density * sound_speed)) ** 2 / 2 - position.dot(model.gravity)
    for_each_kg = {
        "mass": jnp.ones_like(pressure),
        "momentum": velocity.array,
        "kinetic_energy": kinetic,
        "energy": kinetic + potential,
    }
    return mass * for_each_kg[field].sum(0, keepdims=True)


@dataclass(frozen=True)
class Gauge:
    structure: FluidStructure
    site: Sites

    def pressure(self, model: Model, motion: Motion, state: State) -> Array:
        """The Shepard mean of the particles' pressures, each extrapolated by its own weight."""
        structure, at = self.structure, site_frames(self.site, model, motion).position
        densities = Material.of(structure, model.params).density
        weights, weighted = [], []
        for name, density in zip(structure.names, densities, strict=True):
            offset = self._offsets(state, name, at)
            weight = structure.kernel.value(offset.dot(offset))
            pressure = state._tables[f"{name}.pressures"][0]
            borne = borne_weight(pressure, model.gravity * (density * structure.spacing))
            weights.append(weight.sum(0))
            weighted.append((weight * (pressure - borne.dot(offset))).sum(0))
        return (sum(weighted) / jnp.maximum(sum(weights), DRY))[None]

    def height(self, model: Model, motion: Motion, state: State) -> Array:
        """The wetted length of a wire that rises from the site along its z axis, in m."""
        structure, frames = self.structure, site_frames(self.site, model, motion)
        up, layers = frames.orientation.matrix().z, []
        for name in structure.names:
            offset = self._offsets(state, name, frames.position)
            across = offset.without(up)
            weight = jnp.exp(across.dot(across) * (-0.5 / GAUGE_WIDTH**2))
            layers.append((weight * safe_math.clamp(offset.dot(up) + 0.5, 0.0, 1.0)).sum(0))
        section = (GAUGE_WIDTH * np.sqrt(2 * np.pi)) ** (len(structure.axes) - 1)
        section *= self._open_share(model, motion, frames.position, up)
        return structure.spacing * sum(layers) / section

    def _open_share(self, model: Model, motion: Motion, at: Vec3, up: Vec3) -> Array:
        """The share of the wire's section that walls leave open, just above the site."""
        structure, topology = self.structure, model.topology
        if not len(parts := shape_parts(topology)):
            return jnp.ones_like(at.x)
        probe, poses = at + up * (3 * structure.spacing), Poses(motion.position, motion.axes)
        reach, planar = 3 * structure.spacing, bool(structure.thickness)
        gap, normal = measure(topology, model.colliders, poses, probe[0], reach, planar)
        met = np.any([entry.meets for entry in structure.entries], 0)[parts, None]
        upright = met & (jnp.abs(normal.dot(up)) < 0.5)
        deviations = safe_math.at_least(gap, 0.0) / (GAUGE_WIDTH * structure.spacing)
        share = 1 / (1 + jnp.exp(-1.7 * deviations))  # the normal distribution, to within 0.01
        return jnp.where(upright, share, 1.0).prod(0, keepdims=True)

    def _offsets(self, state: State, name: str, origin: Vec3) -> Vec3:
        """From a point to each particle, in spacings, and within a planar fluid's plane."""
        scale = np.isin(range(3), self.structure.axes)[:, None] / self.structure.spacing
        return Vec3((state._tables[f"{name}.positions"][0] - origin.array) * scale)
