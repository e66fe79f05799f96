"""The static structure of a scene's contacts: the contact model, and the slots for its pairs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from diffphys.collision.narrow_phase import MANIFOLD_POINTS
from diffphys.rigid.collision_topology import CollisionTopology
from diffphys.scene.errors import DiffphysError
from diffphys.scene.topology import Topology
from diffphys.systems.contact.groups import PairGroup, split_pairs
from diffphys.systems.contact.static_pairs import PairLayout, PairSide, color_pairs

MAX_COORDINATES = 102
"""The most generalised coordinates for which Newton's method factors its matrix."""
ANGULAR_FRICTIONS = ("rolling_friction", "spinning_friction")


@dataclass(frozen=True)
class ContactStructure:
    model: str
    """The setting `contact`."""
    sweeps: int | None
    shapes: CollisionTopology
    budget: int | None
    """The number of slots that the broad phase can fill, or None without a broad phase."""
    angular_friction: bool
    """Whether any contact has rolling or spinning friction."""
    newton: bool = False
    """Whether Newton's method solves the contacts. If not, sweeps do."""
    jointed: frozenset[int] = frozenset()
    """The bodies that have joints."""

    @cached_property
    def static_pairs(self) -> PairLayout | None:
        """The layout with a fixed slot for each pair. None with a broad phase, or with no pairs."""
        shapes = self.shapes
        if self.budget or not shapes.pairs:
            return None
        sides = [
            PairSide(spec.kind, item, body, shapes.parts[body].dynamic)
            for item, (body, spec) in enumerate(shapes.pieces)
        ]
        planes = range(len(sides), len(sides) + len(shapes.parts) - shapes.bodies)
        sides += [PairSide("plane", item, -1, False) for item in planes]
        pairs = [(sides[min(pair)], sides[max(pair)]) for pair in shapes.pairs]
        return color_pairs(pairs, len(shapes.pieces))

    @cached_property
    def groups(self) -> list[PairGroup]:
        """The static pairs as Newton's method takes them. It is empty if there are none."""
        if not (self.newton and self.static_pairs):
            return []
        return split_pairs(self.static_pairs, len(self.shapes.pieces), self.jointed)

    @property
    def near_group(self) -> PairGroup | None:
        """The group of which only the nearest pairs are solved. It is the last."""
        return next((group for group in self.groups if group.only_near), None)

    @property
    def slots(self) -> tuple[int, int] | None:
        """The number of slots, and of points in each. None if nothing can touch."""
        if self.static_pairs:
            return self.static_pairs.shape
        return (self.budget, MANIFOLD_POINTS) if self.budget else None

    def for_topology(self, topology: Topology) -> "ContactStructure":
        """Choose Newton's method if bodies are coupled, and are few enough."""
        shapes, dynamic = self.shapes, topology.moves("dynamic").sum()
        coordinates = 6 * dynamic - sum(6 - link.axes for link in topology.links)
        if self.model == "pyramidal" and self.slots:
            self._check_pyramidal(coordinates)
            return replace(self, newton=bool(dynamic), jointed=frozenset(topology.linked_bodies))
        if self.model not in ("impulse", "soft") or not self.slots or shapes.breakable:
            return self
        parts = shapes.collision_filter.parts[np.array(shapes.pairs)]
        meet = dynamic > 1 if self.budget else shapes.collision_filter.dynamic[parts].all(1).any()
        newton = bool((topology.links or meet) and coordinates <= MAX_COORDINATES)
        return replace(self, newton=newton, jointed=frozenset(topology.linked_bodies))

    def _check_pyramidal(self, coordinates: int) -> None:
        """Only Newton's method solves pyramidal contact, and only along three rows."""
        obstacles = {
            f"{coordinates} degrees of freedom, as its limit is {MAX_COORDINATES}": (
                coordinates > MAX_COORDINATES
            ),
            "breakable bodies": self.shapes.breakable,
            "rolling or spinning friction": self.angular_friction,
        }
        if found := [what for what, present in obstacles.items() if present]:
            raise DiffphysError(
                f'contact="pyramidal" does not work with {found[0]}. Set contact="soft".'
            )
