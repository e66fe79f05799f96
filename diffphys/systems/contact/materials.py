"""Combining the friction, restitution and stiffness of two parts into those of their pair."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.broad_phase import CollisionFilter
from diffphys.math.indexing import Index, gather, look_up


class ContactMaterial(NamedTuple):
    """The material properties of each slot. One that the scene does not use is None."""

    friction: Array
    restitution: Array | None = None
    stiffness: Array | None = None
    damping: Array | None = None
    rolling_friction: Array | None = None
    spinning_friction: Array | None = None
    dissipation: Array | None = None


class MaterialValues(NamedTuple):
    """The properties that were given to parts or to pairs, as `(items, fields, worlds)`."""

    value: Array
    """It is 0 where no value was given."""
    present: Array
    """It is 1 where a value was given, and 0 elsewhere."""


class MaterialTable(NamedTuple):
    fields: tuple[str, ...]
    parts: MaterialValues
    pairs: MaterialValues | None
    keys: np.ndarray
    """The sorted keys by which the rows of `pairs` are looked up."""
    defaults: Array

    def combine(self, rules: CollisionFilter, item_a: Index, item_b: Index) -> ContactMaterial:
        """Take each property from a `Pair`, else as the mean of those that the two parts were
        given, else from the scene's default."""
        ends = look_up(rules.parts, item_a), look_up(rules.parts, item_b)
        a, b = (gather(self.parts, end) for end in ends)
        count = a.present + b.present
        mean = (a.value + b.value) / jnp.maximum(count, 1.0)
        values = jnp.where(count > 0, mean, gather(self.defaults, 0 * item_a))
        if self.pairs:
            own = gather(self.pairs, rules.find(self.keys, item_a, item_b))
            values = jnp.where(own.present > 0, own.value, values)
        return ContactMaterial(**{field: values[:, None, i] for i, field in enumerate(self.fields)})
