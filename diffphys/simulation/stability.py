"""What an integrator can take: its kinds of part, and how stiff they can be at its substep."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from diffphys.collision.pairs import ROUTINES, routine_for
from diffphys.core.errors import DiffphysError
from diffphys.core.indexing import scatter_min
from diffphys.core.vectors import Mat3
from diffphys.dynamics.bodies import with_world
from diffphys.simulation.contact.shapes import derive_scenery
from diffphys.simulation.model import derive
from diffphys.simulation.settings import Settings
from diffphys.simulation.state import Params
from diffphys.simulation.topology import Topology
from diffphys.simulation.worlds import lifted, worlds_last

CONTACT_LIMIT = 1.0
"""The most that frequency times h, or damping rate times h, may be: a bounce of three substeps."""
SPRING_LIMIT = 2.0
"""The same for a spring, where it is the limit of Verlet's stability."""
DEFAULT_PHASE = 0.3
"""Frequency times h of the liveliest contact, when no stiffness is given."""
DEFAULT_DAMPING_RATIO = 0.04
"""Low, because damping makes gradients ripple."""
DEFAULT_MARGIN = 1e-3
MOST_IMPLICIT = 100
"""Bodies, as implicit Euler solves a dense system."""


class Mobility(NamedTuple):
    """How readily each body gives way. The world, in the last row, does not."""

    linear: Any
    """1 / mass."""
    angular: Any
    """The inverse inertia tensor."""
    center_of_mass: Any
    half: Any


def check_integrator(topology: Topology) -> None:
    name, fix = topology.integrator, 'or leave integrator as "verlet"'
    if name != "verlet" and (topology.cloth or topology.vehicles):
        raise DiffphysError(
            f'integrator="{name}" is for rigid bodies alone, as cloth, soft bodies and vehicles '
            f"have solvers of their own. Leave those out, {fix}."
        )
    solved = topology.touching.pairs and topology.contact != "penalty"
    if name != "verlet" and (topology.joints or solved):
        what = (
            "joints and constraints act" if topology.joints else f"{topology.contact} contact acts"
        )
        other = "Use springs" if topology.joints else 'Set contact="penalty"'
        raise DiffphysError(
            f'integrator="{name}" sums forces, but {what} by impulses that are solved for within '
            f"Verlet's substep. {other}, {fix}."
        )
    if name == "implicit_euler" and len(topology.bodies) > MOST_IMPLICIT:
        raise DiffphysError(
            f'integrator="{name}" takes at most {MOST_IMPLICIT} bodies, and the scene has '
            f"{len(topology.bodies)}. Use fewer, {fix}."
        )


def contact_defaults(params: Params, scene: Settings) -> Settings:
    """The settings, with a stiffness and a damping that suit the lightest contact if not given."""
    inverse_mass = max(_contact_inverse_masses(params).values(), default=1.0)
    stiffness, damping = scene.contact_stiffness, scene.contact_damping
    if stiffness is None:
        stiffness = (DEFAULT_PHASE / params._static.h) ** 2 / inverse_mass
    if scene.contact == "barrier":
        margin = scene.contact_margin or DEFAULT_MARGIN
        return replace(scene, contact_stiffness=stiffness, contact_margin=margin)
    if damping is None:
        damping = 2 * DEFAULT_DAMPING_RATIO * math.sqrt(stiffness / inverse_mass)
    return replace(scene, contact_stiffness=stiffness, contact_damping=damping)


def check_stable(params: Params) -> None:
    """Raise an error if a spring or a penalty contact is too stiff, or too damped, for the step."""
    topology = params._static
    if topology.integrator == "implicit_euler":
        return
    if topology.contact == "penalty":
        overrides = {(a, b): name for name, a, b in topology.touching.overrides}
        for (a, b), inverse_mass in _contact_inverse_masses(params).items():
            where = f'the contact of "{params.parts[a]}" and "{params.parts[b]}"'
            for field in ("stiffness", "damping"):
                own = f"{overrides.get((a, b))}.{field}"
                name = own if (a, b) in overrides and own in params else f"contact_{field}"
                _check(params, name, where, inverse_mass, CONTACT_LIMIT)
    for spring, inverse_mass in zip(topology.springs, _spring_inverse_masses(params), strict=True):
        for field in ("stiffness", "damping"):
            where = f'the spring between "{spring.a}" and "{spring.b}"'
            _check(params, f"{spring.name}.{field}", where, inverse_mass, SPRING_LIMIT)


