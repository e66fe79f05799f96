"""Times and sizes, as all benchmarks take them."""

import time
from collections.abc import Callable
from typing import Any

import jax


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def program_bytes(program: Any) -> int:
    """All that a compiled program holds while it runs."""
    memory = program.memory_analysis()
    return memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
