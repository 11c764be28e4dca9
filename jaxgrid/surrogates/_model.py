"""What a fitted surrogate holds, and its prediction."""

from functools import lru_cache
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..common import select
from ..results import Cause, Directory, Solution, Table, first_cause
from ._extremes import Extremes
from ._kriging import Kriging
from ._rbf import CubicRBF, linear_rbf
from ._reservoir import Reservoir
from ._space import combination, with_choices
from ._times import stencils
from ._traces import Fill, Traces

EDGE = 1e-9  # A query this share outside the box or the span is only off by rounding.


class Model(eqx.Module):
    """The fields of a `CTESN`.

    Attributes:
        _box: Each parameter's lowest and highest value.
        _centres: The parameters of the training runs.
        _interpolant: From the unit box to the weights of `traces`, then the values of any
            `_extremes`, and then shifts of `event_times`.
        _residuals: The weights of each run's error when left out, over its standard deviation.
        _zero_from: For each combination of choices, the time from which an output reads zero.
        _boundary: From the unit box to a number that is positive where runs are stable.
    """

    method: str = eqx.field(static=True)
    readout: str = eqx.field(static=True)
    sensitivities: bool = eqx.field(static=True)
    parameters: tuple[str, ...] = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    machines: tuple[str, ...] = eqx.field(static=True)
    frequency: float = eqx.field(static=True)
    _choices: tuple[tuple[str, tuple[str, ...]], ...] = eqx.field(static=True)
    _box: Float[Array, "parameters 2"]
    _centres: Float[Array, "runs parameters"]
    _failures: Float[Array, "failures parameters"]
    ts: Float[Array, " times"]
    grid: Float[Array, " k"]
    _interpolant: Kriging | CubicRBF
    _residuals: Float[Array, "runs modes+extremes"]
    _traces: Traces
    _reservoir: Reservoir | None
    event_times: Float[Array, "*combinations events"]
    online: Bool[Array, "*combinations machines"]
    _zero_from: Float[Array, "combinations outputs"] | None
    _extremes: Extremes | None
    _boundary: Kriging | None
    _unstable: Float[Array, "unstable parameters"] | None

    @property
    def _sizes(self) -> tuple[int, ...]:
        return tuple(len(labels) for _, labels in self._choices)

    def _combination(self, p: Float[Array, "... parameters"]) -> Any:
        """Return the position of a point's choices among all combinations; or `()` for none."""
        return combination(p[..., len(self._box) :], self._sizes) if self._choices else ()

    def _weights(self, columns: Float[Array, " columns"], p: Array) -> Float[Array, " modes"]:
        """Return the weights of the traces, given the interpolant's result at a point."""
        weights, rest = jnp.split(columns, [len(self._traces.core)])
        if self._extremes is None:
            return weights
        own = self._combination(p) if self._choices else 0
        return self._extremes(weights, rest[: self._extremes.push.shape[1]], own)

    def _zeroed(self, series: Array, p: Array, rows: np.ndarray, ts: Array) -> Array:
        """Other choices inform a prediction, but a unit that this one trips gives nothing."""
        if self._zero_from is None:
            return series
        return jnp.where(ts >= self._zero_from[self._combination(p), rows, None], 0, series)

    @property
    def _usual_between(self) -> Literal["linear", "cubic"]:
        return "linear" if self.method == "paper" else "cubic"

    def _unit(self, p: Float[Array, "... parameters"]) -> Float[Array, "... parameters"]:
        low, high = self._box.T
        p, chosen = jnp.split(p, [len(low)], axis=-1)
        unit = jnp.where(jnp.isfinite(p), (p - low) / (high - low), 0.5)
        return with_choices(unit, chosen, self._sizes)

    def _clipped(self, ts: Float[Array, " t"]) -> Float[Array, " t"]:
        first, last = self.grid[0], self.grid[-1]
        return jnp.where(ts >= first, jnp.where(ts <= last, ts, last), first)

    def _fill(self, ts: Float[Array, " t"], between: str) -> Fill:
        if between != "reservoir":
            return stencils(self.grid, self._clipped(ts))[between]
        assert self._reservoir is not None
        states, wanted = self._reservoir.states, self._reservoir.at(self.grid, self._clipped(ts))
        if self.readout == "least_squares":
            return lambda series: series @ jnp.linalg.pinv(states) @ wanted
        return lambda series: linear_rbf(states.T, series, wanted.T)


@lru_cache(maxsize=64)
def rows_of(
    names: tuple[str, ...], patterns: tuple[str, ...]
) -> tuple[Int[np.ndarray, " rows"], Directory]:
    row = {name: i for i, name in enumerate(names)}
    chosen = select(patterns, row, "output of this surrogate")
    # JAX remembers the type that it first gave an array, so this one must suit both precisions.
    rows = np.array([row[name] for name in chosen], np.int32)
    return rows, Directory((n, (0, i)) for i, n in enumerate(chosen))


def _inside(x: Array, low: Array, high: Array) -> Bool[Array, ""]:
    slack = EDGE * (high - low)
    return jnp.all((x >= low - slack) & (x <= high + slack))


@jax.jit(static_argnums=(3, 4))
def predict(
    model: Model, values: tuple[Array, ...], ts: Array, outputs: tuple[str, ...], between: str
) -> Solution:
    p, traces, fill = jnp.stack(values), model._traces, model._fill(ts, between)
    columns, shifts = jnp.split(model._interpolant(model._unit(p)), [model._residuals.shape[1]])
    weights = model._weights(columns, p)
    rows, directory = rows_of(model.names, outputs)
    series = model._zeroed(traces.series(weights, rows, fill), p, rows, ts)
    ok = _inside(p[: len(model._box)], *model._box.T) & _inside(ts, model.grid[0], model.grid[-1])
    for index, size in zip(values[len(model._box) :], model._sizes, strict=True):
        ok &= (index >= 0) & (index < size)
    cause, own = None, model._combination(p)
    if model._boundary is not None:
        stable = model._boundary(model._unit(p))[0] > 0
        ok, cause = ok & stable, first_cause({Cause.EXTRAPOLATED: ~ok, Cause.UNSTABLE: ~stable})
    return Solution(
        ts,
        Table((series,), directory),
        ok=ok,
        frequency=model.frequency,
        event_times=model.event_times[own] + shifts,
        machines=model.machines,
        online=model.online[own],
        _cause=cause,
        _predicted=True,
    )