def _check(params: Params, name: str, where: str, inverse_mass: float, limit: float) -> None:
    topology = params._static
    value = float(_given(params, name))
    power, unit = (2, "N/m") if name.endswith("stiffness") else (1, "N s/m")
    excess = (value * inverse_mass) ** (1 / power) * topology.h / limit
    if excess > 1:
        raise DiffphysError(
            f"{name} is {value:g} {unit}, too high for {where} at dt = {topology.dt:g} s with "
            f"{topology.substeps} substeps. Lower it to {0.99 * value / excess**power:.3g} or "
            f"less, or raise substeps to {math.ceil(topology.substeps * excess)}."
        )


def _given(params: Params, name: str) -> np.ndarray:
    table, index = params._find(name)
    return np.asarray(params._tables[table.key])[index]


def _contact_inverse_masses(params: Params) -> dict[tuple[int, int], float]:
    """For pairs of parts, an estimate of 1 / mass in the fastest mode, with all points touching.

    With a broad phase, they are the pairs of the liveliest body, and those of a `Pair`.
    """
    if not (touching := params._static.touching).pairs:
        return {}
    mobility = Mobility(*map(np.asarray, _mobility(params)))
    reach = mobility.half + np.abs(mobility.center_of_mass)
    levers = np.maximum(np.roll(reach, 1, 1), np.roll(reach, 2, 1))
    turning = (levers**2 * np.diagonal(mobility.angular, axis1=1, axis2=2)).max(1)
    rows = np.arange(len(touching.parts)).clip(0, touching.bodies)
    each = np.maximum(mobility.linear, turning)[rows]

    points: dict[tuple[int, int], int] = {}
    if touching.budget:
        shaped = np.unique(touching.rules.parts)
        second, first = shaped[np.argsort(each[shaped])[-2:]].tolist()
        pairs = [(min(first, second), max(first, second)), *(o[1:] for o in touching.overrides)]
        points = dict.fromkeys(pairs, 4)
    else:
        kinds = [form.kind for _, form in touching.pieces] + ["plane"] * len(params._static.planes)
        for a, b in touching.pairs:
            low, high = sorted(touching.rules.parts[[a, b]].tolist())
            own = ROUTINES[routine_for(kinds[a], kinds[b])[0]].points
            points[low, high] = points.get((low, high), 0) + own
    return {(a, b): count * float(each[a] + each[b]) for (a, b), count in points.items()}


def _spring_inverse_masses(params: Params) -> Iterator[float]:
    """For each spring, 1 / mass along the direction in which its anchors give way the most."""
    topology = params._static
    mobility = Mobility(*map(np.asarray, _mobility(params))) if topology.springs else ()

    def side(name: str, anchor: str) -> float:
        linear, angular, center, _ = (field[topology.index[name]] for field in mobility)
        lever = np.cross(np.eye(3), _given(params, anchor) - center)
        return float(linear + np.linalg.eigvalsh(lever @ angular @ lever.T)[-1])

    for name, a, b in topology.springs:
        yield side(a, f"{name}.anchor_a") + side(b, f"{name}.anchor_b")


@jax.jit
def _mobility(params: Params) -> Mobility:
    params = worlds_last(lifted(params))
    bodies = derive(params).bodies
    scenery = derive_scenery(params)
    half = jnp.zeros((len(bodies.mass), 3, 1))
    if pieces := scenery.pieces:
        corner = (
            jnp.abs(pieces.center.array) + Mat3(jnp.abs(pieces.axes.array)).apply(pieces.half).array
        )
        half = -scatter_min(-corner, scenery.owners, len(half), 0.0)
    fields = (
        bodies.inverse_mass,
        bodies.inverse_inertia.array,
        bodies.center_of_mass.array if bodies.center_of_mass else 0 * half,
        half,
    )
    return Mobility(*(field[..., 0] for field in with_world(fields)))
