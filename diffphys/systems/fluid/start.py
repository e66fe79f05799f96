"""The particles at the start: the lattices less what solids occupy, at a hydrostatic pressure."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from diffphys.collision.colliders import Poses
from diffphys.math.vectors import Quat, Vec3
from diffphys.rigid.colliders import derive_colliders
from diffphys.rigid.parts import Body
from diffphys.scene.batch_layout import add_batch_axis, worlds_last
from diffphys.scene.errors import DiffphysError, located
from diffphys.scene.parts import Parts, of_type
from diffphys.scene.state import Params
from diffphys.scene.topology import Topology
from diffphys.systems.fluid.filling import Lattice, lattice
from diffphys.systems.fluid.parts import Fluid
from diffphys.systems.fluid.walls import CLEARANCE, measure, shape_parts

MAX_PARTICLE_SHAPES = 20_000_000
"""The most particles times shapes, since every particle measures its distance from every shape."""


class Start(NamedTuple):
    lattice: Lattice
    rests: bool
    """Whether a solid or another fluid is right below it."""


def meets(fluid: Fluid, topology: Topology) -> tuple[bool, ...]:
    """For each body and then each plane, whether the fluid meets it."""
    return tuple(
        bool(fluid.mask & own.group and fluid.group & own.mask) for own in topology.shapes.parts
    )


def upward(gravity: np.ndarray) -> np.ndarray:
    """The unit vector against gravity, or zero if there is none."""
    return -gravity / max(np.linalg.norm(gravity), 1e-30)


def starts(parts: Parts, params: Params) -> dict[str, Start]:
    """A later fluid also leaves out what an earlier one occupies."""
    from scipy.spatial import KDTree  # slow to import

    found: dict[str, Start] = {}
    up, fluids = upward(np.asarray(params["gravity"], float)), of_type(parts, Fluid)
    for name, fluid in fluids.items():
        with located(fluid.label):
            own = lattice(fluid)
            points, rests = _outside_solids(fluid, own.points, parts, params, up)
            for earlier in found.values():
                points = points[
                    KDTree(earlier.lattice.points).query(points)[0] > 0.75 * own.spacing
                ]
            if not len(points):
                raise DiffphysError(
                    "it has no particles, as other parts occupy all of it. Move it."
                )
            found[name] = Start(own._replace(points=points), rests)
    for name in sorted(found, key=lambda name: (found[name].lattice.points @ up).min()):
        below = found[name].lattice.points - up * found[name].lattice.spacing
        others = (KDTree(own.lattice.points) for own in found.values() if own.rests)
        if any(other.query(below)[0].min() < 0.9 * found[name].lattice.spacing for other in others):
            found[name] = found[name]._replace(rests=True)
    return found


def hydrostatic_pressures(
    fluids: dict[str, Fluid], found: dict[str, Start], gravity: np.ndarray
) -> dict[str, np.ndarray]:
    """The weight of the fluid above each particle, and of the fluids that rest on its own.

    A fluid that rests on nothing has no pressure.
    """
    up, pressures = upward(gravity), {}
    heights = {name: own.lattice.points @ up for name, own in found.items()}
    bottoms = {name: own.min() - found[name].lattice.spacing / 2 for name, own in heights.items()}
    tops = {name: own.max() + found[name].lattice.spacing / 2 for name, own in heights.items()}
    for name, fluid in fluids.items():
        above = [
            n
            for n in found
            if found[n].rests and bottoms[n] > tops[name] - found[n].lattice.spacing
        ]
        load = sum(fluids[n].density * (tops[n] - bottoms[n]) for n in above)
        column = load + fluid.density * (tops[name] - heights[name])
        pressures[name] = np.linalg.norm(gravity) * column * found[name].rests
    return pressures


def _outside_solids(
    fluid: Fluid, points: np.ndarray, parts: Parts, params: Params, up: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The points that are clear of all solids, and whether any of them lies on one."""
    owners = shape_parts(params._static)
    if not len(owners) or not len(points):
        return points, False
    if len(points) * len(owners) > MAX_PARTICLE_SHAPES:
        raise DiffphysError(
            f"its {len(points):,} particles times the scene's {len(owners):,} shapes are over "
            f"{MAX_PARTICLE_SHAPES:,}. Raise the spacing."
        )
    bodies = of_type(parts, Body).values()
    poses = (
        np.reshape([getattr(body, field) for body in bodies], (-1, size, 1))
        for field, size in (("position", 3), ("orientation", 4))
    )
    assert fluid.spacing is not None
    spacing = float(fluid.spacing)
    gap, normal = jax.device_get(_distances(spacing, fluid.planar, params, points, *poses))
    gap = np.where(np.array(meets(fluid, params._static))[owners, None], gap / spacing, np.inf)
    kept = gap.min(0) >= CLEARANCE
    return points[kept], bool(((gap < 1.1) & (up @ normal > 0.7) & kept).any())


@partial(jax.jit, static_argnums=(0, 1))
def _distances(
    spacing: float, planar: bool, params: Params, points: Array, position: Array, orientation: Array
) -> tuple[Array, Array]:
    colliders = derive_colliders(worlds_last(add_batch_axis(params)))
    poses = Poses(Vec3(position), Quat.of(orientation).matrix())
    gap, normal = measure(params._static, colliders, poses, Vec3(points.T), 2 * spacing, planar)
    return gap, normal.array
