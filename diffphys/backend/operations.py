"""Short sums, cross products and `any_world`, as JAX primitives.

Each is one equation, as is its derivative, which keeps tracing quick. XLA's CPU compiler gets its
own form of them, because it hands a short sum to a library that is tens of times slower on it.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.typing import ArrayLike

from diffphys.backend.optimization_barriers import barrier
from diffphys.backend.sharding import result_type, varying_alike

Shape = tuple[int, ...]
Function = TypeVar("Function", bound=Callable[..., Any])
SHORT = 6
"""The longest sum that XLA writes out term by term."""
_KEEP_SAVED = jax.checkpoint_policies.save_only_these_names("saved")


def remat(function: Function) -> Function:
    """Rematerialise: reverse mode recomputes this loop body instead of storing its many values."""
    return cast(Function, jax.checkpoint(function, prevent_cse=False, policy=_KEEP_SAVED))


def saved(tree: Any) -> Any:
    """Mark values that `remat` stores, because computing them again would take much longer."""
    return jax.tree.map(lambda leaf: checkpoint_name(leaf, "saved"), tree)


def any_world(flags: Array) -> Array:
    """Whether any flag is set, reduced over the axis of a `vmap` too.

    A `cond` on the result therefore stays a branch under `vmap`, and does not become a `select`. In
    a native kernel each world gets its own answer, so the caller's result must not depend on which
    of the two it gets.
    """
    return _any_world.bind(flags)


def product(a: ArrayLike, b: ArrayLike, summed: int | Shape = ()) -> Array:
    """`a * b` with broadcasting, and summed over any axes given."""
    a, b = _promote(a, b)
    shape = np.array(jnp.broadcast_shapes(a.shape, b.shape), int)
    shape[np.array(summed, int)] = 1
    return _product.bind(a, b, shape=tuple(shape.tolist())).squeeze(summed)


def total(tree: Any, axes: int | Shape) -> Any:
    """The sum of every leaf over short axes."""
    return jax.tree.map(lambda leaf: product(leaf, 1.0, axes), tree)


def spread_to(value: ArrayLike, shape: Shape) -> Array:
    """`jnp.broadcast_to`, with a fast derivative."""
    value = jnp.asarray(value)
    if value.shape == shape or not jnp.issubdtype(value.dtype, jnp.floating):
        return jnp.broadcast_to(value, shape)
    return product(value, jnp.ones(shape, value.dtype))


def broadcast(*values: ArrayLike) -> list[Array]:
    shape = jnp.broadcast_shapes(*map(jnp.shape, values))
    return [spread_to(value, shape) for value in values]


def cross(a: Array, b: Array) -> Array:
    """The cross product along axis -2."""
    return _cross.bind(*broadcast(*_promote(a, b)))


@jax.jit
def first_largest(values: Array) -> Array:
    """`argmax` over a short first axis, as comparisons that XLA vectorises."""
    best, *others = jnp.unstack(jax.lax.stop_gradient(values))
    place = jnp.zeros(best.shape, int)
    for number, value in enumerate(others, 1):
        larger = value > best
        place, best = jnp.where(larger, number, place), jnp.where(larger, value, best)
    return place


def _promote(*values: Any) -> list[Array]:
    """Arrays of one floating type and one rank. NumPy constants take the type of the others."""
    traced = [value for value in values if isinstance(value, Array)]
    dtype = jnp.result_type(*traced, float)
    rank = max(map(jnp.ndim, values))
    arrays = [jnp.asarray(value, dtype) for value in values]
    return varying_alike(*(jnp.expand_dims(array, range(rank - array.ndim)) for array in arrays))


def _primitive(name: str, plain: Callable[..., Array], on_cpu: Callable[..., Array]) -> Primitive:
    primitive = Primitive(name)
    primitive.def_impl(plain)
    primitive.def_abstract_eval(
        lambda first, *_, **options: first.update(
            shape=options.get("shape", first.shape), weak_type=False
        )
    )
    mlir.register_lowering(primitive, mlir.lower_fun(plain, multiple_results=False))
    mlir.register_lowering(primitive, mlir.lower_fun(on_cpu, multiple_results=False), "cpu")
    return primitive


_any_world = Primitive("any_world")
_any_world.def_impl(jnp.any)
_any_world.def_abstract_eval(lambda flags: result_type(flags, (), flags))
mlir.register_lowering(_any_world, mlir.lower_fun(jnp.any, multiple_results=False))
batching.primitive_batchers[_any_world] = lambda operands, _: (_any_world.bind(*operands), None)


def _summed_axes(terms: Array, shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size == 1 and terms.shape[axis] != 1]


def _product_plain(a: Array, b: Array, shape: Shape) -> Array:
    terms = a * b
    return jnp.broadcast_to(terms.sum(_summed_axes(terms, shape), keepdims=True), shape)


def _product_on_cpu(a: Array, b: Array, shape: Shape) -> Array:
    """XLA vectorises a sum only over one short axis, so a longer one is taken in stages."""
    terms, first = a * b, True
    if not terms.size:
        return jnp.zeros(shape, terms.dtype)
    for axis in _summed_axes(terms, shape):
        before, size, after = terms.shape[:axis], terms.shape[axis], terms.shape[axis + 1 :]
        factor = next((n for n in range(SHORT, 1, -1) if size % n == 0), size)
        in_two = after and factor < size <= SHORT**2
        for length in (size // factor, factor) if in_two else (size,):
            terms = (terms if first else barrier(terms)).reshape(*before, length, -1, *after)
            terms = jax.lax.reduce(terms, jnp.zeros((), terms.dtype), _opaque_add, [axis])
            first = False
    return jnp.broadcast_to(terms, shape)


def _opaque_add(a: Array, b: Array) -> Array:
    """An addition that XLA does not recognise, and so compiles itself instead of calling a library.

    `reduce_precision` to the type's own precision changes no value.
    """
    info = jnp.finfo(a.dtype)
    return jax.lax.reduce_precision(a + b, info.nexp, info.nmant)


def _product_batched(operands: Any, axes: Any, shape: Shape) -> tuple[Array, int]:
    a, b = (
        operand[None] if axis is None else jnp.moveaxis(operand, axis, 0)
        for operand, axis in zip(operands, axes, strict=True)
    )
    size = len(b) if axes[0] is None else len(a)
    return _product.bind(a, b, shape=(size, *shape)), 0


_product = _primitive("product", _product_plain, _product_on_cpu)
ad.defbilinear(
    _product,
    lambda cotangent, a, b, shape: _product.bind(cotangent, b, shape=a.aval.shape),
    lambda cotangent, a, b, shape: _product.bind(cotangent, a, shape=b.aval.shape),
)
batching.primitive_batchers[_product] = _product_batched


def _cross_terms(a: Array, b: Array) -> Array:
    ax, ay, az = jnp.split(a, 3, axis=-2)
    bx, by, bz = jnp.split(b, 3, axis=-2)
    return jnp.concatenate([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axis=-2)


def _cross_batched(operands: Any, axes: Any) -> tuple[Array, int]:
    pairs = zip(operands, axes, strict=True)
    return cross(*(x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs)), 0


_cross = _primitive("cross", _cross_terms, lambda a, b: barrier(_cross_terms(a, b)))
ad.defbilinear(
    _cross,
    lambda cotangent, _, b: _cross.bind(b, cotangent),
    lambda cotangent, a, _: _cross.bind(cotangent, a),
)
batching.primitive_batchers[_cross] = _cross_batched
