"""Chooses the number of particle substeps from the stability limit, and reports a shortfall."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from diffphys.scene.batch_layout import add_batch_axis, worlds_last
from diffphys.scene.errors import DiffphysError, warn
from diffphys.scene.state import Params
from diffphys.scene.topology import Topology
from diffphys.systems.cloth.derive import derive_cloths
from diffphys.systems.cloth.structure import ClothEntry, ClothStructure

SAFETY_FACTOR = 1.15
"""The ratio of chosen to needed substeps. It leaves room for the stiffness to be raised later."""
MAX_DEFAULT_SUBSTEPS = 1000
SLOW_BENDING_MARGIN = 3
"""Bending is slow if a step as long as this many rigid-body substeps would still resolve it."""


class SubstepDemand(NamedTuple):
    entry: ClothEntry
    substeps: float
    """The number of substeps per step that resolves the part's stiffness and damping."""
    bending_substeps: float
    """The same for bending alone."""


def choose_substeps(structure: ClothStructure, params: Params, given: int | None) -> ClothStructure:
    """The structure with its `substeps` and each entry's `slow_bending` set.

    `given` is the user's minimum number of substeps per step. If it is set, bending is evaluated in
    every one of them.
    """
    topology, demands = params._static, _demands(structure, params)
    chosen = min(max(demand.substeps for demand in demands) * SAFETY_FACTOR, MAX_DEFAULT_SUBSTEPS)
    inner = max(math.ceil((given or chosen) / topology.substeps), 1)
    multirate = given is None and inner > 1
    entries = tuple(
        replace(
            entry,
            slow_bending=bool(multirate and SLOW_BENDING_MARGIN * bending < topology.substeps),
        )
        for entry, _, bending in demands
    )
    structure = replace(structure, entries=entries, substeps=inner)
    for entry, message in _shortfalls(structure, topology, demands):
        if entry.solver == "mass_spring":
            raise DiffphysError(message)
        if entry.solver == "xpbd" or given is None:
            warn(message)
    return structure


def resolution_warnings(structure: ClothStructure, params: Params) -> list[str]:
    """A message for each part that is too stiff for the substeps that were chosen."""
    return [text for _, text in _shortfalls(structure, params._static, _demands(structure, params))]


def _shortfalls(
    structure: ClothStructure, topology: Topology, demands: list[SubstepDemand]
) -> Iterator[tuple[ClothEntry, str]]:
    taken = topology.substeps * structure.substeps
    for entry, count, bending in demands:
        result = "can diverge" if entry.solver == "mass_spring" else "acts softer than it is"
        message = (
            f'"{entry.name}" is too stiff or too damped for its substeps, and {result}. Set '
            f"cloth_substeps to {math.ceil(count * 1.001)} or more, or lower its stiffness or "
            "damping, or remove its smallest elements."
        )
        if count > taken or (entry.slow_bending and bending > topology.substeps):
            yield entry, message


def _demands(structure: ClothStructure, params: Params) -> list[SubstepDemand]:
    counts = params.dt / np.asarray(_longest_substeps(structure, params), float)[..., 0].clip(1e-30)
    return [
        SubstepDemand(entry, *pair) for entry, pair in zip(structure.entries, counts, strict=True)
    ]


@partial(jax.jit, static_argnums=0)
def _longest_substeps(
    structure: ClothStructure, params: Params
) -> list[tuple[jax.Array, jax.Array]]:
    params = worlds_last(add_batch_axis(params))
    cloths = derive_cloths(structure, params)
    return [(fabric.longest_substep, fabric.longest_bending_substep) for fabric in cloths.fabrics]
