"""Interpolation by radial basis functions."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def _distances(x: Float[Array, " d"], centres: Float[Array, "n d"]) -> Float[Array, " n"]:
    """Return `|x - centre|`, whose derivative is taken as zero on a centre."""
    squared = jnp.sum((x - centres) ** 2, axis=-1)
    return jnp.where(squared > 0, jnp.sqrt(jnp.where(squared > 0, squared, 1)), 0)


def _bordered(rows: Float[Array, "n n+m"]) -> Float[Array, "n+m n+m"]:
    """Return `[[Phi, P], [P^T, 0]]`, given `[Phi, P]`."""
    trend = rows[:, len(rows) :].T
    return jnp.vstack([rows, jnp.pad(trend, ((0, 0), (0, len(trend))))])


def _cubic_basis(p: Float[Array, " d"], centres: Float[Array, "n d"]) -> Float[Array, " n+1+d"]:
    return jnp.concatenate([_distances(p, centres) ** 3, jnp.ones(1), p - centres[0]])


class CubicRBF(eqx.Module):
    r"""$\sum_i L_i |p - p_i|^3 + c_0 + c^T p$, with $\sum_i L_i = 0$ and $\sum_i L_i p_i = 0$.

    The interpolant is linear in its data, so it is held as the weight of each centre's datum.
    """

    centres: Float[Array, "n d"]
    cardinal: Float[Array, "n+1+d n"]

    @staticmethod
    @jax.jit
    def through(centres: Float[Array, "n d"]) -> "CubicRBF":
        matrix = _bordered(jax.vmap(_cubic_basis, (0, None))(centres, centres))
        return CubicRBF(centres, jnp.linalg.solve(matrix, jnp.eye(len(matrix), len(centres))))

    def weights(self, p: Float[Array, " d"]) -> Float[Array, " n"]:
        """Return `w` such that the interpolant of any data `x` is `w @ x`."""
        return jnp.dot(_cubic_basis(p, self.centres), self.cardinal, precision="highest")


def linear_rbf(
    centres: Float[Array, "k d"], data: Float[Array, "outputs k"], at: Float[Array, "t d"]
) -> Float[Array, "outputs t"]:
    r"""Evaluate the interpolant $\sum_k B_k |r - r_k| + B_0$, with $\sum_k B_k = 0$."""

    def basis(points: Array) -> Array:
        # Row by row: all the differences at once would take gigabytes.
        rows = jax.lax.map(lambda r: _distances(r, centres), points)
        return jnp.pad(rows, ((0, 0), (0, 1)), constant_values=1)

    weights = jnp.linalg.solve(_bordered(basis(centres)), jnp.pad(data.T, ((0, 1), (0, 0))))
    return (basis(at) @ weights).T
