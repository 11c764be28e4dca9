"""The inverses of small dense matrices."""

from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Matrices: TypeAlias = Float[Array, "*batch n n"]

# From this size OpenBLAS starts threads, which then spin and take the cores from the rest of a run.
_THREADED, _WORTH_THREADS = 32, 256
_FEW = 2**13  # entries, below which a short compile counts for more than a short run.


def invert(matrices: Matrices) -> Matrices:
    """Return the inverses, with partial pivoting. That of a singular matrix is not finite."""
    n = matrices.shape[-1]
    on_cpu: Any = _beside_identity if matrices.size < _FEW else jnp.linalg.inv
    if n <= 2 or _THREADED <= n <= _WORTH_THREADS:
        on_cpu = _gauss_jordan
    return lax.platform_dependent(matrices, cpu=on_cpu, default=jnp.linalg.inv)


def _beside_identity(a: Matrices) -> Matrices:
    """Factoring `[A I]` leaves `[U  L^-1 P]`, which spares compiling the loop that builds `P`."""
    identity = jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape)
    upper, rest = jnp.split(lax.linalg.lu(jnp.concatenate([a, identity], -1))[0], 2, -1)
    return lax.linalg.triangular_solve(upper, rest, left_side=True)


def _gauss_jordan(matrices: Matrices) -> Matrices:
    """Eliminate in place, and put the rows and the columns in order at the end."""
    n = matrices.shape[-1]
    a, index = matrices.reshape(-1, n, n), jnp.arange(n)

    def eliminate(j: Array, state: Any) -> Any:
        a, column_of, row_of = state
        column = a[:, :, j]
        pivot = jnp.argmax(jnp.where(column_of < 0, jnp.abs(column), -1), axis=1)
        chosen = index == pivot[:, None]
        row = jnp.take_along_axis(a, pivot[:, None, None], 1, mode="promise_in_bounds")[:, 0]
        row = jnp.where(index == j, 1, row) / row[:, j, None]
        row, column = lax.optimization_barrier((row, jnp.where(chosen, -1, column)))
        a = jnp.where(chosen[:, :, None] | (index == j), 0, a) - column[:, :, None] * row[:, None]
        return a, jnp.where(chosen, j, column_of), row_of.at[:, j].set(pivot)

    unused = jnp.full(a.shape[:2], -1)
    a, column_of, row_of = lax.fori_loop(0, n, eliminate, (a, unused, unused))
    ordered = a[jnp.arange(len(a))[:, None, None], row_of[:, :, None], column_of[:, None, :]]
    return ordered.reshape(matrices.shape)
