"""All collision geometry of a scene, numbered as one list of items.

The items are the convex pieces of the bodies, then the planes, then the triangles of the terrains.
A terrain is a mesh or heightfield that collides triangle by triangle.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffphys.backend.operations import spread_to
from diffphys.backend.static_array import StaticArray
from diffphys.collision.borders import NearbyTriangles
from diffphys.collision.bvh import AabbTree, build_tree, pack_aabb
from diffphys.collision.internal_edges import TriangleAdjacency
from diffphys.collision.manifold import FAR, Collider, Contact, Core
from diffphys.math.indexing import Index, gather, look_up, per_item
from diffphys.math.vectors import Mat3, Vec3, select, stack

BOX, TRIANGLE = -2, -1
"""The last two rows of the table of cores, after those of the pieces."""


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class TerrainTopology:
    """The static topology of all terrains."""

    rows: np.ndarray
    """`(triangles, 6)`: the indices of each triangle's vertices, then of the opposite vertices of
    its three neighbours."""
    counts: tuple[int, ...]
    """The number of triangles in each terrain."""
    owners: np.ndarray
    """The body of each terrain."""
    solid: np.ndarray
    """Whether each terrain is solid below."""

    @cached_property
    def tree(self) -> AabbTree:
        return build_tree(self.counts)

    def per_triangle(self, of_terrains: np.ndarray) -> np.ndarray:
        """Repeat each terrain's value for all its triangles."""
        return np.repeat(of_terrains, self.counts)


class Terrain(NamedTuple):
    topology: TerrainTopology
    points: Vec3
    """The vertices, in their owners' frames. Worlds with equal vertices share one copy."""
    aabbs: list[Array]
    """The AABBs of each level of the BVH, with worlds last."""


def terrain(tiling: TerrainTopology, points: Vec3) -> Terrain:
    """Fit the BVH to the vertices. The AABBs of a solid terrain extend down to `-FAR`."""

    def refit(points: Array) -> list[Array]:
        corners = points[tiling.rows[:, :3]]
        down = np.outer(tiling.per_triangle(tiling.solid), (0, 0, 1))
        return tiling.tree.refit(pack_aabb(jnp.where(down, -FAR, corners.min(1)), corners.max(1)))

    return Terrain(tiling, points, jax.vmap(refit, -1, -1)(jax.lax.stop_gradient(points.array)))


