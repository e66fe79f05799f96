"""Branch-free helpers of the narrow phase: closest points, contact frames and point selection."""

import jax
import jax.numpy as jnp
from jax import Array

from diffphys.backend.operations import broadcast, product
from diffphys.collision.manifold import FAR
from diffphys.math import safe_math
from diffphys.math.vectors import Mat3, Tree, Vec3, select, stack

PARALLEL = 1e-6
"""The squared sine below which two directions count as parallel."""
TOLERANCE = 1e-3
"""Lengths within this fraction of a shape's size count as equal, so that rounding does not decide
which feature is chosen."""


def nearest_on_segment(offset: Vec3, a: Vec3, half_a: Array, b: Vec3, half_b: Array) -> Array:
    """The point of segment a closest to segment b, as a signed distance from a's middle.

    `a` and `b` are unit directions, and b's middle is at `offset` from a's (Ericson 2005, section
    5.1.9).
    """
    cosine, across = a.dot(b), a.cross(b)
    sine_squared = across.dot(across)
    crossing = safe_math.divide(
        offset.cross(b).dot(across), sine_squared, sine_squared > PARALLEL, offset.dot(a)
    )
    on_a = safe_math.clamp(crossing, -half_a, half_a)
    on_b = safe_math.clamp(on_a * cosine - offset.dot(b), -half_b, half_b)
    return safe_math.clamp(on_b * cosine + offset.dot(a), -half_a, half_a)


def slab_crossing(start: Array, rate: Array, half: Array) -> tuple[Array, Array]:
    """The t at which `start + rate * t` enters and leaves the slab [-half, half].

    If it is never inside, the t of leaving is the smaller.
    """
    slanted = jnp.abs(rate) > 1e-6
    always = jnp.where(jnp.abs(start) <= half, 1e6, -1e6).astype(start.dtype)
    edge = half * safe_math.sign(rate)
    return (
        safe_math.divide(-edge - start, rate, slanted, -always),
        safe_math.divide(edge - start, rate, slanted, always),
    )


def pick_candidate(candidates: Tree, choice: Array) -> Tree:
    """For each pair and world, pick entry `choice` of the candidates stacked on the first axis."""

    def pick(leaf: Array) -> Array:
        chosen = choice[..., None, :, :] == jnp.arange(len(leaf))[:, None, None]
        if leaf.ndim == 3:
            return product(leaf, chosen, summed=-3)
        return product(leaf, chosen[..., None, :], summed=-4)

    return jax.tree.map(pick, candidates)


@jax.jit
def pick_largest(scores: Array, rows: Array) -> tuple[Array, Array]:
    """The largest of `scores`, and its entry of `rows`, which are `(candidates, items, k, worlds)`.

    A tie goes to the first. The candidates meet in pairs, round by round.
    """
    rows = jnp.concatenate([jax.lax.stop_gradient(scores)[:, :, None], rows], 2)
    while (paired := len(rows) // 2 * 2) > 0:
        a, b = (jax.lax.slice_in_dim(rows, start, paired, 2) for start in (0, 1))
        rows = jnp.concatenate([jnp.where(b[:, :, :1] > a[:, :, :1], b, a), rows[paired:]])
    return rows[0, :, 0], rows[0, :, 1:]


def contact_axes(normal: Vec3) -> Mat3:
    """The contact frame: the normal and two tangents, as columns.

    Warm-started friction is only valid while the tangents vary smoothly with the normal. They must
    jump somewhere, so they do it around a direction that no floor or wall is likely to face.
    """
    odd, other = Vec3.constant([0.48, 0.64, -0.6]), Vec3.constant([0.8, -0.6, 0.0])
    tangent = normal.cross(select(jnp.abs(normal.dot(odd)) < 0.99, odd, other)).unit()
    return Mat3.of(normal, tangent, normal.cross(tangent))


def select_four_points(
    points: Vec3, size: Array, inside: Array, priority: Array | float = 0.0
) -> tuple[Vec3, Array, Array]:
    """Choose the lowest point, and three more that widen the support polygon the most.

    `size` is that of the face, and only points that are `inside` count. Those that are nearly as
    low as the lowest are preferred, so that both ends of a resting edge are among the four. A point
    with a `priority` of 1 is chosen first. Returns the four points, their indices, and whether each
    is used.
    """
    numbers = jnp.arange(len(inside), dtype=size.dtype)[:, None, None]
    rows = jnp.concatenate([points.array, broadcast(numbers, points.x)[0][:, :, None]], 2)

    def place(row: Array) -> Vec3:
        return jax.lax.stop_gradient(Vec3(row[..., :3, :]) * (1 / size))

    x, y, z = places = place(rows)
    skew = 2 * TOLERANCE * (0.8 * x + 0.6 * y)  # breaks ties the same way at every step
    _, first = pick_largest(jnp.where(inside, priority - z - skew, -FAR), rows)
    apart = places - place(first)
    weight = jnp.where(inside, 10 * TOLERANCE / (10 * TOLERANCE + jnp.abs(apart.z)), 0.0)

    def best(score: Array) -> tuple[Array, Array]:
        top, row = pick_largest(jnp.where(score > 10 * TOLERANCE, score * weight, 0.0), rows)
        return row, top[:, None] > 0

    second = best(jnp.sqrt(apart.x**2 + apart.y**2))
    far = place(second[0]) - place(first)
    across = far.unit().cross(apart).z
    left, right = best(across), best(-across)
    # If the first two points span an edge, the other two lie on the same side of it. The fourth
    # is then the point farthest outside the triangle of the first three.
    third = place(jnp.where(left[1], left[0], right[0])) - place(first)
    side = (left[1] * 1.0 - right[1])[:, 0]
    beyond_far = ((far - third).unit() * side).cross(apart - far).z
    beyond_first = (third.unit() * side).cross(apart).z
    last = best(safe_math.at_least(beyond_far, beyond_first))
    left, right = select(left[1], left, last), select(right[1], right, last)
    chosen, used = stack((first, inside.any(0)[:, None]), second, left, right)
    return Vec3(chosen[:, :, :3]), chosen[:, :, 3].astype(int), used[:, :, 0]
