"""The result of a simulation or of a surrogate."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ..common import (
    Patterns,
    Text,
    UnknownNameError,
    check_positive,
    is_known,
    is_pattern,
    matches,
    select,
)
from ._causes import REASONS, Cause, first_cause
from ._comtrade import write_comtrade
from ._export import dataframe, is_bus_frequency, summary, write_csv
from ._history import AbstractHistory, scenarios, table
from ._plot import figure
from ._state import State

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Directory:
    """Each output's block and row. Its hash is kept, since every jitted call asks for it."""

    def __init__(self, places: Iterable[tuple[str, tuple[int, int]]]) -> None:
        self._items = tuple(places)
        self._hash = hash(self._items)
        self.places = dict(self._items)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Directory) and self._items == other._items)


class Table(eqx.Module):
    """Named series in several arrays, so that under `jit` those never read are never computed."""

    blocks: tuple[Float[Array, "*batch rows times"], ...]
    directory: Directory = eqx.field(static=True)

    @staticmethod
    def of(names: Sequence[str], values: Float[Array, "names times"]) -> "Table":
        return Table((values,), Directory((name, (0, row)) for row, name in enumerate(names)))


@jax.jit(static_argnums=(1, 2), inline=True)
def _rows(blocks: Sequence[Array], places: tuple[tuple[int, int], ...], single: bool) -> Array:
    """Return the series at `places` as a stack, or a single one alone."""
    if single:
        return blocks[places[0][0]][..., places[0][1], :]
    ordered, pieces = sorted(set(places)), []
    for block, group in groupby(ordered, key=lambda place: place[0]):
        rows = np.array([row for _, row in group])
        whole = len(rows) == blocks[block].shape[-2]
        pieces.append(blocks[block] if whole else blocks[block][..., rows, :])
    stacked = jnp.concatenate(pieces, axis=-2)
    if list(places) == ordered:
        return stacked
    rank = {place: i for i, place in enumerate(ordered)}
    return stacked[..., np.array([rank[place] for place in places]), :]


def check_times(ts: ArrayLike | Sequence[float]) -> Float[Array, " times"]:
    """Return `ts` as an array, after whatever checks the host can make."""
    times = np.asarray(ts, float) if is_known(ts) else jnp.asarray(ts, float)
    if times.ndim != 1 or len(times) == 0:
        raise ValueError(f"`ts` must be a list of times in seconds, not of shape {times.shape}.")
    if isinstance(times, np.ndarray):
        bad = ~np.isfinite(times)
        bad[1:] |= times[1:] < times[:-1]
        if bad.any():
            i = bad.argmax()
            raise ValueError(f"`ts` must be finite and never decrease, but ts[{i}] = {times[i]}.")
        # A copy, since JAX remembers an array's type even once the precision has changed.
        times = np.array(times, jnp.result_type(float))
    return jax.device_put(times)


