"""Indexing by tables that are made on the host, and so need no checks."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..compiling import on_cpu

_WASTE = 16  # Entries that a sum may read for each of its terms.
_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def _compact(index: Any) -> Any:
    return index.astype(np.uint32, copy=False) if isinstance(index, np.ndarray) else index


def take(x: Array, index: Int[np.ndarray | Array, "..."]) -> Array:
    """Return `x[index]` for an index in range, as a slice where it is a constant one."""
    listed = isinstance(index, np.ndarray) and index.ndim == 1 and index.size > 0
    if listed and np.array_equal(index, index[0] + np.arange(index.size)):
        return x if index.size == len(x) else x[int(index[0]) : int(index[-1]) + 1]
    return x.at[_compact(index)].get(**_UNCHECKED)


def add_at(x: Array, index: Int[np.ndarray | Array, "..."], update: Array) -> Array:
    """Return `x` with `update` added at an index in range."""
    return x.at[_compact(index)].add(update, **_UNCHECKED)


def sum_by(targets: Int[np.ndarray, " terms"], terms: Array, size: int) -> Array:
    """Return the sum of the terms for each of `size` targets.

    An accelerator scatters in three kernels, so it gathers instead where that wastes little.
    """
    counts = np.bincount(targets, minlength=size)
    if on_cpu() or not 0 < size * counts.max() <= _WASTE * len(targets):
        return add_at(jnp.zeros(size, terms.dtype), targets, terms)
    real = np.arange(counts.max()) < counts[:, None]
    table = np.zeros(real.shape, int)
    table[real] = np.argsort(targets, kind="stable")
    return jnp.where(real, take(terms, table), 0).sum(axis=1)


def put(table: Array, row: Any, wanted: Any, value: Array) -> Array:
    """Return the table with a new row, if that is wanted."""
    return table.at[jnp.where(wanted, row, len(table))].set(
        value, mode="drop", wrap_negative_indices=False
    )
