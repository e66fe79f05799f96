"""Every primitive that the native backend implements, against XLA."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from support.guard_pages import check
from support.sparse import PARENTS, PATTERNS, SIZE, dominant

from diffphys.backend import compiled
from diffphys.backend.compiler.translate import PRIMITIVES, bodies
from diffphys.backend.linear_algebra import (
    determinant_sign,
    matmul,
    path_sums,
    solve_sparse,
    subtree_sums,
)
from diffphys.backend.loops import scan_first
from diffphys.backend.operations import any_world, cross, product
from diffphys.backend.static_scatter import route

WORLDS = 11
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-12, 87.0, -3e9, 1e20, np.inf, -np.inf, np.nan]
INTEGERS = [0, 1, -1, 2, -7, 31, 32, 33, 1000, 2**31 - 1, -(2**31)]


def numbers(*shape, dtype="f4", seed=0):
    values = np.random.default_rng(seed).normal(size=(WORLDS, *shape))
    return values > 0 if dtype == "b1" else (values * (1 if dtype[0] == "f" else 9)).astype(dtype)


def indices(*shape, size, seed=1):
    """Mostly within the size, and some far outside it."""
    random = np.random.default_rng(seed)
    near = random.integers(-3, size + 3, (WORLDS, *shape))
    return np.where(
        random.random(near.shape) < 0.15, random.choice(INTEGERS, near.shape), near
    ).astype("i4")


def pairs(values, dtype):
    a, b = np.array(list(itertools.product(values, values))).astype(dtype).T
    return a.reshape(len(values), -1), b.reshape(len(values), -1)


def every(*functions):
    return lambda *args: [function(*args) for function in functions]


def comparisons(a, b):
    return every(lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min)(a, b)


def float_arithmetic(a, b):
    binary = every(lax.add, lax.sub, lax.mul, lax.div, lax.rem, comparisons)
    unary = every(lax.abs, lax.neg, lax.sign, lax.floor, lax.ceil, lax.round, jnp.round, lax.sqrt)
    more = every(lax.rsqrt, lax.square, lax.is_finite, lambda x: x**3, lambda x: x**0)
    return binary(a, b), unary(a), more(a), lax.clamp(b, a, b + 1), (a + 9.0) ** -2


def integer_arithmetic(a, b):
    shifts = every(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
    bits = every(lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, shifts)
    arithmetic = every(lax.add, lax.sub, lax.mul, lax.div, lax.rem, comparisons)
    return bits(a, b), arithmetic(a, b), ~a, -a, jnp.abs(a), jnp.sign(a), a % 7, a // 3


def conversions(a):
    types = [bool, "i4", "u4", "f4"]
    return [a.astype(own) for own in types], lax.bitcast_convert_type(a, "u4")


def layouts(a):
    return [
        a.reshape(-1)[3:40:3],
        lax.reshape(a, (a.size,), (2, 0, 1)),
        jnp.flip(a.transpose(1, 2, 0), 1) * 2,
        jnp.concatenate([a, a[:, :1] + 1], 1),
        lax.pad(a, a[0, 0, 0], [(1, -2, 1), (0, 2, 0), (-1, 0, 2)]),
        jnp.split(a, [2, 5]),
        jnp.stack([a[0], a[1]], 1),
        jnp.unstack(a, axis=1),
        jnp.tile(a[0], (2, 3)),
        jnp.broadcast_to(a[:, None, 0], (len(a), 20, a.shape[2])) + jnp.arange(20)[:, None],
        a[:0] + 1,
        lax.optimization_barrier(checkpoint_name(jnp.copy(lax.stop_gradient(a)), "a")),
        lax.empty((3,), "f4").at[:].set(a[0, :, 0]),
    ]


def joined(a):
    """Long arrays whose registers hold the ends of two or three pieces."""
    padded = jnp.pad(a, (21, 40))
    pieces = jnp.concatenate([a[3:50] * 2, a[:37] + 1, -a[10:]])
    return padded[5:140] * padded[20:155], pieces * 3, jnp.roll(a * a, 9) + a, ~jnp.pad(a > 0, 7)


def reductions(a):
    ways = [jnp.sum, jnp.max, jnp.min, jnp.argmax, jnp.argmin, jnp.cumsum]
    found = [[way(a, axis) for way in ways] for axis in range(a.ndim)]
    flags = a > -1
    xor = lax.reduce_xor(flags, (0,))
    running = lax.cummax(a, 0, reverse=True), lax.cummin(a, 1), jnp.cumprod(a, 1)
    return found, running, a.prod(1), a.sum(), a[:0].sum(0), flags.all(0), flags.any(1), xor


def products(a, b):
    own = product(a, b, 0), product(a, b[:1], (1, 2)), cross(a, b), any_world(a > 2.5)
    return own, a[0] @ b[1].T, jnp.einsum("nij,nik->njk", a, b), jnp.einsum("nij,nij", a, b)


def routes(a):
    sources, targets = np.random.default_rng(0).integers(0, len(a), (2, 60))
    return route(a, sources, targets, len(a) + 1), route(a, sources, targets // 9, 3)


def tree_sums(a):
    return subtree_sums(a, PARENTS), path_sums(a, PARENTS)


def sparse_solves(a, b):
    solutions = [solve_sparse(dominant(a, own), a[0] ** 2, b, own) for own in PATTERNS.values()]
    flipped = [(dominant(a, own) * jnp.sign(b[:, :1]), own) for own in PATTERNS.values()]
    return solutions, [determinant_sign(matrix, 0 * a[0], own) for matrix, own in flipped]


def matrix_products(a, b):
    return matmul(a, b), matmul(a[:, :2], b)


def sorting(a, b):
    ties = jnp.round(a)
    return jnp.sort(a), jnp.argsort(ties, 0), lax.top_k(a, 3), lax.sort([ties, b], num_keys=2)


def gathers(a, i):
    modes = [a.at[i].get(mode=mode) for mode in ("clip", "fill")]
    windows = lax.dynamic_slice(a, (i[0], i[1]), (2, 2)), a[i, i[::-1]], a[:, i]
    along = jnp.take_along_axis(a[:1].repeat(len(i), 0), i[:, None], 1)
    return modes, windows, along, a[np.array([2, 0, 2])], jnp.searchsorted(jnp.sort(a[:, 0]), a[0])


def scatters(a, i):
    new, places = a[i % len(a)] * 2, np.array([0, 2, 2, 1])
    ways = [getattr(a.at[i], how)(new) for how in ("add", "subtract", "multiply", "min", "max")]
    window = lax.dynamic_update_slice(a, a[:2, :2] + 1, (i[0], i[1]))
    others = a.at[i].add(new, mode="clip"), a.at[i[0] + jnp.arange(3)].set(a[:3], mode="drop")
    return ways, window, others, a.at[places].add(a[0]), (a > 0).at[i].set(True)


def loops(a, n):
    def body(carry, row):
        total, last = carry
        return (jnp.roll(total, 1) + last, row), (total.sum(), total * row)

    def halve(carry):
        return carry[0] + 1, carry[1][::-1] / 2

    scans = [
        lax.scan(body, (a[0], a[1]), a[:k], reverse=r) for k in (0, 1, 5) for r in (False, True)
    ]
    used = jnp.where(jnp.arange(len(a))[:, None] < n % 6, a, 0)
    total, _ = scan_first(lambda total, row: (total + row, None), a[0], used, n % 6)
    return scans, total, lax.while_loop(lambda carry: carry[0] < n % 6, halve, (0, a))


def branches(a, n):
    options = [
        lambda x: x + 1,
        lambda x: x[::-1],
        lambda x: lax.cond(n > 2, jnp.abs, jnp.negative, x),
    ]
    return lax.switch(n, options, a), lax.select_n(n % 3, a, -a, a * 3)


def calls(a):
    doubled = jax.custom_vjp(lambda x: x * 2)
    doubled.defvjp(lambda x: (x * 2, None), lambda _, g: (g * 2,))
    mapped = jax.custom_batching.custom_vmap(lambda x: x - 1)
    mapped.def_vmap(lambda size, batched, x: (x - 1, batched[0]))
    wrapped = jax.nn.relu, doubled, mapped, jax.checkpoint(jnp.square), compiled(jnp.abs, "native")

    def looped(x):
        return lax.scan(lambda c, r: (c * r + jnp.square(x[1]), None), x[0], x)[0].sum()

    def branched(x):
        return lax.cond(x.sum() > 0, lambda: jnp.square(x * x), lambda: x).sum()

    backward = map(jax.grad, (looped, jax.checkpoint(looped), branched))
    return every(*wrapped, *backward)(a)


EXACT = {
    "floats": (float_arithmetic, *pairs(FLOATS, "f4")),
    "total order": (every(lax.eq_to_p.bind, lax.lt_to_p.bind), *pairs(FLOATS, "f4")),
    "signed": (integer_arithmetic, *pairs(INTEGERS, "i4")),
    "unsigned": (integer_arithmetic, *pairs(INTEGERS, "u4")),
    "flags": (every(comparisons, jnp.logical_xor, lambda a, b: ~a & b | a), *pairs([0, 1], "b1")),
    "from floats": (conversions, np.array(FLOATS, "f4")),
    "from integers": (conversions, np.array(INTEGERS, "i4")),
    "layouts": (layouts, numbers(9, 3, 2)),
    "joined": (joined, numbers(100, dtype="i4").astype("f4")),
    "sorting integers": (jnp.sort, indices(2, 37, size=20)),
    "sorting": (
        sorting,
        np.where(numbers(5, 13) > 1.5, np.nan, numbers(5, 13)),
        numbers(5, 13, seed=1),
    ),
}
ROUNDED = {
    "short reductions": (reductions, numbers(3, 4)),
    "long reductions": (reductions, numbers(37, 15)),
    "products": (products, numbers(19, 3, 2), numbers(19, 3, 2, seed=1)),
    "matrix products": (matrix_products, numbers(3, 13, 1), numbers(3, 4, 1, seed=1)),
    "routes": (routes, numbers(21, 3)),
    "tree sums": (tree_sums, numbers(len(PARENTS), 6, 1)),
    "sparse solves": (sparse_solves, numbers(SIZE, SIZE, 1), numbers(SIZE, 2, 1, seed=1)),
    "loops": (loops, numbers(6, 19), numbers(dtype="i4")),
    "scalar loops": (loops, numbers(6, 3), numbers(dtype="i4")),
    "branches": (branches, numbers(19), indices(size=3)),
    "calls": (calls, numbers(4, 3)),
} | {
    f"{function.__name__} {shape}": (function, numbers(*shape), indices(count, size=shape[0]))
    for function in (gathers, scatters)
    for shape, count in (((3, 2), 2), ((3, 3), 30), ((21, 3), 18), ((6, 50), 5))
}
UNARY = "sin cos tan atan exp expm1 log log1p tanh logistic"
UNARY += " acos acosh asin asinh atanh cbrt cosh sinh erf erfc exp2"


def elementary(a, b):
    return [getattr(lax, name)(a) for name in UNARY.split()], lax.atan2(a, b), lax.pow(a, b)


@pytest.mark.parametrize("name", EXACT)
def test_special_values_come_out_as_in_xla(name):
    check(*EXACT[name], rtol=3e-7, atol=1e-37)


@pytest.mark.parametrize("name", ROUNDED)
def test_arrays_come_out_as_in_xla(name):
    check(*ROUNDED[name], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["floats", "signed", "products", "gathers (21, 3)", "loops"])
def test_64_bits_come_out_as_in_xla(name):
    function, *batches = (EXACT | ROUNDED)[name]
    with jax.enable_x64():
        check(function, *(x.astype(x.dtype.kind + "8") for x in batches), rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_elementary_functions_at_special_values(dtype):
    values = [x for x in FLOATS if not 1e8 < abs(x) < np.inf]
    with jax.enable_x64(dtype == "f8"):
        check(elementary, *pairs(values, dtype), rtol=1e-5 if dtype == "f4" else 1e-13, atol=1e-37)


def test_elementary_functions_are_within_four_units_in_the_last_place():
    random = np.random.default_rng(0)
    a, b = (random.normal(size=(2, 1, 4000)) * 10 ** random.uniform(-4, 2, (2, 1, 4000))).astype(
        "f4"
    )
    found = jax.tree.leaves(jax.jit(compiled(elementary, "native"))(a, b))
    with jax.enable_x64():
        exact = jax.tree.leaves(jax.jit(elementary)(a.astype("f8"), b.astype("f8")))
    for own, expected in zip(found, map(np.asarray, exact), strict=True):
        with np.errstate(over="ignore"):
            np.testing.assert_allclose(own, expected.astype("f4"), rtol=4 * 2.0**-23, atol=1e-37)


def test_no_primitive_is_left_out():
    cases = [*EXACT.values(), *ROUNDED.values(), (elementary, numbers(), numbers())]
    traced = (jax.make_jaxpr(function)(*(x[0] for x in batches)) for function, *batches in cases)

    def names(program):
        for eqn in program.eqns:
            yield eqn.primitive.name
            for body in bodies(eqn):
                yield from names(body)

    missing = PRIMITIVES - {name for own in traced for name in names(own)}
    assert missing <= {"closed_call", "eval_jaxpr"}  # JAX's own, under its old and its new name
