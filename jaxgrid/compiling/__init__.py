"""How functions are traced, compiled, differentiated and kept between processes."""

from ._derivatives import Derivative
from ._fingerprint import digest_of, fingerprint, tracer_digest
from ._options import jit, speed_up_compiles
from ._platform import for_platform, on_cpu, platform
from ._program import Program, collector_paused, compile_ahead, compiled_together, returned
from ._pruning import pruned
from ._rules import first_order_only, keeping_its_rule, zero_tangent
from ._staged import staged
from ._store import STORE, is_ours, structure_digest

__all__ = [
    "STORE",
    "Derivative",
    "Program",
    "collector_paused",
    "compile_ahead",
    "compiled_together",
    "digest_of",
    "fingerprint",
    "first_order_only",
    "for_platform",
    "is_ours",
    "jit",
    "keeping_its_rule",
    "on_cpu",
    "platform",
    "pruned",
    "returned",
    "speed_up_compiles",
    "staged",
    "structure_digest",
    "tracer_digest",
    "zero_tangent",
]
