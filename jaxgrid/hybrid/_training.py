"""Fit a network to whole responses from rest, by trust-region least squares."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from ..common import as_key, keeping, progress
from ._network import Network

_DECAY = 3e-4  # A weight of 1 costs as much as this root mean square error.
_IN_STATES = 10.0  # A nonlinearity in the states costs more, since it overfits more.
_DIVERGED = 1e6
_MAX_ENTRIES = 2**28  # Of the Jacobian, which then takes 2 GB.


class Responses(NamedTuple):
    """Standardised deviations, padded to one length. `weights` is zero in the padding."""

    inputs: Float[Array, "records times inputs"]
    outputs: Float[Array, "records times outputs"]
    weights: Float[Array, "records times 1"]


def _residuals(network: Network, data: Responses) -> Array:
    errors = (jax.vmap(network.respond)(data.inputs) - data.outputs) * data.weights
    hidden = network.hidden.at[:, : len(network.lags)].multiply(_IN_STATES)
    decayed = eqx.tree_at(lambda n: (n.lags, n.hidden), network, (0.1 * network.lags, hidden))
    return jnp.concatenate([errors.ravel(), _DECAY * ravel_pytree(decayed)[0]])


def _minimise(network: Network, data: Responses, steps: int, bar: Any) -> Network:
    x, rebuild = ravel_pytree(network)
    residuals = jax.jit(lambda x, data: _residuals(rebuild(x), data))
    jacobian = jax.jit(jax.jacfwd(residuals))

    def misfit(x: np.ndarray) -> np.ndarray:
        bar.update()
        return np.nan_to_num(residuals(x, data), nan=_DIVERGED).clip(-_DIVERGED, _DIVERGED)

    accepted: Any = np.array(x)

    def slopes(x: np.ndarray) -> np.ndarray:
        accepted[:] = x
        return np.array(jacobian(x, data))

    solve: Any = scipy.optimize.least_squares
    with keeping("the network so far", lambda: rebuild(accepted)):
        return rebuild(solve(misfit, np.array(x), slopes, max_nfev=steps).x)


def train(data: Responses, states: int, width: int, steps: int, key: PRNGKeyArray) -> Network:
    """Fit a linear model, and then go on from it with the hidden units."""
    (_, times, inputs), outputs = data.inputs.shape, data.outputs.shape[-1]
    shapes = Network.shapes(inputs, outputs, states, width)
    if (entries := data.outputs.size * sum(x.size for x in jax.tree.leaves(shapes))) > _MAX_ENTRIES:
        raise ValueError(
            f"The number of samples times the number of weights is {entries:.2g}, and the limit "
            f"is {_MAX_ENTRIES:.2g}. Use fewer samples, as in `record[::2]`, or a smaller "
            "`width`."
        )
    keys = jax.random.split(as_key(key), 3)
    lags = jnp.linspace(0, np.log(max(times / 5, 1)), states)
    linear = jnp.pad(jax.random.normal(keys[0], (states, inputs)), ((0, 0), (states, 0)))
    readout = 0.1 * jax.random.normal(keys[1], (outputs, states))
    none: Any = None
    network = Network(lags, linear, none, none, none, readout).widened(0, keys[2])
    with progress("Training", steps * (1 + bool(width)), "step") as bar:
        network = _minimise(network, data, steps, bar)
        return _minimise(network.widened(width, keys[2]), data, steps, bar) if width else network
