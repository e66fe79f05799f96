"""The narrow phase's dispatch: pairs are grouped by shape type, and each routine runs once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jax import Array

from diffphys.backend.operations import spread_to
from diffphys.collision import boxes, convex, planes, sphere_capsule
from diffphys.collision.manifold import Collider, Contact
from diffphys.math.indexing import Index, concatenate, gather
from diffphys.math.vectors import Vec3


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
    gap, normal, point = group.routine.collide(gather(shapes, group.a), gather(others, group.b))
    points, worlds = group.routine.points, gap.shape[-1]

    def arrange(array: Array, *own: int) -> Array:
        """Put the pairs first, and repeat the points up to `max_points`."""
        array = spread_to(array, (points, len(group.a), *own, worlds))
        return gather(array, np.arange(max_points) % points).swapaxes(0, 1)

    contact = Contact(arrange(gap), Vec3(arrange(normal.array, 3)), Vec3(arrange(point.array, 3)))
    return contact.only((np.arange(max_points) < points)[:, None])
