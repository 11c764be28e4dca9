"""The course of a fit, by the published method and by the default."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..common import keeping
from ._budget import MOST_WITH_SLOPES, USUAL_SAMPLES, usual_samples
from ._exploring import explore, refine
from ._fitted import Fitted, model_of, read_out
from ._model import Model
from ._rbf import CubicRBF
from ._reproduction import checked
from ._reservoir import drive
from ._runner import Job, Runner
from ._runs import FEWEST_EACH, Runs
from ._sampling import check_count, check_spread, corners_and_hypercube, distinct, given_points
from ._space import Space
from ._tolerance import Tolerance, as_goals, check_goals

_SO_FAR = "a surrogate of the finished runs"


def fit_published(
    job: Job, samples: int | None, points: Any, readout: str, key: PRNGKeyArray
) -> Model:
    study, samples = job.study, USUAL_SAMPLES if samples is None else samples
    design_key, reservoir_key = jax.random.split(key)
    if points is None:
        points = corners_and_hypercube(study.bounds, samples, design_key)
    rows = given_points(points, study.bounds)
    # Through closer points, a cubic turns the solver's noise into wild slopes.
    rows = rows[distinct(rows, study.bounds, within=1e-4)]
    check_spread(rows, study.bounds)
    runner = Runner(job._replace(stable=False), published=True)
    runner.choose(False, len(rows), False)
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
    reservoir = read_out(runs, drive(runs.grid, driver, key), readout)
    mix, traces = runs.store.whole()
    data = np.hstack([mix, runs.events()[1]])
    interpolant = CubicRBF.through(runs.space.unit(runs.points), runs.space.widths, data)
    residuals = interpolant.residuals()[:, : mix.shape[1]]
    return checked(
        model_of(runs, "paper", readout, interpolant, residuals, traces, reservoir), runs
    )


def _check_counts(space: Space, samples: int, max_samples: int) -> None:
    dimension = len(space.bounds)
    for name, count in {"samples": samples, "max_samples": max_samples}.items():
        if not isinstance(count, int | np.integer) or count < dimension + 2 * (name == "samples"):
            raise ValueError(
                f"`{name}` is {count!r}, but must be a whole number, and {dimension + 2} at least "
                f"for {dimension} parameters."
            )
    if space.choices and samples < FEWEST_EACH * space.combinations:
        raise ValueError(
            f"The choices have {space.combinations} combinations, and each needs {FEWEST_EACH} "
            f"runs at least. Raise `samples` from {samples}, or leave some choices out."
        )


def fit_study(
    job: Job,
    samples: int | None,
    points: Any,
    readout: str,
    key: PRNGKeyArray,
    sensitivities: bool | None,
    tolerance: Tolerance | None,
    max_samples: int,
) -> Model:
    space = Space(job.study.bounds, job.study.choices)
    first_key, second_key, later_key, reservoir_key = jax.random.split(key, 4)
    goals = {} if tolerance is None else as_goals(tolerance)
    if points is not None:
        points = space.given(points)
        check_spread(points[:, : len(space.bounds)], space.bounds)
        samples = len(points)
    by_cost = samples is None and sensitivities is None and not goals
    samples = usual_samples(space, False) if samples is None else samples
    _check_counts(space, samples, max_samples)
    most = max(samples, max_samples) if goals else samples
    check_count(most)
    trajectories = most * (1 + len(space.bounds))
    if sensitivities and trajectories > MOST_WITH_SLOPES:
        raise ValueError(
            f"{most} runs with their sensitivities are {trajectories} trajectories, and the limit "
            f"is {MOST_WITH_SLOPES}. Use fewer runs, or pass `sensitivities=False`."
        )

    job = job._replace(options={**job.study._training_options, **job.options})
    runner = Runner(job, published=False)
    runner.choose(sensitivities, most, by_cost)
    if by_cost and runner.cheap:
        samples = usual_samples(space, True)
    runs = runner.runs
    check_goals(goals, runs.template)
    with keeping(_SO_FAR, lambda: fit_runs(runs, reservoir_key, readout)):
        if points is None:
            explore(runner, samples, first_key, second_key)
        else:
            runner.add(points)
        if job.stable is None and runs.unstable and runs.problem() is not None:
            warnings.warn(
                f"{len(runs.unstable)} of {len(runs.tried)} runs are unstable, which leaves too "
                "few to fit to. The surrogate takes them all, including the unstable ones, and "
                "is inaccurate where swings grow.",
                stacklevel=3,
            )
            runner.take_unstable()
        fitted = Fitted(runs)
        if goals:
            fitted = refine(runner, fitted, goals, most, later_key)
        runs.report()
        return fitted.finished(readout, reservoir_key)


def fit_runs(runs: Runs, key: PRNGKeyArray, readout: str = "rbf") -> Model:
    fitted = Fitted(runs)
    runs.report()
    return fitted.finished(readout, key)
