"""Running a study at training points: with slopes, compiled, or in plain Python."""

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from ..common import StartError, finished_work, progress, uninterrupted
from ..results import Cause, Solution
from ..studies import Study, takes
from ..sweeps import SweepResult, sweep_quietly
from ._boundary import Verdict, judge_of
from ._budget import MANY_PARAMETERS, MOST_WITH_SLOPES, deepest, slopes_pay, usual_samples
from ._estimate import Metric
from ._guide import can_guide
from ._kept import Kept, saved_about, saved_grid
from ._runs import NotOk, Run, Runs, outcome
from ._sampling import Points
from ._space import Space
from ._times import parted, refined, step_grid
from ._tolerance import label

_CHUNK_BYTES = 2**28
_UNSTABLE = Cause.LOST_SYNCHRONISM, Cause.VOLTAGE_COLLAPSE
# What a solver or another program raises when one run fails. Anything else is a bug in the study.
_FAILURES = (RuntimeError, StartError, FloatingPointError, np.linalg.LinAlgError)
_FAILURES += (OSError, subprocess.SubprocessError)


class Job(NamedTuple):
    """A study, and how to make its runs. The fields are those of `CTESN.fit`."""

    study: Study
    options: Mapping[str, Any]
    batch_size: int | None
    folder: str | os.PathLike[str] | None
    metric: Metric | None
    stable: Any


def _solved(study: Study, options: dict[str, Any], point: Array) -> Solution:
    return study(Space(study.bounds, study.choices).params(point), **options)


def _as_run(solution: Solution) -> tuple[Run, Any]:
    run: Any = solution.ts, solution[solution.names][None], solution.event_times[None]
    return Run(*run), (solution._causes(), solution.online)


def _values(study: Study, options: dict[str, Any], point: Array) -> tuple[Run, Any]:
    return _as_run(_solved(study, options, point))


def _with_slopes(study: Study, options: dict[str, Any], point: Array) -> tuple[Run, Any]:
    def along(direction: Array) -> Any:
        return jax.jvp(lambda p: _values(study, options, p), (point,), (direction,), has_aux=True)

    widths: Any = np.eye(len(study.bounds), len(point)) * Space(study.bounds, {}).widths[:, None]
    run, slopes, about = jax.vmap(along, out_axes=(None, 0, None))(widths)
    stacked: Any = (
        jnp.concatenate([x, dx[:, 0]]) for x, dx in zip(run[1:3], slopes[1:3], strict=True)
    )
    return Run(run.ts, *stacked), about


def _with_gradients(
    metric: Metric, study: Study, options: dict[str, Any], point: Array
) -> tuple[Run, Any]:
    def measured(point: Array) -> tuple[Array, Any]:
        solution = _solved(study, options, point)
        return ravel_pytree(metric(solution))[0], _as_run(solution)

    values, pull, (run, about) = jax.vjp(measured, point, has_aux=True)
    gradients = jax.lax.map(lambda seed: pull(seed)[0], jnp.eye(len(values)))
    gradients = gradients[:, : len(study.bounds)] * Space(study.bounds, {}).widths
    metrics: Any = jnp.column_stack([values, gradients])
    return run._replace(metrics=metrics), about


def _finished(points: Points, result: SweepResult) -> Iterator[tuple[np.ndarray, Run | str]]:
    runs, (causes, online) = result.values
    for i in np.flatnonzero(result.status != "pending"):
        run = jax.tree.map(lambda x, i=i: x[i], runs._replace(online=online))
        if causes[i] and result.status[i] != "raised":
            yield points[i], NotOk(Cause(int(causes[i])))
        elif int(i) in result.errors:
            yield points[i], result.errors[int(i)].rstrip(".")
        elif not np.isfinite(run.series[0]).all():
            yield points[i], "it holds values that are not finite"
        else:
            yield points[i], run


