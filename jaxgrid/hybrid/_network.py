"""The equations of a learned device, in standardised deviations from its steady state."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray


def _corner(x: Array) -> Array:
    return jax.nn.softplus(10 * x) / 10


class Network(eqx.Module):
    r"""A neural ODE whose origin is an equilibrium, whatever its weights.

    $$\tau \dot z = -z + L v + W (\sigma(V v + b) - \sigma(b)), \qquad v = (z, u), \qquad y = C z,$$

    where $\sigma(x) = \log(1 + e^{10 x}) / 10$. With no hidden units it is linear.

    Attributes:
        lags: $\tau$ is $1 + e^{lags}$ times the sampling step that it was trained at.
    """

    lags: Float[Array, " states"]
    linear: Float[Array, "states states+inputs"]
    hidden: Float[Array, "width states+inputs"]
    bias: Float[Array, " width"]
    mixing: Float[Array, "states width"]
    readout: Float[Array, "outputs states"]

    @staticmethod
    def shapes(inputs: int, outputs: int, states: int, width: int) -> "Network":
        both = states + inputs
        sizes = (states,), (states, both), (width, both), (width,), (states, width)
        blank: Any = [jax.ShapeDtypeStruct(size, float) for size in (*sizes, (outputs, states))]
        return Network(*blank)

    def widened(self, width: int, key: PRNGKeyArray) -> "Network":
        """Return the same function with new hidden units, which have no effect yet.

        Each starts as a corner in one input, since dead bands and limits are such corners.
        """
        states, both = self.linear.shape
        inputs, units = both - states, np.arange(width)
        knots = 2 * (units // inputs + 0.5) / max(-(-width // inputs), 1) - 1
        side = np.where(knots < 0, -1.0, 1.0)
        hidden = np.eye(both)[states + units % inputs] * side[:, None]
        bias = 0.05 * jax.random.normal(key, (width,)) - np.abs(knots)
        mixing = jnp.zeros((states, width))
        return Network(self.lags, self.linear, jnp.asarray(hidden), bias, mixing, self.readout)

    @property
    def time_constants(self) -> Float[Array, " states"]:
        """In sampling steps."""
        return 1 + jnp.exp(self.lags)

    def target(self, z: Float[Array, " states"], u: Float[Array, " inputs"]) -> Array:
        r"""Return $\tau \dot z + z$."""
        v = jnp.concatenate([z, u])
        with jax.default_matmul_precision("highest"):
            bent = _corner(self.hidden @ v + self.bias) - _corner(self.bias)
            return self.linear @ v + self.mixing @ bent

    def read_out(self, z: Float[Array, " states"]) -> Float[Array, " outputs"]:
        return jnp.dot(self.readout, z, precision="highest")

    def respond(self, us: Float[Array, "times inputs"]) -> Float[Array, "times outputs"]:
        """Return the outputs from rest, by a second-order exponential step for each sample."""
        rate = 1 / self.time_constants
        first = -jnp.expm1(-rate)
        second = 1 - first / rate

        def step(z: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            early = self.target(z, ends[0])
            guess = z + first * (early - z)
            z = guess + second * (self.target(guess, ends[1]) - early)
            return z, self.read_out(z)

        ys = jax.lax.scan(step, jnp.zeros_like(rate), (us[:-1], us[1:]))[1]
        return jnp.pad(ys, ((1, 0), (0, 0)))
