"""Interpolation by radial basis functions."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def root(x: Array) -> Array:
    """Return the square root, with a value and a derivative of zero from zero down."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def distances(x: Float[Array, " d"], centres: Float[Array, "n d"]) -> Float[Array, " n"]:
    """Return `|x - centre|`, whose derivative is taken as zero on a centre."""
    return root(jnp.sum((x - centres) ** 2, axis=-1))


def _bordered(rows: Float[Array, "n n+m"]) -> Float[Array, "n+m n+m"]:
    """Return `[[Phi, P], [P^T, 0]]`, given `[Phi, P]`."""
    trend = rows[:, len(rows) :].T
    return jnp.vstack([rows, jnp.pad(trend, ((0, 0), (0, len(trend))))])


def _cubic_basis(p: Float[Array, " d"], centres: Float[Array, "n d"]) -> Float[Array, " n+1+d"]:
    return jnp.concatenate([distances(p, centres) ** 3, jnp.ones(1), p - centres[0]])


class CubicRBF(eqx.Module):
    r"""$\sum_i L_i |p - p_i|^3 + c_0 + c^T p$, with $\sum_i L_i = 0$ and $\sum_i L_i p_i = 0$.

    It is called with a point of the unit box, but as published, distances are in the parameters'
    own units.

    Attributes:
        widths: Those of the box, over the largest.
        inverse: That of the matrix of the equations for $L$ and $c$.
        data: The values at the centres.
    """

    widths: Float[Array, " d"]
    centres: Float[Array, "n d"]
    inverse: Float[Array, "n+1+d n+1+d"]
    data: Float[Array, "n columns"]

    @staticmethod
    def through(
        points: Float[np.ndarray, "n d"], widths: np.ndarray, data: Float[np.ndarray, "n columns"]
    ) -> "CubicRBF":
        widths = widths / widths.max()
        inverse = np.asarray(_cubic_inverse(points * widths))
        return jax.device_put(CubicRBF(widths, points * widths, inverse, data))  # pyright: ignore[reportArgumentType]

    def __call__(self, u: Float[Array, " d"]) -> Float[Array, " columns"]:
        basis = _cubic_basis(u * self.widths, self.centres)
        weights = jnp.dot(basis, self.inverse[:, : len(self.data)])
        return jnp.dot(weights, self.data)

    def variance(self, u: Float[Array, " d"]) -> Float[Array, ""]:
        """Return the square of the power function."""
        basis = _cubic_basis(u * self.widths, self.centres)
        return -basis @ self.inverse @ basis

    def residuals(self) -> Float[np.ndarray, "n columns"]:
        """Return each centre's error when it is left out, over the power function (Rippa, 1999)."""
        n = len(self.data)
        inverse = np.asarray(self.inverse)[:n, :n]
        # Where the other centres are collinear, both the error and the divisor are zero.
        diagonal = np.maximum(np.diag(inverse), 1e-12 * np.abs(inverse).max())
        return inverse @ np.asarray(self.data) / np.sqrt(diagonal)[:, None]


@jax.jit
def _cubic_inverse(centres: Float[Array, "n d"]) -> Float[Array, "n+1+d n+1+d"]:
    return jnp.linalg.inv(_bordered(jax.vmap(_cubic_basis, (0, None))(centres, centres)))


def linear_rbf(
    centres: Float[Array, "k d"], data: Float[Array, "outputs k"], at: Float[Array, "t d"]
) -> Float[Array, "outputs t"]:
    r"""Evaluate the interpolant $\sum_k B_k |r - r_k| + B_0$, with $\sum_k B_k = 0$."""

    def basis(points: Array) -> Array:
        # Row by row: all the differences at once would take gigabytes.
        rows = jax.lax.map(lambda r: distances(r, centres), points)
        return jnp.pad(rows, ((0, 0), (0, 1)), constant_values=1)

    weights = jnp.linalg.solve(_bordered(basis(centres)), jnp.pad(data.T, ((0, 1), (0, 0))))
    return (basis(at) @ weights).T
