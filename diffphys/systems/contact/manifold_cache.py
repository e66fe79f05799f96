"""Keeping a pair's contact manifold from one pose to the next, while its bodies have hardly moved.

A kept manifold has its old points and normals, and its gaps change to first order. The narrow phase
then visits only the other pairs. Nothing is kept from one step to the next, and derivatives are
always those of the narrow phase itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.closure_convert import closure_convert
from diffphys.backend.loops import scan_first
from diffphys.backend.operations import remat, total
from diffphys.collision.colliders import Poses
from diffphys.collision.manifold import FAR, Contact
from diffphys.math.compaction import compact
from diffphys.math.indexing import Index, gather
from diffphys.math.vectors import Vec3, select
from diffphys.rigid.bodies import Bodies, SpatialVector, gather_sides
from diffphys.systems.contact.contact_cache import Manifolds, Pairs

BLOCK = 32
"""The pairs that the narrow phase takes at a time."""
GAP_FRACTION = 1 / 3
"""Shapes that are apart keep their manifold for this fraction of their gap. At the same speed they
then cannot touch within the next substep."""


def displacement(bodies: Bodies, old: Poses, new: Poses) -> tuple[SpatialVector, Array]:
    """How each body's origin has moved and turned, and how far turning has moved any point."""
    before, after = (Vec3(jnp.moveaxis(own.axes.array, -3, 0)) for own in (old, new))
    change = after - before
    turn = total(before.cross(change), 0) * 0.5
    radius = bodies.bounding_radius
    radius += bodies.center_of_mass.length() if bodies.center_of_mass else 0.0
    swing = jnp.sqrt(total(change.dot(change), 0) / 2) * radius
    return jax.lax.stop_gradient((SpatialVector(new.position - old.position, turn), swing))


@dataclass(frozen=True)
class ManifoldUpdate:
    """The narrow phase of one world, whose pairs are `(colours, lanes, 1)`."""

    collide: Callable[[Poses, Array, Array, Array], Contact]
    """It takes the two items of some pairs, and whether each pair is wanted."""
    pairs: Pairs
    sides: tuple[Index, ...]
    bodies: Bodies
    rest_margin: Array
    """For each body, the gap within which a contact can have an effect, in m."""
    tolerance: float
    """Any manifold lasts for this much travel, as a fraction of the thinner body's thickness."""

    def __call__(self, old: Poses, kept: Manifolds, poses: Poses) -> tuple[Contact, Manifolds]:
        """The contacts at `poses`, given the manifolds at the `old` ones, and what to keep."""
        computed = jax.jit(partial(self._computed, poses))  # so that it is traced once
        quick, of_quick = closure_convert(partial(self._updated, computed, old, kept, poses))
        whole, of_whole = closure_convert(lambda: computed(self._used))

        @jax.custom_jvp
        def update(fixed: list[Any], _: list[Any]) -> Manifolds:
            return quick(fixed)

        @update.defjvp
        def _(given: Any, changes: Any) -> tuple[Manifolds, Manifolds]:
            contact, change = jax.jvp(whole, given[1:], changes[1:])
            none = jnp.zeros_like(contact.gap[:, :1])
            return Manifolds(contact, none), Manifolds(change, none)

        new = update(jax.lax.stop_gradient(of_quick), of_whole)
        return new.contact, jax.lax.stop_gradient(new)

    @property
    def _used(self) -> Array:
        return self.pairs.used.swapaxes(1, 2)

    def _updated(
        self, computed: Callable[[Array], Contact], old: Poses, kept: Manifolds, poses: Poses
    ) -> Manifolds:
        (gap, normal, point), bodies = kept.contact, self.bodies
        thinness = 1 / jnp.where(bodies.thickness > 0, bodies.thickness, FAR)
        known = *displacement(bodies, old, poses), poses.position, thinness, self.rest_margin
        (a, swing_a, origin_a, thin_a, margin_a), (b, swing_b, origin_b, thin_b, margin_b) = (
            gather_sides(self.sides, known)
        )
        opening = (a.at(point) - b.at(point + (origin_a - origin_b))).dot(normal)
        moved = Contact(jnp.where(gap < FAR, gap + opening, FAR), normal, point)
        travel = (a.linear - b.linear).length() + swing_a + swing_b
        stale = self._used & ~(kept.slack > travel)
        fresh = computed(stale)

        least = fresh.gap.min(1, keepdims=True)
        apart = jnp.where(least < FAR, least - margin_a - margin_b, 0.0)
        slack = jnp.maximum(GAP_FRACTION * apart, self.tolerance / jnp.maximum(thin_a, thin_b))
        new = select(stale, Manifolds(fresh, slack), Manifolds(moved, kept.slack - travel))
        return select(self._used, new, Manifolds(no_contact(gap.dtype), jnp.zeros((), gap.dtype)))

    def _computed(self, poses: Poses, wanted: Array) -> Contact:
        """The contacts of the wanted slots, block by block until the last of them."""
        size = min(BLOCK, wanted.size)
        listed = compact(wanted[:, 0], wanted.size + -wanted.size % size)
        a, b = (
            jnp.where(listed.used, own.swapaxes(0, 1).ravel()[listed.sources], 0)
            for own in self.pairs[:2]
        )
        blocks = [own.reshape(-1, 1, size, 1) for own in (a, b, listed.used)]

        @remat
        def visit(_: None, block: list[Array]) -> tuple[None, Contact]:
            return None, self.collide(poses, *block)

        found = scan_first(visit, None, blocks, (listed.length + size - 1) // size)[1]
        found = jax.tree.map(
            lambda x: jnp.moveaxis(x[:, 0], -1, 1).reshape(-1, *x.shape[2:-1], 1), found
        )
        places = jnp.where(wanted[:, 0], listed.places, 0)[..., None]
        return select(wanted, gather(found, places), no_contact(found.gap.dtype))


def no_contact(dtype: np.dtype) -> Contact:
    """The contact of an unused slot."""
    up = Vec3.constant([0, 0, 1])
    return Contact(jnp.asarray(FAR, dtype), up, up * 0.0)
