"""Running many small kernels as one on the CPU, which saves starting each and keeps the cache warm.

It is a hint to XLA, and results do not depend on it. XLA aborts if such a kernel has an argument
that it finds no use for. So the call is a primitive, whose derivatives are such calls again, and
each is given a use for all its arguments as it is lowered.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, Primitive, jaxprs_in_params
from jax.interpreters import ad, batching, mlir
from jax.interpreters import partial_eval as pe

from diffphys.core.closures import opened
from diffphys.core.kernels import Function, fence_all
from diffphys.core.routes import is_narrow

PLAIN = re.compile(
    "abs|add|add_any|and|anywhere|argm..|broadcast_in_dim|concatenate|cond|convert_element_type|"
    "copy|cos|cross|custom_jvp_call|div|dynamic_slice|eq|exp|fence|ge|gt|integer_pow|iota|jit|le|"
    "lt|max|min|mul|ne|neg|not|or|pad|product|reduce_and|reduce_or|rem|remat2|reshape|rev|"
    "round|rsqrt|scan|select_n|sign|sin|slice|split|sqrt|square|squeeze|stack|stop_gradient|sub|"
    "tanh|tile|transpose|unstack|while|xor"
)
"""The primitives that such a kernel can hold, with their derivatives. A scatter is not one, nor
another such kernel, with which XLA has aborted."""
SHORT_SUM = 2048
"""XLA hands a longer reduction to a library, which such a kernel cannot call."""

Flat = Callable[..., Sequence[Any]]


def as_one_kernel(function: Function) -> Function:
    """The function, as one kernel if it is plain enough. Reverse mode runs it again."""

    def run(*arguments: Any) -> Any:
        if jax.default_backend() != "cpu":
            return function(*arguments)
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = _bind(traced, jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return cast(Function, run)


def forward_as_one_kernel(function: Function) -> Function:
    """The same, but its derivative is left as it is: one that is large gains nothing."""

    def run(*arguments: Any) -> Any:
        plain, known = opened(function, *arguments)
        merged = jax.custom_jvp(as_one_kernel(plain))
        merged.defjvp(partial(jax.jvp, plain))
        return merged(known, *arguments)

    return cast(Function, run)


def _call(function: Flat, *operands: Any) -> list[Any]:
    return _bind(jax.make_jaxpr(function)(*operands), operands)


def _bind(traced: Any, operands: Sequence[Any]) -> list[Any]:
    if not _is_plain(traced.jaxpr):
        return jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *operands)
    own = traced.jaxpr
    program = own.replace(
        constvars=[],
        invars=[*own.constvars, *own.invars],
        debug_info=own.debug_info.with_unknown_names(),
    )
    program, used = pe.dce_jaxpr(program, [True] * len(own.outvars))
    return _merged.bind(*_chosen([*traced.consts, *operands], used), program=program)


def _is_plain(program: Jaxpr) -> bool:
    def plain(step: Any) -> bool:
        name = step.primitive.name
        if name in ("reduce_sum", "reduce_min", "reduce_max"):
            return step.invars[0].aval.size <= SHORT_SUM
        if name == "route":
            return is_narrow(step.params["ends"])
        return bool(PLAIN.fullmatch(name)) and all(map(_is_plain, jaxprs_in_params(step.params)))

    return all(map(plain, program.eqns))


def _chosen(values: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    return [value for value, flag in zip(values, flags, strict=True) if flag]


def _filled(values: Sequence[Any], flags: Sequence[bool], others: Sequence[Any]) -> list[Any]:
    """The others, with these values in the flagged places."""
    each = iter(values)
    return [next(each) if flag else other for flag, other in zip(flags, others, strict=True)]


def _evaluated(*operands: Any, program: Jaxpr) -> list[Any]:
    return jax.core.eval_jaxpr(program, [], *operands)


def _on_cpu(*operands: Any, program: Jaxpr) -> list[Any]:
    call = jax.jit(lambda *own: _evaluated(*fence_all(own), program=program))
    with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
        return call(*operands)


def _batched(operands: Any, axes: Any, program: Jaxpr) -> tuple[list[Any], list[int]]:
    each = jax.vmap(lambda *own: _evaluated(*own, program=program), tuple(axes))
    return _call(each, *operands), [0] * len(program.outvars)


def _derivative(operands: Any, changes: Any, program: Jaxpr) -> tuple[list[Any], list[Any]]:
    results = _merged.bind(*operands, program=program)
    varies = [not isinstance(change, ad.Zero) for change in changes]
    smooth = [jnp.issubdtype(result.dtype, jnp.floating) for result in results]

    def of_some(*some: Any) -> list[Any]:
        return _chosen(_evaluated(*_filled(some, varies, operands), program=program), smooth)

    def linear(*given: Any) -> list[Any]:
        return jax.jvp(of_some, tuple(_chosen(operands, varies)), given)[1]

    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, _filled(_call(linear, *_chosen(changes, varies)), smooth, zeros)


def _transposed(cotangents: Any, *operands: Any, program: Jaxpr) -> list[Any]:
    linear = [ad.is_undefined_primal(operand) for operand in operands]
    felt = [not isinstance(cotangent, ad.Zero) for cotangent in cotangents]

    def of_some(*some: Any) -> list[Any]:
        return _chosen(_evaluated(*_filled(some, linear, operands), program=program), felt)

    def back(*given: Any) -> Sequence[Any]:
        shapes = (operand.aval for operand in _chosen(operands, linear))
        return jax.linear_transpose(of_some, *shapes)(list(given))

    return _filled(_call(back, *_chosen(cotangents, felt)), linear, [None] * len(operands))


_merged = Primitive("merged")
_merged.multiple_results = True
_merged.def_impl(_evaluated)
_merged.def_abstract_eval(lambda *_, program: [result.aval for result in program.outvars])
mlir.register_lowering(_merged, mlir.lower_fun(_evaluated, multiple_results=True))
mlir.register_lowering(_merged, mlir.lower_fun(_on_cpu, multiple_results=True), "cpu")
batching.primitive_batchers[_merged] = _batched
ad.primitive_jvps[_merged] = _derivative
ad.primitive_transposes[_merged] = _transposed
