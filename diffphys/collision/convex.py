"""The narrow phase for any two convex shapes, or for one and a terrain triangle.

GJK gives the closest points. Clipping the supporting faces adds more candidates, which are reduced
to a manifold of four points in one shot, without a history of earlier steps.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.borders import NearbyTriangles, Triangle
from diffphys.collision.clipping import (
    Face,
    clip_polygon,
    parallel_edge_overlap,
    reduce_manifold,
    supporting_face,
)
from diffphys.collision.closest_point import TOLERANCE
from diffphys.collision.internal_edges import TriangleAdjacency
from diffphys.collision.manifold import Collider, Contact, contact_from_core
from diffphys.collision.support import support_map
from diffphys.collision.witness_points import ALIGNED, find_witness_points, smaller_size
from diffphys.math import safe_math
from diffphys.math.indexing import concatenate
from diffphys.math.vectors import select

SPECULATIVE_GAP = 0.05
"""At a gap above this fraction of the size, the closest contact with a triangle is kept even if it
is on an internal edge, so that the triangle's plane predicts an impact beside it."""


class ClosestContact(NamedTuple):
    """The contact at the closest points of two shapes, and the supporting faces there."""

    contact: Contact
    faces: tuple[Face, Face]
    reference_is_a: Array
    """Whether a's face is the reference face: the one that is better aligned with the normal."""
    face_aligned: Array
    """Whether the contact normal is the reference face's normal."""
    hidden: Array
    """Whether the closest point is on an internal edge of a terrain, and so is no contact."""
    gap: Array
    """The true gap, in m. Where `hidden`, that of `contact` is to the triangle's plane instead."""
    at_vertex: Array
    """Whether a's closest point is a vertex of it, or lies on a cylinder's rim."""
    covered: Array
    """Whether b is a triangle that lies behind another, and so has no contacts at all."""


def closest_contact(
    a: Collider,
    b: Collider,
    wanted: Array,
    adjacency: TriangleAdjacency | None = None,
    nearby: NearbyTriangles | None = None,
) -> ClosestContact:
    hulls = support_map(a, a.center), support_map(b, a.center)
    witnesses = find_witness_points(a, b, hulls, wanted)
    normal = witnesses.normal
    hidden = leaning = covered = jnp.array(False)
    if adjacency:
        triangle, on_b, size = hulls[1], witnesses.b.base, smaller_size(a, b)
        if nearby:
            rounding = 8 * jnp.finfo(size.dtype).eps * (a.center.length() + b.reach)
            own = Triangle(triangle.vertices[:3], TOLERANCE * size + rounding)
            leaning, covered = nearby.occlusion(
                own, on_b, normal, adjacency.face_normal(triangle), adjacency.at_border(triangle)
            )
            covered &= ~adjacency.buried
        normal, hidden = adjacency.corrected_normal(triangle, on_b, normal, size, leaning)

    faces = supporting_face(a, hulls[0], -normal), supporting_face(b, hulls[1], normal)
    tilt_a, tilt_b = (
        jnp.where(face.is_polygon, (face.normal - toward).length(), 2.0)
        for face, toward in zip(faces, (-normal, normal), strict=True)
    )
    reference_is_a = tilt_a < tilt_b - TOLERANCE
    face_aligned = jnp.minimum(tilt_a, tilt_b) < ALIGNED
    normal = select(face_aligned, select(reference_is_a, -faces[0].normal, faces[1].normal), normal)
    point, distance = witnesses.contact_point(
        normal, ~(face_aligned & reference_is_a), ~face_aligned | reference_is_a
    )
    contact = contact_from_core(point, normal, distance, a, b)
    at_vertex = witnesses.a.at_vertex
    if not adjacency:
        return ClosestContact(
            contact, faces, reference_is_a, face_aligned, hidden, contact.gap, at_vertex, covered
        )

    lowest = hulls[0].support(-normal)
    over_plane = contact_from_core(
        lowest, normal, (lowest - hulls[1].vertices[0]).dot(normal), a, b
    )
    on_a = witnesses.a.point_towards(-witnesses.normal)
    on_b = witnesses.b.point_towards(witnesses.normal)
    true_gap = (on_a - on_b).dot(witnesses.normal) - a.radius
    gap = jnp.where(hidden, true_gap, contact.gap)
    contact = select(hidden, over_plane, contact)
    return ClosestContact(
        contact, faces, reference_is_a, face_aligned, hidden, gap, at_vertex, covered
    )


