"""`jax.jit` with the options that shorten a CPU's compile of a grid's many small kernels."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax

from ._errors import is_known

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# None of these slows a run.
_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion",
    "xla_llvm_disable_expensive_passes": True,
}
if jax.__version_info__ < (0, 11):  # Later versions lack the older, quicker code generator.
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False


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
        # Inside a `jit`, even a constant becomes a tracer.
        outermost = is_known(args, kwargs, jax.device_put(False))
        return (tuned if outermost and jax.default_backend() == "cpu" else plain)(*args, **kwargs)

    return call
