"""A Matérn radial function on the unit box, for data of values and, if there are any, slopes."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ._rbf import root

_TERMS = 10


def matern(order: int) -> Float[np.ndarray, "3 terms"]:
    r"""Return polynomials that give $k$, $-k'/r$ and $(k'/r)'/r$ when multiplied by $e^{-r}$.

    For a smoothness of `order` + 1/2 they are three successive reverse Bessel polynomials.
    """
    rows = np.zeros((3, _TERMS))
    for row, n in zip(rows, (order, order - 1, order - 2), strict=True):
        row[-n - 1 :] = [math.comb(n + k, k) * math.perm(n, k) / 2**k for k in range(n + 1)]
    return rows / rows[0, -1]


@jax.custom_jvp
def _radial(polynomials: Float[Array, "3 terms"], square: Float[Array, " n"]) -> list[Array]:
    """Return the three functions of `matern`, given $r^2$, in which they are smooth at zero."""
    r = root(square)
    return [jnp.polyval(row, r) * jnp.exp(-r) for row in polynomials]


@_radial.defjvp
def _radial_jvp(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    """The derivative of each function in $r^2$ is minus half of the next."""
    (polynomials, square), (d_polynomials, d_square) = primals, tangents
    values, r = _radial(*primals), root(square)
    last = jax.jvp(
        lambda r: jnp.polyval(polynomials[2], r) * jnp.exp(-r), (r,), (jnp.ones_like(r),)
    )
    slopes = [-values[1] / 2, -values[2] / 2, last[1] / jnp.where(r > 0, 2 * r, jnp.inf)]
    powers = jnp.vander(r, _TERMS) * jnp.exp(-r)[:, None]
    return values, [
        x * d_square + powers @ row for x, row in zip(slopes, d_polynomials, strict=True)
    ]


class Sites(NamedTuple):
    """Points of the unit box, and which of each one's value and slopes are known.

    `known` has one column if no slopes are. A row that is all false is padding.
    """

    points: Float[Array | np.ndarray, "runs d"]
    known: Bool[Array | np.ndarray, "runs data"]

    def padded(self) -> "Sites":
        """Return one of a few sizes, so that adding runs seldom compiles anything."""
        count = len(self.points)
        step = max(32, 2 ** count.bit_length() // 4)
        rows = ((0, -count % step), (0, 0))
        return Sites(np.pad(self.points, rows, constant_values=0.5), np.pad(self.known, rows))


class Kernel(eqx.Module):
    r"""$k(|x(u) - x(u')|)$, with $x_j = \log(1 + (e^{c_j} - 1) u_j) / (c_j l_j)$.

    Attributes:
        polynomials: From `matern`.
        lengths: $l$, in widths of the box.
        warps: $c$. It is the logarithm of how much faster $x$ moves at the low end than at the top.
        noise: The variances of a value's and of a slope's error, where that of a value is 1.
    """

    polynomials: Float[Array, "3 terms"]
    lengths: Float[Array, " d"]
    warps: Float[Array, " d"]
    noise: Float[Array, " 2"]

    def _stretched(self, u: Float[Array, "... d"]) -> tuple[Array, Array]:
        """Return $x$ and $dx/du$. Outside the box, $x$ runs straight on."""
        c = jnp.where(jnp.abs(self.warps) < 1e-6, 1e-6, self.warps)
        inside = jnp.where(u < 0, 0, jnp.where(u > 1, 1, u))
        # A length of 1 is a like distance at any smoothness.
        scale = 1 / (c * self.lengths * jnp.sqrt(self.polynomials[1, -1]))
        rate = scale * jnp.expm1(c) / (1 + jnp.expm1(c) * inside)
        return scale * jnp.log1p(jnp.expm1(c) * inside) + rate * (u - inside), rate

    def _radial(self, x: Float[Array, " d"], centres: Float[Array, "n d"]) -> list[Array]:
        return _radial(self.polynomials, jnp.sum((x - centres) ** 2, axis=-1))

    def basis(self, u: Float[Array, " d"], sites: Sites) -> Float[Array, " runs*data"]:
        """Return the covariance of the value at `u` with each datum."""
        (x, _), (centres, rates) = self._stretched(u), self._stretched(jnp.asarray(sites.points))
        value, first, _ = self._radial(x, centres)
        row = jnp.column_stack([value, first[:, None] * (x - centres) * rates])
        return jnp.where(sites.known, row[:, : sites.known.shape[1]], 0).ravel()

    def matrix(self, sites: Sites) -> Float[Array, "runs*data runs*data"]:
        """Return the covariance of the data. An unknown datum has a row of the identity."""
        (x, rates), known = self._stretched(jnp.asarray(sites.points)), sites.known.ravel()
        matrix, first, second = jax.vmap(self._radial, (0, None))(x, x)
        noise = jnp.full(len(x), self.noise[0])
        if sites.known.shape[1] > 1:
            apart = x[:, None] - x
            own, other = apart * rates[:, None], apart * rates
            both = jnp.einsum("ab,ai,bi,ij->abij", first, rates, rates, jnp.eye(x.shape[1]))
            both -= second[..., None, None] * own[..., None] * other[..., None, :]
            top = jnp.concatenate([matrix[..., None], first[..., None] * other], -1)
            rest = jnp.concatenate([(-first[..., None] * own)[..., None], both], -1)
            blocks = jnp.concatenate([top[:, :, None], rest], -2)
            matrix = blocks.transpose(0, 2, 1, 3).reshape(len(known), len(known))
            noise = jnp.column_stack([noise, jnp.full(x.shape, self.noise[1])]).ravel()
        return jnp.where(known[:, None] & known, matrix, 0) + jnp.diag(jnp.where(known, noise, 1))


class Whitening(eqx.Module):
    """$L^{-1}$, where $L L^T$ is a kernel's matrix, and $L^{-1}$ times the data of a constant."""

    inverse: Float[Array, "m m"]
    constant: Float[Array, " m"]

    @staticmethod
    def of(kernel: Kernel, sites: Sites) -> "Whitening":
        factor = jnp.linalg.cholesky(kernel.matrix(sites))
        inverse = jax.scipy.linalg.solve_triangular(factor, jnp.eye(len(factor)), lower=True)
        is_value = sites.known & (np.arange(sites.known.shape[1]) == 0)
        return Whitening(inverse, inverse @ is_value.ravel())

    def variance(self, basis: Float[Array, " m"]) -> Float[Array, ""]:
        """Return the variance of the interpolant's error, the square of its power function."""
        b, f = self.inverse @ basis, self.constant
        return 1 - b @ b + (1 - f @ b) ** 2 / (f @ f)

    def solve(self, data: Float[Any, "m c"]) -> tuple[Float[Any, "m c"], Float[Any, " c"]]:
        """Return the coefficients of the radial functions, and the constant."""
        z, f = self.inverse @ data, self.constant
        level = f @ z / (f @ f)
        return self.inverse.T @ (z - f[:, None] * level), level

    def left_out(self, runs: int) -> tuple[Float[Array, "runs m"], Float[Array, " runs"]]:
        """Return what takes data to each run's error when left out, and that error's variance.

        With $Q$ the matrix of `solve`, the errors of run $i$'s value and slopes are
        $Q_{ii}^{-1} (Q y)_i$, and their covariance is $Q_{ii}^{-1}$ (Dubrule, 1983).
        """
        f = self.constant
        root = self.inverse - jnp.outer(f, f @ self.inverse) / (f @ f)
        blocks = root.reshape(len(f), runs, -1)
        first = jnp.linalg.inv(jnp.einsum("mia,mib->iab", blocks, blocks))[:, 0]
        return jnp.einsum("ia,mia->im", first, blocks) @ root, first[:, 0]