class Solution(eqx.Module):
    """Named time series. `sol["gen_1_1.speed"]` gives one, and `sol["gen_*.speed"]` several.

    Time is the last axis; `vmap` adds its axes in front.

    Attributes:
        ts: The sample times, s.
        ok: False if the run failed, or if a surrogate was used outside its training range. `reason`
            says which.
        lost_synchronism: Whether it ended early by passing the `max_angle` given to `simulate`.
        frequency: The nominal frequency, Hz.
        event_times: The scheduled time of each event, s.
        machines: The names of the synchronous machines' speeds, which metrics use by default.
        online: For each of `machines`, whether it stays connected to the end.
        step_times: The times of the solver's accepted steps, padded by repeating the last; or
            `None`.
        stats: The solver's counts of steps, factorisations and Newton iterations.
        final: The `State` at the end of a simulation, from which another can continue; or `None`.
        shed: The load lost by the end of a simulation, through shedding or in an island with no
            source, in MW at its initial value; or `None`.
    """

    ts: Float[Array, "*batch times"]
    ok: Bool[Array, "*batch"]
    lost_synchronism: Bool[Array, "*batch"]
    frequency: float = eqx.field(static=True)
    event_times: Float[Array, "*batch events"]
    machines: tuple[str, ...] = eqx.field(static=True)
    online: Bool[Array, "*batch machines"]
    step_times: Float[Array, "*batch steps"] | None
    stats: dict[str, Int[Array, "*batch"]]
    final: State | None
    shed: Float[Array, "*batch"] | None
    _history: AbstractHistory | None
    _sheds: bool = eqx.field(static=True)  # Whether it has a relay or a `TripLoad`.
    _table: Table
    _cause: Int[Array, "*batch"] | None
    _predicted: bool = eqx.field(static=True)  # Its values then hold to the end, `ok` or not.

    def __init__(
        self,
        ts: ArrayLike,
        outputs: Mapping[str, ArrayLike] | Table,
        *,
        ok: ArrayLike = True,
        lost_synchronism: ArrayLike = False,
        frequency: float = 60.0,
        event_times: ArrayLike | Sequence[float] = (),
        machines: Sequence[str] = (),
        online: ArrayLike | None = None,
        step_times: ArrayLike | None = None,
        stats: Mapping[str, Array] | None = None,
        final: State | None = None,
        _cause: Array | None = None,
        _predicted: bool = False,
        _protected: tuple[Array | None, AbstractHistory | None, bool] = (None, None, False),
    ) -> None:
        self.ts = jnp.asarray(ts, float)
        if not isinstance(outputs, Table):
            series = {name: jnp.asarray(values, float) for name, values in outputs.items()}
            for name, values in series.items():
                if values.shape != self.ts.shape:
                    raise ValueError(
                        f"{name!r} has shape {values.shape} but `ts` has {self.ts.shape}. "
                        "Give one value for each time."
                    )
            outputs = Table.of(list(series), jnp.stack(list(series.values()), axis=-2))
        self._table = outputs
        self.ok = jnp.asarray(ok, bool)
        self.lost_synchronism = jnp.asarray(lost_synchronism, bool)
        self.frequency = float(frequency)
        self.event_times = jnp.asarray(event_times, float)
        self.machines = tuple(machines)
        self.online = jnp.asarray(np.ones(len(machines)) if online is None else online, bool)
        self.step_times = None if step_times is None else jnp.asarray(step_times, float)
        self.stats, self.final = dict(stats or {}), final
        self._cause, self._predicted = _cause, _predicted
        self.shed, self._history, self._sheds = _protected

    def _causes(self) -> Int[Array, "*batch"]:
        other = Cause.EXTRAPOLATED if self._predicted else Cause.UNKNOWN
        guess = first_cause({Cause.LOST_SYNCHRONISM: self.lost_synchronism, other: True})
        known = 0 if self._cause is None else self._cause
        return jnp.where(self.ok, 0, jnp.where(known > 0, known, guess))

    @property
    def reason(self) -> Any:
        """Why it is not `ok`, in words, or an empty string. A batch has an array of them."""
        if not is_known(self.ok):
            raise ValueError("Read a solution's `reason` outside `jit` and `vmap`.")
        with jax.ensure_compile_time_eval():
            return np.array([REASONS[cause] for cause in Cause], object)[np.asarray(self._causes())]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of all outputs."""
        return tuple(self._table.directory.places)

    def __contains__(self, name: object) -> bool:
        return name in self._table.directory.places

    def __getitem__(self, key: Patterns) -> Float[Array, "... times"]:
        places = self._table.directory.places
        if isinstance(key, str) and is_bus_frequency(key) and not matches(key, places):
            raise UnknownNameError(
                f"No output matches {key!r}. A run measures a bus's frequency only when it is "
                f"asked to, as in outputs=['*', {key!r}]."
            )
        found = tuple(places[name] for name in select(key, places, "output"))
        return _rows(self._table.blocks, found, isinstance(key, str) and not is_pattern(key))

    @property
    def fired(self) -> Float[Array, "*batch relays"]:
        """When each relay first fired, s, or infinity. It has derivatives."""
        return self.ts[..., :0] if self._history is None else self._history.fired()

    def margin(self, *, smooth: float | None = None) -> Float[Array, "*batch relays"]:
        """Return how far each relay's threshold was from making it fire, in its signal's unit.

        The margin is negative for a relay that fired. Like a nadir, it is computed from the output
        samples. A run that is not `ok` has margins of -1.

        Args:
            smooth: A smoothing width in the signals' unit. The margin is then a little smaller, and
                its gradient does not jump when another dip becomes the nearest.
        """
        check_positive(smooth=smooth)
        return self.fired if self._history is None else _margins(self, smooth)

    def log(self) -> "pd.DataFrame":
        """Return the `time`, the `event`, the `target` and the `cause` of all that happened."""
        rows: list[Any] = [x.rows() for x in scenarios(self._history, self.ok.shape)]
        return table(rows, ["time", "event", "target", "cause"], self.ok.ndim > 0)

    def relays(self) -> "pd.DataFrame":
        """Return each relay's `condition` and `target`, when it `fired`, and its `margin`."""
        each = scenarios(self._history, self.ok.shape)
        numbers = np.reshape([self.fired, self.margin()], (2, self.ok.size, self.fired.shape[-1]))
        rows = [
            [(*words, *rest) for words, *rest in zip(x.conditions(), *numbers[:, i], strict=True)]
            for i, x in enumerate(each)
        ]
        return table(rows, ["condition", "target", "fired", "margin"], self.ok.ndim > 0)

    def to_dataframe(self, outputs: Patterns = "*") -> "pd.DataFrame":
        """Return a column for each output, indexed by `t`; for a batch, by `scenario` and `t`."""
        return dataframe(self, outputs)

    def to_csv(self, path: str | os.PathLike[str], outputs: Patterns = "*") -> None:
        """Write `to_dataframe(outputs)` to a CSV file, at full precision."""
        write_csv(dataframe(self, outputs), path)

    def to_comtrade(self, path: str | os.PathLike[str], outputs: Patterns = "*") -> None:
        """Write `path` with the endings `.cfg` and `.dat`, in the ASCII form of IEEE C37.111-1999.

        Each value is accurate to 3e-6 of its channel's range, and each time to 1 µs.
        """
        write_comtrade(self, path, outputs)

    def plot(
        self,
        outputs: Patterns | None = None,
        *,
        criteria: Sequence[Any] = (),
        against: "Solution | None" = None,
        labels: tuple[str, str] = ("this run", "other run"),
        worst: int = 5,
    ) -> "Figure":
        """Return a figure with a panel for each quantity, and a mark at each event.

        Frequencies are in Hz, and angles in degrees from the centre of inertia.

        Args:
            outputs: Names or patterns. By default, frequencies and voltages, or only the criteria.
            criteria: Planning criteria. Each adds a panel with its limits and the signals that come
                nearest to them.
            against: Another run, whose signals of the same names are drawn dashed.
            labels: The names of the two runs in the legend.
            worst: How many signals to label in a panel that has more than 8. Those that deviate
                most are chosen, and the range of all is shaded grey.
        """
        return figure(self, outputs, criteria, against, labels, worst)

    def summary(self) -> str:
        """Return a short report of the run and of its extreme frequencies and voltages."""
        return Text(summary(self))

    def __repr__(self) -> str:
        names = self.names
        shown = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
        text = f"{len(names)} outputs ({shown}) at {self.ts.shape[-1]} times"
        if is_known(self.ts, self.ok) and eqx.is_array(self.ts):
            ok, ts = np.asarray(self.ok), np.asarray(self.ts)
            state = f"{ok.sum()} of {ok.size} ok" if ok.ndim else "ok" if ok else "NOT ok"
            text += f" from {ts.min():g} to {ts.max():g} s, {state}"
        return f"Solution({text})"


@jax.jit(inline=True)
def _margins(sol: Solution, smooth: float | None) -> Float[Array, "*batch relays"]:
    def single(history: Any, ts: Array, ok: Array) -> Array:
        return jnp.where(ok, history.margins(ts, smooth), -1)

    for _ in range(sol.ok.ndim):
        single = jax.vmap(single)
    return single(sol._history, sol.ts, sol.ok)
