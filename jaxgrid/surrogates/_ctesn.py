"""The continuous-time echo state network of Roberts et al. (2022)."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from .._errors import is_known, require_float64
from .._names import Patterns, as_patterns, select
from .._solution import Directory, Solution, Table, check_times
from .._study import Parameters, Study, check_parameters
from ._rbf import CubicRBF, linear_rbf
from ._reservoir import Reservoir, drive, locate
from ._runs import run_study
from ._sampling import check_spread, corners_and_hypercube, distinct, given_points

_EDGE = 1e-9  # A query this share outside the box or the span is only off by rounding.


def _check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` is {value!r}, but must be {' or '.join(map(repr, choices))}.")


class CTESN(eqx.Module):
    r"""A surrogate of a `Study`, called as the study is. Make one with `CTESN.fit`.

    A reservoir $r(t)$ is driven by the nominal run. Each training run $x_i$ is fitted by a readout
    of $r$, and the readouts are interpolated over the parameters $p$ by a cubic radial function.
    Both fits are linear in their data, so with the radial readout the prediction on the training
    grid is $\sum_i w_i(p) x_i(t_k)$ whatever the reservoir is. That sum is what a call computes.

    Attributes:
        parameters: The names of the parameters.
        names: The names of the outputs.
        box: Each parameter's lowest and highest value.
        ts: The times of a prediction by default, s.
        grid: The training grid, s.
        coefficients: For each run and output: its values on the grid, with the radial readout;
            its weights on the reservoir's states, with the least-squares one.
    """

    method: str = eqx.field(static=True)
    readout: str = eqx.field(static=True)
    parameters: tuple[str, ...] = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    machines: tuple[str, ...] = eqx.field(static=True)
    frequency: float = eqx.field(static=True)
    box: Float[Array, "parameters 2"]
    ts: Float[Array, " times"]
    grid: Float[Array, " k"]
    interpolant: CubicRBF
    reservoir: Reservoir
    coefficients: Float[Array, "runs outputs features"]
    event_times: Float[Array, "runs events"]
    online: Bool[Array, " machines"]

    @staticmethod
    def fit(
        study: Study,
        samples: int = 20,
        *,
        key: PRNGKeyArray,
        method: Literal["paper"] = "paper",
        readout: Literal["rbf", "least_squares"] = "rbf",
        points: Mapping[str, ArrayLike] | ArrayLike | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> "CTESN":
        """Run a study and fit to it. Repeated and failed runs are left out with a warning.

        Args:
            study: What to stand in for.
            samples: The number of runs: the corners of the box, then a Latin hypercube.
            key: Draws the hypercube and the reservoir.
            method: The method as published.
            readout: The published linear radial function of the reservoir, or a matrix.
            points: The runs, in place of `samples`: an array of values for each parameter.
            batch_size: As in `sweep`, which makes the runs.
            options: Passed to every run of the study, such as `outputs=` and `rtol=`.
        """
        require_float64("Fitting a surrogate")
        if not isinstance(study, Study):
            raise ValueError(f"`fit` takes a `jg.Study(fn, bounds)`, not a {type(study).__name__}.")
        _check_choice("method", method, "paper")
        _check_choice("readout", readout, "rbf", "least_squares")
        design_key, reservoir_key = jax.random.split(key)
        if points is None:
            points = corners_and_hypercube(study.bounds, samples, design_key)
        design = distinct(given_points(points, study.bounds), study.bounds)
        check_spread(design, study.bounds)
        runs = run_study(study, design, batch_size, options)
        check_spread(runs.points, study.bounds)

        grid, coefficients = jnp.asarray(runs.grid), jnp.asarray(runs.values)
        reservoir = drive(grid, jnp.asarray(runs.nominal), reservoir_key)
        if readout == "least_squares":
            coefficients = coefficients @ jnp.linalg.pinv(reservoir.states)
        return CTESN(
            method=method,
            readout=readout,
            parameters=tuple(study.bounds),
            names=runs.template.names,
            machines=runs.template.machines,
            frequency=runs.template.frequency,
            box=jnp.array(list(study.bounds.values())),
            ts=runs.template.ts,
            grid=grid,
            interpolant=CubicRBF.through(jnp.asarray(runs.points)),
            reservoir=reservoir,
            coefficients=coefficients,
            event_times=jnp.asarray(runs.event_times),
            online=runs.template.online,
        )

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The box that it was fitted on, as in `Study.bounds`."""
        return {
            name: (low, high)
            for name, (low, high) in zip(self.parameters, self.box.tolist(), strict=True)
        }

    @property
    def points(self) -> dict[str, Float[Array, " runs"]]:
        """The parameters of the training runs."""
        return dict(zip(self.parameters, self.interpolant.centres.T, strict=True))

    def __call__(
        self,
        params: Parameters,
        *,
        ts: ArrayLike | None = None,
        outputs: Patterns = "*",
        between: Literal["linear", "reservoir"] = "linear",
    ) -> Solution:
        """Predict. Outside the box the result is an extrapolation, and its `ok` is false.

        Args:
            params: A number for each parameter.
            ts: Any times within the span of the training runs, s.
            outputs: Names or patterns of the outputs to predict.
            between: How to fill in between the times of the grid: linearly, as published, or by
                evaluating the readout on the reservoir, which is far slower.
        """
        _check_choice("between", between, "linear", "reservoir")
        if between == "reservoir" or self.readout == "least_squares":
            require_float64("A prediction through the reservoir")
        values = check_parameters(params, self.parameters)
        if ts is not None and is_known(ts, self.grid):
            first, last = np.asarray(self.grid)[[0, -1]]
            for t in np.ravel(ts)[
                np.abs(np.ravel(ts) - (first + last) / 2) > (0.5 + _EDGE) * (last - first)
            ]:
                raise ValueError(f"`ts` holds {t} s, but the surrogate spans {first} to {last} s.")
        times = self.ts if ts is None else check_times(ts)
        return _predict(self, tuple(values.values()), times, as_patterns(outputs), between)

    def __repr__(self) -> str:
        runs, outputs, _ = self.coefficients.shape
        return f"CTESN({outputs} outputs of {list(self.parameters)}, from {runs} runs)"


