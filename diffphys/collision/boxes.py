"""Box-box contact by the separating axis test (SAT) and face clipping.

The test covers the 6 face normals and the 9 cross products of edges (Gottschalk, Lin and Manocha
1996). The manifold has four points, from the incident face clipped against the reference face.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import broadcast, cross
from diffphys.collision.closest_point import (
    PARALLEL,
    TOLERANCE,
    nearest_on_segment,
    pick_largest,
    select_four_points,
    slab_crossing,
)
from diffphys.collision.manifold import FAR, Collider, Contact
from diffphys.math import safe_math
from diffphys.math.indexing import concatenate
from diffphys.math.vectors import Mat3, Vec3, largest, select


def box_box(a: Collider, b: Collider) -> Contact:
    b = b._replace(center=b.center - a.center)
    a = a._replace(center=a.center.map(jnp.zeros_like))
    tie = TOLERANCE * jnp.minimum(a.half.array, b.half.array).min(-2)

    gaps_a, gaps_b = _face_gaps(a, b), _face_gaps(b, a)
    gap_a, gap_b = gaps_a.array.max(-2), gaps_b.array.max(-2)
    reference_is_a = gap_a > gap_b + tie
    reference = _with_z_axis(
        select(reference_is_a, a, b), largest(select(reference_is_a, gaps_a, gaps_b))
    )
    faces = _face_contacts(reference, select(reference_is_a, b, a))
    faces = faces._replace(normal=select(reference_is_a, -faces.normal, faces.normal))

    # An edge-edge contact replaces only the deepest point. The others still keep the faces apart.
    edges = _edge_contact(a, b)
    deepest = (jnp.arange(4) == 0)[:, None, None]
    return select(deepest & (edges.gap > jnp.maximum(gap_a, gap_b) + tie), edges, faces)


def _face_gaps(box: Collider, other: Collider) -> Vec3:
    """The separation of the boxes along each axis of `box`, in m."""
    offset = box.axes.apply_transposed(other.center - box.center).map(jnp.abs)
    rotation = box.axes.transposed() @ other.axes
    return offset - box.half - Mat3(jnp.abs(rotation.array)).apply(other.half)


def _with_z_axis(box: Collider, axis: Array) -> Collider:
    """The same box with its axes permuted cyclically, so that `axis` becomes z."""

    def rolled(shift: int) -> tuple[Mat3, Vec3]:
        return Mat3(jnp.roll(box.axes.array, shift, -3)), Vec3(jnp.roll(box.half.array, shift, -2))

    axes, half = select(axis == 0, rolled(2), select(axis == 1, rolled(1), (box.axes, box.half)))
    return box._replace(axes=axes, half=half)


def _face_contacts(reference: Collider, other: Collider) -> Contact:
    """The manifold of the other box on a z face of the reference box.

    The normal points out of the reference face.
    """
    offset = other.center - reference.center
    up = reference.axes.z * safe_math.sign(offset.dot(reference.axes.z))
    frame = Mat3.of(reference.axes.x, reference.axes.y, up)
    other = _with_z_axis(other, largest(other.axes.apply_transposed(up).map(jnp.abs)))
    axes = frame.transposed() @ other.axes
    middle = frame.apply_transposed(offset) - axes.z * (other.half.z * safe_math.sign(axes.z.z))

    points, inside = _clip_face(reference.half, middle, axes, other.half)
    size = jnp.minimum(reference.half.x + reference.half.y, other.half.x + other.half.y)
    point, _, used = select_four_points(points, size, inside)
    gap = point.z - reference.half.z
    midway = reference.center + frame.apply(Vec3.of(point.x, point.y, point.z - gap / 2))
    return Contact(gap, up, midway).only(used)


def _clip_face(half: Vec3, middle: Vec3, axes: Mat3, other_half: Vec3) -> tuple[Vec3, Array]:
    """Clip the incident face against the reference rectangle, in the rectangle's frame.

    Returns 12 candidate corners of the overlap, and flags that say which are valid. The candidates
    are the ends of the face's four edges, clipped to the rectangle (Liang and Barsky 1984), and the
    points of the face above the rectangle's four corners.
    """
    square = jnp.array([[1, -1, -1, 1], [1, 1, -1, -1]], middle.x.dtype)[..., None, None]
    x, y = square
    corner = middle + axes.x * (x * other_half.x) + axes.y * (y * other_half.y)
    edge = axes.x * ((-y - x) * other_half.x) + axes.y * ((x - y) * other_half.y)
    enter_x, leave_x = slab_crossing(corner.x, edge.x, half.x * (1 + TOLERANCE))
    enter_y, leave_y = slab_crossing(corner.y, edge.y, half.y * (1 + TOLERANCE))
    enter = safe_math.at_least(jnp.maximum(enter_x, enter_y), 0.0)
    leave = -safe_math.at_least(-jnp.minimum(leave_x, leave_y), -1.0)
    crosses = enter <= leave
    ends = [corner + edge * jnp.where(crosses, end, 0.0) for end in (enter, leave)]

    dx, dy = x * half.x - middle.x, y * half.y - middle.y
    above = Vec3.of(dx, dy, -(dx * axes.z.x + dy * axes.z.y) / axes.z.z)
    covered = jnp.abs(above.dot(axes.x)) <= other_half.x
    covered &= jnp.abs(above.dot(axes.y)) <= other_half.y
    return concatenate([*ends, middle + above]), concatenate([crosses, crosses, covered])


def _edge_contact(a: Collider, b: Collider) -> Contact:
    """The edge-edge contact on the best of the 9 separating axes that are normal to two edges."""
    axis_a, axis_b = _best_edges(*jax.lax.stop_gradient((a, b)))
    a, b = _with_z_axis(a, axis_a), _with_z_axis(b, axis_b)
    across = a.axes.z.cross(b.axes.z)
    normal = across.unit() * -safe_math.sign(across.dot(b.center))
    gap = -normal.dot(b.center) - a.extent(normal) - b.extent(normal)
    a, b = _support_edge(a, -normal), _support_edge(b, normal)
    along = nearest_on_segment(b.center - a.center, a.axes.z, a.half.z, b.axes.z, b.half.z)
    point = a.center + a.axes.z * along - normal * (gap / 2)
    return Contact(jnp.where(across.dot(across) > PARALLEL, gap, -FAR), normal, point)


def _best_edges(a: Collider, b: Collider) -> tuple[Array, Array]:
    """The axis of a and the axis of b whose cross product separates the boxes the most.

    It works in a's frame, where that product has two components, and a's centre is the origin.
    """
    rotation = a.axes.transposed() @ b.axes
    units = Mat3(jnp.eye(3, dtype=a.radius.dtype)[..., None])
    # The cross products in each box's own frame, as `(items, a's axis, b's axis, ...)`.
    in_a = Vec3(cross(units.array[:, None], rotation.array[:, None]))
    in_b = Vec3(cross(rotation.transposed().array[:, :, None], units.array))
    offset, half_a, half_b = (
        own[:, None, None] for own in (a.axes.apply_transposed(b.center), a.half, b.half)
    )
    reach = in_a.map(jnp.abs).dot(half_a) + in_b.map(jnp.abs).dot(half_b)
    square = in_a.dot(in_a)
    gaps = (jnp.abs(in_a.dot(offset)) - reach) / jnp.sqrt(safe_math.at_least(square, PARALLEL))
    gaps = jnp.where(square > PARALLEL, gaps, -FAR).reshape(len(gaps), 9, -1).swapaxes(0, 1)
    axes = jnp.asarray(np.indices((3, 3)).reshape(2, 9).T[:, None, :, None], gaps.dtype)
    _, best = pick_largest(gaps, broadcast(axes, gaps[:, :, None])[0])
    return best[:, 0], best[:, 1]


def _support_edge(box: Collider, direction: Vec3) -> Collider:
    """The edge along z that lies farthest in `direction`, as a segment."""
    corner = box.axes.apply_transposed(direction).map(safe_math.sign).times(box.half)
    return box._replace(center=box.center + box.axes.x * corner.x + box.axes.y * corner.y)
