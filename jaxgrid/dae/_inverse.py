"""The inverses of small dense matrices."""

from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float

from ..compiling import on_cpu
from ._kernel import in_kernel

Matrices: TypeAlias = Float[Array, "*batch n n"]

# Up to this size a CPU does without LAPACK, whose threads would spin and take the other cores.
_WORTH_THREADS = 256


def invert(matrices: Matrices) -> Matrices:
    """Return the inverses, with partial pivoting. That of a singular matrix is not finite."""
    n = matrices.shape[-1]
    if n == 1:
        return 1 / matrices
    if n == 2:
        a, b, c, d = jnp.unstack(matrices.reshape(-1, 4), axis=1)
        adjugate = jnp.stack([d, -b, -c, a], axis=1)
        return (adjugate / (a * d - b * c)[:, None]).reshape(matrices.shape)
    if on_cpu() and n <= _WORTH_THREADS:
        return in_kernel(_each_in_turn, matrices)
    return lax.platform_dependent(matrices, cpu=_singly, default=jnp.linalg.inv)


@custom_vmap
def _singly(matrices: Matrices) -> Matrices:
    """Give LAPACK one matrix at a time, so that jaxlib has no batch to share among its threads.

    A thread of XLA's that shares a batch out waits for the others. If all do so at once, in one
    run or in the runs of a sweep, the process hangs for good.
    """
    flat = matrices.reshape(-1, *matrices.shape[-2:])
    return lax.map(jnp.linalg.inv, flat).reshape(matrices.shape)


_singly.def_vmap(lambda _, __, matrices: (_singly(matrices), True))


def _each_in_turn(matrices: Matrices) -> Matrices:
    flat = matrices.reshape(-1, *matrices.shape[-2:])
    return lax.map(_gauss_jordan, flat).reshape(matrices.shape)


def _gauss_jordan(a: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Eliminate in place, and put the rows and the columns in order at the end."""
    index = jnp.arange(len(a), dtype=jnp.uint32)

    def eliminate(state: Any, j: Array) -> Any:
        a, column_of = state
        column = a[:, j]
        pivot = lax.argmax(jnp.where(column_of == len(a), jnp.abs(column), -1), 0, jnp.uint32)
        chosen = index == pivot
        row = jnp.where(index == j, 1, a[pivot]) / column[pivot]
        row, column = lax.optimization_barrier((row, jnp.where(chosen, -1, column)))
        a = jnp.where(chosen[:, None] | (index == j), 0, a) - column[:, None] * row
        return (a, jnp.where(chosen, j, column_of)), pivot

    (a, column_of), row_of = lax.scan(eliminate, (a, jnp.full_like(index, len(a))), index)
    return a.at[row_of].get(mode="clip").at[:, column_of].get(mode="clip")
