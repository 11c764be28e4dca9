"""Running a study at training points: with slopes, compiled, or in plain Python."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..common import StartError, finished_work, progress, uninterrupted
from ..results import REASONS, Solution
from ..studies import Study, takes
from ..sweeps import SweepResult, sweep_quietly
from ._kept import Kept, saved_grid
from ._runs import Run, Runs, outcome
from ._sampling import Points
from ._times import parted, refined, step_grid

_CHUNK_BYTES = 2**28
# What a solver or another program raises when one run fails. Anything else is a bug in the study.
_FAILURES = (RuntimeError, StartError, FloatingPointError, np.linalg.LinAlgError)
_FAILURES += (OSError, subprocess.SubprocessError)


class Job(NamedTuple):
    """A study, and how to make its runs. The fields are those of `CTESN.fit`."""

    study: Study
    options: Mapping[str, Any]
    batch_size: int | None
    folder: str | os.PathLike[str] | None


def _values(study: Study, options: dict[str, Any], point: Array) -> tuple[Run, Any]:
    solution = study(dict(zip(study.bounds, point, strict=True)), **options)
    run: Any = solution.ts, solution[solution.names][None], solution.event_times[None]
    return Run(*run), (solution._causes(), solution.online)


def _with_slopes(study: Study, options: dict[str, Any], point: Array) -> tuple[Run, Any]:
    def along(direction: Array) -> Any:
        return jax.jvp(lambda p: _values(study, options, p), (point,), (direction,), has_aux=True)

    widths: Any = np.diag([high - low for low, high in study.bounds.values()])
    run, slopes, about = jax.vmap(along, out_axes=(None, 0, None))(widths)
    stacked: Any = (
        jnp.concatenate([x, dx[:, 0]]) for x, dx in zip(run[1:3], slopes[1:3], strict=True)
    )
    return Run(run.ts, *stacked), about


def _finished(points: Points, result: SweepResult) -> Iterator[tuple[np.ndarray, Run | str]]:
    runs, (causes, online) = result.values
    for i in np.flatnonzero(result.status != "pending"):
        run = Run(*(x[i] for x in (*runs[:3], online)))
        if int(i) in result.errors:
            yield points[i], result.errors[int(i)].rstrip(".")
        elif causes[i]:
            yield points[i], f"its solution is not ok: {REASONS[causes[i]]}"
        elif not np.isfinite(run.series[0]).all():
            yield points[i], "it holds values that are not finite"
        else:
            yield points[i], run


class Runner:
    """Runs the nominal point to find the time grid, and then any others on that grid.

    Args:
        sensitivities: Whether to take slopes; `None` for wherever JAX can.
        published: Whether the grid is that of the paper, without the study's own times.
    """

    def __init__(self, job: Job, sensitivities: bool | None, published: bool) -> None:
        study, options, batch_size, folder = job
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
        self.runs = Runs(study.bounds, template, ts, grid)
        self._study, self._options, self._batch_size = study, options, batch_size
        self._compiled, self._data = None, 1

        choices = {True: [_with_slopes], False: [_values], None: [_with_slopes, _values]}
        for function in choices[sensitivities]:
            candidate = jax.tree_util.Partial(function, study, options)
            try:
                run, _ = jax.eval_shape(candidate, np.array(list(study.nominal.values())))
            except Exception as error:  # It ran on numbers, so JAX cannot trace it this way.
                if sensitivities:
                    raise ValueError(
                        f"JAX cannot take forward derivatives of the study ({error}). Leave out "
                        "`sensitivities=True`."
                    ) from error
            else:
                self._compiled, self._data = candidate, len(run.series)
                break
        about: Any = {"parameters": list(study.bounds), "names": list(template.names)}
        about |= {"bounds": np.ravel(list(study.bounds.values())).tolist(), "data": self._data}
        self._kept = None if folder is None else Kept(folder, nominal, about)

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
                result = sweep_quietly(self._compiled, chunk, None, self._batch_size, None, title)
            except KeyboardInterrupt as stop:
                if (partial := finished_work(stop)) is not None:
                    yield from _finished(chunk, partial())
                raise
            yield from _finished(chunk, result)

    def _in_python(self, point: np.ndarray) -> Run | str:
        try:
            solution = self._study(
                dict(zip(self._study.bounds, point, strict=True)), **self._options
            )
        except _FAILURES as error:
            if isinstance(error, NotImplementedError | RecursionError):
                raise
            return f"it raised {error!r}"
        return outcome(solution, self.runs.template)

    def add(self, points: Points) -> None:
        """Run the points that the folder lacks, and add all to `runs`."""
        kept = self._kept
        old = np.array([kept is not None and point in kept for point in points], bool)
        saved = ((point, kept[point]) for point in points[old]) if kept is not None else ()
        for point, run in chain(saved, self.each(points[~old])):
            with uninterrupted():
                if kept is not None and isinstance(run, Run) and point not in kept:
                    kept[point] = run
                self.runs.add(point, run)
