"""The matrix of a Newton step in joint coordinates: H = M + J^T G J, for the points' gains G.

A point that acts on one link adds to that link's spatial inertia, so the composite-rigid-body
algorithm (CRBA; Featherstone 2008, chapter 6) gives its share together with the mass matrix.
Sliding friction makes G, and so H, unsymmetric.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.linear_algebra import path_sums, solve_sparse, subtree_sums
from diffphys.backend.operations import any_world, cross, product, total
from diffphys.math.indexing import Index, concatenate, gather, per_item, scatter_add
from diffphys.math.vectors import Vec3
from diffphys.rigid.bodies import SpatialVector, at_bodies
from diffphys.rigid.solver.constraints import LinearSolver
from diffphys.rigid.solver.links import (
    Articulations,
    Links,
    spatial_inertia,
    to_six_vector,
    to_spatial,
)

ROUNDING = 2.0
"""This many rounding errors are added to the diagonal of the matrix. Where rounding has swamped a
light body's inertia, a step is then too short, and not too long."""


@dataclass(frozen=True)
class PointRows:
    """The Jacobians of some `PointConstraints`, as maps from the twists of links."""

    links: tuple[Index, ...]
    """The link on each side of each slot, or -1 if that side is not dynamic."""
    jacobians: tuple[Array, ...]
    both_dynamic: bool

    def speeds(self, twists: Array) -> Array:
        each = zip(self.links, self.jacobians, strict=True)
        at = gather if self.both_dynamic else at_bodies
        a, *b = (product(rows, at(twists, own)[:, None, None], -2) for own, rows in each)
        return sum(b, a)

    def wrenches(self, impulse: Array, count: int) -> Array:
        each = zip(self.links, self.jacobians, strict=True)
        a, *b = (
            _sum_on_links(product(rows, impulse[..., None, :], (1, 2)), own, count)
            for own, rows in each
        )
        return sum(b, a)

    @property
    def couples(self) -> Index:
        """For each slot, whether both its sides are dynamic."""
        if len(self.links) == 1:
            return np.zeros(len(self.links[0]), bool)
        return (self.links[0] >= 0) & (self.links[1] >= 0)


def sparsity(links: Links, points: Sequence[PointRows]) -> np.ndarray:
    """The entries of H that can be other than zero."""
    coupled = np.eye(len(links.body), dtype=int)
    for rows in points:
        if not isinstance(rows.couples, np.ndarray):
            coupled[:] = 1
        elif rows.couples.any():
            a, b = (side[rows.couples] for side in rows.links)
            coupled[a, b] = coupled[b, a] = 1
    moves = links.above[:, links.coordinate_link].astype(int)
    return np.asarray(moves.T @ coupled @ moves > 0)


def newton_matrix(
    trees: Articulations, points: Sequence[PointRows], gains: Sequence[Array]
) -> Array:
    links = trees.links
    count, free = len(links.body), len(links.roots) == len(links.body)
    inertia = spatial_inertia(trees.mass, trees.inertia.array)
    for rows, gain in zip(points, gains, strict=True):
        for own, jacobian in zip(rows.links, rows.jacobians, strict=True):
            if free or not rows.both_dynamic:
                own = own if free else _without(own, rows.couples)
                inertia += _sum_on_links(_block(jacobian, gain, jacobian), own, count)
    matrix = _composite_rigid_body(trees, inertia)
    for rows, gain in zip(points, gains, strict=True):
        if not isinstance(rows.couples, np.ndarray) or rows.couples.any():
            if free:
                matrix += _between_free_bodies(rows, gain, count)
            else:
                matrix = _add_between_links(matrix, trees, rows, gain)
    return matrix


