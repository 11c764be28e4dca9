"""The continuous-time echo state network of Roberts et al. (2022), as users call it."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias, overload

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..common import Patterns, as_key, as_patterns, converting, is_known, require_float64
from ..results import Solution, check_times
from ..studies import Parameters, Study, check_parameters, takes
from ._estimate import Metric, error_bound
from ._fit import fit_published, fit_runs, fit_study
from ._foreign import gather
from ._model import EDGE, Model, predict
from ._runner import Job
from ._tolerance import Tolerance

Between: TypeAlias = Literal["cubic", "linear", "reservoir"]


def _check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` is {value!r}, but must be {' or '.join(map(repr, choices))}.")


def _public(model: Model) -> "CTESN":
    return CTESN(**vars(model))


@jax.jit
def _stability(model: Model, values: tuple[Array, ...]) -> Array:
    u = model._unit(jnp.stack(values))
    with jax.default_matmul_precision("highest"):
        return jnp.ones_like(u[0]) if model._boundary is None else model._boundary(u)[0]


class CTESN(Model):
    r"""A fast approximation of a `Study`, which you call just as you call the study.

    Make one with `fit` or `from_runs`. CTESN stands for continuous-time echo state network.

    The nominal run drives a random dynamic system, the reservoir $r(t)$. Each training run $x_i$ is
    fitted by a readout, a radial basis function of $r$, and the readouts are interpolated over the
    parameters $p$ by radial basis functions. Both fits are linear in their data, so on the training
    grid the prediction is $\sum_i w_i(p) x_i(t_k)$ whatever the reservoir is. A call computes that
    sum directly.

    Attributes:
        parameters: The names of the parameters.
        names: The names of the outputs.
        ts: The default times of a prediction, s.
        grid: The times at which the training runs are stored, s.
        sensitivities: Whether the fit used the runs' derivatives with respect to the parameters.
    """

    @staticmethod
    def fit(
        study: Study,
        samples: int | None = None,
        *,
        key: PRNGKeyArray,
        method: Literal["kriging", "paper"] = "kriging",
        points: Mapping[str, ArrayLike] | ArrayLike | None = None,
        sensitivities: bool | None = None,
        tolerance: Tolerance | None = None,
        max_samples: int = 200,
        readout: Literal["rbf", "least_squares"] = "rbf",
        batch_size: int | None = None,
        folder: str | os.PathLike[str] | None = None,
        metric: Metric | None = None,
        stable: bool | Metric | None = None,
        **options: Any,
    ) -> "CTESN":
        """Run a study at several parameter values, and fit a surrogate to those runs.

        Repeated and failed runs are left out with a warning.

        Args:
            study: The study to approximate.
            samples: The number of runs, besides one at the nominal point that sets the time grid.
                The default is 20 runs with sensitivities. If timing shows runs without
                sensitivities to be cheaper, it is enough of those to give as many trajectories.
            key: The random key for the training points and the reservoir.
            method: `"kriging"` optimises the training points and the interpolation kernel.
                `"paper"` is the published method of Roberts et al.
            points: Your own training points, in place of `samples`: an array of values for each
                parameter.
            sensitivities: Whether each run also computes its derivatives with respect to the
                parameters. If you give `samples`, it does by default, provided that JAX can
                differentiate the study and that values and derivatives total at most 4,000
                trajectories.
            tolerance: Add runs until `error` is within this tolerance over all of the parameter
                ranges, and warn if that fails. Give one number for all outputs, or a dict such as
                `{"bus_*": 1e-4, jg.nadir: 1e-3}`.
            max_samples: The maximum number of runs to make in order to meet `tolerance`.
            readout: How the reservoir's states map to the outputs: `"rbf"` is the published linear
                radial basis function, and `"least_squares"` is a matrix.
            batch_size: Passed to `sweep`, which makes the runs.
            folder: Where to save the finished runs. Repeat the call to resume a stopped fit.
            metric: A JAX function of a solution, such as `jg.nadir`. Each run then computes the
                metric's gradient in reverse mode instead of sensitivities. This suits a dozen
                parameters or more.
            stable: A function of a solution that is positive if the run is stable. The fit
                estimates the stability boundary, and uses only the stable runs. `True` tests
                whether the machines' swings decay. The default applies that test only if some run
                is clearly unstable. `False` fits to all runs.
            options: Passed to every run of the study, such as `outputs=` and `rtol=`.
        """
        require_float64("Fitting a surrogate")
        if not isinstance(study, Study):
            raise ValueError(f"`fit` takes a `jg.Study(fn, bounds)`, not a {type(study).__name__}.")
        # A study that has an option of either name keeps it.
        if metric is not None and takes(study, "metric", by_name=True):
            options, metric = options | {"metric": metric}, None
        if stable is not None and takes(study, "stable", by_name=True):
            options, stable = options | {"stable": stable}, None
        _check_choice("method", method, "kriging", "paper")
        _check_choice("readout", readout, "rbf", "least_squares")
        if method == "paper" and (sensitivities or tolerance is not None):
            raise ValueError("The paper's method takes no `sensitivities` or `tolerance`.")
        if method == "paper" and (study.choices or metric is not None or stable):
            raise ValueError("The paper's method takes no `choices`, `metric` or `stable`.")
        if metric is not None and (not callable(metric) or sensitivities):
            raise ValueError("`metric` is a function, and takes the place of `sensitivities`.")
        job = Job(study, options, batch_size, folder, metric, stable)
        common = job, samples, points, readout, as_key(key)
        with converting("a surrogate of the finished runs", _public):
            if method == "paper":
                return _public(fit_published(*common))
            return _public(fit_study(*common, sensitivities, tolerance, max_samples))

    @staticmethod
    def from_runs(
        points: Mapping[str, ArrayLike],
        runs: Iterable[Solution],
        *,
        bounds: Mapping[str, tuple[float, float]] | None = None,
        ts: ArrayLike | None = None,
        key: PRNGKeyArray | None = None,
    ) -> "CTESN":
        """Fit to trajectories from another simulator. Unusable runs are left out with a warning.

        Args:
            points: For each parameter, its value in every run.
            runs: A `jg.Solution(ts, {name: values})` for each run, with its own sample times. A
                time may be repeated, for the values before and after an event.
            bounds: The range of each parameter. The default is the smallest that holds the points.
            ts: The times to fit at. The default is those of the run with the most samples.
            key: The random key for the reservoir.
        """
        require_float64("Fitting a surrogate")
        key = jax.random.key(0) if key is None else as_key(key)
        return _public(fit_runs(gather(points, runs, bounds, ts), key))

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The parameter ranges that the surrogate was fitted on, as in `Study.bounds`."""
        return {
            name: (low, high)
            for name, (low, high) in zip(self.parameters, self._box.tolist(), strict=True)
        }

    @property
    def choices(self) -> dict[str, tuple[str, ...]]:
        """The names that each choice parameter can take, as in `Study.choices`."""
        return dict(self._choices)

    def _by_name(self, rows: Array) -> dict[str, Array]:
        columns = dict(zip([*self.parameters, *self.choices], rows.T, strict=True))
        return columns | {name: columns[name].astype(int) for name in self.choices}

    @property
    def points(self) -> dict[str, Float[Array, " runs"]]:
        """The parameters of the training runs."""
        return self._by_name(self._centres)

    @property
    def failed(self) -> dict[str, Float[Array, " failures"]]:
        """The parameters of the runs that failed and were left out."""
        return self._by_name(self._failures)

    @property
    def unstable(self) -> dict[str, Float[Array, " unstable"]]:
        """The parameters of the runs that lie beyond the stability boundary."""
        return self._by_name(self._failures[:0] if self._unstable is None else self._unstable)

    def stability(self, params: Parameters) -> Float[Array, ""]:
        """Return a smooth stability score from about -1 to 1, positive where runs are stable.

        It is 1 if no training run was unstable.
        """
        values = check_parameters(params, self.parameters, self.choices)
        return _stability(self, tuple(values.values()))

    def __call__(
        self,
        params: Parameters,
        *,
        ts: ArrayLike | None = None,
        outputs: Patterns = "*",
        between: Between | None = None,
    ) -> Solution:
        """Predict the study's solution at `params`.

        The result's `ok` is false outside the parameter ranges, or beyond the stability boundary.

        Args:
            params: A number for each parameter, and a name or a position for each choice.
            ts: Any times within the span of the training runs, s.
            outputs: Names or patterns of the outputs to predict.
            between: How to interpolate between the times in `grid`: with cubics; linearly, which is
                the default for the paper's method; or with the reservoir's readout, which is far
                slower.
        """
        with jax.default_matmul_precision("highest"):  # Accelerators round products by default.
            return predict(self, *self._query(params, ts, outputs, between))

    @overload
    def error(self, params: Parameters, metric: None = None, **options: Any) -> Solution: ...

    @overload
    def error(self, params: Parameters, metric: Metric, **options: Any) -> Any: ...

    def error(
        self, params: Parameters, metric: Callable[[Solution], Any] | None = None, **options: Any
    ) -> Any:
        """Return a 95% bound on a prediction's error, estimated from the training runs alone.

        Args:
            params: A number for each parameter.
            metric: A JAX function of a solution, such as `jg.nadir`, whose error is to be bounded.
                Without a metric, the result is a `Solution` with the bound on each output at each
                time.
            options: As in a prediction: `ts=`, `outputs=` and `between=`.
        """
        require_float64("An error estimate")
        if metric is not None and not callable(metric):
            raise ValueError(f"`metric` is {metric!r}, but must be a function such as `jg.nadir`.")
        return error_bound(self, *self._query(params, **options), metric)

    def _query(
        self,
        params: Parameters,
        ts: ArrayLike | None = None,
        outputs: Patterns = "*",
        between: Between | None = None,
    ) -> tuple[tuple[Array, ...], Array, tuple[str, ...], str]:
        between = between or self._usual_between
        _check_choice("between", between, "cubic", "linear", "reservoir")
        if between == "reservoir":
            require_float64("A prediction through the reservoir")
        values = check_parameters(params, self.parameters, self.choices)
        if ts is not None and is_known(ts, self.grid):
            first, last = np.asarray(self.grid)[[0, -1]]
            for t in np.ravel(ts)[
                np.abs(np.ravel(ts) - (first + last) / 2) > (0.5 + EDGE) * (last - first)
            ]:
                raise ValueError(f"`ts` holds {t} s, but the surrogate spans {first} to {last} s.")
        times = self.ts if ts is None else check_times(ts)
        return tuple(values.values()), times, as_patterns(outputs), between

    def __repr__(self) -> str:
        runs = f"{len(self._centres)} runs" + " with sensitivities" * self.sensitivities
        failed = f"; {len(self._failures)} failed" if len(self._failures) else ""
        failed += "" if self._unstable is None else f"; {len(self._unstable)} unstable"
        names = [*self.parameters, *self.choices]
        return f"CTESN({len(self.names)} outputs of {names}, from {runs}{failed})"
