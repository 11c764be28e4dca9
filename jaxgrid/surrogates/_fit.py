"""From a study or from finished runs to a surrogate."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy
from jaxtyping import PRNGKeyArray

from ..common import keeping
from ._design import MOST_AT_ONCE, candidates, least_on_average, spread_out, where_worst
from ._kriging import Factored
from ._model import Model
from ._rbf import CubicRBF
from ._reproduction import checked
from ._reservoir import Reservoir, drive
from ._runner import Job, Runner
from ._runs import Runs
from ._sampling import (
    box_points,
    check_count,
    check_spread,
    corners_and_hypercube,
    distinct,
    given_points,
    unit_points,
)
from ._selection import cross_validated, prior_kernel, sample_columns
from ._tolerance import Goals, Tolerance, as_goals, check_goals, label, largest_errors
from ._traces import Traces

_MOST_WITH_SLOPES = 4000  # Values and slopes together.
_FIRST_SHARE = 0.5  # Of the runs are placed before anything is known.
_COMPRESSION = 0.1  # The share of the typical error that it may add.
_MOST_LOST = 0.003  # The share of an output's spread over the runs that it may add in any case.
_DRIVERS = 32
_PATIENCE = 4
_SO_FAR = "a surrogate of the finished runs"


def fit_published(job: Job, samples: int, points: Any, readout: str, key: PRNGKeyArray) -> Model:
    study = job.study
    design_key, reservoir_key = jax.random.split(key)
    if points is None:
        points = corners_and_hypercube(study.bounds, samples, design_key)
    rows = given_points(points, study.bounds)
    # Through closer points, a cubic turns the solver's noise into wild slopes.
    rows = rows[distinct(rows, study.bounds, within=1e-4)]
    check_spread(rows, study.bounds)
    runner = Runner(job, sensitivities=False, published=True)
    finish = partial(_as_published, runner, study.nominal, readout, reservoir_key)
    with keeping(_SO_FAR, finish):
        runner.add(rows)
        return finish()


def _as_published(
    runner: Runner, middle: Mapping[str, float], readout: str, key: PRNGKeyArray
) -> Model:
    runs = runner.runs
    runs.check()
    runs.report()
    nominal = runs.on_grid(next(runner.each(np.array([list(middle.values())])))[1])
    driver = runs.store.origin if isinstance(nominal, str) else nominal.series[0]
    reservoir = _read_out(runs, drive(runs.grid, driver, key), readout)
    mix, traces = runs.store.whole()
    widths = np.ptp(list(runs.bounds.values()), axis=1)
    data = np.hstack([mix, runs.events()[1]])
    interpolant = CubicRBF.through(unit_points(runs.points, runs.bounds), widths, data)
    residuals = interpolant.residuals()[:, : mix.shape[1]]
    return checked(_model(runs, "paper", readout, interpolant, residuals, traces, reservoir), runs)


def fit_study(
    job: Job,
    samples: int,
    points: Any,
    readout: str,
    key: PRNGKeyArray,
    sensitivities: bool | None,
    tolerance: Tolerance | None,
    max_samples: int,
) -> Model:
    bounds, dimension = job.study.bounds, len(job.study.bounds)
    first_key, second_key, later_key, reservoir_key = jax.random.split(key, 4)
    goals = {} if tolerance is None else as_goals(tolerance)
    if points is not None:
        points = given_points(points, bounds)
        points = points[distinct(points, bounds)]
        check_spread(points, bounds)
        samples = len(points)
    for name, count in {"samples": samples, "max_samples": max_samples}.items():
        if not isinstance(count, int | np.integer) or count < dimension + 2 * (name == "samples"):
            raise ValueError(
                f"`{name}` is {count!r}, but must be a whole number, and {dimension + 2} at least "
                f"for {dimension} parameters."
            )
    most = max(samples, max_samples) if goals else samples
    check_count(most)
    if most * (1 + dimension) > _MOST_WITH_SLOPES:
        if sensitivities:
            raise ValueError(
                f"{most} runs with their sensitivities are {most * (1 + dimension)} trajectories, "
                f"and the limit is {_MOST_WITH_SLOPES}. Take fewer, or `sensitivities=False`."
            )
        sensitivities = False

    job = job._replace(options={**job.study._training_options, **job.options})
    runner = Runner(job, sensitivities, published=False)
    runs = runner.runs
    check_goals(goals, runs.template)
    with keeping(_SO_FAR, lambda: fit_runs(runs, reservoir_key, readout)):
        if points is None:
            _explore(runner, samples, first_key, second_key)
        else:
            runner.add(points)
        fitted = _Fitted(runs)
        if goals:
            fitted = _refine(runner, fitted, goals, most, later_key)
        runs.report()
        return fitted.finished(readout, reservoir_key)


def fit_runs(runs: Runs, key: PRNGKeyArray, readout: str = "rbf") -> Model:
    fitted = _Fitted(runs)
    runs.report()
    return fitted.finished(readout, key)


def _explore(runner: Runner, samples: int, first_key: PRNGKeyArray, key: PRNGKeyArray) -> None:
    """Make some runs, learn from them which directions are hard, and make the rest."""
    runs, dimension = runner.runs, len(runner.runs.bounds)
    if samples > 2 * MOST_AT_ONCE:
        runner.add(box_points(spread_out(dimension, samples, key), runs.bounds))
        return
    kernel, first = (
        prior_kernel(dimension),
        min(samples, max(int(_FIRST_SHARE * samples), dimension + 4)),
    )
    for count, stage_key in ((first, first_key), (samples - first, key)):
        if len(runs.points) >= dimension + 2 and count:
            kernel = _Fitted(runs).factored.kernel
        tried, choices = unit_points(runs.tried, runs.bounds), candidates(dimension, stage_key)
        runner.add(box_points(least_on_average(kernel, tried, count, choices), runs.bounds))


def _refine(
    runner: Runner, fitted: "_Fitted", goals: Goals, most: int, key: PRNGKeyArray
) -> "_Fitted":
    """Add runs where the estimate is worst, until it meets the goals or cannot."""
    runs, history = runner.runs, []
    while True:
        tried = unit_points(runs.tried, runs.bounds)
        choices = candidates(len(runs.bounds), jax.random.fold_in(key, len(history)))
        model, points = fitted.model("rbf", None, None), box_points(choices, runs.bounds)
        ratios = np.array([largest_errors(model, points, k) / x for k, x in goals.items()])
        # Next to a run that failed, another would most likely fail too.
        ratios *= scipy.spatial.KDTree(tried).query(choices)[1] < len(runs.points)
        history.append(ratios.max())
        if history[-1] <= 1:
            return fitted
        stalled = len(history) > _PATIENCE and min(history[-_PATIENCE:]) > 0.8 * min(
            history[:-_PATIENCE]
        )
        if stalled or len(tried) >= most or not np.isfinite(history[-1]):
            break
        count = min(max(4, len(tried) // 4), most - len(tried), MOST_AT_ONCE)
        new = where_worst(fitted.factored.kernel, tried, count, choices, 2 * ratios.max(axis=0))
        runner.add(box_points(new, runs.bounds))
        fitted = _Fitted(runs)
    goal, place = np.unravel_index(np.argmax(ratios), ratios.shape)
    what, limit = list(goals.items())[goal]
    where = {name: float(f"{x:.4g}") for name, x in zip(runs.bounds, points[place], strict=True)}
    advice = "Raise `max_samples`, narrow the bounds or loosen the tolerance."
    if len(tried) < most:
        advice = (
            "More runs have stopped helping, so the study is noisy or jumps there. Tighten its "
            "solver's tolerances, narrow the bounds or loosen the tolerance."
        )
    warnings.warn(
        f"The tolerance of {limit:g} on {label(what)} is not met after {len(tried)} runs: the "
        f"estimated error reaches {limit * history[-1]:.3g} at {where}. {advice}",
        stacklevel=4,
    )
    return fitted


class _Fitted:
    """The kernel that suits some runs."""

    def __init__(self, runs: Runs) -> None:
        runs.check()
        self._runs, self._columns = runs, sample_columns(runs)
        self.factored = cross_validated(runs, self._columns)

    def _allowance(self) -> tuple[np.ndarray, np.ndarray]:
        """Return what compression may lose of each output, and the share of that at each time."""
        store, factored = self._runs.store, self.factored
        root = np.linalg.qr(factored.standardised @ store.mix, mode="r")
        errors = np.array([np.linalg.norm(root @ x, axis=0) for x in store.modes.swapaxes(0, 1)])
        errors *= factored.typical / np.sqrt(len(factored.standardised))
        usual = np.percentile(errors[:, self._runs.default_places()], 75, axis=1)
        varies = usual > store.rounding()
        shares = np.ones(errors.shape[1])
        if varies.any():
            shares = np.percentile(errors[varies] / usual[varies, None], 10, axis=0)
        return np.minimum(_COMPRESSION * usual, _MOST_LOST * store.spread()), np.clip(
            shares, 0.03, 1
        )

    def model(self, readout: str, single: Factored | None, reservoir: Reservoir | None) -> Model:
        runs, factored = self._runs, self.factored
        mix, traces = runs.store.compressed(*self._allowance())
        interpolant = factored.through(np.hstack([mix, runs.events()[1]]), single)
        residuals = factored.standardised @ mix
        return _model(runs, "kriging", readout, interpolant, residuals, traces, reservoir)

    def finished(self, readout: str, key: PRNGKeyArray) -> Model:
        """The reservoir ticks once for each time of the grid, so that it suits any time scale."""
        runs, origin = self._runs, self._runs.store.origin
        drivers = origin[:: -(-len(origin) // _DRIVERS)]
        reservoir = _read_out(
            runs, drive(np.linspace(0, 10, len(runs.grid)), drivers, key), readout
        )
        single = self.factored.in_single_precision(self._columns)
        return checked(self.model(readout, single, reservoir), runs)


def _read_out(runs: Runs, reservoir: Reservoir, readout: str) -> Reservoir:
    """A matrix can give only a run's projection on the reservoir's states."""
    if readout == "least_squares":
        states = np.asarray(reservoir.states)
        inverse = np.linalg.pinv(states, rtol=1e-10)
        runs.store.project(lambda series: series @ inverse @ states)
    return reservoir


def _model(
    runs: Runs,
    method: str,
    readout: str,
    interpolant: Any,
    residuals: Any,
    traces: Traces,
    reservoir: Reservoir | None,
) -> Model:
    arrays: Any = {
        "_box": np.array(list(runs.bounds.values())),
        "_centres": runs.points,
        "_failures": runs.tried[len(runs.points) :],
        "ts": runs.ts,
        "grid": runs.grid,
        "_interpolant": interpolant,
        "_residuals": residuals,
        "_traces": traces,
        "_reservoir": reservoir,
        "event_times": runs.events()[0],
        "online": runs.template.online,
    }
    return Model(
        method=method,
        readout=readout,
        sensitivities=method != "paper" and bool(interpolant.sites.known[:, 1:].any()),
        parameters=tuple(runs.bounds),
        names=runs.template.names,
        machines=runs.template.machines,
        frequency=runs.template.frequency,
        **jax.device_put(arrays),
    )
