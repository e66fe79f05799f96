"""The narrow phase's dispatch: pairs are grouped by shape type, and each routine runs once."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import spread_to
from diffphys.collision import boxes, convex, planes, sphere_capsule
from diffphys.collision.manifold import Collider, Contact
from diffphys.math.indexing import Index, concatenate, gather, per_item
from diffphys.math.vectors import Vec3, select

MANIFOLD_POINTS = 4


class Routine(NamedTuple):
    """A collision function, and the number of points in its manifold."""

    collide: Callable[[Collider, Collider], Contact]
    points: int
    steady: bool
    """Whether each point follows one feature. If not, points can swap places between steps."""


ROUTINES = {
    ("sphere", "sphere"): Routine(sphere_capsule.sphere_capsule, 1, steady=True),
    ("sphere", "capsule"): Routine(sphere_capsule.sphere_capsule, 1, steady=True),
    ("sphere", "box"): Routine(sphere_capsule.sphere_box, 1, steady=True),
    ("sphere", "plane"): Routine(planes.sphere_plane, 1, steady=True),
    ("capsule", "capsule"): Routine(sphere_capsule.capsule_capsule, 2, steady=False),
    ("capsule", "box"): Routine(sphere_capsule.capsule_box, 2, steady=False),
    ("capsule", "plane"): Routine(planes.capsule_plane, 2, steady=True),
    ("box", "box"): Routine(boxes.box_box, 4, steady=False),
    ("box", "plane"): Routine(planes.box_plane, 4, steady=True),
    ("convex", "convex"): Routine(convex.convex_convex, 4, steady=False),
    ("convex", "plane"): Routine(planes.convex_plane, 4, steady=False),
}


def needs_support_table(kind: str) -> bool:
    """Whether a kind of shape lacks routines of its own, and takes the general convex ones."""
    return (kind, "plane") not in ROUTINES


def routine_for(a: str, b: str) -> tuple[tuple[str, str], bool]:
    """The key in `ROUTINES` for two kinds of shape, and whether they must be swapped for it."""
    if (a, b) in ROUTINES:
        return (a, b), False
    if (b, a) in ROUTINES:
        return (b, a), True
    return ("convex", "plane" if b == "plane" else "convex"), False


class RoutineGroup(NamedTuple):
    """The pairs that one routine handles. `a` indexes shapes, and `b` shapes or planes."""

    routine: Routine
    a: Index
    b: Index
    on_planes: bool


def collide(
    groups: Sequence[RoutineGroup], shapes: Collider, plane_colliders: Collider | None
) -> Contact:
    """The contacts of all pairs, group by group, as `(pairs, points, ...)`."""
    max_points = max(group.routine.points for group in groups)
    return concatenate(
        [
            _collide(group, shapes, plane_colliders if group.on_planes else shapes, max_points)
            for group in groups
        ]
    )


def _collide(
    group: RoutineGroup, shapes: Collider, others: Collider | None, max_points: int
) -> Contact:
    assert others
    if group.routine.collide not in (convex.convex_convex, planes.convex_plane):
        shapes = shapes._replace(core=None)
        others = others._replace(core=None)
    return _manifold(group.routine, gather(shapes, group.a), gather(others, group.b), max_points)


def collide_listed(kinds: Sequence[str], shapes: Collider, a: Array, b: Array) -> Contact:
    """The contacts of pairs that are known only at run time, among shapes that need no table.

    Each routine that these kinds of shape can need runs on all pairs. Side a is never a plane.
    """
    first = "capsule" if "capsule" in kinds else "sphere"
    names = first, "box", "plane"
    classes = np.array([names.index(kind) if kind in names else 0 for kind in kinds])
    of_a, of_b = gather(shapes, a), gather(shapes, b)
    class_a, class_b = per_item(classes, a), per_item(classes, b)
    swap, present = class_a > class_b, np.unique(classes).tolist()
    one, other = select(swap, (of_b, of_a), (of_a, of_b)) if {0, 1} <= {*present} else (of_a, of_b)
    low, high = jnp.minimum(class_a, class_b), jnp.maximum(class_a, class_b)

    contact = None
    for i, j in combinations_with_replacement(present, 2):
        if routine := ROUTINES.get((names[i], names[j])):
            own = _manifold(routine, one, other, MANIFOLD_POINTS)
            contact = select(((low == i) & (high == j))[:, None], own, contact or own)
    assert contact
    is_sphere = (low == 0) & (one.half.z == 0)
    contact = contact.only(~is_sphere[:, None] | (np.arange(MANIFOLD_POINTS) == 0)[:, None])
    apart = (of_b.center - of_a.center)[:, None]
    swapped = Contact(contact.gap, -contact.normal, contact.point + apart)
    return select(swap[:, None], swapped, contact)


def _manifold(routine: Routine, a: Collider, b: Collider, max_points: int) -> Contact:
    gap, normal, point = routine.collide(a, b)
    points, worlds = routine.points, gap.shape[-1]

    def arrange(array: Array, *own: int) -> Array:
        """Put the pairs first, and repeat the points up to `max_points`."""
        array = spread_to(array, (points, len(a.radius), *own, worlds))
        return gather(array, np.arange(max_points) % points).swapaxes(0, 1)

    contact = Contact(arrange(gap), Vec3(arrange(normal.array, 3)), Vec3(arrange(point.array, 3)))
    return contact.only((np.arange(max_points) < points)[:, None])
