"""Clusters: groups of fragments that move as one rigid body. Each world has its own grouping.

All bodies of a cluster have the same axes. Each takes on the mass properties of the whole cluster,
but impulses act only on the first, called the leader, and the others copy its motion. A cluster can
therefore split with no jump in any velocity.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.collision.colliders import Poses
from diffphys.collision.manifold import Collider
from diffphys.geometry.mass import point_inertia
from diffphys.math.indexing import gather, look_up, scatter_add, scatter_min
from diffphys.math.vectors import Mat3, Tree, Vec3
from diffphys.rigid.bodies import Bodies, Motion

IMPACTS = "contact_blows"
"""The key of the state's table that holds the impacts on each body in the last step. The contact
system writes it if anything in the scene can break."""
PERSISTENT_IMPULSES = "contact_persistent"
"""The key of the table that holds the impulse of persistent contact on each shape in the last step,
and its moment about the body's origin. The contact system writes it if the state has it."""


class Clusters(NamedTuple):
    leader: Array
    """The row of each body's leader, `(bodies, 1, worlds)`. A lone body is its own leader."""
    leader_offset: Vec3
    """The vector from the leader's origin to each body's origin, in the cluster's axes, in m."""
    clearance: np.ndarray
    """The fraction by which each body's shape shrinks against another body that has a clearance."""

    def shrink_colliders(
        self, owners: tuple[Array, ...], shapes: tuple[Collider, ...]
    ) -> list[Collider]:
        """Shrink both colliders of each pair by the smaller of their owners' clearances.

        Without this, fragments that fit exactly would wedge one another in place.
        """
        each = (look_up(np.append(self.clearance, 0.0), own) for own in owners)
        scale = 1 - jnp.minimum(*each).reshape(len(owners[0]), -1)

        def shrink(shape: Collider) -> Collider:
            core, own = shape.core, scale[:, None]
            assert core
            core = replace(core, vertices=core.vertices * own, heights=core.heights * own)
            return shape._replace(half=shape.half * scale, core=core)

        return list(map(shrink, shapes))

    def leaders(self, bodies: Array) -> Array:
        """The leaders of these bodies, whose indices may differ by world. The world stays -1."""
        return jnp.where(bodies < 0, -1, gather(self.leader[:, 0], bodies).reshape(bodies.shape))

    def sum_per_cluster(self, tree: Tree) -> Tree:
        """For each body, the sum of the values over its cluster."""
        return gather(scatter_add(tree, self.leader, len(self.leader)), self.leader)

    def min_per_cluster(self, values: Array) -> Array:
        return gather(scatter_min(values, self.leader, len(values), jnp.inf), self.leader)

    def poses(self, poses: Poses) -> Poses:
        """The pose of every body, computed from that of its leader."""
        position, axes = gather(poses, self.leader)
        return Poses(position + axes.apply(self.leader_offset), axes)

    def follow(self, motion: Motion) -> Motion:
        """The motion of every body, computed from that of its leader."""
        of_leader = gather(motion, self.leader)
        return of_leader._replace(
            position=of_leader.position + of_leader.axes.apply(self.leader_offset)
        )

    def bodies(self, own: Bodies, has_own_mass: np.ndarray, fixed: Array) -> Bodies:
        """Give each body the composite mass properties of its cluster (parallel axis theorem).

        Only the bodies in `has_own_mass` contribute mass. A cluster is immovable if any of its
        bodies is `fixed`.
        """
        assert own.center_of_mass
        weight, center = own.mass * has_own_mass, self.leader_offset + own.center_of_mass
        mass, moment, fixed_count = self.sum_per_cluster(
            (weight, center * weight, fixed * jnp.ones_like(weight))
        )
        arm, free = center - moment * (1 / mass), own.dynamic & (fixed_count == 0)
        inertia = self.sum_per_cluster(
            Mat3((own.inertia * has_own_mass).array + (point_inertia(arm) * weight).array)
        )
        root = inertia.inverse_root() * free
        thickness, bounding_radius = jax.lax.stop_gradient(
            (
                self.min_per_cluster(jnp.where(has_own_mass, own.thickness, jnp.inf)),
                -self.min_per_cluster(-(arm.length() + own.bounding_radius) * has_own_mass),
            )
        )
        return own._replace(
            mass=mass,
            inverse_mass=free / mass,
            inverse_root_mass=free / jnp.sqrt(mass),
            center_of_mass=own.center_of_mass - arm,
            inertia=inertia,
            inverse_inertia=root @ root.transposed(),
            inverse_root=root,
            thickness=thickness,
            bounding_radius=bounding_radius,
        )
