"""Many small arrays held as one vector."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


class Packing:
    """The places of a growing list of arrays, called fields, in one vector."""

    def __init__(self) -> None:
        self.size = 0
        self.indices: list[Int[np.ndarray, "..."]] = []

    def add(self, *shape: int) -> int:
        """Append a field, and return its number."""
        self.indices.append(self.size + np.arange(math.prod(shape)).reshape(shape))
        self.size += math.prod(shape)
        return len(self.indices) - 1

    def split(self, vector: Float[Array, " size"]) -> list[Array]:
        # One `split` transposes to one concatenation, where slices would each be padded and added.
        pieces = jax.lax.split(vector, [index.size for index in self.indices])
        return [x.reshape(index.shape) for x, index in zip(pieces, self.indices, strict=True)]

    def join(self, fields: Sequence[Array]) -> Float[Array, " size"]:
        pairs = zip(fields, self.indices, strict=True)
        return jnp.concatenate([jnp.broadcast_to(x, index.shape).ravel() for x, index in pairs])
