"""The defaults of a fluid, and the structure of a scene's fluids with their stable substeps."""

import math
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from diffphys.rigid.parts import Body, Connection, Plane
from diffphys.scene.errors import DiffphysError, located, suggestion
from diffphys.scene.named_pytree import tabulate
from diffphys.scene.parts import WORLD, Parts, of_type
from diffphys.scene.settings import Settings
from diffphys.scene.state import Params
from diffphys.scene.system import SceneSpec
from diffphys.systems.fluid.filling import default_spacing, lattice
from diffphys.systems.fluid.kernel import SUPPORTS
from diffphys.systems.fluid.neighbours import Grid
from diffphys.systems.fluid.parts import MATERIAL, MAX_SUBSTEPS, Fluid
from diffphys.systems.fluid.start import meets, starts, upward
from diffphys.systems.fluid.structure import FluidEntry, FluidStructure, Material

MACH, MIN_SOUND_SPEED = 0.1, 1.0
"""By default the fastest flow has this Mach number, at which the density varies by 1%."""
COURANT, VISCOUS_NUMBER, CAPILLARY_NUMBER = 0.7, 0.1, 0.25
"""The stable substep, as a fraction of the time that sound, viscosity and a capillary wave take to
cross a smoothing length."""
SKINS, SLOTS = {2: 0.3, 3: 0.2}, {2: 48, 3: 96}
"""In two and three dimensions: how many spacings a list reaches beyond the kernel, and its room."""
MAX_BLOCK_LENGTH = 5
"""At the default Mach number, a particle moves under half a spacing in so many substeps."""
SHARED = ("planar", "spacing", "side_walls")


def with_defaults(fluid: Fluid, parts: Parts, settings: Settings) -> Fluid:
    """All fluids get the same spacing, and the same bulk modulus."""
    fluids = list(of_type(parts, Fluid).values())
    given = [own.spacing for own in fluids if own.spacing is not None]
    with located(fluid.label):
        spacing = given[0] if given else min(map(default_spacing, fluids))
        bodies = [*of_type(parts, Body), WORLD]
        if fluid.side_walls not in (None, *bodies):
            raise DiffphysError(
                f'side_walls is "{fluid.side_walls}", but must be a body or "world". '
                f"{suggestion(fluid.side_walls, bodies)}"
            )
    fluids = [replace(own, spacing=spacing) if own.spacing is None else own for own in fluids]
    fluid = next(own for own in fluids if own.name == fluid.name)
    if fluid.sound_speed is not None:
        return fluid
    speed = max(
        _fastest_flow(fluids, parts, np.asarray(settings.gravity, float)) / MACH, MIN_SOUND_SPEED
    )
    heaviest = max(own.density for own in fluids)
    return replace(fluid, sound_speed=speed * np.sqrt(heaviest / fluid.density))


def fluid_structure(spec: SceneSpec) -> FluidStructure:
    fluids, topology = list(of_type(spec.parts, Fluid).values()), spec.topology
    first, tables = fluids[0], tabulate(spec.values)[1]
    for fluid, field in ((fluid, field) for fluid in fluids for field in SHARED):
        if getattr(fluid, field) != getattr(first, field):
            raise DiffphysError(f"{fluid.label}: its {field} must be that of {first.label}.")
    params = Params(topology, {key: jnp.asarray(table) for key, table in tables.items()})
    lattices = [own.lattice for own in starts(spec.parts, params).values()]
    if first.planar:
        _check_one_plane(fluids, np.array([(own.points[0, 1], own.thickness) for own in lattices]))
    counts, axes = [len(own.points) for own in lattices], [0, 2] if first.planar else [0, 1, 2]
    cell = np.average([own.cell for own in lattices], weights=counts)
    spacing = float(np.float32(cell ** (1 / len(axes))))
    extents = np.ptp(np.vstack([own.points for own in lattices]), axis=0)[axes]
    radius = (SUPPORTS[len(axes)] + SKINS[len(axes)]) * spacing
    slots = max(fluid.neighbors or SLOTS[len(axes)] for fluid in fluids)
    structure = FluidStructure(
        entries=tuple(
            FluidEntry(fluid.name, count, meets(fluid, topology), fluid.color_by)
            for fluid, count in zip(fluids, counts, strict=True)
        ),
        spacing=spacing,
        thickness=lattices[0].thickness if first.planar else None,
        side_walls=None if first.side_walls is None else topology.index[first.side_walls],
        has_surface_tension=any(fluid.surface_tension is not None for fluid in fluids),
        grid=Grid.around(extents + spacing, radius, slots, sum(counts)),
        blocks=1,
        block_length=1,
    )
    substeps = max(fluid.substeps or 0 for fluid in fluids) or stable_substeps(structure, params)
    if substeps > MAX_SUBSTEPS:
        raise DiffphysError(
            f"{first.label}: it needs {substeps:,} substeps in each of the bodies', of at most "
            f"{MAX_SUBSTEPS:,}. Lower dt, the viscosity or the sound_speed, or raise the spacing."
        )
    blocks = math.ceil(substeps / MAX_BLOCK_LENGTH)
    return replace(structure, blocks=blocks, block_length=math.ceil(substeps / blocks))


