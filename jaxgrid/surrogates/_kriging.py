"""The readout over the parameters: radial functions of a chosen kernel, and a trend."""

from dataclasses import replace
from itertools import product
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ._kernel import Kernel, Sites, Whitening
from ._trend import Trend

_ROUNDING = float(np.finfo(np.float32).eps)
_MOST_REFITTED = 1000  # data. Beyond it, refitting for single precision takes too much memory.


class Expansion(eqx.Module):
    """A coefficient for the kernel at each datum, and one for each term of the trend."""

    kernel: Kernel
    coefficients: Float[Array | np.ndarray, "m columns"]
    level: Float[Array | np.ndarray, " terms*columns"]

    def __call__(self, bases: Any, terms: Any) -> Float[Any, "... columns"]:
        return bases @ self.coefficients + terms @ self.level.reshape(terms.shape[-1], -1)


class Kriging(eqx.Module):
    """An interpolant on the unit box, with the variance of its error.

    Attributes:
        double: What a call evaluates.
        single: What it evaluates in single precision. A smooth kernel's coefficients are large and
            cancel, so this one is narrower or fits less closely.
    """

    sites: Sites
    whitening: Whitening
    double: Expansion
    single: Expansion
    trend: Trend

    def __call__(self, u: Float[Array, " d"]) -> Float[Array, " columns"]:
        chosen = self.double if u.dtype == jnp.float64 else self.single
        return chosen(chosen.kernel.basis(u, self.sites), self.trend(u))

    def variance(self, u: Float[Array, " d"]) -> Float[Array, ""]:
        kernel = self.double.kernel
        variance = self.whitening.variance(kernel.basis(u, self.sites), self.trend(u))
        return jnp.maximum(variance, 0) + kernel.noise[0]


_basis_at_each = jax.jit(jax.vmap(Kernel.basis, (None, 0, None)))


@jax.jit
def _decompose(kernel: Kernel, sites: Sites, probes: Array, terms: Array) -> Any:
    whitening = Whitening.of(kernel, sites)
    bases = _basis_at_each(kernel, probes, sites)
    variances = jnp.abs(jax.vmap(whitening.variance)(bases, terms)) + kernel.noise[0]
    return whitening, bases, variances, *whitening.left_out(len(sites.points))


class Factored:
    """A kernel's matrix at some sites, from which to interpolate any data.

    Attributes:
        to_errors: Takes data to each run's error when it is left out.
        typical: The median standard deviation of the error over the box, for data of unit size.
    """

    def __init__(self, kernel: Kernel, sites: Sites, trend: Trend) -> None:
        runs, size = len(sites.points), sites.known.size
        probes = trend.probes(sites.points.shape[1], 6, 0)
        self.trend, self._terms = trend, trend.at_each(probes)
        while True:
            whitening, bases, variances, to_errors, left_out = jax.device_get(
                _decompose(kernel, sites.padded(), probes, self._terms)
            )
            if np.isfinite(to_errors).all():
                break
            kernel = replace(kernel, noise=10 * kernel.noise)  # It was singular to rounding.
        self.kernel, self.sites, self._bases = kernel, sites, bases[:, :size]
        constant = whitening.constant[: size * self._terms.shape[1]]
        self._whitening = Whitening(whitening.inverse[:size, :size], constant)
        self.to_errors, self._deviations = to_errors[:runs, :size], np.sqrt(left_out[:runs, None])
        self.typical = float(np.sqrt(np.median(variances)))

    def standardised(self, data: Float[np.ndarray, "m columns"]) -> Float[np.ndarray, "runs _"]:
        """Return each run's error when it is left out, over that error's standard deviation."""
        errors = self.to_errors @ data
        if (moved := self.trend.left_out(self.sites.points)) is not None:
            errors += moved @ self._whitening.solve(data)[1].reshape(moved.shape[1], -1)
        return errors / self._deviations

    def _expansion(self, data: Float[np.ndarray, "m columns"]) -> Expansion:
        return Expansion(self.kernel, *self._whitening.solve(data))

    def _at_probes(self, expansion: Expansion) -> Float[Any, "probes columns"]:
        return expansion(self._bases, self._terms)

    def _errors(self, expansion: Expansion, exact: Any) -> Float[np.ndarray, " columns"]:
        """Return about how far from `exact` the expansion is at the probes, once rounded."""
        rounding = _ROUNDING * np.sqrt(self._bases**2 @ expansion.coefficients**2)
        return np.hypot(self._at_probes(expansion) - exact, rounding).mean(axis=0)

    def in_single_precision(self, columns: Float[np.ndarray, "m columns"]) -> "Factored":
        """Return the variant whose interpolant, once rounded, is nearest to this one's."""
        exact = self._at_probes(self._expansion(columns))

        def error(variant: Factored) -> float:
            return float(variant._errors(variant._expansion(columns), exact).mean())

        def variant(shrink: float, noise: float) -> Factored:
            kernel = self.kernel
            changes = {"lengths": kernel.lengths * shrink, "noise": np.maximum(kernel.noise, noise)}
            return Factored(replace(kernel, **changes), self.sites, self.trend)

        return min((variant(*x) for x in product((1, 0.5, 0.2), (1e-10, 1e-8, 1e-6))), key=error)

    def _nearest(self, target: Expansion) -> Expansion:
        """Return the expansion that least errs from another over the box, rounding included.

        That is ridge regression, since each term rounds in proportion to its coefficient.
        """
        size, sites = self.sites.known.size, self.sites.padded()
        points = self.trend.probes(
            sites.points.shape[1], (4 * sites.known.size - 1).bit_length(), 1
        )
        own, other = (
            np.asarray(_basis_at_each(kernel, points, sites))[:, :size]
            for kernel in (self.kernel, target.kernel)
        )
        terms = self.trend.at_each(points)
        own = np.hstack([own, terms])
        matrix = np.vstack([own, np.diag(_ROUNDING * np.linalg.norm(own, axis=0))])
        values = np.pad(target(other, terms), ((0, own.shape[1]), (0, 0)))
        solution = np.linalg.lstsq(matrix, values)[0]
        return Expansion(self.kernel, solution[:size], solution[size:].ravel())

    def through(self, data: Float[np.ndarray, "m columns"], single: "Factored | None") -> Kriging:
        """Interpolate. With a variant for single precision, refit each column if that errs less."""
        double = self._expansion(data)
        if single is None:
            return Kriging(self.sites, self._whitening, double, double, self.trend)
        rounded = single._expansion(data)
        if len(data) <= _MOST_REFITTED:
            refitted, exact = single._nearest(double), self._at_probes(double)
            better = single._errors(refitted, exact) < single._errors(rounded, exact)
            rounded = Expansion(
                single.kernel,
                np.where(better, refitted.coefficients, rounded.coefficients),
                np.where(np.resize(better, len(double.level)), refitted.level, rounded.level),
            )
        return Kriging(self.sites, self._whitening, double, rounded, self.trend)
