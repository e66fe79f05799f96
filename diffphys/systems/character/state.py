"""The layout of each character's tables in a state, and its shape when it crouches."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.scene.named_pytree import NamedPytree, Table, fields_of

NAMED_FIELDS = {"grounded": (), "ground": (), "crouched": (), "carried_velocity": (3,)}
MEMORY_FIELDS = {"foothold": (), "push": (), "vertical_speed": ()}
"""The last is that of the character's mass, which only gravity and the ground's impulses change."""
NamedT = TypeVar("NamedT", bound=NamedPytree)


class CharacterEntry(NamedTuple):
    name: str
    body: int


class CharacterShape(NamedTuple):
    feet: Array
    """The height of the standing shape's lowest point relative to its origin, in m."""
    crouch_drop: Array
    """How far the origin drops when the character crouches, in m."""
    core: tuple[Array, Array]
    """The heights between which crouching squashes the shape, in m."""
    scale: Array
    """The factor by which it does."""
    crouched: dict[str, Array]
    """The shape parameter that crouching changes, if any, by name and with its crouched value."""


def character_tables(entry: CharacterEntry) -> Iterator[Table]:
    for field, shape in (NAMED_FIELDS | MEMORY_FIELDS).items():
        name = f"{entry.name}.{field}"
        yield Table(
            name, (1, *shape), (name,) * (field in NAMED_FIELDS), added=field == "vertical_speed"
        )


def character_shape(params: NamedPytree, name: str) -> CharacterShape:
    """Measure a character's shape, from params whose worlds are last.

    Crouching squashes the core of the shape, and leaves the radius of a capsule's caps as it is.
    """
    fields = fields_of(params, name)
    upright = (np.arange(3) == 2)[:, None]
    field = next((field for field in ("length", "size", "points") if field in fields), None)
    if field is None:
        zero = 0 * fields["radius"]
        return CharacterShape(-fields["radius"], zero, (zero, zero), 1 + zero, {})
    if field == "points":
        below = -fields[field][:, 2].min(0)
        above = fields[field][:, 2].max(0)
    else:
        below = above = (fields[field] if field == "length" else fields[field][2]) / 2
    kinds = {spec.prefix: spec.kind for _, spec in params._static.shapes.specs}
    rounding = fields["radius"] if kinds[name] == "capsule" else 0.0
    core = below + above + 1e-9
    scale = jnp.maximum(1 - (1 - fields["crouch_ratio"]) * (1 + 2 * rounding / core), 1e-3)
    squashed = fields[field] * (scale if field == "length" else jnp.where(upright, scale, 1.0))
    crouched = {f"{name}.{field}": squashed}
    return CharacterShape(-below - rounding, (1 - scale) * below, (-below, above), scale, crouched)


def with_crouched_shapes(params: NamedT, crouched: Mapping[str, Array]) -> NamedT:
    """The params, with worlds last, with each named character crouched where its flag is set."""
    for character, is_crouched in crouched.items():
        for name, value in character_shape(params, character).crouched.items():
            table, row = params._layout.places[name]
            rows = params._tables[table.key]
            value = jnp.where(is_crouched > 0, value, rows[row])
            rows = jnp.broadcast_to(rows, (*rows.shape[:-1], value.shape[-1]))
            params = params._with({table.key: rows.at[row].set(value)})
    return params
