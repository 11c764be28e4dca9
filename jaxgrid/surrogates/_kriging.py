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


class Expansion(eqx.Module):
    """A constant, and a coefficient for the kernel at each datum."""

    kernel: Kernel
    coefficients: Float[Array, "m columns"]
    level: Float[Array, " columns"]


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


@jax.jit
def _decompose(kernel: Kernel, sites: Sites, probes: Array) -> Any:
    whitening = Whitening.of(kernel, sites)
    bases = jax.vmap(kernel.basis, (0, None))(probes, sites)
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

    def _at_probes(self, data: Float[np.ndarray, "m columns"]) -> tuple[np.ndarray, np.ndarray]:
        """Return the interpolant, and about how far single precision would round it."""
        coefficients, level = self._whitening.solve(data)
        rounding = np.finfo(np.float32).eps * np.sqrt(self._bases**2 @ coefficients**2)
        return self._bases @ coefficients + level, rounding

    def in_single_precision(self, columns: Float[np.ndarray, "m columns"]) -> "Factored":
        """Return the variant whose interpolant, once rounded, is nearest to this one's."""
        exact, _ = self._at_probes(columns)

        def error(variant: Factored) -> float:
            values, rounding = variant._at_probes(columns)
            return float(np.mean(np.hypot(values - exact, rounding)))

        def variant(shrink: float, noise: float) -> Factored:
            kernel = self.kernel
            changes = {"lengths": kernel.lengths * shrink, "noise": np.maximum(kernel.noise, noise)}
            return Factored(replace(kernel, **changes), self.sites)

        return min((variant(*x) for x in product((1, 0.5, 0.2), (1e-10, 1e-8, 1e-6))), key=error)

    def through(self, data: Float[np.ndarray, "m columns"], single: "Factored") -> Kriging:
        return Kriging(self.sites, self._whitening, self._expansion(data), single._expansion(data))
