"""Where to run next, given a kernel and the runs so far. All points are in the unit box."""

from typing import Any

import jax
import numpy as np
import scipy
from jaxtyping import Float, PRNGKeyArray

from ._kernel import Kernel, Sites
from ._sampling import Points

_PROBES, _CHOICES = 512, 1024
MOST_AT_ONCE = 128
_SWEEPS = 3


def sobol(dimension: int, count: int, key: PRNGKeyArray) -> Points:
    generator = np.random.default_rng(np.asarray(jax.random.bits(key, (4,))))
    sequence = scipy.stats.qmc.Sobol(dimension, rng=generator)
    return sequence.random_base2((count - 1).bit_length())[:count]


def spread_out(dimension: int, count: int, key: PRNGKeyArray) -> Points:
    """Return Sobol points, denser towards the faces as Chebyshev's are, where errors gather."""
    return (1 - np.cos(np.pi * sobol(dimension, count, key))) / 2


def candidates(dimension: int, key: PRNGKeyArray) -> Points:
    """Return points that fill the box evenly, and then corners and points nearer the faces."""
    even_key, edge_key = jax.random.split(key)
    edges = spread_out(dimension, _CHOICES, edge_key)
    corners = min(2**dimension, 64)
    edges[:corners] = edges[:corners].round()
    return np.vstack([sobol(dimension, _PROBES, even_key), edges])


_matrix = jax.jit(Kernel.matrix)


def _posterior(kernel: Kernel, tried: Points, choices: Points) -> Float[np.ndarray, "c c"]:
    """Return the covariance of the errors at `choices`. Slopes would hardly move the best ones."""
    points = np.vstack([tried, choices])
    sites = Sites(points, np.ones((len(points), 1), bool)).padded()
    matrix = np.array(_matrix(kernel, sites))[: len(points), : len(points)]
    matrix[np.diag_indices(len(points))] += 1e-12
    explained = _explained(matrix, list(range(len(tried))))[:, len(tried) :]
    return matrix[len(tried) :, len(tried) :] - explained.T @ explained


def _explained(covariance: np.ndarray, known: list[int]) -> Float[np.ndarray, "known c"]:
    """Return $G$, such that knowing some values takes $G^T G$ from the covariance."""
    factor = np.linalg.cholesky(covariance[np.ix_(known, known)])
    return scipy.linalg.solve_triangular(factor, covariance[known], lower=True)


def least_on_average(
    kernel: Kernel, tried: Points, count: int, choices: Points, wanted: Any = True
) -> Points:
    """Return the `candidates` that leave the least mean variance over the `wanted` ones.

    They are added one by one, and then each in turn is exchanged for the best.
    """
    wanted = np.broadcast_to(wanted, len(choices))
    covariance = _posterior(kernel, tried, choices)[np.ix_(wanted, wanted)]
    choices, probes, count = choices[wanted], wanted[:_PROBES].sum(), min(count, wanted.sum())

    def best(others: list[int]) -> int:
        explained = _explained(covariance, others)
        left = covariance[:probes] - explained[:, :probes].T @ explained
        variances = np.diag(covariance) - np.sum(explained**2, axis=0)
        left[np.diag_indices(probes)] = 0  # A probe stands for its surroundings, not for itself.
        gain = np.einsum("pc,pc->c", left, left) / np.maximum(variances, 1e-13)
        gain[others] = -1
        return int(np.argmax(gain))

    chosen: list[int] = []
    for _ in range(count):
        chosen.append(best(chosen))
    for _ in range(_SWEEPS * count):
        chosen = [*chosen[1:], best(chosen[1:])]
    return choices[chosen]


def where_worst(
    kernel: Kernel, tried: Points, count: int, choices: Points, errors: Float[np.ndarray, " c"]
) -> Points:
    """Return up to `count` choices with errors above 1: each the worst, once the last is run."""
    covariance, chosen = _posterior(kernel, tried, choices), []
    before = np.maximum(np.diag(covariance), 1e-13)
    for _ in range(count):
        drop = np.sum(_explained(covariance, chosen) ** 2, axis=0) / before
        left = errors * np.sqrt(np.maximum(1 - drop, 0))
        left[chosen] = 0
        if left.max() <= 1:
            break
        chosen.append(int(np.argmax(left)))
    return choices[chosen]
