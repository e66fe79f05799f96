"""Building a scene's contact model from its settings and materials."""

from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend import is_native
from diffphys.backend.operations import spread_to
from diffphys.collision.broad_phase import BroadPhase
from diffphys.collision.narrow_phase import ROUTINES, needs_support_table
from diffphys.math.indexing import concatenate, gather, scatter_add
from diffphys.rigid.colliders import derive_colliders
from diffphys.rigid.model import Model, wide_colliders
from diffphys.rigid.parts import DEFAULT_FRICTION
from diffphys.scene.named_pytree import column, field_of
from diffphys.scene.state import Params
from diffphys.scene.topology import Topology
from diffphys.systems.contact.barrier import BarrierContact
from diffphys.systems.contact.barrier_bounce import BouncingBarrierContact
from diffphys.systems.contact.broad_phase_pairs import BroadPhasePairs
from diffphys.systems.contact.candidate_pairs import CandidateSearch
from diffphys.systems.contact.contact_cache import PairSource
from diffphys.systems.contact.groups import stored_rows
from diffphys.systems.contact.impulse import ImpulseContact
from diffphys.systems.contact.materials import MaterialTable, MaterialValues
from diffphys.systems.contact.model import ContactModel
from diffphys.systems.contact.near_pairs import NearPairs, common_routine
from diffphys.systems.contact.penalty import PenaltyContact
from diffphys.systems.contact.pyramidal import PyramidalContact
from diffphys.systems.contact.soft import SoftContact
from diffphys.systems.contact.static_pairs import StaticPairs
from diffphys.systems.contact.structure import ANGULAR_FRICTIONS, ContactStructure

MATERIAL_FIELDS = {
    "impulse": ("restitution",),
    "penalty": ("stiffness", "damping"),
    "barrier": ("stiffness",),
    "soft": ("stiffness", "damping"),
    "pyramidal": ("stiffness", "damping"),
}
"""The material properties that each model needs for a pair, besides its friction coefficients."""
SWEEPS_UNCOUPLED, SWEEPS_COUPLED, SWEEPS_PILE = 3, 12, 4
"""The default sweeps in each pass: if each body has only one slot against each obstacle, if
contacts are coupled, and in a large pile."""
PILE_BODIES = 32
"""A scene with a broad phase and more dynamic bodies than this is treated as a pile."""
TOLERANCE, PILE_TOLERANCE = 2e-4, 1e-2
"""The relative travel for which a manifold is kept, as a fraction of the thinner body's thickness.
In float64 they are 1e-6 times as large."""
OVERLAPS_PER_CHUNK = 40
"""How many other bounding boxes the bounding box of a breakable body's chunk may overlap."""
REST_MARGIN = 0.02
"""The broad phase finds all pairs within this fraction of a body's thickness, even at rest."""


def derive_contact(structure: ContactStructure, model: Model) -> ContactModel | None:
    """The contact model that the settings name, or None if no two shapes can touch."""
    if not structure.slots:
        return None
    contact = _contact_model(structure, model)
    if "gradient_margin" not in model.params:
        return contact
    margin = spread_to(column(model.wide_params, ["gradient_margin"]), model.bodies.mass.shape)
    return replace(contact, gradient_margin=margin)


def _contact_model(structure: ContactStructure, model: Model) -> ContactModel:
    params, topology, bodies = model.wide_params, model.topology, model.bodies
    h, margin = topology.h, column(params, ["contact_margin"])
    pair_source = _pair_source(structure, model, margin)
    if structure.model == "penalty":
        return PenaltyContact(pair_source, bodies, h)
    sweeps = structure.sweeps or _default_sweeps(structure, topology)
    shared = pair_source, bodies, h, model.islands, sweeps
    threshold, bouncy = topology.restitution_threshold, _has_restitution(structure, params)
    is_pile, jointed = _is_pile(structure, topology), bool(topology.links)
    if structure.model == "barrier":
        margin = spread_to(margin, bodies.mass.shape)
        if bouncy:
            return BouncingBarrierContact(
                *shared, threshold, True, is_pile, False, jointed, None, margin
            )
        return BarrierContact(*shared, margin)
    if structure.model == "soft":
        return SoftContact(*shared, structure.newton)
    if structure.model == "pyramidal":
        return PyramidalContact(*shared, structure.newton)
    held = None
    if structure.newton:
        groups = model.islands.groups
        held = gather(scatter_add(bodies.mass * bodies.dynamic, groups, len(groups)), groups)
    rims = not topology.links and any(
        spec.kind == "cylinder" for _, spec in structure.shapes.pieces
    )
    return ImpulseContact(*shared, threshold, bouncy, is_pile, rims, jointed, held)


