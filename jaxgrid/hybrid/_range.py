"""The clock that runs while a learned model is outside the range that it was trained on."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_MARGIN = 1.2


def out_of_range(shares: Float[Array, " signals"]) -> Float[Array, ""]:
    """Return the clock's rate, given each signal as a share of its largest value in training."""
    return jnp.clip(10 * (jnp.max(jax.lax.stop_gradient(shares)) - _MARGIN), 0, 1)
