"""The default stiffness and damping of the contact models, and the limits of penalty contact."""

import math
from dataclasses import replace

import numpy as np

from diffphys.collision.narrow_phase import ROUTINES, routine_for
from diffphys.rigid.stability import check_stable, inverse_masses
from diffphys.scene.settings import Settings
from diffphys.scene.state import Params
from diffphys.systems.contact.structure import ContactStructure

STABILITY_LIMIT = 1.0
"""The upper limit on angular frequency times h, and on damping rate times h. At this limit, a
bounce lasts three substeps."""
DEFAULT_OMEGA_H = 0.3
"""Angular frequency times h for the fastest contact, if no stiffness is given."""
DEFAULT_DAMPING_RATIOS = {"penalty": 0.04, "soft": 1.0, "pyramidal": 1.0}
"""That of penalty contact is low because its damping puts ripples into gradients."""
DEFAULT_MARGIN = 1e-3


def contact_defaults(structure: ContactStructure, params: Params, settings: Settings) -> Settings:
    """Fill in any missing stiffness, damping or margin, to suit the smallest effective mass."""
    inverse_mass = max(_contact_inverse_masses(structure, params).values(), default=1.0)
    stiffness, damping = settings.contact_stiffness, settings.contact_damping
    if stiffness is None:
        stiffness = (DEFAULT_OMEGA_H / params._static.h) ** 2 / inverse_mass
    if settings.contact == "barrier":
        margin = settings.contact_margin or DEFAULT_MARGIN
        return replace(settings, contact_stiffness=stiffness, contact_margin=margin)
    if damping is None and settings.contact_dissipation is not None:
        damping = 0.0
    if damping is None:
        damping = 2 * DEFAULT_DAMPING_RATIOS[settings.contact] * math.sqrt(stiffness / inverse_mass)
    return replace(settings, contact_stiffness=stiffness, contact_damping=damping)


def _contact_inverse_masses(
    structure: ContactStructure, params: Params
) -> dict[tuple[int, int], float]:
    """For pairs of parts, an estimate of the inverse effective mass of the fastest mode.

    It assumes that all points touch. With a broad phase, the only pairs considered are that of the
    two parts with the largest inverse masses, and those that a `Pair` names.
    """
    if not (shapes := params._static.shapes).pairs:
        return {}
    masses = inverse_masses(params)
    reach = masses.half + np.abs(masses.center_of_mass)
    levers = np.maximum(np.roll(reach, 1, 1), np.roll(reach, 2, 1))
    angular = (levers**2 * np.diagonal(masses.angular, axis1=1, axis2=2)).max(1)
    rows = np.arange(len(shapes.parts)).clip(0, shapes.bodies)
    each = np.maximum(masses.linear, angular)[rows]

    points: dict[tuple[int, int], int] = {}
    if structure.budget:
        shaped = np.unique(shapes.collision_filter.parts)
        second, first = shaped[np.argsort(each[shaped])[-2:]].tolist()
        pairs = [(min(first, second), max(first, second)), *(o[1:] for o in shapes.overrides)]
        points = dict.fromkeys(pairs, 4)
    else:
        kinds = [spec.kind for _, spec in shapes.pieces] + ["plane"] * len(params._static.planes)
        for a, b in shapes.pairs:
            low, high = sorted(shapes.collision_filter.parts[[a, b]].tolist())
            own = ROUTINES[routine_for(kinds[a], kinds[b])[0]].points
            points[low, high] = points.get((low, high), 0) + own
    return {(a, b): count * float(each[a] + each[b]) for (a, b), count in points.items()}


def check_penalty(structure: ContactStructure, params: Params) -> None:
    """Raise an error if a contact is too stiff, or too damped, for the substep."""
    overrides = {(a, b): name for name, a, b in structure.shapes.overrides}
    for (a, b), inverse_mass in _contact_inverse_masses(structure, params).items():
        where = f'the contact of "{params.parts[a]}" and "{params.parts[b]}"'
        for field in ("stiffness", "damping"):
            own = f"{overrides.get((a, b))}.{field}"
            name = own if (a, b) in overrides and own in params else f"contact_{field}"
            check_stable(params, name, where, inverse_mass, STABILITY_LIMIT)
