"""Sorting completed parts into the numbers of `Params` and their `Topology`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np

from diffphys.rigid.collision_topology import collision_topology
from diffphys.rigid.parts import Body, Plane
from diffphys.rigid.sites import scene_sites
from diffphys.scene.named_pytree import Layout, tabulate
from diffphys.scene.parts import Parts, of_type
from diffphys.scene.schema import Numbers
from diffphys.scene.settings import STRUCTURAL, Settings
from diffphys.scene.state import Params
from diffphys.scene.system import SYSTEMS, SceneSpec, System
from diffphys.scene.topology import BodyEntry, Topology


def make_params(settings: Settings, parts: Parts) -> Params:
    entries = list(_parameters(settings, parts))
    values = {name: np.asarray(value, float) for name, _, value in entries}
    tables, arrays = tabulate(values)
    bundles = tuple(bundle for part in parts.values() for bundle in part._bundles())
    bodies = of_type(parts, Body).values()
    topology = Topology(
        dt=float(settings.dt),
        substeps=settings.substeps,
        backend=settings.chosen_backend(),
        integrator=settings.integrator,
        restitution_threshold=float(settings.restitution_threshold),
        bodies=tuple(BodyEntry(b.name, b.motion, b.massless, b._self_propelled) for b in bodies),
        planes=tuple(of_type(parts, Plane)),
        sites=scene_sites(parts),
        shapes=collision_topology(parts),
        layout=Layout(tables, bundles, tuple(_absent(parts))),
        rules=tuple((name, rule) for name, rule, _ in entries),
    )
    spec = SceneSpec(settings, parts, values, topology)
    systems = [system for kind in SYSTEMS.values() if (system := kind.build(spec)) is not None]
    params = Params(topology, {key: jnp.asarray(array) for key, array in arrays.items()})
    return with_systems(params, systems)


def with_systems(params: Params, systems: Iterable[System[Any]]) -> Params:
    return Params(_interned(replace(params._static, systems=tuple(systems))), params._tables)


@lru_cache(maxsize=64)
def _interned(topology: Topology) -> Topology:
    """The first of equal topologies, so that they compare by identity and share their caches."""
    return topology


def _parameters(settings: Settings, parts: Parts) -> Iterator[tuple[str, Numbers, Any]]:
    yield from (entry for entry in settings.numbers() if entry[0] not in STRUCTURAL)
    for name, part in parts.items():
        for field, rule, value in part.numbers():
            if field not in part._state_fields:
                yield f"{name}.{field}", rule, value


def _absent(parts: Parts) -> Iterator[tuple[str, str]]:
    """Each name that a user may expect to be a parameter but is not, with the reason."""
    for name in STRUCTURAL:
        yield name, "it is part of the scene's structure. To change it, build the scene again."
    for name, part in parts.items():
        for field in part._absent_fields():
            yield f"{name}.{field}", part._why_absent(field) + "."
