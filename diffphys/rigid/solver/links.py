"""Joint coordinates: the maps between generalised velocities and the twists of links.

A link is a dynamic body in a kinematic tree. A body that closes a loop has several links, which
share its mass. A generalised vector has the joints' axes first, and then six numbers for each
floating root. Every twist and wrench is at its link's centre of mass, in the world's axes.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.linear_algebra import ancestors, path_sums, subtree_sums
from diffphys.backend.operations import broadcast, product
from diffphys.math.indexing import concatenate, gather, scatter_add
from diffphys.math.vectors import Mat3, Vec3
from diffphys.rigid.bodies import Bodies, Motion, SpatialVector, at_bodies


@dataclass(frozen=True, eq=False)
class Links:
    """The structure of the trees. Parents come before their children."""

    body: np.ndarray
    parent: np.ndarray
    """Each link's parent, or -1 if it floats or is joined to something that is not dynamic."""
    roots: np.ndarray
    """The links that float."""
    axis_link: np.ndarray
    """For each axis, the link that it moves against that link's parent."""

    @staticmethod
    def none() -> Links:
        return Links(*np.zeros((4, 0), int))

    def with_free_bodies(self, dynamic: np.ndarray) -> Links:
        """Add a floating link for each dynamic body that has no link."""
        free = np.setdiff1d(np.flatnonzero(dynamic), self.body)
        added = len(self.body) + np.arange(len(free))
        parent = np.r_[self.parent, 0 * free - 1]
        return Links(np.r_[self.body, free], parent, np.r_[self.roots, added], self.axis_link)

    @property
    def size(self) -> int:
        """The length of a generalised vector."""
        return len(self.axis_link) + 6 * len(self.roots)

    @cached_property
    def share(self) -> np.ndarray:
        """The fraction of its body's mass that each link has."""
        return 1 / np.bincount(self.body)[self.body]

    @cached_property
    def above(self) -> np.ndarray:
        """`[i, j]` tells whether link j is link i or one of its ancestors."""
        return ancestors(self.parent)

    @cached_property
    def subtree_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each link's place in a depth-first order, and the place of its last descendant."""
        paths = [tuple(np.flatnonzero(row)) for row in self.above]
        first = np.argsort(sorted(range(len(paths)), key=paths.__getitem__))
        return first, first + self.above.sum(0) - 1

    @cached_property
    def coordinate_link(self) -> np.ndarray:
        """The link of each generalised coordinate."""
        return np.r_[self.axis_link, self.roots.repeat(6)]

    def of_bodies(self, count: int) -> np.ndarray:
        """The first link of each body and then of the world, or -1 for none."""
        first = np.full(count + 1, -1)
        first[self.body[::-1]] = np.arange(len(self.body))[::-1]
        return first

    def shares(self, of_bodies: Array) -> Array:
        """Each link's share of an additive quantity of the bodies."""
        return self._scaled(gather(of_bodies, self.body))

    def mean(self, of_links: Array, count: int) -> Array:
        """Each body's mean over its links, which conserves momentum even if a weld is not exact."""
        return scatter_add(self._scaled(of_links), self.body, count)

    def _scaled(self, values: Array) -> Array:
        if (self.share == 1).all():
            return values
        return product(values, self.share.reshape(-1, *[1] * (values.ndim - 1)))


class Articulations(NamedTuple):
    """The trees at one pose. Six-vectors are arrays `(..., 6, worlds)`, linear part first."""

    links: Links
    axis: Array
    """The motion subspace S: the twist of its link at a unit rate of each axis."""
    arm: Vec3
    """From each link's parent to the link, or zero if it has none."""
    mass: Array
    inertia: Mat3

    @staticmethod
    def at(links: Links, axis: Array, arm: Vec3, bodies: Bodies, motion: Motion) -> Articulations:
        inertia = motion.axes @ bodies.inertia @ motion.axes.transposed()
        mass = links.shares(bodies.mass)
        return Articulations(links, axis, arm, mass, Mat3(links.shares(inertia.array)))

    def twists(self, velocity: Array, offset: Array | None = None) -> Array:
        """The links' twists at a generalised velocity. `offset` adds to each relative twist."""
        links, axes = self.links, len(self.axis)
        each = [product(self.axis, velocity[:axes, None])] if axes else []
        each.append(velocity[axes:].reshape(-1, 6, velocity.shape[-1]))
        relative = scatter_add(
            concatenate(each), np.r_[links.axis_link, links.roots], len(links.body)
        )
        relative = relative if offset is None else relative + offset
        if (links.parent < 0).all():
            return relative
        linear, angular = to_spatial(relative)
        spin = Vec3(path_sums(angular.array, links.parent))
        carried = at_bodies(spin, links.parent).cross(self.arm)
        return jnp.concatenate([path_sums((linear + carried).array, links.parent), spin.array], -2)

    def transmitted(self, wrenches: Array) -> Array:
        """For each link, the sum of the wrenches on it and on its descendants."""
        if (self.links.parent < 0).all():
            return wrenches
        force, torque = to_spatial(wrenches)
        force = Vec3(subtree_sums(force.array, self.links.parent))
        moment = self.arm.cross(force)
        torque = Vec3(subtree_sums((torque + moment).array, self.links.parent)) - moment
        return to_six_vector(SpatialVector(force, torque))

    def generalised(self, wrenches: Array) -> Array:
        """The generalised force of wrenches on the links. It is the transpose of `twists`."""
        links, total = self.links, self.transmitted(wrenches)
        each = []
        if len(links.axis_link):
            each.append(product(self.axis, gather(total, links.axis_link), summed=-2))
        if len(links.roots):
            each.append(gather(total, links.roots).reshape(-1, total.shape[-1]))
        return concatenate(each) if each else total[:0, 0]

    def positions(self) -> Vec3:
        """Each link's centre of mass from its tree's origin, which is that of the first link."""
        return Vec3(path_sums(self.arm.array, self.links.parent))

    def motion_subspace(self) -> Array:
        """The twist of its link at a unit rate of each generalised coordinate."""
        of_roots = jnp.tile(jnp.eye(6, dtype=self.axis.dtype), (len(self.links.roots), 1))
        return concatenate([self.axis, of_roots[..., None]])

    def subspace_at_origin(self) -> Array:
        """The same twists, taken at their tree's origin."""
        twist = to_spatial(self.motion_subspace())
        position = gather(self.positions(), self.links.coordinate_link)
        return to_six_vector(twist._replace(linear=twist.at(-position)))

    def momenta(self, twists: Array) -> Array:
        linear, angular = to_spatial(twists)
        return to_six_vector(SpatialVector(linear * self.mass, self.inertia.apply(angular)))


def spatial_inertia(mass: Array, rotational: Array) -> Array:
    """The 6 x 6 inertia about the centre of mass."""
    linear = product(mass[:, None, None], np.eye(3, 6)[..., None])
    return jnp.concatenate([linear, jnp.pad(rotational, [(0, 0), (0, 0), (3, 0), (0, 0)])], axis=1)


def to_six_vector(vector: SpatialVector) -> Array:
    return jnp.concatenate(broadcast(vector.linear.array, vector.angular.array), axis=-2)


def to_spatial(array: Array) -> SpatialVector:
    return SpatialVector(*map(Vec3, jnp.split(array, 2, axis=-2)))
