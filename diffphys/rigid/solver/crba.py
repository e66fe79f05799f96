"""The joint-space mass matrix, by the composite-rigid-body algorithm (Featherstone 2008, ch. 6)."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.linear_algebra import subtree_sums
from diffphys.backend.operations import product
from diffphys.math.indexing import concatenate, gather, gather_or_zero, scatter_add
from diffphys.math.vectors import Mat3, Vec3
from diffphys.rigid.bodies import EYE, SpatialVector
from diffphys.rigid.solver.links import Articulations, to_six_vector, to_spatial


def mass_matrix(trees: Articulations) -> Array:
    """`(coordinates, coordinates, worlds)`, without armature."""
    links, axes = trees.links, len(trees.axis)
    own, size = links.coordinate_link, links.size
    mass, moment, inertia, position = gather((*_composite_bodies(trees), trees.positions()), own)
    linear, angular = to_spatial(trees.motion_subspace())
    force = linear * mass + angular.cross(moment)
    torque = inertia.apply(angular) + moment.cross(linear) + position.cross(force)
    momentum = to_six_vector(
        SpatialVector(force, torque)
    )  # of a unit rate, about the tree's origin

    # Entry (i, j) is the momentum of the lower coordinate i along the axis j, or -1 for a zero.
    below = links.above[np.ix_(own, own)] & ((own[:, None] != own) | np.tri(size, dtype=bool))
    place = np.where(below, 6 * np.arange(size)[:, None] + (np.arange(size) - axes) % 6, -1)
    i, j = np.nonzero(below[:, :axes])
    place[i, j] = 6 * size + np.arange(len(i))
    entries = [momentum.reshape(6 * size, -1)]
    if axes:
        entries.append(product(gather(trees.subspace_at_origin(), j), gather(momentum, i), -2))
    flat = gather_or_zero(concatenate(entries), np.maximum(place, place.T).ravel())
    return flat.reshape(size, size, -1)


def _composite_bodies(trees: Articulations) -> tuple[Array, Vec3, Mat3]:
    """The mass, first moment and inertia of each link with its descendants, about that link.

    Every shift is from a link to its parent. Inertias about one common origin would lose those of
    small links to rounding.
    """
    parent, arm = trees.links.parent, trees.arm
    children = np.flatnonzero(parent >= 0)

    def of_children(values: Array) -> Array:
        if not children.size:
            return jnp.zeros_like(values)
        return subtree_sums(
            scatter_add(gather(values, children), parent[children], len(parent)), parent
        )

    mass = subtree_sums(trees.mass, parent)
    moment = Vec3(of_children((arm * mass).array))
    mean = moment + arm * (mass / 2)
    outer = product(arm.array[:, None], mean.array[:, :, None])
    shift = product(2 * arm.dot(mean)[:, None, None], EYE) - (outer + outer.swapaxes(1, 2))
    return mass, moment, Mat3(subtree_sums(trees.inertia.array, parent) + of_children(shift))
