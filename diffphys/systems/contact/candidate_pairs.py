"""The pairs that may touch within a step, and their contact manifolds.

The broad phase runs as a step begins, with margins that should last for the step. It runs again at
any pose at which a body has used up its margin.

A list of pairs is dealt out round-robin, as `(colours, lanes, worlds)`, so that its used part is
the first lanes.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import any_world
from diffphys.collision.broad_phase import BroadPhase, BroadPhaseResult, find_sorted
from diffphys.collision.colliders import Poses
from diffphys.collision.convex import convex_convex
from diffphys.collision.manifold import FAR, Contact
from diffphys.collision.narrow_phase import MANIFOLD_POINTS, collide_listed
from diffphys.math.indexing import concatenate, gather, gather_or_zero, look_up, select_worlds
from diffphys.math.vectors import Tree, Vec3
from diffphys.rigid.bodies import Bodies
from diffphys.rigid.clusters import Clusters
from diffphys.systems.contact.contact_cache import Candidates, Manifolds, Pairs
from diffphys.systems.contact.manifold_cache import ManifoldUpdate, displacement

COLOURS = 8
MIN_SKIN, MAX_SKIN = 0.05, 0.5
"""What a margin has beyond the next substep's needs, as a fraction of the body's thickness."""


@dataclass(frozen=True)
class CandidateSearch:
    broad: BroadPhase
    bodies: Bodies
    rest_margin: Array
    """The margin of a body at rest, in m."""
    tolerance: float | None
    """That of `ManifoldUpdate`. It is None unless this is a kernel of one world."""
    kinds: tuple[str, ...] | None
    """The kind of each item, if all have routines of their own."""
    clusters: Clusters | None = None

    def start(self, poses: Poses) -> Candidates:
        """No pairs, and no margin left."""
        worlds, dtype = poses.position.x.shape[-1], poses.position.x.dtype
        none = deal(jnp.zeros((self.broad.budget, worlds), int))
        manifolds = None
        if self.tolerance:
            zero = jnp.zeros((COLOURS, MANIFOLD_POINTS, none.shape[1]), dtype)
            origin = Vec3.of(zero, zero, zero)
            manifolds = Manifolds(Contact(zero, origin, origin), zero[:, :1])
        margins, count = jnp.full_like(poses.position.x, -FAR), jnp.zeros(worlds, int)
        poses = jax.lax.stop_gradient(poses)
        return Candidates(Pairs(none, none, count), count > 0, margins, poses, manifolds)

    def updated(
        self, old: Candidates, poses: Poses, needed: Array, travel: Array
    ) -> tuple[Contact, Candidates]:
        """The candidates at these poses, and their contacts.

        Each body has a margin that is `needed` for one substep, and may `travel` so far in a step.
        """
        fixed, thickness = jax.lax.stop_gradient(poses), self.bodies.thickness
        moved, swing = displacement(self.bodies, old.poses, fixed)
        old = old._replace(margins=old.margins - (moved.linear.length() + swing))
        skin = jnp.minimum(travel + MIN_SKIN * thickness, MAX_SKIN * thickness)
        solid = np.isin(np.arange(len(needed)), self.broad.rules.parts)[:, None]
        expired = ((old.margins < needed) & solid).any(0)

        def searched() -> Candidates:
            return select_worlds(expired, self._searched(old, fixed, needed, skin), old)

        new = jax.lax.cond(any_world(expired), searched, lambda: old)
        contact, manifolds = self.contacts(new.pairs, old.poses, new.manifolds, poses)
        return contact, new._replace(poses=fixed, manifolds=manifolds)

    def contacts(
        self, pairs: Pairs, old: Poses, kept: Manifolds | None, poses: Poses
    ) -> tuple[Contact, Manifolds | None]:
        """The narrow phase of some pairs, given any manifolds that were kept at the `old` poses."""
        if not (kept and self.tolerance):
            return self._collide(poses, pairs.a, pairs.b, pairs.used), None
        sides = self.sides(pairs)
        update = ManifoldUpdate(
            self._collide, pairs, sides, self.bodies, self.rest_margin, self.tolerance
        )
        return update(old, kept, poses)

    def owners(self, a: Array, b: Array, used: Array) -> tuple[Array, ...]:
        """The body of each pair's items. Both sides of an unused slot are the world."""
        owners = self.broad.rules.owners(len(self.bodies.mass))
        return tuple(jnp.where(used, look_up(owners, own), -1) for own in (a, b))

    def sides(self, pairs: Pairs) -> tuple[Array, ...]:
        """The bodies that impulses act on, which are the leaders of any clusters."""
        owners = self.owners(pairs.a, pairs.b, pairs.used)
        return tuple(map(self.clusters.leaders, owners)) if self.clusters else owners

    def places(self, keys: Array, pairs: Pairs) -> Array:
        """Where each pair is in a list that has these sorted keys, or -1."""
        wanted = self.broad.key(pairs.a, pairs.b, pairs.used)
        return jnp.where(pairs.used, jax.vmap(find_sorted, -1, -1)(keys, wanted), -1)

    def _collide(self, poses: Poses, a: Array, b: Array, used: Array) -> Contact:
        colliders, clusters = self.broad.colliders, self.clusters
        if self.kinds:
            shapes = concatenate([*filter(None, (colliders.world_pieces(poses), colliders.planes))])
            contact = collide_listed(self.kinds, shapes, a, b)
            return colliders.from_origins(contact.only(used.reshape(len(used), 1, -1)), poses, a)
        poses = clusters.poses(poses) if clusters else poses
        piece = gather(colliders.world_pieces(poses), a)
        other, seams = colliders.convex_items(poses, b, piece)
        if clusters:
            owners = self.owners(a, b, used)
            piece, other = clusters.shrink_colliders(owners, (piece, other))
        nearby = colliders.nearby_triangles(a, b, used)
        found = convex_convex(piece, other, used.reshape(len(used), -1), seams, nearby)
        contact = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), found)
        if clusters:
            apart = gather(poses.axes.apply(clusters.leader_offset), owners[0])
            contact = contact._replace(point=contact.point + apart[:, None])
        return colliders.from_origins(contact, poses, a)

    def _searched(self, old: Candidates, poses: Poses, needed: Array, skin: Array) -> Candidates:
        """Run the broad phase. A pair that was a candidate before keeps its manifold."""
        found, margins = self._broad_phase(poses, needed, skin)
        pairs, manifolds = Pairs(deal(found.a), deal(found.b), found.valid.sum(0)), old.manifolds
        if manifolds:
            keys = listed(self.broad.key(old.pairs.a, old.pairs.b, old.pairs.used))
            manifolds = from_list(manifolds, self.places(keys, pairs))
        return Candidates(pairs, found.overflow[0], margins, old.poses, manifolds)

    def _broad_phase(
        self, poses: Poses, needed: Array, skin: Array
    ) -> tuple[BroadPhaseResult, Array]:
        """The pairs and the bodies' margins. These have no skin if its pairs would overflow."""
        teams = None
        if clusters := self.clusters:
            poses = clusters.poses(poses)
            teams = jnp.where(self.bodies.dynamic, clusters.leader[:, 0], -1)
        poses, skin = jax.lax.stop_gradient((poses, skin))

        def attempt(last: tuple[BroadPhaseResult, Array, Any]) -> tuple[Any, ...]:
            found, _, number = last
            margins = needed + jnp.where(found.overflow, 0.0, skin)
            return self.broad.find(poses, margins, teams), margins, number + 1

        def unfinished(last: tuple[BroadPhaseResult, Array, Any]) -> Array:
            return (last[2] == 0) | ((last[2] == 1) & any_world(last[0].overflow))

        none = jnp.zeros((self.broad.budget, needed.shape[-1]), int)
        start = BroadPhaseResult(none, none, none > 0, none[:1] > 0), needed, 0
        return jax.lax.while_loop(unfinished, attempt, start)[:2]


def deal(of_list: Array) -> Array:
    """From `(budget, worlds)` to `(colours, lanes, worlds)`."""
    return of_list.reshape(-1, COLOURS, of_list.shape[-1]).swapaxes(0, 1)


def listed(dealt: Array) -> Array:
    """The reverse of `deal`."""
    return dealt.swapaxes(0, 1).reshape(-1, dealt.shape[-1])


def from_list(tree: Tree, places: Array) -> Tree:
    """The entries of a dealt list at these places in the list, or zeros for -1.

    The leaves are `(colours, ..., lanes * worlds)`.
    """
    lanes = places.shape[1]

    def by_colour(leaf: Array) -> Array:
        apart = jnp.moveaxis(leaf.reshape(*leaf.shape[:-1], lanes, -1), -2, 1)
        return apart.reshape(-1, *apart.shape[2:])

    lane, colour = jnp.divmod(places, COLOURS)
    rows = jnp.where(places >= 0, colour * lanes + lane, -1)
    return gather_or_zero(jax.tree.map(by_colour, tree), rows)
