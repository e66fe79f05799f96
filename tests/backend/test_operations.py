"""The engine's own primitives against plain JAX, and its indexing against NumPy."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose
from support.sparse import PARENTS, PATTERNS, SIZE, dominant

from diffphys.backend import compiled, fused
from diffphys.backend.linear_algebra import matmul, path_sums, solve_sparse, subtree_sums
from diffphys.backend.loops import scan_first
from diffphys.backend.operations import cross, product
from diffphys.math.fixed_point import fixed_point
from diffphys.math.indexing import gather, scatter_add

RANDOM = np.random.default_rng(0)
A, B = jnp.array(RANDOM.normal(size=(12, 4, 3, 5))), jnp.array(RANDOM.normal(size=(4, 3, 1)))
ROWS = np.array([3, 0, 7, 3, 11, 5])


def twice(a, b):
    return jax.lax.scan(lambda x, _: (jnp.sin(x) * b, None), a, length=2)[0]


CASES = {
    "scale": (product, lambda a, b: a * b),
    "dot": (lambda a, b: product(a, b, -2), lambda a, b: (a * b).sum(-2)),
    "long sum": (lambda a, b: product(a, b, (0, 1)), lambda a, b: (a * b).sum((0, 1))),
    "cross": (cross, lambda a, b: jnp.cross(a, b, axis=-2)),
    "route": (
        lambda a, b: scatter_add(gather(a, ROWS) * b, ROWS % 5, 6),
        lambda a, b: jnp.zeros_like(a[:6]).at[ROWS % 5].add(a[ROWS] * b),
    ),
    "native kernel": (compiled(twice, "native"), twice),
    "fenced": (compiled(twice, "xla"), twice),
    "fused": (
        fused(lambda a, b: compiled(twice, "native")(a, b) * b),
        lambda a, b: twice(a, b) * b,
    ),
    "settle": (
        lambda a, b: fixed_point(
            lambda x: x / 4 + a * b, a * b, 20, lambda x, y: (x != y).any((0, 1, 2))
        ),
        lambda a, b: a * b * 4 / 3,
    ),
}


@pytest.mark.parametrize(("ours", "plain"), CASES.values(), ids=CASES)
def test_primitive_matches_plain_jax_under_every_transformation(ours, plain):
    assert_allclose(ours(A, B), plain(A, B), atol=1e-5)
    many = jnp.stack([B, 2 * B], axis=1)
    found, expected = (jax.jit(jax.vmap(f, (None, 1)))(A, many) for f in (ours, plain))
    assert_allclose(found, expected, atol=2e-5)
    check_grads(jax.jit(ours), (A, B), order=2, eps=0.01, atol=1e-2, rtol=1e-2)


def assert_same_under_transformations(ours, plain, backend, *shapes):
    """The value, `jvp`, `grad`, and `vmap` over each operand and over both."""

    def transformed(function, a, b, tangents, many_a, many_b):
        return [
            jax.jvp(function, (a, b), tangents),
            jax.grad(lambda a, b: jnp.sin(function(a, b)).sum(), (0, 1))(a, b),
            jax.vmap(function, (2, None))(many_a, b),
            jax.vmap(function, (None, 0))(a, many_b),
            jax.vmap(function, (2, 0))(many_a, many_b),
        ]

    random = np.random.default_rng(1)
    a, b = (random.normal(size=(5, *shape)).astype("f4") for shape in shapes)
    operands = a[0], b[0], (a[1], b[1]), np.moveaxis(a[2:], 0, 2), b[2:]
    found = jax.jit(compiled(partial(transformed, ours), backend))(*operands)
    expected = jax.jit(partial(transformed, plain))(*operands)
    chex.assert_trees_all_close(found, expected, rtol=1e-5, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["xla", "native"])
def test_tree_sums_match_a_dense_product_under_every_transformation(backend):
    count = len(PARENTS)
    to_parent = PARENTS[:, None] == np.arange(count)
    paths = np.linalg.inv(np.eye(count) - to_parent)  # the sum of all powers of `to_parent`

    def ours(a, b):
        return subtree_sums(a, PARENTS) * path_sums(b, PARENTS)

    def plain(a, b):
        return jnp.tensordot(paths.T, a, 1) * jnp.tensordot(paths, b, 1)

    assert_same_under_transformations(ours, plain, backend, (count, 3, 2), (count, 3, 2))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["xla", "native"])
@pytest.mark.parametrize("sparsity", ["banded", "arrow", "dense"])
def test_sparse_solve_matches_a_dense_one_under_every_transformation(sparsity, backend):
    pattern = PATTERNS[sparsity]

    def ours(a, b):
        return solve_sparse(dominant(a, pattern), a[0] ** 2, b, pattern)

    def plain(a, b):
        return jax.vmap(jnp.linalg.solve, -1, -1)(
            dominant(a, pattern) + np.eye(SIZE)[..., None] * a[0] ** 2, b
        )

    assert_same_under_transformations(ours, plain, backend, (SIZE, SIZE, 2), (SIZE, 2, 2))


@pytest.mark.parametrize("backend", ["xla", "native"])
@pytest.mark.parametrize("rows", [2, 9])
def test_matmul_matches_einsum_under_every_transformation(rows, backend):
    plain = partial(jnp.einsum, "kiw,kjw->ijw")
    assert_same_under_transformations(matmul, plain, backend, (3, rows, 2), (3, 4, 2))


@pytest.mark.parametrize("backend", ["xla", "native"])
def test_scan_first_sums_each_worlds_own_number_of_items(backend):
    def weighted_squares(values, count):
        def square(_, item):
            return None, (item[0], item[1] ** 2)

        def add(total, item):
            return total + jnp.where(item[0] < count, item[1] * values[0], 0.0), None

        _, squares = scan_first(square, None, (jnp.arange(len(values)), values), count)
        return scan_first(add, jnp.zeros(()), squares, count)[0]

    def plain(values, count):
        return jnp.where(jnp.arange(len(values)) < count, values**2 * values[0], 0.0).sum()

    values, counts = jnp.array(RANDOM.normal(size=(19, 10))), jnp.arange(19) % 11
    for transform in (lambda f: f, jax.grad):
        found = jax.jit(jax.vmap(compiled(transform(weighted_squares), backend)))(values, counts)
        assert_allclose(found, jax.vmap(transform(plain))(values, counts), atol=1e-5)


def test_a_settled_start_still_gets_the_whole_derivative():
    def root(target):
        return fixed_point(
            lambda x: (x + target) / 2, jnp.ones(1), 20, lambda old, new: old != new
        )[0]

    assert jax.grad(root)(1.0) == pytest.approx(1.0, abs=1e-5)


def test_each_world_can_have_its_own_indices():
    values, index = RANDOM.normal(size=(4, 3, 5)), RANDOM.integers(4, size=(6, 5))
    gathered = gather(jnp.array(values), jnp.array(index[:, None]))
    summed = scatter_add(gathered, jnp.array(index[:, None]), 4)
    for world in range(5):
        own = values[..., world]
        assert_allclose(gathered[..., world], own[index[:, world]], atol=1e-6)
        repeats = np.bincount(index[:, world], minlength=4)[:, None]
        assert_allclose(summed[..., world], own * repeats, atol=1e-5)
