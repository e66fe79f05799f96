"""Vectors, matrices and quaternions over many items and many worlds at once.

A scalar is an array `(items, worlds)`, a vector `(items, 3, worlds)` and a matrix
`(items, 3, 3, worlds)`. Further axes in front broadcast. With worlds last, all arithmetic runs
along a contiguous axis, which suits SIMD registers and GPUs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffphys.backend.operations import broadcast, cross, product
from diffphys.math import safe_math

Tree = TypeVar("Tree")
SERIES_BELOW = 1e-4
"""Below this squared size, `exp` uses a series that is exact to float64 rounding."""


def select(condition: ArrayLike, yes: Tree, no: Tree) -> Tree:
    """`jnp.where` on all scalars, vectors and matrices of a pytree, by a scalar condition."""

    def choose(a: Any, b: Any) -> Any:
        if a is b:
            return a
        if isinstance(a, Components | Mat3):
            return type(a)(
                jnp.where(_with_component_axes(condition, a.rank), *broadcast(a.array, b.array))
            )
        return jnp.where(condition, a, b)

    return jax.tree.map(choose, yes, no, is_leaf=lambda node: isinstance(node, Components | Mat3))


def stack(*trees: Tree, axis: int = 0) -> Tree:
    """`jnp.stack` on every leaf, after broadcasting."""
    return jax.tree.map(lambda *leaves: jnp.stack(broadcast(*leaves), axis), *trees)


def without_gradient(tree: Tree) -> Tree:
    """`jax.lax.stop_gradient` for a pytree in which some leaves are no JAX arrays."""
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if isinstance(x, Array) else x, tree)


def angle_over_sine(sine_squared: Array, cosine: Array) -> Array:
    """angle / sin(angle) for an angle of at most pi / 2, by three halvings and then a series.

    Unlike `arctan2`, it needs no guard at zero, and is only arithmetic.
    """
    across = 1 + cosine  # the sine over the tangent of half the angle
    for _ in range(2):
        across += jnp.sqrt(across**2 + sine_squared)
    scale = 1 / across
    square, series = sine_squared * scale**2, jnp.zeros_like(cosine)
    for n in range(21 if cosine.dtype == jnp.float64 else 9, 0, -2):
        series = 1 / n - square * series
    return 8 * scale * series


def _with_component_axes(scalar: Any, rank: int = 1) -> Any:
    """Insert axes so that a scalar broadcasts against a vector (rank 1) or a matrix (rank 2)."""
    shape = jnp.shape(scalar)
    return scalar.reshape(*shape[:-1], *[1] * rank, shape[-1]) if shape else scalar


@dataclass(frozen=True)
class Components:
    """A vector of any length. Scalars multiply from the right."""

    array: Any
    rank = 1

    def map(self, function: Callable[..., Array], *others: Self) -> Self:
        """Apply an elementwise function."""
        return type(self)(function(self.array, *(other.array for other in others)))

    def __add__(self, other: Self) -> Self:
        return type(self)(jnp.add(*broadcast(self.array, other.array)))

    def __sub__(self, other: Self) -> Self:
        return type(self)(jnp.subtract(*broadcast(self.array, other.array)))

    def __neg__(self) -> Self:
        return type(self)(-self.array)

    def __mul__(self, scale: ArrayLike) -> Self:
        if isinstance(scale, float | int):
            return type(self)(self.array * scale)
        return type(self)(product(self.array, _with_component_axes(scale)))

    def times(self, other: Self) -> Self:
        """The elementwise product."""
        return type(self)(product(self.array, other.array))

    def dot(self, other: Self) -> Array:
        return product(self.array, other.array, summed=-2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Vec3(Components):
    """A vector in space."""

    @staticmethod
    def of(x: ArrayLike, y: ArrayLike, z: ArrayLike) -> Vec3:
        return Vec3(jnp.stack(broadcast(x, y, z), axis=-2))

    @staticmethod
    def constant(values: Any) -> Vec3:
        """A vector that is the same in all worlds, from numbers shaped `(..., 3)`."""
        return Vec3(jnp.asarray(np.asarray(values)[..., None, :, None], float))

    @property
    def x(self) -> Array:
        return self.array[..., 0, :]

    @property
    def y(self) -> Array:
        return self.array[..., 1, :]

    @property
    def z(self) -> Array:
        return self.array[..., 2, :]

    def __iter__(self) -> Iterator[Array]:
        return iter(jnp.unstack(self.array, axis=-2))

    def __getitem__(self, index: Any) -> Vec3:
        """Index the axes in front."""
        return Vec3(self.array[index])

    def without(self, direction: Vec3) -> Vec3:
        """The component perpendicular to the unit vector `direction`."""
        return self - direction * self.dot(direction)

    def cross(self, other: Vec3) -> Vec3:
        return Vec3(cross(self.array, other.array))

    def length(self) -> Array:
        return safe_math.sqrt(self.dot(self))

    def unit(self) -> Vec3:
        """The normalised vector, or zero if its length is negligible."""
        return self * safe_math.inverse_sqrt(self.dot(self))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mat3:
    """A matrix, stored column by column. The columns of a rotation are the body's axes."""

    array: Any
    rank = 2

    @staticmethod
    def of(x: Vec3, y: Vec3, z: Vec3) -> Mat3:
        return Mat3(stack(x.array, y.array, z.array, axis=-3))

    @staticmethod
    def diagonal(entries: Vec3) -> Mat3:
        return Mat3(product(entries.array[..., None, :], np.eye(3)[..., None]))

    @property
    def x(self) -> Vec3:
        return Vec3(self.array[..., 0, :, :])

    @property
    def y(self) -> Vec3:
        return Vec3(self.array[..., 1, :, :])

    @property
    def z(self) -> Vec3:
        return Vec3(self.array[..., 2, :, :])

    def __iter__(self) -> Iterator[Vec3]:
        return map(Vec3, jnp.unstack(self.array, axis=-3))

    def __mul__(self, scale: ArrayLike) -> Mat3:
        return Mat3(product(self.array, _with_component_axes(scale, 2)))

    def __matmul__(self, other: Mat3) -> Mat3:
        return Mat3(product(self.array[..., None, :, :, :], other.array[..., None, :], summed=-3))

    def transposed(self) -> Mat3:
        return Mat3(self.array.swapaxes(-3, -2))

    def apply(self, vector: Vec3) -> Vec3:
        return Vec3(product(self.array, vector.array[..., None, :], summed=-3))

    def apply_transposed(self, vector: Vec3) -> Vec3:
        return Vec3(product(self.array, vector.array[..., None, :, :], summed=-2))

    def crossed_by(self, vector: Vec3) -> Mat3:
        """`vector.cross(column)` for each column."""
        return Mat3(cross(vector.array[..., None, :, :], self.array))

    def dual(self) -> Mat3:
        """The inverse transpose, whose columns are the dual basis of this matrix's columns."""
        x, y, z = self
        across = y.cross(z)
        return Mat3.of(across, z.cross(x), x.cross(y)) * (1 / x.dot(across))

    def inverse_root(self) -> Mat3:
        """The upper triangular U for which U U^T is the inverse of this positive definite matrix.

        U is the inverse transpose of the Cholesky factor L.
        """
        (xx, xy, xz), (_, yy, yz), (_, _, zz) = self
        uxx = 1.0 / jnp.sqrt(xx)
        lyx, lzx = xy * uxx, xz * uxx
        uyy = 1.0 / jnp.sqrt(yy - lyx**2)
        lzy = (yz - lzx * lyx) * uyy
        uzz = 1.0 / jnp.sqrt(zz - lzx**2 - lzy**2)
        uxy = -lyx * uxx * uyy
        uxz = -(lzx * uxx + lzy * uxy) * uzz
        uyz = -lzy * uyy * uzz
        zero = jnp.zeros_like(xx)
        return Mat3.of(Vec3.of(uxx, zero, zero), Vec3.of(uxy, uyy, zero), Vec3.of(uxz, uyz, uzz))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Quat:
    """A quaternion, as its scalar and vector parts."""

    w: Any
    v: Vec3

    @staticmethod
    def of(array: Array) -> Quat:
        """The quaternion of an array `(..., 4, worlds)`, in the order w, x, y, z."""
        w, v = jnp.split(array, [1], axis=-2)
        return Quat(w.squeeze(-2), Vec3(v))

    @staticmethod
    def exp_small(rotation: Vec3) -> Quat:
        """The exponential map for the small rotation of a substep, by a series for tan(angle / 2).

        It needs no guard at zero and no sine. The angle's relative error is below angle^6 / 1000.
        """
        square = rotation.dot(rotation)
        scale = 0.5 + square * (1 / 24 + square * (1 / 240))
        w = jax.lax.rsqrt(1 + scale**2 * square)
        return Quat(w, rotation * (scale * w))

    @staticmethod
    def exp(rotation: Vec3) -> Quat:
        """The exponential map: the quaternion of a rotation vector, which is axis times angle."""
        square = rotation.dot(rotation)
        small = square < SERIES_BELOW
        angle = jnp.sqrt(jnp.where(small, 1.0, square))
        w = jnp.where(small, 1 - square / 8 + square**2 / 384, jnp.cos(angle / 2))
        scale = jnp.where(small, 0.5 - square / 48 + square**2 / 3840, jnp.sin(angle / 2) / angle)
        return Quat(w, rotation * scale)

    @property
    def array(self) -> Array:
        return jnp.concatenate([self.w[..., None, :], self.v.array], axis=-2)

    def __mul__(self, other: Quat) -> Quat:
        return Quat(
            self.w * other.w - self.v.dot(other.v),
            other.v * self.w + self.v * other.w + self.v.cross(other.v),
        )

    def inverse(self) -> Quat:
        return Quat(self.w, -self.v)

    def unit(self) -> Quat:
        scale = 1.0 / jnp.sqrt(self.w**2 + self.v.dot(self.v))
        return Quat(self.w * scale, self.v * scale)

    def log(self) -> Vec3:
        """The logarithmic map: the shortest rotation vector that gives this unit quaternion."""
        side = safe_math.sign(self.w)
        return self.v * (2 * side * angle_over_sine(self.v.dot(self.v), self.w * side))

    def displace(self, vector: Vec3) -> Vec3:
        """How far the rotation moves a vector, without the rounding of a subtraction."""
        across = self.v.cross(vector)
        return (across * self.w + self.v.cross(across)) * 2.0

    def rotate(self, vector: Vec3) -> Vec3:
        return vector + self.displace(vector)

    def matrix(self) -> Mat3:
        """The rotation matrix of a unit quaternion: (1 - 2 v^T v) I + 2 v v^T + 2 w [v]x."""
        eye, twice = Mat3(jnp.eye(3, dtype=self.w.dtype)[..., None]), self.v * 2.0
        outer = product(self.v.array[..., None, :], twice.array[..., None, :, :])
        rest = (eye * (1 - self.v.dot(twice))).array + eye.crossed_by(twice * self.w).array
        return Mat3(rest + outer)


def largest(values: Vec3) -> Array:
    """Which component is the largest: 0, 1 or 2."""
    x, y, z = values
    return jnp.where((x >= y) & (x >= z), 0, jnp.where(y >= z, 1, 2))


def unit_axis(axis: Array) -> Vec3:
    """The unit vector along x, y or z."""
    return Vec3((axis[..., None, :] == jnp.arange(3)[:, None]).astype(float))