@lru_cache(maxsize=64)
def _rows(names: tuple[str, ...], patterns: tuple[str, ...]) -> tuple[np.ndarray, Directory]:
    row = {name: i for i, name in enumerate(names)}
    chosen = select(patterns, row, "output of this surrogate")
    return np.array([row[name] for name in chosen]), Directory(
        (n, (0, i)) for i, n in enumerate(chosen)
    )


def _inside(x: Array, low: Array, high: Array) -> Bool[Array, ""]:
    slack = _EDGE * (high - low)
    return jnp.all((x >= low - slack) & (x <= high + slack))


@jax.jit(static_argnums=(3, 4))
def _predict(
    model: CTESN, values: tuple[Array, ...], ts: Array, outputs: tuple[str, ...], between: str
) -> Solution:
    p, grid = jnp.stack(values), model.grid
    ok = _inside(p, *model.box.T) & _inside(ts, grid[0], grid[-1])
    weights = model.interpolant.weights(jnp.where(jnp.isfinite(p), p, model.box.mean(axis=1)))
    times = jnp.where(ts >= grid[0], jnp.where(ts <= grid[-1], ts, grid[-1]), grid[0])
    rows, directory = _rows(model.names, outputs)
    everything = np.array_equal(rows, np.arange(len(model.names)))
    runs = model.coefficients if everything else model.coefficients[:, rows]
    mixed = jnp.tensordot(weights, runs, 1, precision="highest")
    # The weights sum to 1 but for rounding, which in single precision a large mean would amplify.
    mixed += (1 - weights.sum()) * runs[0]

    def linear(series: Array) -> Array:
        left, s = locate(grid, times)
        return (1 - s) * series[:, left] + s * series[:, left + 1]

    reservoir = model.reservoir
    if model.readout == "least_squares":
        series = mixed @ (
            linear(reservoir.states) if between == "linear" else reservoir.at(grid, times)
        )
    elif between == "linear":
        series = linear(mixed)
    else:
        series = linear_rbf(reservoir.states.T, mixed, reservoir.at(grid, times).T)

    events = model.event_times
    varies = jnp.isfinite(events).all(axis=0) & (events != events[0]).any(axis=0)
    return Solution(
        ts,
        Table((series,), directory),
        ok=ok,
        frequency=model.frequency,
        event_times=jnp.where(varies, weights @ jnp.where(varies, events, 0), events[0]),
        machines=model.machines,
        online=model.online,
    )
