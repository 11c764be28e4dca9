"""Running a study at its training points."""

import warnings
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._solution import Solution
from .._study import Study
from .._sweep import sweep_quietly
from ._sampling import Points

_LEAST_INTERVALS = 80  # The paper caps the steps of its 80 s nominal run at 1 s.
_MAX_VALUES = 2**29  # 4 GB of trajectories.


class Runs(NamedTuple):
    """The runs that succeeded, sampled on the time grid of the nominal one.

    Attributes:
        template: The nominal solution at the study's own times.
    """

    template: Solution
    grid: Float[np.ndarray, " k"]
    nominal: Float[np.ndarray, "outputs k"]
    points: Points
    values: Float[np.ndarray, "points outputs k"]
    event_times: Float[np.ndarray, "points events"]


def time_grid(step_times: Float[Array, " steps"]) -> Float[np.ndarray, " k"]:
    """Return the solver's accepted times, with long steps divided evenly."""
    steps = np.unique(step_times)
    longest = (steps[-1] - steps[0]) / _LEAST_INTERVALS
    pieces = [
        np.linspace(a, b, int(np.ceil((b - a) / longest - 1e-9)) or 1, endpoint=False)
        for a, b in pairwise(steps)
    ]
    return np.concatenate([*pieces, steps[-1:]])


def _run(study: Study, options: dict[str, Any], point: Array) -> tuple[Array, Array, Array]:
    solution = study(dict(zip(study.bounds, point, strict=True)), **options)
    values = solution[solution.names]
    return values, solution.event_times, solution.ok & jnp.isfinite(values).all()


def run_study(
    study: Study, points: Points, batch_size: int | None, options: Mapping[str, Any]
) -> Runs:
    """Run the nominal point to find the time grid, then it and `points` on that grid."""
    # As arrays, tolerances are traced and changing them compiles nothing.
    options = {k: jnp.asarray(v) if isinstance(v, float) else v for k, v in options.items()}
    rows = np.vstack([list(study.nominal.values()), points])
    template = study(study.nominal, **options)
    _check_nominal(study, template)
    grid = np.asarray(template.ts)
    if template.step_times is not None and study._takes("ts"):
        grid = time_grid(template.step_times)
        options["ts"] = jnp.asarray(grid)
    if len(grid) < 2 or np.diff(grid).min() <= 0:
        raise ValueError("A surrogate needs a study whose times increase, and at least two.")
    if len(rows) * len(template.names) * len(grid) > _MAX_VALUES:
        raise ValueError(
            f"{len(rows)} runs of {len(template.names)} outputs at {len(grid)} times would "
            f"pass {_MAX_VALUES * 8 // 2**30} GB. Keep fewer with `outputs=` or `samples=`."
        )
    if study._takes("throw"):
        options["throw"] = False

    run = jax.tree_util.Partial(_run, study, options)
    values, event_times, ok = sweep_quietly(
        run, rows, None, batch_size, None, "Training runs"
    ).values
    nominal, ok[0] = values[0], False
    failed = [dict(zip(study.bounds, row, strict=True)) for row in points[~ok[1:]].tolist()]
    if failed:
        warnings.warn(
            f"The study failed at {failed}, so the surrogate leaves those runs out and is not to "
            "be trusted near them. Call the study there to see why.",
            stacklevel=3,
        )
    return Runs(template, grid, nominal, rows[ok], values[ok], event_times[ok])


def _check_nominal(study: Study, solution: Any) -> None:
    if not isinstance(solution, Solution):
        raise ValueError(
            f"The study returned a {type(solution).__name__}. Return `jg.Solution(ts, outputs)`."
        )
    if not solution.ok or not np.isfinite(solution[solution.names]).all():
        raise ValueError(f"The study failed at its nominal point, {study.nominal}. Choose another.")
