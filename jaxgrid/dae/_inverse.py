"""The inverses of small dense matrices."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float

Matrices: TypeAlias = Float[Array, "*batch n n"]

# From this size OpenBLAS starts threads, which then spin and take the cores from the rest of a run.
_THREADED, _WORTH_THREADS = 32, 256
_FEW = 2**13  # entries, below which a short compile counts for more than a short run.
_SHARED = 200_000  # operations, from which jaxlib shares a batch out among its threads.


def invert(matrices: Matrices) -> Matrices:
    """Return the inverses, with partial pivoting. That of a singular matrix is not finite."""
    n = matrices.shape[-1]
    on_cpu: Any = _FOR_FEW if matrices.size < _FEW else _FOR_MANY
    if n <= 2 or _THREADED <= n <= _WORTH_THREADS:
        on_cpu = _gauss_jordan
    return lax.platform_dependent(matrices, cpu=on_cpu, default=jnp.linalg.inv)


def _beside_identity(a: Matrices) -> Matrices:
    """Factoring `[A I]` leaves `[U  L^-1 P]`, which spares compiling the loop that builds `P`."""
    identity = jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape)
    upper, rest = jnp.split(lax.linalg.lu(jnp.concatenate([a, identity], -1))[0], 2, -1)
    return lax.linalg.triangular_solve(upper, rest, left_side=True)


def _in_pieces(inverse: Callable[[Matrices], Matrices], cost: int) -> Any:
    """Keep each call of LAPACK, at `cost` times n^3 for a matrix, too small to be shared out.

    A thread of XLA's that shares a batch out waits for the others. If all do so at once, in one
    run or in the runs of a sweep, the process hangs for good.
    """

    @custom_vmap
    def call(matrices: Matrices) -> Matrices:
        n = matrices.shape[-1]
        flat = matrices.reshape(-1, n, n)
        count = -(-len(flat) // max(1, (_SHARED - 1) // (cost * n**3)))
        if count <= 1:
            return inverse(matrices)
        padded = jnp.pad(flat, ((0, -len(flat) % count), (0, 0), (0, 0)))
        inverses = lax.map(inverse, padded.reshape(count, -1, n, n))
        return inverses.reshape(-1, n, n)[: len(flat)].reshape(matrices.shape)

    call.def_vmap(lambda _, __, matrices: (call(matrices), True))
    return call


_FOR_FEW, _FOR_MANY = _in_pieces(_beside_identity, 2), _in_pieces(jnp.linalg.inv, 1)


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
