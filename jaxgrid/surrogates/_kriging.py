"""The readout over the parameters: radial functions of a chosen kernel, and a constant."""

from dataclasses import replace
from itertools import product
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from ._kernel import Kernel, Sites, Whitening

_ROUNDING = float(np.finfo(np.float32).eps)
_MOST_REFITTED = 1000  # data. Beyond it, refitting for single precision takes too much memory.


class Expansion(eqx.Module):
    """A constant, and a coefficient for the kernel at each datum."""

    kernel: Kernel
    coefficients: Float[Array | np.ndarray, "m columns"]
    level: Float[Array | np.ndarray, " columns"]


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

    def __call__(self, u: Float[Array, " d"]) -> Float[Array, " columns"]:
        chosen = self.double if u.dtype == jnp.float64 else self.single
        basis = chosen.kernel.basis(u, self.sites)
        return jnp.dot(basis, chosen.coefficients, precision="highest") + chosen.level

    def variance(self, u: Float[Array, " d"]) -> Float[Array, ""]:
        kernel = self.double.kernel
        return (
            jnp.maximum(self.whitening.variance(kernel.basis(u, self.sites)), 0) + kernel.noise[0]
        )


_basis_at_each = jax.jit(jax.vmap(Kernel.basis, (None, 0, None)))


@jax.jit
def _decompose(kernel: Kernel, sites: Sites, probes: Array) -> Any:
    whitening = Whitening.of(kernel, sites)
    bases = _basis_at_each(kernel, probes, sites)
    variances = jnp.abs(jax.vmap(whitening.variance)(bases)) + kernel.noise[0]
    return whitening, bases, variances, *whitening.left_out(len(sites.points))


class Factored:
    """A kernel's matrix at some sites, from which to interpolate any data.

    Attributes:
        to_errors: Takes data to each run's error when it is left out.
        standardised: The same, over that error's standard deviation.
        typical: The median standard deviation of the error over the box, for data of unit size.
    """

    def __init__(self, kernel: Kernel, sites: Sites) -> None:
        runs, size = len(sites.points), sites.known.size
        probes = scipy.stats.qmc.Sobol(sites.points.shape[1], rng=0).random(64)
        while True:
            whitening, bases, variances, to_errors, left_out = jax.device_get(
                _decompose(kernel, sites.padded(), probes)
            )
            if np.isfinite(to_errors).all():
                break
            kernel = replace(kernel, noise=10 * kernel.noise)  # It was singular to rounding.
        self.kernel, self.sites, self._bases = kernel, sites, bases[:, :size]
        self._whitening = Whitening(whitening.inverse[:size, :size], whitening.constant[:size])
        self.to_errors = to_errors[:runs, :size]
        self.standardised = self.to_errors / np.sqrt(left_out[:runs, None])
        self.typical = float(np.sqrt(np.median(variances)))

    def _expansion(self, data: Float[np.ndarray, "m columns"]) -> Expansion:
        return Expansion(self.kernel, *self._whitening.solve(data))

    def _at_probes(self, expansion: Expansion) -> Float[Any, "probes columns"]:
        return self._bases @ expansion.coefficients + expansion.level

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
            return Factored(replace(kernel, **changes), self.sites)

        return min((variant(*x) for x in product((1, 0.5, 0.2), (1e-10, 1e-8, 1e-6))), key=error)

    def _nearest(self, target: Expansion) -> Expansion:
        """Return the expansion that least errs from another over the box, rounding included.

        That is ridge regression, since each term rounds in proportion to its coefficient.
        """
        size, sites = self.sites.known.size, self.sites.padded()
        sobol = scipy.stats.qmc.Sobol(sites.points.shape[1], rng=1)
        points = sobol.random_base2((4 * sites.known.size - 1).bit_length())
        own, other = (
            np.asarray(_basis_at_each(kernel, points, sites))[:, :size]
            for kernel in (self.kernel, target.kernel)
        )
        own = np.column_stack([own, np.ones(len(own))])
        matrix = np.vstack([own, np.diag(_ROUNDING * np.linalg.norm(own, axis=0))])
        values = np.pad(other @ target.coefficients + target.level, ((0, size + 1), (0, 0)))
        solution = np.linalg.lstsq(matrix, values)[0]
        return Expansion(self.kernel, solution[:-1], solution[-1])

    def through(self, data: Float[np.ndarray, "m columns"], single: "Factored | None") -> Kriging:
        """Interpolate. With a variant for single precision, refit each column if that errs less."""
        double = self._expansion(data)
        if single is None:
            return Kriging(self.sites, self._whitening, double, double)
        rounded = single._expansion(data)
        if len(data) <= _MOST_REFITTED:
            refitted, exact = single._nearest(double), self._at_probes(double)
            better = single._errors(refitted, exact) < single._errors(rounded, exact)
            rounded = Expansion(
                single.kernel,
                np.where(better, refitted.coefficients, rounded.coefficients),
                np.where(better, refitted.level, rounded.level),
            )
        return Kriging(self.sites, self._whitening, double, rounded)
