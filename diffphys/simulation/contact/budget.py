"""How many pairs a broad phase has room for, if the user does not say."""

import math
from collections.abc import Mapping

import numpy as np

from diffphys.core.errors import DiffphysError
from diffphys.dynamics.contact.found import COLOURS
from diffphys.geometry.shapes import Form
from diffphys.simulation.contact.structure import Touching

NEIGHBOURS = 6
"""The pairs that a piece adds to a dense pile."""
WEDGED = 2
"""A chunk that has just come loose has so many more."""
FEWEST_TRIANGLES, MOST_TRIANGLES = 24, 512
"""That are allowed for near each piece."""

Values = Mapping[str, np.ndarray]


def choose_budget(touching: Touching, given: int | None, values: Values) -> int | None:
    """None if every pair can have a slot of its own. `values` are the parameters."""
    if not touching.pairs or not (given or touching.needs_search):
        return None
    pieces, items = len(touching.pieces), len(touching.rules.parts)
    if max(pieces * items, len(touching.parts) ** 2 * 2) >= 2**31:
        raise DiffphysError(
            f"The scene is too large: {len(touching.parts)} parts, with {pieces} convex shapes and "
            f"{items - pieces} triangles. Use fewer bodies or coarser meshes."
        )
    return COLOURS * math.ceil((given or _estimate(touching, values)) / COLOURS)


def _estimate(touching: Touching, values: Values) -> int:
    movers = [form for body, form in touching.pieces if touching.parts[body].dynamic]
    spared = sum(max(chunks - (most or chunks), 0) for chunks, most in touching.breakable)
    loose = sum(chunks for chunks, _ in touching.breakable) - spared
    planes, others = len(touching.parts) - touching.bodies, len(touching.pieces) - len(movers)
    possible = (len(movers) - 1) / 2 + others + planes
    busy = len(movers) - spared
    count = busy * min(possible, NEIGHBOURS + 64 / busy**0.75) + WEDGED * loose + spared / 2
    if touching.terrains:
        widths = np.array([_width(form, values) for form in movers])
        edge = min(_edge(form, values) for _, form in touching.terrains)
        covered = 2 * (widths / edge + 2) ** 2  # rounded up, so that like scenes share a program
        near = np.clip(2 ** np.ceil(np.log2(covered)), FEWEST_TRIANGLES, MOST_TRIANGLES)
        count += near.clip(0, sum(len(form.triangles or ()) for _, form in touching.terrains)).sum()
    return math.ceil(count) if count < 64 else 64 * math.ceil(count / 64)  # whole SIMD lanes


def _width(form: Form, values: Values) -> float:
    def size(field: str) -> float:
        return float(np.linalg.norm(values.get(f"{form.prefix}.{field}", 0.0)))

    if form.polytope:
        corners = _points(form, values)[form.polytope.corners.array]
        return float(np.linalg.norm(np.ptp(corners, axis=0)))
    return 2 * size("radius") + size("length") + size("size")


def _edge(form: Form, values: Values) -> float:
    """Of a square that has the area of two of the terrain's smaller triangles."""
    assert form.triangles
    if form.kind == "heightfield":
        return math.sqrt(2 * values[f"{form.prefix}.size"].prod() / len(form.triangles))
    a, b, c = _points(form, values)[form.triangles.array].swapaxes(0, 1)
    return math.sqrt(np.quantile(np.linalg.norm(np.cross(b - a, c - a), axis=1), 0.25))


def _points(form: Form, values: Values) -> np.ndarray:
    return values[f"{form.prefix}.{form.points}"] * values.get(f"{form.prefix}.scale", 1.0)
