"""Choosing the kernel by cross-validation."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from ._kernel import Kernel, Sites, Whitening, matern
from ._kriging import Factored
from ._runs import Runs
from ._space import Space
from ._trend import Trend

_ORDERS = (2, 3, 9)
_COLUMNS = 256
_MOST_DATA = 600  # Each trial factors a matrix of this size.
_NOISE = np.log([[1e-13, 1.0], [1e-12, 1e3]])


def prior_kernel(dimension: int) -> Kernel:
    """Return the kernel to assume before there are runs."""
    return _kernel(matern(5), _start(dimension, 1e-10))


def _start(dimension: int, noise: float) -> np.ndarray:
    lengths = np.full(dimension, np.log(np.sqrt(dimension)))
    return np.concatenate([lengths, np.full(dimension, 1e-3), np.log([noise, 100 * noise])])


def _kernel(polynomials: np.ndarray | Array, x: np.ndarray | Array) -> Kernel:
    exp, d = np.exp if isinstance(x, np.ndarray) else jnp.exp, len(x) // 2 - 1
    return Kernel(polynomials, exp(x[:d]), x[d:-2], exp(x[-2:]))  # pyright: ignore[reportArgumentType]


def sample_columns(runs: Runs) -> Float[np.ndarray, "runs*data columns"]:
    """Return the data of some pairs of an output and a default time, each scaled to unit size."""
    store, places = runs.store, runs.default_places()
    spread = np.sqrt(np.einsum("mok,mok->ok", store.modes, store.modes)[:, places] / len(store.mix))
    largest = spread.max(axis=1, keepdims=True)
    varies = spread > np.maximum(1e-4 * largest, 100 * store.rounding()[:, None])
    if not varies.any():
        return np.zeros((len(store.mix), _COLUMNS))
    odds = np.where(varies, np.sqrt(spread / np.where(largest > 0, largest, 1)), 0)
    chosen = np.random.default_rng(0).choice(odds.size, _COLUMNS, p=odds.ravel() / odds.sum())
    output, time = np.unravel_index(chosen, odds.shape)
    return store.mix @ store.modes[:, output, places[time]] / spread[output, time]


@jax.jit
@jax.value_and_grad
def _loss(x: Array, polynomials: Array, sites: Sites, data: Array) -> Array:
    """Return a blend of three scores, each of which alone overfits a few dozen runs.

    They are how far off runs are when left out, how unlikely those errors are under the kernel, and
    how unlikely all the data are. The last two take each column at its best scale.
    """
    whitening = Whitening.of(_kernel(polynomials, x), sites)
    to_errors, variances = whitening.left_out(len(sites.points))
    squares, real = (to_errors @ data) ** 2 + 1e-30, sites.known[:, 0]
    left_out = jnp.log(jnp.sum(squares / variances[:, None], axis=0)).mean()
    left_out += jnp.mean(jnp.log(variances), where=real)
    z, (f, inverse) = whitening.inverse @ data, whitening.terms()
    volume = -jnp.linalg.slogdet(inverse)[1] - 2 * jnp.log(jnp.diag(whitening.inverse)).sum()
    together = jnp.log(jnp.sum((z - f @ (inverse @ (f.T @ z))) ** 2, axis=0) + 1e-30).mean()
    together += volume / (sites.known.sum() - len(inverse))
    # Values are taken as exact unless the runs say otherwise.
    return 0.2 * jnp.log(squares.sum()) + 0.2 * left_out + 0.6 * together + 0.02 * x[-2]


def cross_validated(
    space: Space, trend: Trend, sites: Sites, columns: Float[np.ndarray, "runs*data columns"]
) -> Factored:
    """Return the best kernel for the runs, without their slopes if those do harm.

    Slopes are wrong where a function stops its gradient, and say little where it jumps.
    """
    skews = [np.log(b / a) if a > 0 else 0 for a, b in space.bounds.values()]
    skews = np.pad(skews, (0, sum(space.sizes)))
    if trend.sizes or trend.guide is not None:
        sites = sites._replace(terms=trend.at_each(sites.points))
        terms = np.asarray(sites.trend())
        columns = columns - terms @ np.linalg.lstsq(terms, columns)[0]
        sizes = np.sqrt(np.mean(columns**2, axis=0))
        columns = np.where(sizes > 1e-9, columns / (sizes + 1e-9), 0)
    best = Factored(_choose_kernel(sites, columns, skews), sites, trend)
    if not sites.known[:, 1:].any():
        return best

    def error(factored: Factored) -> float:
        return float(np.linalg.norm(factored.to_errors @ columns))

    values = sites._replace(known=sites.known & (np.arange(sites.known.shape[1]) == 0))
    believed = best.kernel.noise[1] < 0.01
    if believed and error(best) <= error(Factored(prior_kernel(len(skews)), values, trend)):
        return best
    kernel = _choose_kernel(values, columns * values.known.reshape(-1, 1), skews)
    plain = Factored(kernel, values, trend)
    return best if believed and error(best) < error(plain) else plain


def _choose_kernel(
    sites: Sites, columns: Float[np.ndarray, "runs*data columns"], skews: Float[np.ndarray, " d"]
) -> Kernel:
    """Return the kernel that best predicts runs that are left out, and how far off it will be.

    Args:
        skews: For each parameter, the warp that would make its scale logarithmic.
    """
    (count, dimension), width = sites.points.shape, sites.known.shape[1]
    if not columns.any():
        return prior_kernel(dimension)
    least = 32 if sites.terms is None else max(32, 5 * sites.terms.shape[1])
    most = max(least, min(_MOST_DATA // width // 32 * 32, 256))
    subset = np.sort(np.random.default_rng(0).permutation(count)[:most])
    few = sites.among(subset).padded()
    data = columns.reshape(count, width, -1)[subset].reshape(-1, columns.shape[1])
    data = np.pad(data, ((0, few.known.size - len(data)), (0, 0)))
    limits = [np.log([0.02, 30])] * dimension + [(-4, max(4, c + 1)) for c in skews] + [*_NOISE]

    def objective(x: np.ndarray, order: int) -> tuple[float, np.ndarray]:
        value, slope = jax.device_get(_loss(x, matern(order), few, data))
        return (value, slope) if np.isfinite(slope).all() else (1e3, np.zeros_like(x))

    def improved(x: np.ndarray, order: int, steps: int) -> tuple[float, int, np.ndarray]:
        options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-5}
        found = scipy.optimize.minimize(
            objective, x, (order,), "L-BFGS-B", jac=True, bounds=limits, options=options
        )
        return found.fun, order, found.x

    starts = []
    for noise in (1e-10, 1e-7, 1e-4):
        for shorter in (0, 1, 2):
            starts.append(_start(dimension, noise))
            starts[-1][:dimension] -= shorter
    starts += [np.concatenate([x[:dimension], skews, x[-2:]]) for x in starts if skews.any()]
    trials = [
        improved(min(starts, key=lambda x: objective(x, order)[0]), order, 30) for order in _ORDERS
    ]
    _, order, x = min(trials, key=lambda trial: trial[0])
    return _kernel(matern(order), improved(x, order, 100)[2])
