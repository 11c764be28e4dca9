"""The networks. Each layer is one matrix whose last row is its bias, and maps the last axis."""

from collections.abc import Sequence
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Layer = Float[Array, "inputs+1 outputs"]

ACTIVATIONS = {
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
    "softplus": jax.nn.softplus,
    "tanh": jnp.tanh,
}


def layer(inputs: int, outputs: int, key: PRNGKeyArray, scale: float = 1.0) -> Layer:
    bound = scale / max(inputs, 1) ** 0.5
    return jax.random.uniform(key, (inputs + 1, outputs), jnp.float32, -bound, bound)


def affine(weights: Layer, x: Array) -> Array:
    return x @ weights[:-1] + weights[-1]


class MLP(eqx.Module):
    """Affine layers, with an activation after all but the last.

    Attributes:
        direct: Whether the last layer also reads the input, which gives a linear path.
    """

    layers: list[Layer]
    activation: str = eqx.field(static=True)
    direct: bool = eqx.field(static=True)

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        *,
        key: PRNGKeyArray,
        direct: bool = False,
        last_scale: float = 1.0,
    ) -> None:
        *keys, last_key = jax.random.split(key, len(sizes) - 1)
        self.layers = [layer(*pair, k) for pair, k in zip(pairwise(sizes[:-1]), keys, strict=True)]
        self.layers.append(layer(sizes[-2] + direct * sizes[0], sizes[-1], last_key, last_scale))
        self.activation, self.direct = activation, direct

    def __call__(self, x: Array) -> Array:
        hidden = x
        for weights in self.layers[:-1]:
            hidden = ACTIVATIONS[self.activation](affine(weights, hidden))
        last, width = self.layers[-1], hidden.shape[-1]
        result = hidden @ last[:width] + last[-1]
        return result + x @ last[width:-1] if self.direct else result

    def with_linear_path(self, weights: Layer) -> "MLP":
        """Return a copy whose direct path and last bias are `weights`."""
        last = self.layers[-1].at[-len(weights) :].set(weights.astype(jnp.float32))
        return eqx.tree_at(lambda mlp: mlp.layers[-1], self, last)


class Block(eqx.Module):
    """`relu(skip(s) + relu(conv2(relu(conv1(s)))))`, with causal kernels of length 2."""

    conv1: Layer
    conv2: Layer
    skip: Layer | None

    def __call__(self, s: Float[Array, "... time inputs"]) -> Float[Array, "... half channels"]:
        """Return the result at every second time, counted from the end."""

        def earlier(x: Array) -> Array:
            return jnp.concatenate([jnp.zeros_like(x[..., :1, :]), x[..., :-1, :]], axis=-2)

        inner = jax.nn.relu(affine(self.conv1, jnp.concatenate([earlier(s), s], axis=-1)))
        if s.shape[-2] % 2:
            inner = jnp.concatenate([jnp.zeros_like(inner[..., :1, :]), inner], axis=-2)
        pairs = inner.reshape(*inner.shape[:-2], -1, 2 * inner.shape[-1])
        kept = s[..., 1 - s.shape[-2] % 2 :: 2, :]
        kept = kept if self.skip is None else affine(self.skip, kept)
        return jax.nn.relu(kept + jax.nn.relu(affine(self.conv2, pairs)))


class TCN(eqx.Module):
    """A causal temporal convolutional network, of which only the last time step is returned.

    Block `b` has the dilation `2^b`, and there are as many as it takes to see the whole history.
    The last step needs every second sample of each block, so the others are never computed.
    """

    blocks: list[Block]

    def __init__(self, inputs: int, channels: int, history: int, *, key: PRNGKeyArray) -> None:
        self.blocks = []
        # B blocks see 2^(B + 1) - 1 samples.
        for keys in jax.random.split(key, (max(history.bit_length() - 1, 1), 3)):
            skip = None if inputs == channels else layer(inputs, channels, keys[2])
            convolutions = (
                layer(2 * inputs, channels, keys[0]),
                layer(2 * channels, channels, keys[1]),
            )
            self.blocks.append(Block(*convolutions, skip))
            inputs = channels

    def __call__(self, s: Float[Array, "... time inputs"]) -> Float[Array, "... channels"]:
        for block in self.blocks:
            s = block(s)
        return s[..., -1, :]