def linear_solver(
    matrix: Array, added: Array, pattern: np.ndarray, least: Array
) -> tuple[LinearSolver, Array]:
    """The solver for H + diag(added), and an estimate of its relative error.

    `least` is the inertia that each generalised coordinate has at least.
    """
    size = len(matrix)
    flat, places = matrix.reshape(size**2, -1), np.arange(size) * (size + 1)
    diagonal = gather(flat, places)
    rounding = ROUNDING * jnp.finfo(matrix.dtype).eps * jnp.abs(diagonal)
    source = np.arange(size**2)
    source[places] = size**2 + np.arange(size)
    stiffened = gather(jnp.concatenate([flat, diagonal + (added + rounding)]), source)

    def solve(force: Array, shift: Array | None) -> Array:
        if shift is not None:
            force -= product(matrix[:, : len(shift)], shift, summed=1)
        return solve_sparse(stiffened.reshape(matrix.shape), force[:, None], pattern)[:, 0]

    return solve, jnp.minimum((rounding / (least + added)).max(0), 1.0)


def _without(links: Index, dropped: Index) -> Index:
    return (np if isinstance(links, np.ndarray) else jnp).where(dropped, -1, links)


def _sum_on_links(values: Array, links: Index, count: int) -> Array:
    """The sum of the slots' values on each link. Those on the link -1 are dropped."""
    if not isinstance(links, np.ndarray):
        return scatter_add(values, jnp.where(links < 0, count, links), count + 1)[:count]
    if not (kept := np.flatnonzero(links >= 0)).size:
        return jnp.zeros((count, *values.shape[1:]), values.dtype)
    return scatter_add(gather(values, kept), links[kept], count)


def _block(left: Array, gain: Array, right: Array) -> Array:
    """left^T gain right, summed over the points of each slot."""
    weighted = product(gain[..., None, :], right[:, :, None], summed=3)
    return total(product(left[..., None, :], weighted[:, :, :, None], summed=2), 1)


def _composite_rigid_body(trees: Articulations, inertia: Array) -> Array:
    """The joint-space matrix of the links' spatial inertias, `(links, 6, 6, worlds)`."""
    links, axes = trees.links, len(trees.axis)
    if (links.parent >= 0).any():
        inertia = _composite_inertias(trees, inertia)
    size, entries, places = links.size, [], []

    def add(rows: np.ndarray, columns: np.ndarray, values: Array) -> None:
        places.append((rows * size + columns).ravel())
        entries.append(values.reshape(-1, values.shape[-1]))

    of_roots = axes + np.arange(6 * len(links.roots)).reshape(-1, 6)
    if len(links.roots):
        add(of_roots[:, :, None], of_roots[:, None], gather(inertia, links.roots))
    if axes:
        own = gather(inertia, links.axis_link)
        U = product(own, trees.axis[:, None], summed=2)
        V = product(own, trees.axis[:, :, None], summed=1)
        position = gather(_positions(trees), links.axis_link)
        i, j = np.nonzero(links.above[np.ix_(links.axis_link, links.axis_link)])
        S = to_spatial(gather(trees.axis, j))
        S_at_i = to_six_vector(S._replace(linear=S.at(gather(position, i) - gather(position, j))))
        add(j, i, product(S_at_i, gather(U, i), summed=-2))
        if (below := np.flatnonzero(links.axis_link[i] != links.axis_link[j])).size:
            add(i[below], j[below], gather(product(S_at_i, gather(V, i), summed=-2), below))
        i, root = np.nonzero(links.above[np.ix_(links.axis_link, links.roots)])
        if len(i):
            add(of_roots[root], i[:, None], gather(_about_root(U, position), i))
            add(i[:, None], of_roots[root], gather(_about_root(V, position), i))
    flat = scatter_add(concatenate(entries), np.concatenate(places), size**2)
    return flat.reshape(size, size, -1)