def convex_convex(
    a: Collider,
    b: Collider,
    wanted: Array | None = None,
    adjacency: TriangleAdjacency | None = None,
    nearby: NearbyTriangles | None = None,
) -> Contact:
    """Four contacts, chosen from the closest point and the overlap of aligned edges or faces."""
    wanted = jnp.array(True) if wanted is None else wanted
    size = smaller_size(a, b)
    closest = closest_contact(a, b, wanted, adjacency, nearby)
    first = closest.contact
    normal = closest.contact.normal
    face_a, face_b = closest.faces
    patch, own = _face_contacts(a, b, closest, size)
    if adjacency:
        # On level ground a shape rests only on its own corners, as it does on a plane.
        level = adjacency.is_triangle & closest.face_aligned & ~closest.reference_is_a
        speculative = first.gap > SPECULATIVE_GAP * size
        first = first.only(
            speculative | adjacency.buried | (~closest.hidden & (closest.at_vertex | ~level))
        )
        patch = patch.only(
            ~level | own | adjacency.on_ridge(face_b.hull, patch.point, normal, size)
        )

    outlines = face_a.outline(-normal), face_b.outline(normal)
    points, distances, edges_aligned = parallel_edge_overlap(*outlines, normal, size)
    edges_aligned &= ~closest.face_aligned
    line = contact_from_core(points, normal, distances, a, b).only(edges_aligned)
    patch = patch.only(~edges_aligned & (patch.gap > closest.gap - 20 * TOLERANCE * size))
    deepest = jnp.where(closest.face_aligned, -jnp.inf, closest.gap + TOLERANCE**2 * size)
    patch = patch._replace(gap=safe_math.at_least(patch.gap, deepest))

    contacts = concatenate([_with_point_axis(part) for part in (first, line, patch)])
    priority = (
        (np.arange(len(contacts.gap)) == 0)[:, None, None] & ~closest.face_aligned & ~edges_aligned
    )
    return reduce_manifold(contacts, normal, size, priority).only(wanted & ~closest.covered)


def _face_contacts(
    a: Collider, b: Collider, closest: ClosestContact, size: Array
) -> tuple[Contact, Array]:
    """The contacts of the incident face, clipped against the reference face.

    Also returns which of them are unclipped corners of the incident face.
    """
    (face_a, face_b), reference_is_a = closest.faces, closest.reference_is_a
    outward, other_normal = select(
        reference_is_a, (face_a.normal, face_b.normal), (face_b.normal, face_a.normal)
    )
    up = select(reference_is_a, -outward, outward)
    outlines = face_a.outline(-up), face_b.outline(up)
    reference, other = select(reference_is_a, outlines, outlines[::-1])
    points, valid, own = clip_polygon(reference, outward, other, other_normal, size)
    heights = (points - reference[0]).dot(outward)
    patch = contact_from_core(points + up * (heights * reference_is_a), up, heights, a, b)
    return patch.only(valid & (face_a.is_polygon | face_b.is_polygon)), own


def _with_point_axis(contact: Contact) -> Contact:
    """The contact with a leading axis of points in every field."""
    gap, normal, point = contact
    gap, point = (gap, point) if gap.ndim == 3 else (gap[None], point[None])
    return Contact(gap, normal * jnp.ones_like(gap), point)
