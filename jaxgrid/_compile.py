"""Shorter compiles: options for a grid's many small kernels on a CPU, and a cache on disk."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import jax

from ._errors import is_known
from ._platform import for_platform, on_cpu, platform

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# None of these slows a run.
_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion",
    "xla_llvm_disable_expensive_passes": True,
}
_EMITTERS = "xla_cpu_use_fusion_emitters"
if jax.__version_info__ < (0, 11):  # Later versions lack the older, quicker code generator.
    _OPTIONS[_EMITTERS] = False


def speed_up_compiles(cache: str | os.PathLike[str] | None = "~/.cache/jaxgrid") -> None:
    """Make JAX compile less in this process. Call it before the first computation.

    It turns on JAX's persistent cache. With JAX 0.10 it also chooses a CPU's quicker code
    generator for everything, which jaxgrid otherwise does only outside `jit`, `vmap` and `grad`.

    Args:
        cache: The cache's folder, unless JAX has been given one already; `None` for no cache.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if _EMITTERS in _OPTIONS and _EMITTERS not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} --{_EMITTERS}=false".strip()
    if cache is not None:
        if not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_compilation_cache_dir", str(Path(cache).expanduser()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def jit(
    function: Callable[Arguments, Result], static_argnums: Any = (), *, brief: bool = False
) -> Callable[Arguments, Result]:
    """Compile with those options, except under a transformation, where JAX allows none.

    A function that is `brief` runs so quickly that its machine code is not worth optimising.
    """
    options = _OPTIONS | ({"xla_backend_optimization_level": 0} if brief else {})
    plain = jax.jit(function, static_argnums=static_argnums)
    tuned = jax.jit(function, static_argnums=static_argnums, compiler_options=options)

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not on_cpu():
            with for_platform(platform()):  # A trace that was cached for a CPU must not serve.
                return plain(*args, **kwargs)
        # Inside a `jit`, even a constant becomes a tracer.
        outermost = is_known(args, kwargs, jax.device_put(False))
        return (tuned if outermost else plain)(*args, **kwargs)

    return call