class Poses(NamedTuple):
    """The position and rotation matrix of each body."""

    position: Vec3
    axes: Mat3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Colliders:
    static_owners: StaticArray = field(metadata={"static": True})
    """The body of each piece. A body can have several pieces."""
    pieces: Collider | None
    """The convex pieces, in their owners' frames and without their cores."""
    centred: bool = field(metadata={"static": True})
    """Whether every piece has exactly the pose of its owner."""
    cores: Core | None
    """The cores of the pieces, followed by those of a unit box and a triangle."""
    planes: Collider | None
    terrain: Terrain | None

    @property
    def owners(self) -> np.ndarray:
        return self.static_owners.array

    @property
    def first_plane(self) -> int:
        return len(self.owners)

    @property
    def first_triangle(self) -> int:
        return self.first_plane + (len(self.planes.radius) if self.planes else 0)

    @property
    def can_have_borders(self) -> bool:
        """All the neighbours in a lone heightfield share their vertices, so it has none."""
        return bool(self.terrain and self.terrain.topology.solid.tolist() != [True])

    def world_pieces(self, poses: Poses) -> Collider:
        """The pieces in the world frame, with their cores."""
        assert self.pieces
        center, axes = gather(poses, self.owners)
        if not self.centred:
            center, axes = center + axes.apply(self.pieces.center), axes @ self.pieces.axes
        cores = gather(self.cores, np.arange(len(self.owners)))
        return self.pieces._replace(center=center, axes=axes, core=cores)

    def from_origins(self, contact: Contact, poses: Poses, pieces: Index) -> Contact:
        """The contacts with their points measured from the owner's origin, not the piece's
        centre."""
        if self.centred or not self.pieces:
            return contact
        centers = gather(poses.axes, self.owners).apply(self.pieces.center)
        return contact._replace(point=contact.point + gather(centers, pieces)[:, None])

    def convex_items(
        self, poses: Poses, items: Array, other: Collider
    ) -> tuple[Collider, TriangleAdjacency | None]:
        """The given items as convex colliders, and the adjacency of those that are triangles.

        Each world has its own `items`. A plane becomes a box that is wider than `other`, the shape
        that it will be tested against.
        """
        number = items.reshape(len(items), -1)
        found = None
        adjacency = None
        if self.pieces:
            found = gather(self.world_pieces(poses), items.clip(0, self.first_plane - 1))
        if self.planes:
            rows = (items - self.first_plane).clip(0, len(self.planes.radius) - 1)
            slab = self._plane_as_box(rows, other)
            found = _select_collider(number >= self.first_plane, slab, found)
        if self.terrain:
            shape, adjacency = self._triangle_collider(
                poses, (items - self.first_triangle).clip(0), other
            )
            adjacency = adjacency._replace(is_triangle=number >= self.first_triangle)
            found = _select_collider(adjacency.is_triangle, shape, found)
        assert found
        return found, adjacency

    def nearby_triangles(self, pieces: Array, items: Array, valid: Array) -> NearbyTriangles | None:
        """The triangles in the broad phase's pairs, or None if the scene can have no borders."""
        if not self.can_have_borders:
            return None
        listed = (valid & (items >= self.first_triangle)).reshape(len(items), -1)
        return NearbyTriangles(pieces, listed, len(self.owners))

    def _plane_as_box(self, rows: Array, other: Collider) -> Collider:
        assert self.planes and self.cores
        plane = gather(self.planes, rows)
        up = plane.axes.z
        core = gather(self.cores, jnp.full_like(rows, BOX))
        over = jax.lax.stop_gradient(other.center)
        height = (over - plane.center).dot(up)
        half = jax.lax.stop_gradient(2 * (other.reach + jnp.abs(height)) + 1e-3)
        core = replace(core, vertices=core.vertices * half[:, None])
        center = over - up * (height + half)
        return Collider(center, plane.axes, Vec3.of(half, half, half), 0 * half, core)

    def _triangle_collider(
        self, poses: Poses, rows: Array, other: Collider
    ) -> tuple[Collider, TriangleAdjacency]:
        assert self.terrain and self.cores
        tiling, points, _ = self.terrain
        origin, rotation = gather(poses, look_up(tiling.per_triangle(tiling.owners), rows))
        six = gather(
            points, jnp.moveaxis(look_up(tiling.rows, rows), -1, 0).reshape(-1, *rows.shape[1:])
        )
        six = Vec3(six.array.reshape(6, len(rows), 3, -1))
        center = (six[0] + six[1] + six[2]) * (1 / 3)
        corners, edges = six[:3] - center, stack(six[1], six[2], six[0]) - six[:3]
        along = edges[0].unit()
        up = edges[0].cross(edges[1]).unit()
        axes = Mat3.of(along, up.cross(along), up)

        other_center = rotation.apply_transposed(other.center - origin) - center
        over = (edges.cross(other_center - corners).z >= 0).all(0)
        buried = (
            per_item(tiling.per_triangle(tiling.solid), rows) & over & (other_center.dot(up) < 0)
        )
        neighbour_tangents = rotation.apply((six[3:] - six[:3]).without(edges.unit()).unit())

        core = gather(self.cores, jnp.full_like(rows, TRIANGLE))
        flat = axes.apply_transposed(corners)
        padded = gather(flat, np.arange(core.vertices.array.shape[1]).clip(0, 2))
        core = replace(core, vertices=Vec3(padded.array.swapaxes(0, 1)))
        half = Vec3(jnp.abs(flat.array).max(0))
        none = spread_to(0.0, over.shape)
        shape = Collider(origin + rotation.apply(center), rotation @ axes, half, none, core)
        return shape, TriangleAdjacency(over, neighbour_tangents, buried)


def _select_collider(chosen: Array, shape: Collider, other: Collider | None) -> Collider:
    """`shape` where `chosen` holds, and `other` elsewhere."""
    if other is None:
        return shape
    assert shape.core and other.core
    lists = select(
        chosen[:, None], *((c.vertices, c.normals, c.heights) for c in (shape.core, other.core))
    )
    rest = select(chosen, *((c.disc, c.radii, c.first_face) for c in (shape.core, other.core)))
    core = Core(*lists, *rest, shape.core.faces)
    return select(chosen, shape._replace(core=None), other._replace(core=None))._replace(core=core)
