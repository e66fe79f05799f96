"""Asking a scene what lies along a line, or near a point or a body.

Vectors may have axes in front, which broadcast and come out in the `Hit`, after any worlds.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.casts import Caster
from diffphys.collision.cores import core_table
from diffphys.collision.features import candidate
from diffphys.collision.manifold import Collider
from diffphys.collision.scenery import Poses, Scenery
from diffphys.core.errors import DiffphysError, UnknownNameError, suggestion
from diffphys.core.indexing import gather, look_up
from diffphys.core.named import as_floats
from diffphys.core.records import UPRIGHT, ZERO, Numbers
from diffphys.core.vectors import Quat, Vec3
from diffphys.dynamics.parts import ALL_GROUPS, BITS, Body
from diffphys.geometry.shapes import Shape
from diffphys.simulation.build import build
from diffphys.simulation.contact.shapes import derive_scenery
from diffphys.simulation.model import Model
from diffphys.simulation.packing import unpack_motion
from diffphys.simulation.readouts import in_each_world
from diffphys.simulation.state import Params, State, check_together
from diffphys.simulation.worlds import lifted, worlds_last

FARTHEST = 1000.0
Names = str | Iterable[str]


class Hit(NamedTuple):
    """What a query found. After a miss the distance is `max_distance`, and the vectors are 0."""

    hit: Array
    distance: Array
    point: Array
    """On the surface that was found."""
    normal: Array
    """Out of that surface."""
    part: Array
    """Its place in `params.parts`, or -1."""


class Probes(NamedTuple):
    """With one row for each query."""

    origin: Array
    orientation: Array
    direction: Array
    radius: Array
    max_distance: Array


class Plan(NamedTuple):
    wanted: tuple[bool, ...]
    """For each part."""
    casts: bool
    body: int | None = None
    """The body whose shape the probe has, or None for a ball."""
    in_place: bool = False
    """Whether the probe has that body's pose too."""


def ray_cast(
    state: State,
    params: Params,
    origin: Any,
    direction: Any,
    *,
    max_distance: Any = FARTHEST,
    mask: int = ALL_GROUPS,
    ignore: Names = (),
) -> Hit:
    """The first surface along a ray. It sees the parts whose `group` has a bit of `mask`."""
    options: Any = {"max_distance": max_distance, "mask": mask, "ignore": ignore}
    return sphere_cast(state, params, origin, direction, 0.0, **options)


def sphere_cast(
    state: State,
    params: Params,
    origin: Any,
    direction: Any,
    radius: Any,
    *,
    max_distance: Any = FARTHEST,
    mask: int = ALL_GROUPS,
    ignore: Names = (),
) -> Hit:
    """How far a ball can move before it touches something."""
    check_together(state, params)
    probes = _probes(origin, UPRIGHT, direction, radius, max_distance)
    return _query(Plan(_wanted(params, mask, ignore), casts=True), state, params, None, probes)


def shape_cast(
    state: State,
    params: Params,
    origin: Any,
    direction: Any,
    shape: Shape | str,
    *,
    orientation: Any = UPRIGHT,
    max_distance: Any = FARTHEST,
    mask: int = ALL_GROUPS,
    ignore: Names = (),
) -> Hit:
    """How far a shape can move, without turning, before it touches something.

    `shape` can be the name of a body, which lends its shape and is not itself seen.
    """
    check_together(state, params)
    probes = _probes(origin, orientation, direction, 0.0, max_distance)
    if isinstance(shape, str):
        plan = Plan(_wanted(params, mask, ignore, shape), True, _with_pieces(params, shape))
        return _query(plan, state, params, None, probes)
    if not isinstance(shape, Shape):
        raise DiffphysError(f"shape is {shape!r}, but must be a shape or the name of a body.")
    plan = Plan(_wanted(params, mask, ignore), casts=True, body=0)
    return _query(plan, state, params, build(Body("probe", shape))[1], probes)


def closest(
    state: State,
    params: Params,
    a: Any,
    b: str | None = None,
    *,
    max_distance: Any = FARTHEST,
    mask: int = ALL_GROUPS,
    ignore: Names = (),
) -> Hit:
    """The nearest surface to `a`, which is a point or a body's name: of the part `b`, or of any.

    The distance is below 0 for an overlap. The nearest point of `a` is `point + normal * distance`.
    """
    check_together(state, params)
    named = isinstance(a, str)
    wanted = _wanted(params, mask, ignore, *[a] * named)
    if b is not None:
        wanted = tuple(np.logical_and(wanted, np.arange(len(wanted)) == _row(params, b)).tolist())
    plan = Plan(wanted, False, _with_pieces(params, a) if named else None, in_place=named)
    probes = _probes(ZERO if named else a, UPRIGHT, (1, 0, 0), 0.0, max_distance)
    return _query(plan, state, params, None, probes)


