"""Runs that another simulator made, each at times of its own."""

from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import ArrayLike

from ..results import Solution, check_times
from ..studies import check_bounds
from ._runs import Runs, outcome
from ._sampling import Bounds, distinct, given_points
from ._space import Space
from ._times import parted

_SHORTFALL = 0.05  # A run that misses more of the usual span than this has stopped early.


def gather(
    points: Mapping[str, ArrayLike],
    solutions: Iterable[Solution],
    bounds: Bounds | None,
    ts: ArrayLike | None,
) -> Runs:
    """Return the runs at `ts`, or else at the times of the one with most, where all have data."""
    if hasattr(points, "columns"):  # A DataFrame gives its columns.
        points = {name: points[name] for name in points}
    if not isinstance(points, Mapping):
        raise ValueError("Give `points` as a dict with each parameter's value in every run.")
    if bounds is None:
        bounds = {name: (np.min(x), np.max(x)) for name, x in points.items()}
    bounds = check_bounds(bounds)
    rows = given_points(points, bounds)
    solutions = [solutions] if isinstance(solutions, Solution) else list(solutions)
    if len(solutions) != len(rows):
        raise ValueError(
            f"There are {len(rows)} points and {len(solutions)} runs. Give a list with a solution "
            "for each point."
        )
    sound = [solution for solution in solutions if not isinstance(outcome(solution), str)]
    if not sound:
        raise ValueError(
            f"No run can be used. The first is unusable because {outcome(solutions[0])}."
        )
    template = max(sound, key=lambda solution: len(solution.names))
    if ts is None:
        times = [np.asarray(solution.ts) for solution in sound]
        spans = np.array([t[[0, -1]] for t in times])
        usual = np.sort(spans * [-1, 1], axis=0)[len(spans) // 2] * [-1, 1]
        whole = ((usual - spans) * [-1, 1] <= _SHORTFALL * np.ptp(usual)).all(axis=1)
        if not whole.any():
            raise ValueError("The runs span different times. Choose the times to fit with `ts=`.")
        first, last = spans[whole, 0].max(), spans[whole, 1].min()
        ts = max((t for t, ok in zip(times, whole, strict=True) if ok), key=len)
        ts = np.concatenate([[first], ts[(ts > first) & (ts < last)], [last]])
    ts = np.asarray(check_times(ts))
    if ts[0] == ts[-1]:
        raise ValueError(f"`ts` holds only {ts[0]} s, but a surrogate needs at least two times.")
    grid = parted(ts)
    runs = Runs(Space(bounds), template, grid, grid)
    for i in distinct(rows, bounds):
        runs.add(rows[i], outcome(solutions[i], template))
    return runs
