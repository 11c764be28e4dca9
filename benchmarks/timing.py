"""Timing with the compile kept apart."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax

_MOST_CALLS = 15


def warm_time(call: Callable[[], Any], at_least: int = 3, enough: float = 3.0) -> tuple[float, Any]:
    """Return the median time of a compiled call, s, and its result. It stops at `enough` s."""
    times, result = [], None
    while len(times) < at_least or (sum(times) < enough and len(times) < _MOST_CALLS):
        started = time.perf_counter()
        result = jax.block_until_ready(call())
        times.append(time.perf_counter() - started)
        if times[-1] > enough:
            break
    return statistics.median(times), result


def print_row(*cells: Any, heading: bool = False) -> None:
    """Print a row of a Markdown table."""
    row = f"| {' | '.join(map(str, cells))} |"
    print(f"\n{row}\n{'|---' * len(cells)}|" if heading else row, flush=True)


def compile_timed(function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    """Return the time to trace and compile, and the compiled function."""
    started = time.perf_counter()
    compiled = jax.jit(function).lower(*args).compile()
    return time.perf_counter() - started, compiled


def compile_and_time(function: Callable[..., Any], *args: Any) -> tuple[float, float, Any]:
    """Return the time to trace and compile, the warm time, and the result."""
    compile_s, compiled = compile_timed(function, *args)
    return compile_s, *warm_time(lambda: compiled(*args))
