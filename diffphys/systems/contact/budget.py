"""The contact budget: how many pairs the broad phase has room for."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from diffphys.geometry.shape import ShapeSpec, primitive
from diffphys.rigid.collision_topology import CollisionTopology
from diffphys.scene.errors import DiffphysError
from diffphys.systems.contact.candidate_pairs import COLOURS

PAIRS_PER_PIECE = 6
"""The number of pairs that one convex piece adds to a dense pile."""
EXTRA_PAIRS_PER_CHUNK = 2
"""A chunk that has just broken loose has this many more pairs."""
MIN_TRIANGLES, MAX_TRIANGLES = 24, 512
"""The bounds on how many terrain triangles are budgeted for each convex piece."""

Values = Mapping[str, np.ndarray]


def choose_budget(shapes: CollisionTopology, given: int | None, values: Values) -> int | None:
    """The number of slots, or None if every pair can have a fixed slot.

    `given` is the user's budget, and `values` are the parameters.
    """
    if not shapes.pairs or not (given or shapes.needs_broad_phase):
        return None
    pieces, items = len(shapes.pieces), len(shapes.collision_filter.parts)
    if max(pieces * items, len(shapes.parts) ** 2 * 2) >= 2**31:
        raise DiffphysError(
            f"The scene is too large: {len(shapes.parts)} parts, with {pieces} convex shapes and "
            f"{items - pieces} triangles. Use fewer bodies or coarser meshes."
        )
    return COLOURS * math.ceil((given or _estimate_pairs(shapes, values)) / COLOURS)


def _estimate_pairs(shapes: CollisionTopology, values: Values) -> int:
    dynamic = [spec for body, spec in shapes.pieces if shapes.parts[body].dynamic]
    spared = sum(max(chunks - (most or chunks), 0) for chunks, most in shapes.breakable)
    loose = sum(chunks for chunks, _ in shapes.breakable) - spared
    planes, others = len(shapes.parts) - shapes.bodies, len(shapes.pieces) - len(dynamic)
    possible = (len(dynamic) - 1) / 2 + others + planes
    busy = len(dynamic) - spared
    count = (
        busy * min(possible, PAIRS_PER_PIECE + 64 / busy**0.75)
        + EXTRA_PAIRS_PER_CHUNK * loose
        + spared / 2
    )
    if shapes.terrains:
        widths = np.array([_width(spec, values) for spec in dynamic])
        edge = min(_triangle_size(spec, values) for _, spec in shapes.terrains)
        covered = 2 * (widths / edge + 2) ** 2
        # Rounding up to a power of 2 lets similar scenes share one compiled program.
        near = np.clip(2 ** np.ceil(np.log2(covered)), MIN_TRIANGLES, MAX_TRIANGLES)
        count += near.clip(0, sum(len(spec.triangles or ()) for _, spec in shapes.terrains)).sum()
    return math.ceil(count) if count < 64 else 64 * math.ceil(count / 64)  # whole SIMD lanes


def _width(spec: ShapeSpec, values: Values) -> float:
    def size(field: str) -> float:
        return float(np.linalg.norm(values.get(f"{spec.prefix}.{field}", 0.0)))

    if spec.polytope:
        corners = _scaled_points(spec, values)[spec.polytope.corners.array]
        return float(np.linalg.norm(np.ptp(corners, axis=0)))
    fields = (field.name for field in dataclasses.fields(primitive(spec.kind)))
    return sum(size(field) * (2 if field == "radius" else 1) for field in fields)


def _triangle_size(spec: ShapeSpec, values: Values) -> float:
    """The side of a square that has the area of two of the terrain's smaller triangles, in m."""
    assert spec.triangles
    if spec.kind == "heightfield":
        return math.sqrt(2 * values[f"{spec.prefix}.size"].prod() / len(spec.triangles))
    a, b, c = _scaled_points(spec, values)[spec.triangles.array].swapaxes(0, 1)
    return math.sqrt(np.quantile(np.linalg.norm(np.cross(b - a, c - a), axis=1), 0.25))


def _scaled_points(spec: ShapeSpec, values: Values) -> np.ndarray:
    return values[f"{spec.prefix}.{spec.points}"] * values.get(f"{spec.prefix}.scale", 1.0)
