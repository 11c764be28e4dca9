"""How many scenarios a device should take at once."""

import math
from typing import Any

from jax.extend.core import Literal, jaxprs_in_params

from ..compiling import Program

_SHARE = 0.5  # Of the free memory, since the compiler's own buffers cannot be foreseen.
_UNKNOWN_MEMORY = 2**32  # bytes, for a device that does not say what it has.
# Fewer take a device just as long, and more no longer raise its rate.
_LEAST, _MOST = 32, 8192


def _bytes(variables: Any) -> int:
    shaped = (v.aval for v in variables if hasattr(v.aval, "shape"))
    return sum(math.prod(aval.shape) * aval.dtype.itemsize for aval in shaped)


def _called(params: dict[str, Any]) -> list[Any]:
    program = params.get("program")
    return [program.traced.jaxpr] if isinstance(program, Program) else [*jaxprs_in_params(params)]


def peak_bytes(jaxpr: Any) -> int:
    """Return the most memory that the values of a program take at one time, were none fused."""
    held = {v for v in jaxpr.outvars if not isinstance(v, Literal)}
    peak = total = _bytes(held)
    for equation in reversed(jaxpr.eqns):
        read = {v for v in equation.invars if not isinstance(v, Literal)} - held
        inner = max(map(peak_bytes, _called(equation.params)), default=0)
        written = _bytes(held.intersection(equation.outvars))
        peak = max(peak, total + _bytes(read) + max(inner - written, 0))
        total += _bytes(read) - written
        held.difference_update(equation.outvars)
        held |= read
    return peak


def free_bytes(device: Any) -> int:
    stats = device.memory_stats() or {}
    return stats.get("bytes_limit", _UNKNOWN_MEMORY) - stats.get("bytes_in_use", 0)


def accelerator_batch(count: int, workers: list[Any], each: float) -> int:
    """Return a power of two, so that sweeps of like length share their compiled program.

    Args:
        count: The scenarios.
        workers: The device of each worker.
        each: The bytes that a scenario needs.
    """
    free = min(free_bytes(device) / workers.count(device) for device in workers)
    fitting = 2 ** math.floor(math.log2(max(_SHARE * free / max(each, 1), 1)))
    wanted = 2 ** math.ceil(math.log2(max(count / len(workers), _LEAST)))
    return min(fitting, wanted, _MOST)
