"""Errors, and how a failure found inside a trace is raised or kept out of derivatives."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

Tree = TypeVar("Tree")


class SimulationError(RuntimeError):
    """The solver could not reach the end of a run."""


class StartError(ValueError):
    """A system has no power flow or no steady state, at these values."""


def by_precision(double: Tree, single: Tree) -> Tree:
    """Return the value for the precision that JAX computes in."""
    return double if jnp.result_type(float) == jnp.float64 else single


def require_float64(task: str) -> None:
    """Raise unless JAX computes in double precision."""
    if by_precision(False, True):
        raise ValueError(
            f"{task} needs double precision, but JAX is computing in float32. Call "
            '`jax.config.update("jax_enable_x64", True)` at the start of your program.'
        )


def is_known(*trees: Any) -> bool:
    """Return whether every value can be read on the host now, rather than being traced."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))  # pyright: ignore[reportAttributeAccessIssue]


def numpy_for(*values: Any) -> Any:
    """Return NumPy for values that the host can read, so that they stay so under `jit`."""
    return np if is_known(values) else jnp


def check_positive(**settings: Any) -> None:
    """Raise for a setting that is known not to be one positive number. `None` passes."""
    for name, value in settings.items():
        if value is not None and (
            isinstance(value, str) or np.ndim(value) or (is_known(value) and not float(value) > 0)
        ):
            raise ValueError(f"`{name}` is {value}, but must be one positive number.")


def as_floats(x: Any) -> Array:
    """Return `jnp.asarray(x, float)`, without the small program that it compiles for a number."""
    return jax.device_put(np.asarray(x, float)) if is_known(x) else jnp.asarray(x, float)


def as_key(key: Any) -> PRNGKeyArray:
    """Return a key, or an array of keys, of the kind that `jax.random.key` gives."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return key
    if dtype != np.uint32 or np.shape(key)[-1:] != (2,):
        raise ValueError(f"`key` is {key!r}, but must come from `jax.random.key(seed)`.")
    return jax.random.wrap_key_data(key)


def raise_unless(
    ok: Bool[Array, ""], evidence: Any, explain: Callable[[Any], Exception], result: Tree
) -> Tree:
    """Return `result`, or raise `explain(evidence)`: at once if possible, else at run time.

    `ok` and `evidence` are those of one scenario. Under `vmap` the first that failed is raised.
    """
    if is_known(ok) and ok:
        return result
    evidence = jax.lax.stop_gradient(evidence)
    if is_known(ok, evidence):
        raise explain(jax.tree.map(np.asarray, evidence))

    def on_host(ok: Any, evidence: Any) -> np.ndarray:
        ok = np.asarray(ok)
        for member in np.argwhere(~ok)[:1]:
            raise explain(jax.tree.map(lambda x, i=tuple(member): np.asarray(x)[i], evidence))
        return ok

    def call() -> Array:
        flag = jax.ShapeDtypeStruct((), bool)
        return jax.pure_callback(on_host, flag, ok, evidence, vmap_method="broadcast_all")

    passed = jax.lax.cond(eqxi.unvmap_any(~ok), call, lambda: ok)
    # The result has to depend on the call, or the compiler would drop it.
    return jax.tree.map(lambda x: jnp.where(passed, x, jnp.zeros_like(x)), result)


def constant_unless(ok: Bool[Array, ""], tree: Tree) -> Tree:
    """Return `tree`. Where `ok` is false its derivatives are zero, even if they were NaN."""

    def guard(x: Any) -> Any:
        return jnp.where(ok, x, jax.lax.stop_gradient(x)) if eqx.is_inexact_array(x) else x

    return jax.tree.map(guard, tree)
