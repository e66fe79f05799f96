"""The articulated-body algorithm (ABA; Featherstone 2008, chapter 7), for impulses.

It solves a forest directly, in time linear in the number of nodes. `factor` is the inward pass over
the inertias, and `solve` has the inward pass over the impulses and the outward pass over the
velocities. With S a node's axis and I_A its articulated-body inertia, Featherstone's U and D are

    U = I_A S,    D = S^T U + armature.

A node's velocity is its parent's, carried along an arm, plus its axis times a rate.
The solve finds the rates at which the impulses balance. Six-vectors are `(..., 6, worlds)`. Unlike
Featherstone's, they have the linear part first, and are at the node's centre of mass and in the
world's axes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import cross, product, remat
from diffphys.math.indexing import gather, scatter_add
from diffphys.rigid.solver.links import spatial_inertia

MAX_DENSE_LANES = 8
"""Up to this many lanes, values move between levels by a matrix product, and not by indexing."""

Inputs = TypeVar("Inputs")
Outputs = TypeVar("Outputs")


class AbaNodes(NamedTuple):
    """The trees at one pose. Each array has a row for each node."""

    axis: Array
    """The motion subspace S, `(nodes, 6, worlds)`."""
    arm: Array
    """From the parent to the node, `(nodes, 3, worlds)`."""
    mass: Array
    inertia: Array
    """The rotational inertia, `(nodes, 3, 3, worlds)`."""


class AbaFactors(NamedTuple):
    U: Array
    D_own: Array
    """D without the armature."""
    D_inv: Array
    """1 / D: the rate that a unit impulse on the axis causes, if the parent is held fixed."""


def factor(parents: np.ndarray, tree: AbaNodes, armature: Array) -> AbaFactors:
    """Compute the articulated-body inertias, from the leaves to the roots.

    `armature` is the extra inertia on each axis, which includes the gains of its rows.
    """

    def articulate(below: Array, node: tuple[AbaNodes, Array]) -> tuple[Array, AbaFactors]:
        (axis, arm, mass, rotational), armature = node
        I_A = _symmetric(below + spatial_inertia(mass, rotational))  # articulated-body inertia
        U = product(I_A, axis[:, None], summed=-2)
        D_own = product(U, axis, summed=-2)  # effective inertia of the axis
        D_inv = 1 / (D_own + armature)
        U_over_D = product(U, D_inv[:, None])
        I_a = _symmetric(I_A - product(U[:, None], U_over_D[:, :, None]))  # passed to the parent
        shifted = _impulse_at_parent(I_a, arm[:, None]).swapaxes(1, 2)
        return _impulse_at_parent(shifted, arm[:, None]), AbaFactors(U, D_own, D_inv)

    like = jnp.zeros_like(tree.axis[:, None].repeat(6, axis=1))
    return _scan_levels(parents, articulate, like, (tree, armature), inward=True)


def solve(
    parents: np.ndarray, tree: AbaNodes, factors: AbaFactors, impulse: Array, shift: Array
) -> Array:
    """The change of each axis's rate for an `impulse` along each, beyond a prescribed `shift`.

    The armature does not resist the shift.
    """

    def inward_pass(below: Array, node: Any) -> tuple[Array, Array]:
        axis, arm, (U, D_own, D_inv), impulse, shift = node
        free_rate = (impulse + product(axis, below, summed=-2) - D_own * shift) * D_inv
        return _impulse_at_parent(below - product(U, (free_rate + shift)[:, None]), arm), free_rate

    def outward_pass(above: Array, node: Any) -> tuple[Array, Array]:
        axis, arm, (U, _, D_inv), free_rate, shift = node
        parent_velocity = _velocity_at_child(above, arm)
        rate = free_rate - product(U, parent_velocity, summed=-2) * D_inv
        return parent_velocity + product(axis, (rate + shift)[:, None]), rate

    path = tree.axis, tree.arm, factors
    free_rate = _scan_levels(parents, inward_pass, factors.U, (*path, impulse, shift), inward=True)
    return _scan_levels(parents, outward_pass, factors.U, (*path, free_rate, shift), inward=False)


def _scan_levels(
    parents: np.ndarray,
    visit: Callable[[Array, Inputs], tuple[Array, Outputs]],
    like: Array,
    nodes: Inputs,
    inward: bool,
) -> Outputs:
    """Visit the levels from the leaves inward, or from the roots outward.

    `visit` takes the value passed to a level's nodes and their inputs. It returns the value to pass
    on, which has the shape of a row of `like` for each node, and their outputs.
    """
    levels, lanes = parents.shape
    has_branches = (parents != np.arange(lanes)).any()
    dense = lanes <= MAX_DENSE_LANES

    def transfer(value: Array, above: Array) -> Array:
        if not has_branches:
            return value
        if not dense:
            return scatter_add(value, above, lanes) if inward else gather(value, above)
        links = jnp.expand_dims(above[:, None] == np.arange(lanes), range(2, value.ndim + 1))
        return product(links, value[:, None], 0) if inward else product(links, value[None], 1)

    @remat
    def level(carry: Array, row: tuple[Any, Inputs]) -> tuple[Array, Outputs]:
        above, node = row
        carry, result = visit(carry if inward else transfer(carry, above), node)
        return transfer(carry, above) if inward else carry, result

    rows = jax.tree.map(lambda leaf: leaf.reshape(levels, lanes, *leaf.shape[1:]), nodes)
    _, results = jax.lax.scan(level, jnp.zeros_like(like[:lanes]), (parents, rows), reverse=inward)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), results)


def _symmetric(inertia: Array) -> Array:
    """Mirror one triangle, so that a kernel need not compute the other."""
    return jnp.where(np.tri(6, dtype=bool)[..., None], inertia, inertia.swapaxes(1, 2))


def _impulse_at_parent(impulse: Array, arm: Array) -> Array:
    linear, angular = jnp.split(impulse, 2, axis=-2)
    return jnp.concatenate([linear, angular + cross(arm, linear)], axis=-2)


def _velocity_at_child(velocity: Array, arm: Array) -> Array:
    linear, angular = jnp.split(velocity, 2, axis=-2)
    return jnp.concatenate([linear + cross(angular, arm), angular], axis=-2)
