"""A Matérn radial function on the unit box, for data of values and, if there are any, slopes."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..common import numpy_for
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

    `known` has one column if no slopes are, and none for the coordinates of choices. A row that is
    all false is padding. `terms` has those of the `Trend`, if that is more than a constant.
    """

    points: Float[Array | np.ndarray, "runs d"]
    known: Bool[Array | np.ndarray, "runs data"]
    terms: Float[Array | np.ndarray, "runs terms"] | None = None

    def trend(self) -> Float[Array, "runs*data terms"]:
        """Return the data of each term of the trend. None has a slope."""
        is_value = self.known & (np.arange(self.known.shape[1]) == 0)
        terms = 1.0 if self.terms is None else self.terms[:, None]
        return (is_value[..., None] * terms).reshape(self.known.size, -1)  # pyright: ignore[reportReturnType]

    def among(self, runs: Any) -> "Sites":
        return jax.tree.map(lambda x: x[runs], self)

    def padded(self) -> "Sites":
        """Return one of a few sizes, so that adding runs seldom compiles anything."""
        count = len(self.points)
        step = max(32, 2 ** count.bit_length() // 4)
        rows = ((0, -count % step), (0, 0))
        points = np.pad(self.points, rows, constant_values=0.5)
        return jax.tree.map(lambda x: np.pad(x, rows), self)._replace(points=points)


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
            x, rates = (y[:, : sites.known.shape[1] - 1] for y in (x, rates))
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
    """$L^{-1}$, where $L L^T$ is a kernel's matrix, and $L^{-1}$ times the data of the trend."""

    inverse: Float[Array, "m m"]
    constant: Float[Array, " m*terms"]

    @staticmethod
    def of(kernel: Kernel, sites: Sites) -> "Whitening":
        factor = jnp.linalg.cholesky(kernel.matrix(sites))
        inverse = jax.scipy.linalg.solve_triangular(factor, jnp.eye(len(factor)), lower=True)
        return Whitening(inverse, jnp.ravel(inverse @ sites.trend()))

    def terms(self) -> tuple[Float[Any, "m terms"], Float[Any, "terms terms"]]:
        """Return the whitened terms, and the inverse of their Gram matrix."""
        f = self.constant.reshape(len(self.inverse), -1)
        if f.shape[1] == 1:
            return f, 1 / (f.T @ f)
        return f, numpy_for(f).linalg.inv(f.T @ f + 1e-8 * np.eye(f.shape[1]))

    def variance(
        self, basis: Float[Array, " m"], terms: Float[Array, " terms"]
    ) -> Float[Array, ""]:
        """Return the variance of the interpolant's error, the square of its power function."""
        b, (f, inverse) = self.inverse @ basis, self.terms()
        return 1 - b @ b + (terms - b @ f) @ inverse @ (terms - b @ f)

    def solve(self, data: Float[Any, "m c"]) -> tuple[Float[Any, "m c"], Float[Any, " terms*c"]]:
        """Return the coefficients of the radial functions, and those of the trend."""
        z, (f, inverse) = self.inverse @ data, self.terms()
        level = inverse @ (f.T @ z)
        return self.inverse.T @ (z - f @ level), level.ravel()

    def left_out(self, runs: int) -> tuple[Float[Array, "runs m"], Float[Array, " runs"]]:
        """Return what takes data to each run's error when left out, and that error's variance.

        With $Q$ the matrix of `solve`, the errors of run $i$'s value and slopes are
        $Q_{ii}^{-1} (Q y)_i$, and their covariance is $Q_{ii}^{-1}$ (Dubrule, 1983).
        """
        f, inverse = self.terms()
        root = self.inverse - f @ (inverse @ (f.T @ self.inverse))
        blocks = root.reshape(len(f), runs, -1)
        first = jnp.linalg.inv(jnp.einsum("mia,mib->iab", blocks, blocks))[:, 0]
        return jnp.einsum("ia,mia->im", first, blocks) @ root, first[:, 0]
