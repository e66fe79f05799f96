"""Choosing a backend, and running a function of JAX arrays with it."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr

from diffphys.backend.compiler.translate import obstacles
from diffphys.backend.failure import Failure
from diffphys.backend.garbage import without_garbage_collection
from diffphys.backend.jaxprs import evaluate, plain_type
from diffphys.backend.primitive import run, with_kernels
from diffphys.backend.program import Program
from diffphys.backend.sharding import in_mesh, is_split, without_mesh

BACKENDS = ("auto", "native", "xla")
MAX_FUSED_SIZE = 2**19
"""The most numbers in one world's inputs and outputs of a fused kernel. Its compile time grows with
that count."""
Function = TypeVar("Function", bound=Callable[..., Any])
FailureTest = Callable[[Any], Array]


def is_native(backend: str) -> bool:
    """Whether this backend uses native kernels. They need a CPU, and Linux or macOS."""
    return backend != "xla" and jax.default_backend() == "cpu" and os.name == "posix"


def compiled(function: Function, backend: str, failed: FailureTest | None = None) -> Function:
    """Wrap a function of pytrees of arrays as a kernel. On a CPU, `vmap` fills its SIMD lanes.

    Reverse mode stores only a kernel's arguments, and runs it again. Within `jax.shard_map`, the
    function must close over nothing that varies between devices.

    `failed(result)` flags the worlds whose result has no derivative, and which may have met NaN.
    They contribute zero in reverse mode. Arguments and results must then have their worlds last.
    """
    use_xla_directly = jax.default_backend() != "cpu" and not in_mesh() and not failed
    if use_xla_directly or jax.config.values["jax_disable_jit"]:
        return function
    return cast(Function, partial(_call, function, is_native(backend), failed))


def fused(function: Function) -> Function:
    """Compile a function that calls native kernels into a single kernel, if it is small enough.

    That saves XLA's overhead between the calls. Under differentiation the function is not fused.
    """
    if in_mesh() or jax.config.values["jax_disable_jit"]:
        return function
    return cast(Function, partial(_fuse, function))


def _call(
    function: Callable[..., Any], native: bool, failed: FailureTest | None, *arguments: Any
) -> Any:
    if not native and any(map(is_split, jax.tree.leaves(arguments))):
        return function(*arguments)
    jaxpr, operands, structure = _trace(function, *arguments)
    if not jaxpr.effects:
        failure = None
        if failed:
            own = [leaf.shape[-1] > 1 for leaf in jax.tree.leaves(arguments)]
            failure = Failure(failed, structure, (*[False] * (len(operands) - len(own)), *own))
        return structure.unflatten(run(Program(jaxpr, failure=failure), operands, None, native))
    if native and not in_mesh():
        return structure.unflatten(evaluate(with_kernels(jaxpr), *operands))
    return function(*arguments)


def _fuse(function: Callable[..., Any], *arguments: Any) -> Any:
    jaxpr, operands, structure = _trace(function, *arguments)
    numbers = sum(aval.size for aval in (*jaxpr.in_avals, *jaxpr.out_avals))
    if numbers > MAX_FUSED_SIZE or any(obstacles(jaxpr)):
        return function(*arguments)
    return structure.unflatten(run(Program(jaxpr, opaque=False), operands, None, True))


def _trace(function: Callable[..., Any], *arguments: Any) -> tuple[Any, list[Any], Any]:
    """The closed jaxpr, its operands, and the structure of its results.

    Tracers that the function closes over come first among the operands.
    """
    with without_mesh(), without_garbage_collection():
        types = jax.tree.map(plain_type, arguments)
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*types)
    jaxpr, values = traced.jaxpr, dict(zip(traced.jaxpr.constvars, traced.consts, strict=True))
    closure = {own: value for own, value in values.items() if isinstance(value, jax.core.Tracer)}
    if closure:
        constants = [own for own in values if own not in closure]
        names = jaxpr.debug_info.with_unknown_names()
        inputs = [*closure, *jaxpr.invars]
        jaxpr = Jaxpr(constants, inputs, jaxpr.outvars, jaxpr.eqns, jaxpr.effects, names)
        traced = ClosedJaxpr(jaxpr, [values[own] for own in constants])
    return traced, [*closure.values(), *jax.tree.leaves(arguments)], jax.tree.structure(shapes)
