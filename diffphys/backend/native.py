"""Calling a program as native code, which is compiled once and then found in the cache."""

import hashlib
import json
import math
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import llvmlite
import numpy as np
from jax import Array

from diffphys.backend import llvm
from diffphys.backend.cache import read_entry, write_entry
from diffphys.backend.compiler.assemble import Interface, assemble
from diffphys.backend.compiler.translate import obstacles
from diffphys.backend.garbage import without_garbage_collection
from diffphys.backend.program import Program
from diffphys.backend.sharding import core_count

CYCLES_FOR_A_THREAD = 50_000
"""Less work than this takes no longer than waking a thread does."""

_interfaces: dict[str, Interface | None] = {}
_compiling = threading.RLock()


def call_native(program: Program, operands: Sequence[Array], worlds: int) -> list[Any] | None:
    """The results, with worlds first, or None if the program cannot be one kernel.

    An operand has either the shape of the program's input, or worlds in front of that.
    """
    each = min(1 << (math.ceil(worlds / core_count()) - 1).bit_length(), llvm.register_width())
    name = "diffphys_" + _digest(_environment(), llvm.processor(), program.key, each)
    with _compiling, without_garbage_collection():
        if name not in _interfaces:
            _interfaces[name] = _load(name, program, each)
    if (interface := _interfaces[name]) is None:
        return None

    blocks = math.ceil(worlds / interface.width)
    threads = max(min(core_count(), blocks, blocks * interface.cycles // CYCLES_FOR_A_THREAD), 1)
    outputs = [program.outputs[number] for number in interface.results]
    shapes = [jax.ShapeDtypeStruct((worlds, *aval.shape), aval.dtype) for aval in outputs]
    scratch = jax.ShapeDtypeStruct((threads, interface.workspace_bytes), np.uint8)
    rows = [
        operands[n] if operands[n].ndim > program.inputs[n].ndim else operands[n][None]
        for n in interface.operands
    ]
    found = jax.ffi.ffi_call(name, [*shapes, scratch])(*rows) if shapes else []
    results = dict(zip(interface.results, found, strict=False))
    return [
        results[n] if n in results else _empty_result((worlds, *aval.shape), aval.dtype)
        for n, aval in enumerate(program.outputs)
    ]


def _empty_result(shape: tuple[int, ...], dtype: np.dtype) -> Any:
    return jnp.zeros(shape, dtype) if dtype.itemsize else np.zeros(shape, dtype)


def _load(name: str, program: Program, worlds: int) -> Interface | None:
    files = read_entry(name)
    if files is None:
        if any(obstacles(program.jaxpr)):
            return None
        if (assembly := assemble(program.jaxpr, worlds, llvm.register_width())) is None:
            return None
        objects = llvm.compile_modules(assembly.modules)
        files = {f"{number}.o": code for number, code in enumerate(objects)}
        files |= {"interface": json.dumps(assembly.interface).encode(), "tables": assembly.tables}
        write_entry(name, files)
    llvm.register(name, [files[own] for own in files if own.endswith(".o")], files["tables"])
    return Interface(*json.loads(files["interface"]))


@cache
def _environment() -> str:
    """A digest of all that generated code depends on, besides the program and the processor."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    versions = [module.__version__ for module in (jax, jaxlib, llvmlite, np)]
    return _digest(versions, llvm.triple(), *(_digest(path.read_bytes()) for path in sources))


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:40]