def host_material(structure: FluidStructure, params: Params) -> Material:
    """The material of each fluid, from the params of one world."""
    names = [[f"{name}.{field}" for name in structure.names] for field in MATERIAL]
    given = params.select(name for own in names for name in own if name in params)
    return Material(*(jnp.array([given.get(n, 0.0) for n in own]) for own in names))


def stable_substeps(structure: FluidStructure, params: Params) -> int:
    """The fewest substeps of the fluids in one of the bodies."""
    material, length = host_material(structure, params), structure.smoothing_length
    density, viscosity, tension, sound_speed, _ = np.asarray(material, float)
    viscosity = viscosity + np.asarray(material.added_viscosity(structure))
    rates = (
        sound_speed / (COURANT * length),
        viscosity / (VISCOUS_NUMBER * density * length**2),
        np.sqrt(tension / (density * length**3)) / CAPILLARY_NUMBER,
    )
    return math.ceil(params._static.h * np.linalg.norm(rates, axis=0).max())


def _fastest_flow(fluids: list[Fluid], parts: Parts, gravity: np.ndarray) -> float:
    """The speed after a fall from the highest fluid or loose body to the lowest floor, in m/s."""
    up, points = upward(gravity), []
    for fluid in fluids:
        with located(fluid.label):
            points.append(lattice(fluid).points)
    every, spacing = np.vstack(points), float(np.asarray(fluids[0].spacing))
    top, bottom = (every @ up).max() + spacing / 2, (every @ up).min() - spacing / 2
    centre, bodies = every.mean(0), of_type(parts, Body).values()
    planes = (own for own in of_type(parts, Plane).values() if own.normal @ up > 0.7)
    floors = [
        centre @ up - (centre @ own.normal - own.offset) / (own.normal @ up) for own in planes
    ]
    floor = max(floors) if floors else min((body.position @ up for body in bodies), default=bottom)
    held = {name for own in of_type(parts, Connection).values() for name in (own.a, own.b)}
    loose = (own for own in bodies if own.motion == "dynamic" and own.name not in held)
    top = max([top, *(body.position @ up for body in loose)])
    velocities = [own.velocity for own in fluids] + [own.velocity for own in bodies]
    thrown = np.linalg.norm(velocities, axis=1).max()
    capillary = max((own.surface_tension or 0) / (own.density * spacing) for own in fluids)
    return float(
        np.sqrt(2 * np.linalg.norm(gravity) * (top - min(floor, bottom)) + thrown**2 + capillary)
    )


def _check_one_plane(fluids: list[Fluid], layers: np.ndarray) -> None:
    for fluid, layer in zip(fluids, layers, strict=True):
        if not np.allclose(layer, layers[0], atol=1e-9):
            raise DiffphysError(
                f"{fluid.label}: it is planar, so its position and size along y must be those of "
                f"{fluids[0].label}."
            )