class Runner:
    """Runs the nominal point to find the time grid, and then any others on that grid.

    Args:
        published: Whether the grid is that of the paper, without the study's own times.
    """

    def __init__(self, job: Job, published: bool) -> None:
        study, options, _, folder, *_ = job
        # As arrays, tolerances are traced and changing them compiles nothing.
        options = {k: jnp.asarray(v) if isinstance(v, float) else v for k, v in options.items()}
        template: Solution = study(study.nominal, **options)
        if isinstance(nominal := outcome(template), str):
            raise ValueError(
                f"The study failed at its nominal point, {study.nominal}: {nominal}. Call it there "
                "to see why, or choose another `nominal`."
            )
        ts = np.asarray(template.ts)
        grid = parted(ts)
        if template.step_times is not None and takes(study, "ts"):
            grid = step_grid(template.step_times)
            grid = grid if published else refined(ts, grid)
            grid = grid if folder is None else saved_grid(folder, grid)
            options["ts"] = jax.device_put(grid)
        if takes(study, "throw"):
            options["throw"] = False
        self.runs = Runs(Space(study.bounds, study.choices), template, ts, grid)
        self._job, self._nominal = job._replace(options=options), nominal
        self._judge, self._clear = judge_of(job.stable, template), False
        self._middle = np.array([list(study.nominal.values())], float)
        self._compiled, self._data, self.guided = None, 1, 0

    def _use(self, function: Any, needed: str | None = None) -> bool:
        """Make the runs with a function if JAX can trace it; or raise, if it is `needed`."""
        if self._compiled is not None and self._compiled.func is function:
            return True
        candidate = jax.tree_util.Partial(function, self._job.study, self._job.options)
        try:
            run, _ = jax.eval_shape(candidate, self._middle[0])
        except Exception as error:  # It ran on numbers, so JAX cannot trace it this way.
            if needed is not None:
                raise ValueError(needed.format(error)) from error
            return False
        self._compiled, self._data = candidate, len(run.series)
        self.guided = 0 if run.metrics is None else len(run.metrics)
        return True

    def _timed(self, function: Any) -> Callable[[], Any]:
        return lambda: self._use(function) and [*self.each(self._middle)]

    def _best_kind(self, most: int, by_cost: bool) -> Any:
        """Return the function for the runs by default. A folder keeps to that of its runs."""
        space, saved = self.runs.space, saved_about(self._job.folder)
        gradients, dimension = partial(_with_gradients, deepest), len(space.bounds)
        if saved is not None:
            return (
                gradients if "metrics" in saved else _with_slopes if saved["data"] > 1 else _values
            )
        slopes_fit = most * (1 + dimension) <= MOST_WITH_SLOPES
        if dimension >= MANY_PARAMETERS and (by_cost or space.choices or not slopes_fit):
            most = usual_samples(space, True) if by_cost else most
            return gradients if can_guide(most, dimension, space.combinations) else _values
        if by_cost and self._use(_values):
            slopes_fit &= slopes_pay(space, self._timed(_values), self._timed(_with_slopes))
        return _with_slopes if slopes_fit else _values

    def choose(self, sensitivities: bool | None, most: int, by_cost: bool) -> None:
        """Settle what each of up to `most` runs gives. `by_cost` takes slopes only if they pay."""
        job, space = self._job, self.runs.space
        if job.metric is not None:
            most = usual_samples(space, True) if by_cost else most
            if not can_guide(most, len(space.bounds), space.combinations):
                raise ValueError(
                    f"The gradients of {most} runs in {len(space.bounds)} parameters, for "
                    f"{space.combinations} combinations of choices, are too many to fit. Use "
                    "fewer runs, or leave out `metric`."
                )
            message = "JAX cannot take the gradient of `metric` ({}). Leave it out."
            self._use(partial(_with_gradients, job.metric), message)
        elif sensitivities:
            message = "JAX cannot take forward derivatives of the study ({})."
            self._use(_with_slopes, message + " Leave out `sensitivities=True`.")
        elif sensitivities is False or not self._use(self._best_kind(most, by_cost)):
            self._use(_values)
        about: Any = {"parameters": list(space.bounds), "names": list(self.runs.template.names)}
        about |= {"bounds": np.ravel(list(space.bounds.values())).tolist(), "data": self._data}
        about |= {"choices": [[k, *v] for k, v in space.choices.items()]} if space.choices else {}
        if self.guided:
            self.runs.metric = job.metric or deepest
            about["metrics"] = [label(self.runs.metric), self.guided]
        nominal = self._nominal
        if job.metric is not None and job.folder is not None:  # Its name alone does not tell it.
            value = ravel_pytree(job.metric(self.runs.template))[0]
            nominal = nominal._replace(metrics=np.asarray(value)[:, None])
        self._kept = None if job.folder is None else Kept(job.folder, nominal, about)

    @property
    def cheap(self) -> bool:
        """Whether a default fit can afford more runs in place of sensitivities."""
        return self._compiled is not None and self._data == 1

    def each(self, points: Points) -> Iterator[tuple[np.ndarray, Run | str]]:
        """Yield each point with its run, or why that failed. Ctrl-C waits for finished ones."""
        if self._compiled is None:
            with progress("Training runs", len(points), "run") as bar:
                for point in points:
                    yield point, self._in_python(point)
                    bar.update()
            return
        size = 8 * self._data * len(self.runs.template.names) * len(self.runs.grid)
        step = max(2, _CHUNK_BYTES // size)
        for start in range(0, len(points), step):
            chunk = points[start : start + step]
            title = f"Training runs {start + 1} to {start + len(chunk)} of {len(points)}"
            try:
                result = sweep_quietly(
                    self._compiled, chunk, None, self._job.batch_size, None, title
                )
            except KeyboardInterrupt as stop:
                if (partial := finished_work(stop)) is not None:
                    yield from _finished(chunk, partial())
                raise
            yield from _finished(chunk, result)

    def _in_python(self, point: np.ndarray) -> Run | str:
        try:
            solution = _solved(self._job.study, dict(self._job.options), point)  # pyright: ignore[reportArgumentType]
        except _FAILURES as error:
            if isinstance(error, NotImplementedError | RecursionError):
                raise
            return f"it raised {error!r}"
        return outcome(solution, self.runs.template)

    def _outcomes(self, points: Points) -> Iterator[tuple[np.ndarray, Run | str]]:
        """Yield the runs that the folder has, and then make the others."""
        kept = self._kept
        old = np.array([kept is not None and point in kept for point in points], bool)
        saved = ((point, kept[point]) for point in points[old]) if kept is not None else ()
        return chain(saved, self.each(points[~old]))

    def _is_stable(self, point: np.ndarray, run: Run | str) -> bool:
        """Judge a run and note its margin. One that failed for another reason is not judged."""
        unstable = isinstance(run, NotOk) and run.cause in _UNSTABLE
        if self._judge is None or (isinstance(run, str) and not unstable):
            return True
        verdict = Verdict(-np.inf, True)
        if isinstance(run, Run):
            verdict = self._judge(self.runs.as_solution(run))
        self.runs.margins.append((point, verdict.margin))
        self._clear |= verdict.clear
        return verdict.margin > 0

    def add(self, points: Points) -> None:
        """Add the runs at some points to `runs`."""
        for point, run in self._outcomes(points):
            with uninterrupted():
                if self._kept is not None and isinstance(run, Run) and point not in self._kept:
                    self._kept[point] = run
                if self._is_stable(point, run):
                    self.runs.add(point, run)
                else:
                    self.runs.unstable.append(point)
                    self.runs.lost += [point] * isinstance(run, str)
        if self.runs.unstable and not self._clear:
            self.take_unstable()

    def take_unstable(self) -> None:
        """Fit to the runs that were left out as unstable after all, by making them again."""
        points, self.runs.unstable, self.runs.lost = np.array(self.runs.unstable), [], []
        for point, run in self._outcomes(points):
            with uninterrupted():
                self.runs.add(point, run)
