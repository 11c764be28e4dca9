"""What the package's own derivative rules share."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

Result = TypeVar("Result")

_FIRST_ONLY = (
    "jaxgrid gives first derivatives only of a clearing time, of a run on a mesh or in one of "
    "JAX's debugging modes, and of a DAE that closes over a traced value."
)


def keeping_its_rule(function: Callable[..., Result]) -> Callable[..., Result]:
    """Return a `custom_jvp` function whose rule still applies to a second derivative in a loop.

    When JAX differentiates a `scan` in reverse, it replaces such a call by its body, so that the
    next derivative can be zero with no error. It leaves a checkpoint whole, but strips one layer.
    """
    for _ in range(2):
        function = eqx.filter_checkpoint(
            function, prevent_cse=False, policy=jax.checkpoint_policies.everything_saveable
        )
    return function


@keeping_its_rule
def first_order_only(primals: Any) -> Any:
    """Return the primals of a derivative rule, so that a derivative of that rule raises."""
    return eqxi.nondifferentiable(primals, msg=_FIRST_ONLY)


def zero_tangent(x: Array) -> Any:
    """Return the tangent of a value that does not vary."""
    return jnp.zeros_like(x) if eqx.is_inexact_array(x) else np.zeros(x.shape, jax.dtypes.float0)