def _composite_inertias(trees: Articulations, inertia: Array) -> Array:
    """Each link's spatial inertia together with that of its descendants.

    Every shift is from a link to its parent. Inertias about one common origin would lose those of
    small links to rounding.
    """
    arm, parents = trees.arm.array[:, None], trees.links.parent

    def summed(own: Array, shift: Array) -> Array:
        return subtree_sums(own + shift, parents) - shift

    def by_rows(block: Array) -> Array:
        return cross(arm, block)

    def by_columns(block: Array) -> Array:
        return cross(arm, block.swapaxes(1, 2)).swapaxes(1, 2)

    (a, b), (c, d) = (jnp.split(half, 2, axis=2) for half in jnp.split(inertia, 2, axis=1))
    a = subtree_sums(a, parents)
    b_shift = by_rows(a)
    b, c = summed(b, b_shift), summed(c, by_columns(a))
    d = summed(d, by_columns(b + b_shift) + by_rows(c))
    return jnp.concatenate([jnp.concatenate(row, axis=2) for row in ((a, b), (c, d))], axis=1)


def _positions(trees: Articulations) -> Vec3:
    """Each link's position, relative to the first link of its tree."""
    return Vec3(path_sums(trees.arm.array, trees.links.parent))


def _about_root(wrench: Array, position: Vec3) -> Array:
    force, torque = to_spatial(wrench)
    return to_six_vector(SpatialVector(force, torque + position.cross(force)))


def _between_free_bodies(rows: PointRows, gain: Array, count: int) -> Array:
    """The off-diagonal blocks, if every link floats."""
    (a, b), (of_a, of_b) = rows.links, rows.jacobians
    blocks = concatenate([_block(of_a, gain, of_b), _block(of_b, gain, of_a)])
    places = [_without(i * count + j, ~rows.couples) for i, j in ((a, b), (b, a))]
    join = np.concatenate if isinstance(a, np.ndarray) else jnp.concatenate
    matrix = _sum_on_links(blocks, join(places), count**2).reshape(count, count, 6, 6, -1)
    return matrix.swapaxes(1, 2).reshape(6 * count, 6 * count, -1)


def _add_between_links(matrix: Array, trees: Articulations, rows: PointRows, gain: Array) -> Array:
    """Add J^T G J for each point between two links. The cost follows the points that touch."""
    links, position = trees.links, _positions(trees)
    points, worlds = gain.shape[1], matrix.shape[-1]
    S = jnp.tile(jnp.eye(6, dtype=matrix.dtype), (len(links.roots), 1))[..., None]
    if len(trees.axis):
        own = to_spatial(trees.axis)
        at_root = own._replace(linear=own.at(-gather(position, links.axis_link)))
        S = concatenate([to_six_vector(at_root), S])
    first, last = (ends[links.coordinate_link, None] for ends in links.subtree_ranges)
    slots = jnp.stack([per_item(links.subtree_ranges[0], own) for own in rows.links], 1)
    touching = (gain != 0).any((2, 3)) & rows.couples.reshape(len(gain), 1, -1)
    numbers = np.arange(len(gain) * points)[:, None]

    def pick(values: Array, index: Array) -> Array:
        values = jnp.broadcast_to(values, (*values.shape[:-1], worlds))
        return gather(values, index[None, None])[0]

    def add_next(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix, left = carry
        point = jnp.where(left, numbers, 0).max(0)
        sides = []
        for number, (own, jacobian) in enumerate(zip(rows.links, rows.jacobians, strict=True)):
            arm = Vec3(pick(at_bodies(position, own).array, point // points))
            wrench = _about_root(pick(jacobian.reshape(-1, *jacobian.shape[2:]), point), arm)
            rank = pick(slots[:, number], point // points)
            moves = (first <= rank) & (rank <= last)
            sides.append(jnp.where(moves[:, None], product(S[:, None], wrench, summed=-2), 0.0))
        J = sides[0] + sides[1]
        G = jnp.where(left.any(0), pick(gain.reshape(-1, *gain.shape[2:]), point), 0.0)
        GJ = product(G, J[:, None], summed=-2)
        return matrix + product(J[:, None], GJ, summed=-2), left & (numbers != point)

    start = matrix, touching.reshape(len(numbers), -1)
    return jax.lax.while_loop(lambda carry: any_world(carry[1]), add_next, start)[0]
