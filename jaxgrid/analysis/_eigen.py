r"""Eigenvalues under a trace, with derivatives of any order.

With right eigenvectors $V$, their inverse $W$, and $M = W \, dA \, V$:

$$d\lambda_i = M_{ii}, \qquad dV = V C, \qquad dW = -C W, \qquad
C_{ij} = M_{ij} / (\lambda_j - \lambda_i).$$
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from ..common import raise_unless
from ..compiling import keeping_its_rule

_DEFECTIVE = 1e-12  # The overlap of an eigenvalue's two vectors, below which it has no derivative.
_REPEATED = 1e-11  # Eigenvalues that differ by less than this share are one.


class _Found(NamedTuple):
    """The decomposition at the point of the derivative. A defective row of `inverse` is zero."""

    values: Complex[Array, " n"]
    inverse: Complex[Array, "n n"]
    right: Complex[Array, "n n"]


@jax.custom_jvp
def _eigenvalues(matrix: Array, found: _Found) -> Array:
    return found.values


@jax.custom_jvp
def _eigenvectors(matrix: Array, found: _Found) -> tuple[Array, Array]:
    return found.inverse, found.right


_values, _vectors = keeping_its_rule(_eigenvalues), keeping_its_rule(_eigenvectors)


@_eigenvalues.defjvp
def _values_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    inverse, right = _vectors(*primals)
    moved = jnp.dot(tangents[0], right, precision="highest")
    return _values(*primals), jnp.sum(inverse.T * moved, axis=0)


def _no_basis(_: Any) -> ValueError:
    return ValueError(
        "The modes have no second derivatives here, since a repeated eigenvalue lacks an "
        "eigenvector. Lags in series with one time constant cause that: make them differ a little."
    )


@_eigenvectors.defjvp
def _vectors_jvp(primals: Any, tangents: Any) -> Any:
    values, (inverse, right) = _values(*primals), _vectors(*primals)
    gaps = values - values[:, None]
    apart = jnp.abs(gaps) > _REPEATED * (1 + jnp.abs(values))
    weights = jnp.where(apart, 1 / jnp.where(apart, gaps, 1), 0)
    weights = raise_unless(primals[1].inverse.any(axis=1).all(), (), _no_basis, weights)
    with jax.default_matmul_precision("highest"):
        mixing = weights * (inverse @ tangents[0] @ right)
        return (inverse, right), (-mixing @ inverse, right @ mixing)


@jax.jit
def traced_eig(matrix: Float[Array, "n n"]) -> tuple[Array, Array, Array]:
    """Return the eigenvalues, and the left and right eigenvectors, which have no derivatives."""
    values, left, right = jax.lax.linalg.eig(jax.lax.stop_gradient(matrix))
    overlap = jnp.sum(left.conj() * right, axis=0)
    inverse = (left.conj() * jnp.where(abs(overlap) > _DEFECTIVE, 1 / overlap, 0)).T
    return _values(matrix, _Found(values, inverse, right)), left, right
