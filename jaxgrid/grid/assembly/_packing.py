"""Many small arrays held as one vector."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ...compiling import on_cpu

Item = TypeVar("Item")

# XLA on a CPU computes up to this many arrays and their concatenation in one kernel, and otherwise
# each in its own. Joining in runs halves the time of the grid's equations, and their compile time.
_RUN = 8


def _runs(items: Sequence[Item]) -> list[Sequence[Item]]:
    return [items[i : i + _RUN] for i in range(0, len(items), _RUN)]


def join(vectors: Sequence[Array]) -> Array:
    if not on_cpu():
        return jnp.concatenate(vectors)
    return jnp.concatenate([lax.optimization_barrier(jnp.concatenate(r)) for r in _runs(vectors)])


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _split(sizes: tuple[int, ...], vector: Array) -> list[Array]:
    return list(lax.split(vector, sizes))


@_split.defjvp
def _split_jvp(sizes: tuple[int, ...], primals: Any, tangents: Any) -> Any:
    """Split the tangent in runs, so that reverse mode joins in runs."""
    runs = _runs(sizes)
    vectors = map(lax.optimization_barrier, lax.split(tangents[0], [sum(run) for run in runs]))
    fields = [x for vector, run in zip(vectors, runs, strict=True) for x in lax.split(vector, run)]
    return list(lax.split(primals[0], sizes)), fields


class Packing:
    """The places of a growing list of arrays, called fields, in one vector."""

    def __init__(self) -> None:
        self.size = 0
        self.indices: list[Int[np.ndarray, "..."]] = []

    def add(self, *shape: int) -> int:
        """Append a field, and return its number."""
        # 32 bits, since JAX goes on with an array's first type when the precision changes.
        places = np.arange(self.size, self.size + math.prod(shape), dtype=np.int32)
        self.indices.append(places.reshape(shape))
        self.size += math.prod(shape)
        return len(self.indices) - 1

    def split(self, vector: Float[Array, " size"]) -> list[Array]:
        sizes = tuple(index.size for index in self.indices)
        fields = _split(sizes, vector) if on_cpu() else lax.split(vector, sizes)
        return [x.reshape(index.shape) for x, index in zip(fields, self.indices, strict=True)]

    def join(self, fields: Sequence[Array]) -> Float[Array, " size"]:
        pairs = zip(fields, self.indices, strict=True)
        return join([jnp.broadcast_to(x, index.shape).ravel() for x, index in pairs])