def group_stages(
    contact: ContactModel, structure: ContactStructure, model: Model
) -> dict[str, ContactModel]:
    """A stage for each group of the static pairs."""
    rules, table = structure.shapes.collision_filter, _material_table(structure, model.wide_params)
    colliders, stages = wide_colliders(model.colliders, model.worlds), {}
    groups = zip(structure.groups, stored_rows(structure.groups), strict=True)
    for number, ((layout, _, only_near), rows) in enumerate(groups):
        source: PairSource = StaticPairs(layout, colliders, rules, table)
        points = layout.shape[1]
        if only_near:
            routine, own = common_routine(layout.pairs), colliders
            if routine is ROUTINES["convex", "convex"]:
                own = wide_colliders(derive_colliders(model.params, any_convex=True), model.worlds)
            source = NearPairs(layout, own, rules, table, model.bodies, model.topology.dt)
            points = routine.points
        stages[f"contact {number}"] = replace(contact, pair_source=source, stored=(rows, points))
    return stages


def with_clusters(contact: ContactModel, model: Model) -> ContactModel:
    """The contact model for the model's bodies, if those have been joined into clusters."""
    if model.clusters is None:
        return contact
    assert isinstance(contact.pair_source, BroadPhasePairs)
    search = replace(contact.pair_source.search, bodies=model.bodies, clusters=model.clusters)
    pair_source = replace(contact.pair_source, search=search)
    return replace(contact, bodies=model.bodies, pair_source=pair_source)


def _pair_source(structure: ContactStructure, model: Model, margin: Array) -> PairSource:
    shapes, topology = structure.shapes, model.topology
    table = _material_table(structure, model.wide_params)
    if layout := structure.static_pairs:
        return StaticPairs(
            layout, wide_colliders(model.colliders, model.worlds), shapes.collision_filter, table
        )
    return BroadPhasePairs(
        _candidate_search(structure, model, margin), table, topology.h, topology.dt
    )


def _candidate_search(structure: ContactStructure, model: Model, margin: Array) -> CandidateSearch:
    assert structure.budget
    shapes, topology, bodies = structure.shapes, model.topology, model.bodies
    kinds = (*(spec.kind for _, spec in shapes.pieces), *["plane"] * len(topology.planes))
    general = bool(shapes.terrains) or any(needs_support_table(k) for k in {*kinds} - {"plane"})
    colliders = wide_colliders(derive_colliders(model.params, any_convex=general), model.worlds)
    packed = OVERLAPS_PER_CHUNK * sum(fragments for fragments, _ in shapes.breakable)
    broad = BroadPhase(colliders, shapes.collision_filter, structure.budget, packed)
    margin += REST_MARGIN * bodies.thickness + topology.restitution_threshold * topology.h
    tolerance = None
    if is_native(topology.backend) and model.worlds == 1 and not colliders.can_have_borders:
        tolerance = PILE_TOLERANCE if _is_pile(structure, topology) else TOLERANCE
        tolerance *= 1e-6 if margin.dtype == jnp.float64 else 1.0
    return CandidateSearch(broad, bodies, margin, tolerance, None if general else kinds)


def _is_pile(structure: ContactStructure, topology: Topology) -> bool:
    many = topology.moves("dynamic").sum() > PILE_BODIES
    return bool(structure.budget and many and not topology.links)


def _default_sweeps(structure: ContactStructure, topology: Topology) -> int:
    shapes = structure.shapes
    if structure.budget:
        return SWEEPS_PILE if _is_pile(structure, topology) else SWEEPS_COUPLED
    parts = shapes.collision_filter.parts[np.array(shapes.pairs)]
    both_dynamic = shapes.collision_filter.dynamic[parts].all(1)
    repeated = len(np.unique(parts, axis=0)) < len(parts)
    coupled = topology.links or structure.angular_friction or both_dynamic.any() or repeated
    return SWEEPS_COUPLED if coupled else SWEEPS_UNCOUPLED


def _has_restitution(structure: ContactStructure, params: Params) -> bool:
    return any(f"{name}.restitution" in params for name in structure.shapes.material_sources)


def _has_dissipation(structure: ContactStructure, params: Params) -> bool:
    pairs = (f"{name}.dissipation" for _, name in structure.shapes.override_keys)
    return any(name in params for name in ("contact_dissipation", *pairs))


def _material_table(structure: ContactStructure, params: Params) -> MaterialTable:
    shapes = structure.shapes
    fields = (
        "friction",
        *MATERIAL_FIELDS[structure.model],
        *(ANGULAR_FRICTIONS if structure.angular_friction else ()),
        *(["dissipation"] if _has_dissipation(structure, params) else ()),
        *["restitution"] * (structure.model == "barrier" and _has_restitution(structure, params)),
    )

    def material_values(names: Sequence[str | None]) -> MaterialValues:
        values = concatenate([field_of(params, names, field)[None] for field in fields])
        present = [[[f"{name}.{field}" in params] for field in fields] for name in names]
        return MaterialValues(values.swapaxes(0, 1), jnp.array(present, values.dtype))

    pairs = shapes.override_keys
    defaults = [
        column(params, [f"contact_{f}"], DEFAULT_FRICTION * (f == "friction")) for f in fields
    ]
    return MaterialTable(
        fields,
        material_values(shapes.materials),
        material_values([*(name for _, name in pairs), None]) if pairs else None,
        np.array([key for key, _ in pairs], int),
        concatenate(defaults)[None],
    )
