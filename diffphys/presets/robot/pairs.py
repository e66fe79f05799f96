"""The `Pair` parts that make a robot's shapes collide as MuJoCo's rules say."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from diffphys.presets.robot.description import Geom, RobotModel
from diffphys.rigid.parts import Pair

FRICTIONS = ("friction", "spinning_friction", "rolling_friction")
Coefficients = tuple[float | None, float, float]


class PlacedBody(NamedTuple):
    """A body or a plane that has been added to the parts, with its frame in the world."""

    name: str
    frame: np.ndarray
    geoms: list[Geom]
    weld: str | None
    """The root of the group of moving bodies that it is welded to, or None if it is static.

    This corresponds to MuJoCo's body_weldid.
    """
    parent_weld: str | None = None
    """The `weld` of the group that its own group is jointed to."""
    of_robot: bool = True


def body_frictions(geoms: list[Geom]) -> dict[str, float]:
    """The largest coefficients of a body's geoms. They count against parts of other files."""
    sliding = [geom.surface.friction for geom in geoms if geom.surface.friction is not None]
    frictions = {"friction": max(sliding)} if sliding else {}
    for place, field in enumerate(FRICTIONS[1:], 1):
        if largest := max((geom.surface.coefficients[place] or 0.0 for geom in geoms), default=0.0):
            frictions[field] = largest
    return frictions


def contact_pairs(
    model: RobotModel, bodies: list[PlacedBody], jointed: set[frozenset[str]]
) -> Iterator[Pair]:
    """The pairs whose contact differs from the default. `jointed` bodies have none by default."""
    for a, b in combinations(bodies if model.contact_enabled else [], 2):
        if not (a.weld or b.weld):
            continue
        is_jointed = frozenset((a.name, b.name)) in jointed
        allowed = _may_collide(model, a, b, is_jointed)
        rules = {
            (i, j): _coefficients(model, first, second, allowed)
            for (i, first), (j, second) in product(enumerate(a.geoms), enumerate(b.geoms))
        }
        yield from _pairs(a, b, rules, is_jointed)


def _may_collide(model: RobotModel, a: PlacedBody, b: PlacedBody, is_jointed: bool) -> bool:
    if a.weld == b.weld or (a.of_robot and b.of_robot and not model.self_collision):
        return False
    if not (a.weld and b.weld):
        return model.fixed_parents_collide or not is_jointed
    return model.parents_collide or not (a.weld == b.parent_weld or b.weld == a.parent_weld)


def _coefficients(model: RobotModel, a: Geom, b: Geom, allowed: bool) -> Coefficients | None:
    """The friction of two geoms, or None if they do not collide."""
    if explicit := model.explicit_pairs.get(frozenset((a.number, b.number))):
        return explicit.coefficients
    excluded = frozenset((a.link, b.link)) in model.excluded_pairs
    if allowed and not excluded and a.surface.meets(b.surface):
        return a.surface.mixed(b.surface).coefficients
    return None


def _pairs(
    a: PlacedBody,
    b: PlacedBody,
    rules: dict[tuple[int, int], Coefficients | None],
    is_jointed: bool,
) -> Iterator[Pair]:
    """A pair of the whole bodies with the largest friction, and one for the pieces that differ."""
    name, of_bodies = f"{a.name}/{b.name}", [body_frictions(own.geoms) for own in (a, b)]

    def fields(rule: Coefficients | None) -> dict[str, Any]:
        """Those in which a rule differs from what either body would give."""
        if rule is None:
            return {"enabled": False}
        each = (
            (f, v, {own[f] for own in of_bodies if f in own})
            for f, v in zip(FRICTIONS, rule, strict=True)
        )
        return {f: v for f, v, given in each if v is not None and (given or {0.0}) != {v}}

    whole = max(
        filter(None, rules.values()), key=lambda rule: (rule[0] or 0.0, *rule[1:]), default=None
    )
    if (whole is not None) if is_jointed else fields(whole):
        yield Pair(a.name, b.name, name=name, **fields(whole))
    others: dict[tuple[Coefficients | None, tuple[int, ...]], list[int]] = {}
    for i, rule in product(range(len(a.geoms)), dict.fromkeys(rules.values())):
        if rule != whole and (own := tuple(j for j in range(len(b.geoms)) if rules[i, j] == rule)):
            others.setdefault((rule, own), []).append(i)
    for number, ((rule, of_b), of_a) in enumerate(others.items(), 1):
        first, second = (
            own if len(own) < len(body.geoms) else None for own, body in ((of_a, a), (of_b, b))
        )
        yield Pair(
            a.name, b.name, name=f"{name}/{number}", pieces_a=first, pieces_b=second, **fields(rule)
        )
