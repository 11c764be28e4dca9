"""The training runs: gathered on one time grid, with a record of those that failed."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..results import REASONS, Cause, Solution, Table, is_frequency
from ._extremes import Form
from ._sampling import Points, check_spread
from ._space import Space
from ._times import Times, parted, stencils
from ._traces import Store

FEWEST_EACH = 3  # Runs for each combination of choices.
_MAX_VALUES = 2**24  # Of one run. The store then takes 4 GB.


class Run(NamedTuple):
    """One run. Along the first axis come its values, then any slopes per width of the box."""

    ts: Times
    series: Float[np.ndarray, "data outputs times"]
    event_times: Float[np.ndarray, "data events"]
    online: Bool[np.ndarray, " machines"] | None = None
    metrics: Float[np.ndarray, "metrics 1+parameters"] | None = None  # Values and their gradients.


class NotOk(str):
    """Why a run's solution is not ok: in words, and as its `cause`."""

    cause: Cause

    def __new__(cls, cause: Cause) -> "NotOk":
        text = super().__new__(cls, f"its solution is not ok: {REASONS[cause]}")
        text.cause = cause
        return text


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
        return NotOk(Cause(int(solution._causes())))
    if not (np.isfinite(values).all() and np.isfinite(ts).all()):
        return "it holds values that are not finite"
    if len(ts) < 2 or np.diff(ts).min() < 0 or ts[0] == ts[-1]:
        return "its times do not increase"
    if solution.frequency != like.frequency or set(solution.machines) != set(like.machines):
        raise ValueError(
            "The runs differ in their `frequency` or `machines`, which must be the same in all "
            "runs. Fit one surrogate for each kind of run."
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


class _Usual(NamedTuple):
    """What the runs of one combination of choices have in common."""

    facts: set[str]
    online: Bool[np.ndarray, " machines"]
    last_nonzero: Int[np.ndarray, " outputs"]

    @staticmethod
    def of(run: Run, template: Solution) -> "_Usual":
        places = np.where(run.series[0] != 0, np.arange(len(run.ts)), -1).max(axis=1)
        online: Any = template.online if run.online is None else run.online
        return _Usual(_held_fixed(run, template), np.asarray(online), places)


class Runs:
    """What a surrogate is fitted to.

    Attributes:
        template: A solution with the names, machines and frequency of all.
        ts: The times of a prediction by default, s.
        grid: The times at which runs are kept, s.
        points: The parameters of the runs that succeeded.
        failed: Those of the others, each with the reason.
        unstable: Those of the runs that are left out for lying beyond the stability boundary.
        lost: Those among them that did not reach their end, which count as failures too.
        margins: The point and the margin of each run whose stability was judged.
    """

    def __init__(self, space: Space, template: Solution, ts: Times, grid: Times) -> None:
        if len(template.names) * len(grid) > _MAX_VALUES:
            raise ValueError(
                f"A run has {len(template.names)} outputs at {len(grid)} times, and a surrogate "
                f"takes {_MAX_VALUES:,} values at most. Keep fewer with `outputs=` or `ts=`."
            )
        self.space, self.template, self.ts, self.grid = space, template, ts, grid
        self.points: Points = np.zeros((0, len(space.bounds) + len(space.choices)))
        self.failed: list[tuple[np.ndarray, str]] = []
        self.unstable: list[np.ndarray] = []
        self.lost: list[np.ndarray] = []
        self.margins: list[tuple[np.ndarray, float]] = []
        self._usual: dict[int, _Usual] = {}
        if not space.choices:
            self._usual[0] = _Usual.of(outcome(template), template)  # pyright: ignore[reportArgumentType]
        self.metric: Callable[[Solution], Any] | None = None  # That whose gradients the runs hold.
        self.forms: dict[int, Form] = {}
        self._metrics: list[np.ndarray | None] = []
        self._known: list[np.ndarray] = []
        self._events: list[np.ndarray] = []

    def add(self, point: Float[np.ndarray, " parameters"], run: Run | str) -> None:
        run = self.on_grid(run)
        if isinstance(run, str):
            self.failed.append((point, run))
            return
        own = _Usual.of(run, self.template)
        usual = self._usual.setdefault(chosen := int(self.space.combination(point)), own)
        for fact in sorted(own.facts ^ usual.facts)[:1]:
            raise ValueError(
                f"In some runs {fact}, and in others not, such as that at "
                f"{self.space.named(point)}. The same units must trip and the same events must "
                "happen in every run. Fit one surrogate for each contingency, or give the study "
                "`choices`."
            )
        np.maximum(usual.last_nonzero, own.last_nonzero, out=usual.last_nonzero)
        self._metrics.append(run.metrics)
        if self.metric is not None and run.metrics is not None:
            form = self.forms.get(chosen) or Form.of(self.metric, self.as_solution(run))
            self.forms[chosen] = form.checked(run.series[0], run.metrics[:, 0])
        if not len(self.points):
            self.store = Store(run.series[0].copy())
        known: Any = np.isfinite(run.series).all(axis=(1, 2))
        data = np.where(known[:, None, None], run.series, 0)
        data[0] -= self.store.origin
        self.store.add(data)
        self.points = np.vstack([self.points, point])
        self._known.append(known)
        self._events.append(run.event_times)

    def as_solution(self, run: Run) -> Solution:
        like = self.template
        known: Any = {"frequency": like.frequency, "machines": like.machines}
        known |= {"online": run.online, "event_times": run.event_times[0]}
        return Solution(run.ts, Table.of(like.names, jnp.asarray(run.series[0])), **known)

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
        """The parameters of all runs, with those that are left out last."""
        return np.vstack([self.points, *(point for point, _ in self.failed), *self.unstable])

    def metrics(self) -> Float[np.ndarray, "runs metrics 1+parameters"] | None:
        return None if self._metrics[0] is None else np.array(self._metrics)

    def online(self) -> Bool[np.ndarray, "combinations machines"]:
        return np.array([self._usual[i].online for i in range(self.space.combinations)])

    def zero_from(self) -> Float[np.ndarray, "combinations outputs"]:
        """Return the time from which each output is zero in all runs, or infinity."""
        last = np.array([self._usual[i].last_nonzero for i in range(self.space.combinations)])
        return np.append(self.grid, np.inf)[last + 1]

    def events(self) -> tuple[Float[np.ndarray, "_ events"], Float[np.ndarray, "runs*data events"]]:
        """Return the event times of each combination's first run, and how all differ from those."""
        if len({events.shape for events in self._events}) > 1:
            raise ValueError(
                "The runs differ in their number of `event_times`. Give every run the same "
                "number of events."
            )
        data, own = np.array(self._events), self.space.combination(self.points)
        first = data[np.unique(own, return_index=True)[1], 0]
        with np.errstate(invalid="ignore"):
            data[:, 0] -= first[own]
        data = np.where(np.isfinite(data) & self.known[..., None], data, 0)
        return first, data.reshape(self.known.size, -1)

    def _failures(self) -> str:
        cases = [f"at {self.space.named(point)}, {reason}" for point, reason in self.failed[:5]]
        return f"{len(self.failed)} of {len(self.tried)} runs failed: {'; '.join(cases)}"

    def problem(self) -> str | None:
        """Return why the runs that succeeded are too few to fit to, if they are."""
        space = self.space
        try:
            check_spread(self.points[:, : len(space.bounds)], space.bounds)
        except ValueError as error:
            return str(error)
        counts = np.bincount(space.combination(self.points), minlength=space.combinations)
        if counts.min() >= FEWEST_EACH:
            return None
        chosen = zip(
            space.choices.items(), np.unravel_index(counts.argmin(), space.sizes), strict=True
        )
        return (
            f"There are {counts.min()} usable runs with { {k: v[i] for (k, v), i in chosen} }, and "
            f"a fit needs {FEWEST_EACH}. Add runs, or leave that choice out."
        )

    def check(self) -> None:
        if (problem := self.problem()) is not None:
            failed = f"{self._failures()}. " if self.failed else ""
            unstable = f"{len(self.unstable)} runs are unstable. " if self.unstable else ""
            raise ValueError(failed + unstable + problem)

    def report(self) -> None:
        if self.failed:
            warnings.warn(
                f"{self._failures()}. The surrogate leaves them out, lists them in `failed`, and "
                "is not to be trusted near them.",
                stacklevel=4,
            )
        if self.unstable:
            warnings.warn(
                f"{len(self.unstable)} of {len(self.tried)} runs are unstable. The surrogate is "
                "fitted to the others, and a prediction beyond their boundary is not `ok`. To fit "
                "to all, pass `stable=False`.",
                stacklevel=4,
            )
