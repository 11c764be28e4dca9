"""Metrics that are the extreme over time of a weighted sum of outputs, as a mean speed's nadir is.

A `Guide` knows such a metric better than the interpolated trajectory does, since that may be wrong
at another dip. A prediction is therefore moved until its extreme is the guide's. The weights are
read from the metric's gradient, so a saved surrogate needs none of the user's code.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from ..results import Solution
from ._traces import Traces

_ITERATIONS = 4


class Form(NamedTuple):
    """The metrics as `sign * min(weights @ series) + offset`. The sign is 0 for any other kind."""

    weights: Float[np.ndarray, "metrics outputs"]
    sign: Float[np.ndarray, " metrics"]
    offset: Float[np.ndarray, " metrics"]

    @staticmethod
    def of(metric: Callable[[Solution], Any], solution: Solution) -> "Form":
        def measured(series: Array) -> Array:
            return ravel_pytree(
                metric(eqx.tree_at(lambda s: s._table.blocks[0], solution, series))
            )[0]

        series: Any = np.asarray(solution._table.blocks[0])
        slopes = np.asarray(jax.jacrev(measured)(series))
        weights = slopes.sum(axis=2)
        sums, seen = weights @ series, np.sum(slopes * series, axis=(1, 2))
        sign = np.where(seen - sums.min(axis=1) <= sums.max(axis=1) - seen, 1.0, -1.0)
        return Form(sign[:, None] * weights, sign, np.asarray(measured(series)) - seen)

    def checked(self, series: np.ndarray, values: Float[np.ndarray, " metrics"]) -> "Form":
        """Return the form without those metrics that a run shows to be of another kind."""
        sums = self.weights @ series
        error = self.sign * sums.min(axis=1) + self.offset - values
        return self._replace(sign=self.sign * (np.abs(error) <= 1e-9 * np.abs(sums).max(axis=1)))


class Extremes(eqx.Module):
    """Each metric's weighted sum of the outputs, of which the least is wanted.

    Attributes:
        modes: The sum for each mode of the traces, and `origin` that of their origin.
        push: The change of the modes' weights that raises the least by 1; or zero.
    """

    origin: Float[Array, "combinations metrics k"]
    modes: Float[Array, "combinations metrics modes k"]
    push: Float[Array, "combinations metrics modes"]

    @staticmethod
    def of(forms: list[Form], traces: Traces, along: np.ndarray, usual: np.ndarray) -> "Extremes":
        """Take the weights `along` which each metric moves, and each combination's `usual` ones."""
        weights = np.array([form.weights * np.abs(form.sign)[:, None] for form in forms])
        mixed = weights if traces.outputs is None else weights @ traces.outputs
        modes = np.tensordot(mixed, traces.core, (2, 1))
        modes = modes if traces.times is None else modes @ traces.times
        origin = weights @ traces.origin
        lowest = np.argmin(origin + np.einsum("cm,cnmk->cnk", usual, modes), axis=-1)
        gain = np.take_along_axis(np.einsum("cnm,cnmk->cnk", along, modes), lowest[..., None], -1)
        push = along * np.divide(1, gain, np.zeros_like(gain), where=gain != 0)
        return Extremes(origin, modes, push)  # pyright: ignore[reportArgumentType]

    def __call__(
        self, weights: Float[Array, " modes"], wanted: Float[Array, " metrics"], combination: Any
    ) -> Float[Array, " modes"]:
        origin, modes, push = (x[combination] for x in (self.origin, self.modes, self.push))
        for _ in range(_ITERATIONS):
            for i in range(len(wanted)):
                weights += (wanted[i] - jnp.min(origin[i] + weights @ modes[i])) * push[i]
        return weights
