"""The training runs: gathered on one time grid, with a record of those that failed."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ..results import Solution, is_frequency
from ._sampling import Bounds, Points, check_spread
from ._times import Times, parted, stencils
from ._traces import Store

_MAX_VALUES = 2**24  # Of one run. The store then takes 4 GB.


class Run(NamedTuple):
    """One run. Along the first axis come its values, then any slopes per width of the box."""

    ts: Times
    series: Float[np.ndarray, "data outputs times"]
    event_times: Float[np.ndarray, "data events"]
    online: Bool[np.ndarray, " machines"] | None = None


def outcome(solution: Any, like: Solution | None = None) -> Run | str:
    """Return a solution as a run with the outputs of another, or why it failed."""
    if not isinstance(solution, Solution):
        raise ValueError(
            f"A run is a {type(solution).__name__}. Make it a `jg.Solution(ts, {{name: values}})`."
        )
    if solution.ts.ndim != 1:
        raise ValueError("A run is a batch of solutions. Give one solution for each run.")
    like = solution if like is None else like
    names = like.names
    for name in sorted(set(names) - set(solution.names))[:1]:
        return f"it lacks the output {name!r}"
    places = solution._table.directory.places
    blocks = [np.asarray(block) for block in solution._table.blocks]
    ts = np.asarray(solution.ts)
    values = np.array([blocks[places[name][0]][places[name][1]] for name in names])
    if not solution.ok:
        return f"its solution is not ok: {solution.reason}"
    if not (np.isfinite(values).all() and np.isfinite(ts).all()):
        return "it holds values that are not finite"
    if len(ts) < 2 or np.diff(ts).min() < 0 or ts[0] == ts[-1]:
        return "its times do not increase"
    if solution.frequency != like.frequency or set(solution.machines) != set(like.machines):
        raise ValueError(
            "The runs differ in their `frequency` or `machines`, which a surrogate holds fixed. "
            "Fit one surrogate for each kind of run."
        )
    online = np.asarray(solution.online)[[solution.machines.index(x) for x in like.machines]]
    return Run(ts, values[None], np.asarray(solution.event_times)[None], online)


def _held_fixed(run: Run, template: Solution) -> set[str]:
    """Return, in words, those facts of a run that a surrogate does not interpolate."""
    names, last = template.names, run.series[0, :, -1]
    tripped = {x for x, y in zip(names, last, strict=True) if y == 0 and is_frequency(x)}
    if run.online is not None:
        tripped |= {
            x for x, online in zip(template.machines, run.online, strict=True) if not online
        }
    never = np.flatnonzero(~np.isfinite(run.event_times[0]))
    return {f"{x.partition('.')[0]} trips" for x in tripped} | {f"event {i} is off" for i in never}


class Runs:
    """What a surrogate is fitted to.

    Attributes:
        template: A solution with the names, machines and frequency of all.
        ts: The times of a prediction by default, s.
        grid: The times at which runs are kept, s.
        points: The parameters of the runs that succeeded.
        failed: Those of the others, each with the reason.
    """

    def __init__(self, bounds: Bounds, template: Solution, ts: Times, grid: Times) -> None:
        if len(template.names) * len(grid) > _MAX_VALUES:
            raise ValueError(
                f"A run has {len(template.names)} outputs at {len(grid)} times, and a surrogate "
                f"takes {_MAX_VALUES:,} values at most. Keep fewer with `outputs=` or `ts=`."
            )
        self.bounds, self.template, self.ts, self.grid = bounds, template, ts, grid
        self.points: Points = np.zeros((0, len(bounds)))
        self.failed: list[tuple[np.ndarray, str]] = []
        self._fixed = _held_fixed(outcome(template), template)  # pyright: ignore[reportArgumentType]
        self._known: list[np.ndarray] = []
        self._events: list[np.ndarray] = []

    def add(self, point: Float[np.ndarray, " parameters"], run: Run | str) -> None:
        run = self.on_grid(run)
        if isinstance(run, str):
            self.failed.append((point, run))
            return
        for fact in sorted(_held_fixed(run, self.template) ^ self._fixed)[:1]:
            raise ValueError(
                f"In some runs {fact}, and in others not, such as that at "
                f"{dict(zip(self.bounds, point.tolist(), strict=True))}. A surrogate holds fixed "
                "which units trip and which events happen, so fit one for each choice."
            )
        if not len(self.points):
            self.store = Store(run.series[0].copy())
        known: Any = np.isfinite(run.series).all(axis=(1, 2))
        data = np.where(known[:, None, None], run.series, 0)
        data[0] -= self.store.origin
        self.store.add(data)
        self.points = np.vstack([self.points, point])
        self._known.append(known)
        self._events.append(run.event_times)

    def on_grid(self, run: Run | str) -> Run | str:
        """A run at other times loses its slopes, since those times move with the parameters."""
        if isinstance(run, str) or np.array_equal(parted(run.ts), self.grid):
            return run
        first, last = self.grid[[0, -1]]
        slack = 1e-6 * (last - first)
        if run.ts[0] > first + slack or run.ts[-1] < last - slack:
            return f"it spans {run.ts[0]:g} to {run.ts[-1]:g} s, not {first:g} to {last:g} s"
        series = np.full((*run.series.shape[:2], len(self.grid)), np.nan)
        ts = parted(run.ts)
        series[0] = stencils(ts, np.clip(self.grid, ts[0], ts[-1]), np)["cubic"](run.series[0])
        return run._replace(ts=self.grid, series=series)

    def default_places(self) -> Int[np.ndarray, " times"]:
        """Return where on the grid the default times are, or the next ones after them."""
        return np.unique(np.minimum(np.searchsorted(self.grid, self.ts), len(self.grid) - 1))

    @property
    def known(self) -> Bool[np.ndarray, "runs data"]:
        """Which values and slopes the store holds. The others are zero there."""
        return np.array(self._known)

    @property
    def tried(self) -> Points:
        """The parameters of all runs, with the failed ones last."""
        return np.vstack([self.points, *(point for point, _ in self.failed)])

    def events(self) -> tuple[Float[np.ndarray, " events"], Float[np.ndarray, "runs*data events"]]:
        """Return the first run's event times, and the data of how all differ from those."""
        if len({events.shape for events in self._events}) > 1:
            raise ValueError("The runs differ in their number of `event_times`. Give all the same.")
        data = np.array(self._events)
        usable = np.isfinite(data).all(axis=(0, 1))
        first = data[0, 0].copy()
        data = np.where(usable & self.known[..., None], data, 0)
        data[:, 0] -= data[0, 0].copy()
        return first, data.reshape(self.known.size, -1)

    def _failures(self) -> str:
        cases = [
            f"at {dict(zip(self.bounds, point.tolist(), strict=True))}, {reason}"
            for point, reason in self.failed[:5]
        ]
        return f"{len(self.failed)} of {len(self.tried)} runs failed: {'; '.join(cases)}"

    def check(self) -> None:
        """Raise unless enough runs succeeded to fit to."""
        try:
            check_spread(self.points, self.bounds)
        except ValueError as error:
            if not self.failed:
                raise
            raise ValueError(f"{self._failures()}. {error}") from None

    def report(self) -> None:
        if self.failed:
            warnings.warn(
                f"{self._failures()}. The surrogate leaves them out, lists them in `failed`, and "
                "is not to be trusted near them.",
                stacklevel=4,
            )
