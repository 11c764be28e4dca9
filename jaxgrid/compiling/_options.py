"""Compiler options that suit a grid's many small kernels on a CPU, and the switch of the caches."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import jax

from ..common import is_known
from ._platform import for_platform, on_cpu, platform
from ._store import STORE

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# None of these slows a run.
_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion,apply-xla-transforms",
    "xla_llvm_disable_expensive_passes": True,
}
_EMITTERS = "xla_cpu_use_fusion_emitters"
if jax.__version_info__ < (0, 11):  # Later versions lack the older, quicker code generator.
    _OPTIONS[_EMITTERS] = False


def speed_up_compiles(cache: str | os.PathLike[str] | None = "~/.cache/jaxgrid") -> None:
    """Cache compiled code on disk for later processes. Call it before the first computation.

    With JAX 0.10 it also selects the CPU code generator that compiles faster, for all JAX code.
    Otherwise jaxgrid selects that one only for calls outside `jit`.

    Args:
        cache: The cache's folder, unless JAX has been given one already; `None` for no cache.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if _EMITTERS in _OPTIONS and _EMITTERS not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} --{_EMITTERS}=false".strip()
    if cache is not None:
        folder = Path(cache).expanduser()
        given = jax.config.values["jax_compilation_cache_dir"]
        if not given:
            jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        STORE.folder = (Path(given) if given and "://" not in given else folder) / "traces"


def compiler_options(brief: bool) -> dict[str, Any]:
    """Return a CPU's options. The machine code of a `brief` function is not worth optimising."""
    return _OPTIONS | ({"xla_backend_optimization_level": 0} if brief else {})


def jit(
    function: Callable[Arguments, Result], static_argnums: Any = (), *, brief: bool = False
) -> Callable[Arguments, Result]:
    """Compile with those options, except under a transformation, where JAX allows none."""
    options = compiler_options(brief)
    plain = jax.jit(function, static_argnums=static_argnums)
    tuned = jax.jit(function, static_argnums=static_argnums, compiler_options=options)

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not on_cpu():
            with for_platform(platform()):  # A trace that was cached for a CPU must not serve.
                return plain(*args, **kwargs)
        outermost = is_known(args, kwargs) and not inside_jit()
        return (tuned if outermost else plain)(*args, **kwargs)

    return call


def inside_jit() -> bool:
    """Return whether operations are being recorded, as in `jit` or a loop, rather than run."""
    return not is_known(jax.device_put(False))  # There, even a constant becomes a tracer.
