"""What a fitted surrogate holds, and its prediction."""

from functools import lru_cache
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..common import select
from ..results import Directory, Solution, Table
from ._kriging import Kriging
from ._rbf import CubicRBF, linear_rbf
from ._reservoir import Reservoir
from ._times import stencils
from ._traces import Fill, Traces

EDGE = 1e-9  # A query this share outside the box or the span is only off by rounding.


class Model(eqx.Module):
    """The fields of a `CTESN`.

    Attributes:
        _box: Each parameter's lowest and highest value.
        _centres: The parameters of the training runs.
        _interpolant: From the unit box to the weights of `traces`, then shifts of `event_times`.
        _residuals: The weights of each run's error when left out, over its standard deviation.
    """

    method: str = eqx.field(static=True)
    readout: str = eqx.field(static=True)
    sensitivities: bool = eqx.field(static=True)
    parameters: tuple[str, ...] = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    machines: tuple[str, ...] = eqx.field(static=True)
    frequency: float = eqx.field(static=True)
    _box: Float[Array, "parameters 2"]
    _centres: Float[Array, "runs parameters"]
    _failures: Float[Array, "failures parameters"]
    ts: Float[Array, " times"]
    grid: Float[Array, " k"]
    _interpolant: Kriging | CubicRBF
    _residuals: Float[Array, "runs modes"]
    _traces: Traces
    _reservoir: Reservoir | None
    event_times: Float[Array, " events"]
    online: Bool[Array, " machines"]

    @property
    def _usual_between(self) -> Literal["linear", "cubic"]:
        return "linear" if self.method == "paper" else "cubic"

    def _unit(self, p: Float[Array, "... parameters"]) -> Float[Array, "... parameters"]:
        low, high = self._box.T
        return jnp.where(jnp.isfinite(p), (p - low) / (high - low), 0.5)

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
    weights, shifts = jnp.split(model._interpolant(model._unit(p)), [len(traces.core)])
    rows, directory = rows_of(model.names, outputs)
    series = traces.series(weights, rows, fill)
    return Solution(
        ts,
        Table((series,), directory),
        ok=_inside(p, *model._box.T) & _inside(ts, model.grid[0], model.grid[-1]),
        frequency=model.frequency,
        event_times=model.event_times + shifts,
        machines=model.machines,
        online=model.online,
        _predicted=True,
    )
