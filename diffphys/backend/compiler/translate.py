"""From a jaxpr to a graph, and what cannot be translated."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from diffphys.backend.compiler import control_flow
from diffphys.backend.compiler.algebra import Algebra
from diffphys.backend.compiler.decompositions import DECOMPOSITIONS, decomposed
from diffphys.backend.compiler.graph import Refs, type_code
from diffphys.backend.compiler.rules import RULES
from diffphys.backend.jaxprs import HIGH_LEVEL, expansion, scan_operands
from diffphys.backend.loops import split_operands

CALLS = {
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "eval_jaxpr": "call_jaxpr",
    "jit": "jaxpr",
    "remat2": "jaxpr",
}
"""The primitives that only call a jaxpr, and the parameter that holds it."""
PRIMITIVES = frozenset(
    {*RULES, *DECOMPOSITIONS, *CALLS, "cond", "kernel", "scan", "scan_first", "while"}
)
TYPES = frozenset(map(np.dtype, ("b1", "i4", "u4", "i8", "u8", "f4", "f8")))
LARGEST_PRODUCT = 2**16
"""The most multiplications in a matrix product. XLA's library is quicker on larger ones."""


def bodies(eqn: JaxprEqn) -> Sequence[Jaxpr | ClosedJaxpr]:
    """The jaxprs that are translated with an equation."""
    name, params = eqn.primitive.name, eqn.params
    if name == "while":
        return params["cond_jaxpr"], params["body_jaxpr"]
    if name == "cond":
        return params["branches"]
    if name == "scan_first":
        return (params["body"],)
    if name == "kernel":
        return (params["program"].jaxpr,)
    if name == HIGH_LEVEL:
        return (expansion(eqn),)
    key = "jaxpr" if name == "scan" else CALLS.get(name)
    return (params[key],) if key else ()


def obstacle(eqn: JaxprEqn) -> str | None:
    """Why an equation cannot be translated, whatever its bodies hold."""
    name = eqn.primitive.name
    if name not in PRIMITIVES and name != HIGH_LEVEL:
        return "the native backend does not implement it"
    avals: list[Any] = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
    for aval in avals:
        if getattr(aval, "dtype", None) not in TYPES and not _is_empty_tangent(aval):
            return f"the native backend does not implement the type {getattr(aval, 'dtype', aval)}"
    if name == "bitcast_convert_type" and avals[0].shape != avals[1].shape:
        return "the native backend does not cast between types of different width"
    if name == "kernel" and eqn.params["worlds"] is not None:
        return "it maps over worlds in a kernel of its own"
    if name == "cond" and eqn.params.get("branches_platforms"):
        return "it depends on the platform"
    if name == "scatter" and eqn.params["update_jaxpr"] and eqn.params["update_jaxpr"].eqns:
        return "the native backend does not apply functions in a scatter"
    if name == "dot_general":
        summed = math.prod(avals[0].shape[axis] for axis in eqn.params["dimension_numbers"][0][0])
        if summed * avals[-1].size > LARGEST_PRODUCT:
            return "XLA is quicker on a matrix product this large"
    return None


def obstacles(program: Jaxpr | ClosedJaxpr) -> Iterator[tuple[JaxprEqn, str]]:
    """All equations that cannot be translated, each with the reason."""
    for eqn in program.eqns:
        if reason := obstacle(eqn):
            yield eqn, reason
        else:
            for body in bodies(eqn):
                yield from obstacles(body)


def _is_empty_tangent(aval: Any) -> bool:
    """JAX gives the tangents of integers a type without any bytes."""
    return isinstance(getattr(aval, "dtype", None), np.dtype) and not aval.dtype.itemsize


def translate(graph: Algebra, program: Jaxpr | ClosedJaxpr, args: Sequence[Refs]) -> list[Refs]:
    jaxpr = program.jaxpr if isinstance(program, ClosedJaxpr) else program
    arrays: dict[Any, Refs] = dict(zip(jaxpr.invars, args, strict=True))
    for variable, value in zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True):
        arrays[variable] = _literal(graph, value, variable.aval)

    def read(atom: Any) -> Refs:
        return _literal(graph, atom.val, atom.aval) if type(atom) is Literal else arrays[atom]

    for eqn in jaxpr.eqns:
        results = _equation(graph, eqn, [read(atom) for atom in eqn.invars])
        arrays.update(zip(eqn.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _literal(graph: Algebra, value: Any, aval: Any) -> Refs:
    return (
        _nothing(aval) if _is_empty_tangent(aval) else graph.literal(np.asarray(value, aval.dtype))
    )


def _nothing(aval: Any) -> Refs:
    return np.zeros(aval.shape, np.int64)


def _equation(graph: Algebra, eqn: JaxprEqn, args: list[Refs]) -> Sequence[Refs]:
    name, params = eqn.primitive.name, eqn.params
    avals: list[Any] = [variable.aval for variable in eqn.outvars]
    if all(0 in aval.shape or not aval.dtype.itemsize for aval in avals):
        return list(map(_nothing, avals))
    if name in RULES:
        results = RULES[name](graph, *args, **params, result=type_code(avals[0].dtype))
        return results if eqn.primitive.multiple_results else [np.asarray(results)]
    if name in DECOMPOSITIONS:
        return translate(graph, decomposed(eqn), args)

    def closed(body: Any, constants: list[Refs]) -> control_flow.Body:
        return lambda own: translate(graph, body, constants + own)

    if name == "cond":
        branches = [partial(translate, graph, branch) for branch in bodies(eqn)]
        return control_flow.switch(graph, args[0], branches, args[1:])
    if name == "while":
        (condition, body), first = bodies(eqn), params["cond_nconsts"]
        last = first + params["body_nconsts"]
        functions = closed(condition, args[:first]), closed(body, args[first:last])
        return control_flow.while_loop(graph, *functions, args[last:])
    if name == "scan":
        (first, carried), length = scan_operands(eqn), params["length"]
        last = first + carried
        if not length:
            return args[first:last] + list(map(_nothing, avals[last - first :]))
        step = closed(params["jaxpr"], args[:first])
        return control_flow.scan(
            graph, step, args[first:last], args[last:], length, params["reverse"]
        )
    if name == "scan_first":
        constants, start, items = split_operands(args[1:], params["sizes"])
        step = closed(params["body"], constants)
        return control_flow.scan(graph, step, start, items, len(items[0]), False, args[0])
    return translate(graph, bodies(eqn)[0], args)