def _row(params: Params, name: str) -> int:
    if name not in params.parts:
        raise UnknownNameError(
            f'There is no body or plane "{name}". {suggestion(name, params.parts)}'
        )
    return params.parts.index(name)


def _with_pieces(params: Params, name: str) -> int:
    if (row := _row(params, name)) not in params._static.touching.owners:
        raise DiffphysError(
            f'"{name}" has no convex shape, so it can be found, but not be a probe.'
        )
    return row


def _wanted(params: Params, mask: int, ignore: Names, *own: str) -> tuple[bool, ...]:
    names = [*own, *([ignore] if isinstance(ignore, str) else ignore)]
    ignored, mask = {_row(params, name) for name in names}, BITS.check("mask", mask)
    parts = enumerate(params._static.touching.parts)
    return tuple(bool(part.group & mask) and row not in ignored for row, part in parts)


def _probes(*given: Any) -> Probes:
    """Checked, and with the same axes in front."""
    arrays, sizes = [], ((3,), (4,), (3,), (), ())
    for name, value, size in zip(Probes._fields, given, sizes, strict=True):
        array = as_floats(name, value, float)
        if array.shape[array.ndim - len(size) :] != size:
            raise DiffphysError(f"{name} has shape {array.shape}, but must end in {size}.")
        if not isinstance(array, jax.core.Tracer):
            values = np.asarray(array).clip(None, 1e9 if name == "max_distance" else None)
            Numbers(shapes=None, low=-np.inf if size else 0).check(name, values)
            if name in ("orientation", "direction") and not values.any(-1).all():
                raise DiffphysError(f"{name} has no length, but must have one above 0.")
        arrays.append(array)
    fronts = [
        array.shape[: array.ndim - len(size)] for array, size in zip(arrays, sizes, strict=True)
    ]
    try:
        front = np.broadcast_shapes(*fronts)
    except ValueError:
        listed = ", ".join(
            f"{front} in {name}"
            for front, name in zip(fronts, Probes._fields, strict=True)
            if front
        )
        raise DiffphysError(f"The numbers of queries do not agree: {listed}.") from None
    return Probes(
        *(jnp.broadcast_to(a, front + size) for a, size in zip(arrays, sizes, strict=True))
    )


@partial(jax.jit, static_argnums=0)
def _query(plan: Plan, state: State, params: Params, lender: Params | None, given: Probes) -> Hit:
    """`lender` is a scene of its own that has the probe's shape."""
    front = given.radius.shape
    probes = Probes(
        *(jnp.moveaxis(x.reshape(-1, *x.shape[len(front) :]), 0, -1)[None] for x in given)
    )

    def ask(model: Model, state: State) -> Hit:
        touching, motion = model.topology.touching, unpack_motion(state, model.bodies)
        scenery, poses = (
            derive_scenery(model.params, any_convex=True),
            Poses(motion.position, motion.axes),
        )
        source = derive_scenery(worlds_last(lifted(lender)), any_convex=True) if lender else scenery
        pieces = _placed(plan, source, poses, probes)

        def ask_with(piece: Collider) -> Any:
            probe = jax.tree.map(lambda leaf: leaf[None], piece)
            if plan.casts:
                return caster.cast(probe, Vec3(probes.direction).unit(), most)
            return caster.closest(probe, most)

        parts, most = touching.rules.parts, jnp.minimum(probes.max_distance, 1e9)
        if not len(parts):
            raise DiffphysError("The scene has no shape or plane for a query to find.")
        caster = Caster(
            scenery, poses, touching.rules.owners(touching.bodies), np.array(plan.wanted)[parts]
        )
        each = jax.lax.map(ask_with, pieces)
        first = jnp.argmin(each.distance, axis=0)
        item = jnp.take_along_axis(each.item, first[None], axis=0)[0]
        distance, point, normal = candidate(each[1:], first)
        distance = jnp.where(item >= 0, distance, probes.max_distance)
        hit = Hit(
            item >= 0,
            distance,
            point.array,
            normal.array,
            jnp.where(item >= 0, look_up(parts, item), -1),
        )
        return Hit(*(jnp.moveaxis(x[0], -1, 0).reshape(*front, *x.shape[1:-1], 1) for x in hit))

    return in_each_world(ask, params, state)


def _placed(plan: Plan, source: Scenery, poses: Poses, probes: Probes) -> Collider:
    """The convex pieces of the probe, with the queries in the place of worlds."""
    pose = Poses(Vec3(probes.origin), Quat.of(probes.orientation).unit().matrix())
    if plan.body is None:
        point = pose.position * 0.0
        core = gather(core_table(["sphere"], Vec3(jnp.zeros((1, 3, 1))), None), np.array([0]))
        return Collider(*pose, point, probes.radius, core)
    if not plan.in_place:
        poses = gather(pose, np.zeros(source.owners.max() + 1, int))
    pieces = gather(source.placed(poses), np.flatnonzero(source.owners == plan.body))
    return pieces._replace(center=pieces.center + pose.position * 0.0)
