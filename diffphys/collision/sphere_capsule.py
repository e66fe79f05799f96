"""The narrow phase for spheres and capsules, against each other and against boxes.

A capsule is a ball swept along its axis, so every contact here is that of one ball of shape a.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from diffphys.collision.closest_point import nearest_on_segment, pick_candidate, slab_crossing
from diffphys.collision.manifold import Collider, Contact, contact_from_core
from diffphys.geometry.distance import box_distance
from diffphys.math import safe_math
from diffphys.math.vectors import Vec3, largest, select, stack

LEVEL = 1e-3
"""A capsule lies level on a shape if the gap along it varies by less than this many radii."""
CROSSING = 1e-3
"""Axes that are nearer than this many radii cross. Rounding would then decide the direction between
their nearest points, so the normal is taken across both."""


def sphere_capsule(a: Collider, b: Collider) -> Contact:
    """This also handles two spheres, because a sphere is a capsule of zero length."""
    return _ball_segment(a.half, a, b)


def sphere_box(a: Collider, b: Collider) -> Contact:
    return _ball_box(a.half, a, b)


def capsule_capsule(a: Collider, b: Collider) -> Contact:
    offset = b.center - a.center
    cosine = a.axes.z.dot(b.axes.z)
    middle = offset.dot(a.axes.z)
    reach = jnp.abs(cosine) * b.half.z
    nearest = nearest_on_segment(offset, a.axes.z, a.half.z, b.axes.z, b.half.z)
    return _capsule_manifold(_ball_segment, middle - reach, middle + reach, nearest, a, b)


def capsule_box(a: Collider, b: Collider) -> Contact:
    start = b.axes.apply_transposed(a.center - b.center)
    direction = b.axes.apply_transposed(a.axes.z)
    enter, leave = map(Vec3, slab_crossing(start.array, direction.array, b.half.array))
    nearest = _nearest_to_box(start, direction, a.half.z, b.half, [*enter, *leave])

    # Find the interval of the axis that lies over the nearest face, or beside the nearest edge.
    face = largest((start + direction * nearest).map(jnp.abs) - b.half)
    low, high = -a.half.z, a.half.z
    for axis, (first, last) in enumerate(zip(enter, leave, strict=True)):
        limits = (face != axis) & (first < last) & (first < high) & (last > low)
        low = jnp.where(limits, jnp.maximum(low, first), low)
        high = jnp.where(limits, jnp.minimum(high, last), high)
    return _capsule_manifold(_ball_box, low, high, nearest, a, b)


def _capsule_manifold(
    ball: Callable[[Vec3, Collider, Collider], Contact],
    low: Array,
    high: Array,
    nearest: Array,
    a: Collider,
    b: Collider,
) -> Contact:
    """Two contacts on the interval [low, high] of a's axis, which is the part that faces b.

    They are the nearest ball and the end farther from it. Where the capsule lies level no ball is
    the nearest, so the two ends are used.
    """
    # If the ends lined up exactly, rounding would decide which one-sided derivative is taken.
    inset = LEVEL * a.half.z
    low = safe_math.clamp(low + inset, 2 * inset - a.half.z, a.half.z)
    high = safe_math.clamp(high - inset, -a.half.z, a.half.z - 2 * inset)
    min_spacing = jnp.minimum(a.radius, a.half.z)
    gaps = ball(a.axes.z * stack(low, high, nearest), a, b).gap
    level = (jnp.maximum(gaps[0], gaps[1]) - gaps[2] < LEVEL * a.radius) & (
        high - low > min_spacing
    )
    first = jnp.where(level, low, nearest)
    second = jnp.where(first - low > high - first, low, high)
    used = stack(jnp.array(True), jnp.abs(second - first) > min_spacing)
    return ball(a.axes.z * stack(first, second), a, b).only(used)


def _nearest_to_box(
    start: Vec3, direction: Vec3, reach: Array, half: Vec3, crossings: list[Array]
) -> Array:
    """How far along a segment it comes nearest to a box at the origin.

    The derivative of the squared distance increases along the segment, and is linear between the
    places where the segment crosses the planes of the faces. So its root is found by linear
    interpolation between two of those places.
    """
    places = safe_math.clamp(stack(-reach, reach, *crossings), -reach, reach)
    point = start + direction * places
    slopes = direction.dot(point - point.map(safe_math.clamp, -half, half))
    before = jnp.argmax(jnp.where(slopes <= 0, places, -jnp.inf), axis=0)
    after = jnp.argmin(jnp.where(slopes >= 0, places, jnp.inf), axis=0)
    after = jnp.where(slopes[1] < 0, 1, after)
    (low, fall), (high, rise) = (pick_candidate((places, slopes), slot) for slot in (before, after))
    return low + (high - low) * safe_math.divide(-fall, rise - fall, rise - fall > 1e-9, 0.5)


def _ball_segment(core: Vec3, a: Collider, b: Collider) -> Contact:
    offset = a.center - b.center + core
    apart = offset - b.axes.z * safe_math.clamp(offset.dot(b.axes.z), -b.half.z, b.half.z)
    distance = apart.length()
    across = a.axes.z.cross(b.axes.z)
    across = select(across.dot(across) > CROSSING**2, across, b.axes.x)
    normal = select(distance > CROSSING * b.radius, apart, across).unit()
    return contact_from_core(core, normal, distance, a, b)


def _ball_box(core: Vec3, a: Collider, b: Collider) -> Contact:
    distance, normal = box_distance(b.axes.apply_transposed(a.center - b.center + core), b.half)
    return contact_from_core(core, b.axes.apply(normal), distance, a, b)
