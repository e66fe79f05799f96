"""Derives the arrays of all cloths and soft bodies from the params. Here worlds are last."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.colliders import Colliders
from diffphys.math.indexing import concatenate
from diffphys.rigid.colliders import derive_colliders
from diffphys.rigid.parts import DEFAULT_FRICTION
from diffphys.scene.batch_layout import each_world
from diffphys.scene.named_pytree import column, field_of, fields_of
from diffphys.scene.state import Params
from diffphys.systems.cloth.model import Fabric, derive_fabric
from diffphys.systems.cloth.structure import ClothStructure


class ClothArrays(NamedTuple):
    fabrics: list[Fabric]
    friction: Array
    """`(rigid parts, entries, worlds)`: the coefficient of friction of each pair."""
    colliders: Colliders


def derive_cloths(structure: ClothStructure, params: Params) -> ClothArrays:
    fabrics, h = [], params._static.h
    for entry in structure.entries:
        values = fields_of(params, entry.name)
        fabrics.append(
            each_world(partial(derive_fabric, entry, h=h / structure.substeps, body_h=h), values)
        )
    colliders = derive_colliders(params, any_convex=structure.sheets is not None)
    return ClothArrays(fabrics, _friction(params, structure), colliders)


def _friction(params: Params, structure: ClothStructure) -> Array:
    """The friction that a `Pair` sets, or else the mean of the values that the two parts give."""
    sides = [entry.name for entry in structure.entries], params._static.shapes.materials
    cloth_friction, rigid_friction = (field_of(params, names, "friction") for names in sides)
    counts = [np.array([f"{name}.friction" in params for name in names], int) for names in sides]
    count = (counts[0] + counts[1][:, None])[..., None]
    table = jnp.where(
        count > 0, (cloth_friction + rigid_friction[:, None]) / count.clip(1), DEFAULT_FRICTION
    )
    rows = np.arange(count.size).reshape(count.shape[:2])
    pairs = [pair for pair in structure.pair_overrides if f"{pair[0]}.friction" in params]
    for number, (_, entry, part) in enumerate(pairs):
        rows[part, entry] = count.size + number
    given = column(params, [f"{name}.friction" for name, *_ in pairs])
    return concatenate([table.reshape(count.size, table.shape[-1]), given])[rows]
