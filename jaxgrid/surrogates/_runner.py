"""Running a study at training points: with slopes, compiled, or in plain Python."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._progress import progress
from .._solution import Solution
from .._study import Study, takes
from .._sweep import sweep_quietly
from ._runs import Run, Runs, outcome
from ._sampling import Points
from ._times import parted, refined, step_grid

_CHUNK_BYTES = 2**28


def _values(study: Study, options: dict[str, Any], point: Array) -> tuple[Run, Array]:
    solution = study(dict(zip(study.bounds, point, strict=True)), **options)
    run: Any = solution.ts, solution[solution.names][None], solution.event_times[None]
    return Run(*run), solution.ok


def _with_slopes(study: Study, options: dict[str, Any], point: Array) -> tuple[Run, Array]:
    def along(direction: Array) -> Any:
        return jax.jvp(lambda p: _values(study, options, p), (point,), (direction,), has_aux=True)

    widths: Any = np.diag([high - low for low, high in study.bounds.values()])
    run, slopes, ok = jax.vmap(along, out_axes=(None, 0, None))(widths)
    stacked: Any = (
        jnp.concatenate([x, dx[:, 0]]) for x, dx in zip(run[1:], slopes[1:], strict=True)
    )
    return Run(run.ts, *stacked), ok


class Runner:
    """Runs the nominal point to find the time grid, and then any others on that grid.

    Args:
        sensitivities: Whether to take slopes; `None` for wherever JAX can.
        published: Whether the grid is that of the paper, without the study's own times.
    """

    def __init__(
        self,
        study: Study,
        options: Mapping[str, Any],
        sensitivities: bool | None,
        batch_size: int | None,
        published: bool,
    ) -> None:
        # As arrays, tolerances are traced and changing them compiles nothing.
        options = {k: jnp.asarray(v) if isinstance(v, float) else v for k, v in options.items()}
        template: Solution = study(study.nominal, **options)
        if isinstance(reason := outcome(template), str):
            raise ValueError(
                f"The study failed at its nominal point, {study.nominal}: {reason}. Call it there "
                "to see why, or choose another `nominal`."
            )
        ts = np.asarray(template.ts)
        grid = parted(ts)
        if template.step_times is not None and takes(study, "ts"):
            grid = step_grid(template.step_times)
            grid = grid if published else refined(ts, grid)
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

    def each(self, points: Points) -> Iterator[Run | str]:
        """Yield the run at each point, or why it failed."""
        if self._compiled is None:
            with progress("Training runs", len(points), "run") as bar:
                for point in points:
                    yield self._in_python(point)
                    bar.update()
            return
        size = 8 * self._data * len(self.runs.template.names) * len(self.runs.grid)
        step = max(2, _CHUNK_BYTES // size)
        for start in range(0, len(points), step):
            chunk = points[start : start + step]
            title = f"Training runs {start + 1} to {start + len(chunk)} of {len(points)}"
            result = sweep_quietly(self._compiled, chunk, None, self._batch_size, None, title)
            for i, (*run, ok) in enumerate(zip(*result.values[0], result.values[1], strict=True)):
                if not ok:
                    yield result.errors.get(i, "its solution is not ok").rstrip(".")
                elif not np.isfinite(run[1][0]).all():
                    yield "it holds values that are not finite"
                else:
                    yield Run(*run)

    def _in_python(self, point: np.ndarray) -> Run | str:
        try:
            solution = self._study(
                dict(zip(self._study.bounds, point, strict=True)), **self._options
            )
        except Exception as error:
            return f"it raised {error!r}"
        return outcome(solution, self.runs.template.names)

    def add(self, points: Points) -> None:
        """Run the points, and add them to `runs`."""
        for point, run in zip(points, self.each(points), strict=True):
            self.runs.add(point, run)
