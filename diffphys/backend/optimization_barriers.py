"""Optimization barriers, which XLA's CPU compiler needs to compile a step in reasonable time.

Each fusion of XLA has one output, and every cheap operation that leads there is duplicated into it.
A substep is one long chain of such operations, so each output would recompute most of it. A barrier
makes XLA store the value instead.
"""

from collections import Counter
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn, Primitive, Var, jaxprs_in_params
from jax.interpreters import batching, mlir

from diffphys.backend.jaxprs import open_jaxpr, replace_jaxpr, variables, with_bodies

MAX_RECOMPUTED_COST = 4
"""A value with several uses is stored if it takes more operations than this."""
FREE = frozenset(
    {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "slice", "split", "squeeze"}
    | {"stop_gradient", "unstack"}
)
"""Primitives that cost nothing when they are repeated."""
INDEXING = frozenset({"gather", "route", "scatter", "scatter-add", "scatter-max", "scatter-min"})
"""XLA does not vectorise these, nor anything that it fuses with them."""
STORED = frozenset({"cond", "cross", "scan", "scan_first", "while"})


@jax.jit
def _identity(value: Any) -> Any:
    return value


def barrier(value: Any) -> Any:
    """The same value, which XLA must store. It is for use in lowering rules only."""
    if jax.__version_info__ >= (0, 12):
        return jax.lax.optimization_barrier(value)
    with set_xla_metadata(inlineable="false"):  # older compilers drop barriers before they fuse
        return _identity(value)


def insert_barriers(program: Any) -> Any:
    """The jaxpr with a barrier after each value that would be costly to compute again."""
    jaxpr = open_jaxpr(program)
    uses = Counter(variables([*jaxpr.outvars, *(a for eqn in jaxpr.eqns for a in eqn.invars)]))
    indexed = {a for e in jaxpr.eqns if e.primitive.name in INDEXING for a in variables(e.invars)}
    costs: Counter[Any] = Counter()
    eqns: list[JaxprEqn] = []
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        cost = 0 if name in STORED else _cost(eqn) + sum(costs[a] for a in variables(eqn.invars))
        outvars, barriers = [], []
        for result in eqn.outvars:
            repeated = cost > MAX_RECOMPUTED_COST and (uses[result] > 1 or len(eqn.outvars) > 1)
            if uses[result] and (repeated or name in INDEXING or (cost and result in indexed)):
                outvars.append(Var(result.aval))
                ends = {"invars": outvars[-1:], "outvars": [result], "effects": set()}
                barriers.append(eqn.replace(primitive=_barrier, params={}, **ends))
            else:
                outvars.append(result)
                costs[result] = cost
        eqns += [with_bodies(eqn, insert_barriers).replace(outvars=outvars), *barriers]
    return replace_jaxpr(program, eqns=eqns)


def _cost(eqn: JaxprEqn) -> int:
    if eqn.primitive.name in ("jit", "closed_call", "custom_jvp_call", "remat2"):
        return sum(_cost(own) for body in jaxprs_in_params(eqn.params) for own in body.eqns)
    return int(eqn.primitive.name not in FREE)


_barrier = Primitive("barrier")
_barrier.def_impl(lambda value: value)
_barrier.def_abstract_eval(lambda value: value)
mlir.register_lowering(_barrier, mlir.lower_fun(barrier, multiple_results=False))
batching.defvectorized(_barrier)
