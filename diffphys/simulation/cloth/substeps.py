"""How many substeps the particles take, and telling the user when that is too few."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from diffphys.cloth.structure import Entry
from diffphys.core.errors import DiffphysError, warn
from diffphys.simulation.cloth.derive import derive_cloths
from diffphys.simulation.contact.shapes import derive_scenery
from diffphys.simulation.state import Params
from diffphys.simulation.topology import Topology
from diffphys.simulation.worlds import lifted, worlds_last

ROOM = 1.15
"""The substeps that are chosen, over those that are needed. It leaves room for a stiffer value."""
MOST_CHOSEN = 1000
SOFT = 3
"""Bending is slow if it would be resolved by so many substeps of the bodies at once."""


class Need(NamedTuple):
    entry: Entry
    substeps: float
    """In a step."""
    of_bending: float


def with_substeps(params: Params, given: int | None) -> Topology:
    """`given` is the least number in a step. With it, all rows take every one."""
    topology, needs = params._static, _needs(params)
    assert topology.cloth
    chosen = min(max(need.substeps for need in needs) * ROOM, MOST_CHOSEN)
    each = max(math.ceil((given or chosen) / topology.substeps), 1)
    holds = given is None and each > 1
    entries = tuple(
        replace(entry, slow_bending=bool(holds and SOFT * bending < topology.substeps))
        for entry, _, bending in needs
    )
    topology = replace(topology, cloth=replace(topology.cloth, entries=entries, substeps=each))
    for entry, message in _shortfalls(topology, needs):
        if entry.solver == "mass_spring":
            raise DiffphysError(message)
        if entry.solver == "xpbd" or given is None:
            warn(message)
    return topology


def warn_if_unresolved(params: Params) -> None:
    if params._static.cloth:
        for _, message in _shortfalls(params._static, _needs(params)):
            warn(message)


def _shortfalls(topology: Topology, needs: list[Need]) -> Iterator[tuple[Entry, str]]:
    taken = topology.cloth_substeps
    for entry, count, bending in needs:
        result = "can diverge" if entry.solver == "mass_spring" else "acts softer than it is"
        message = (
            f'"{entry.name}" is too stiff or too damped for its substeps, and {result}. Set '
            f"cloth_substeps to {math.ceil(count * 1.001)} or more, or lower its stiffness or "
            "damping, or remove its smallest elements."
        )
        if count > taken or (entry.slow_bending and bending > topology.substeps):
            yield entry, message


def _needs(params: Params) -> list[Need]:
    assert params._static.cloth
    counts = params.dt / np.asarray(_longest(params), float)[..., 0].clip(1e-30)
    return [Need(e, *own) for e, own in zip(params._static.cloth.entries, counts, strict=True)]


@jax.jit
def _longest(params: Params) -> list[tuple[jax.Array, jax.Array]]:
    params = worlds_last(lifted(params))
    cloths = derive_cloths(params, derive_scenery(params))
    assert cloths
    return [(fabric.longest_substep, fabric.longest_bending) for fabric in cloths.fabrics]
