"""A run's relays as one table, made on the host as far as their values are known."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ...common import is_known, numpy_for, unknown
from ...compiling import returned
from ...dae._guards import Triggers
from ...results import RelayNames
from ..assembly import BuiltRelay, Layout
from ._catalogue import catalogue_of
from ._events import AbstractRelay
from ._islands import following_units
from ._outputs import Selection, selection_of
from ._relay_rows import Rows, column, rows_of_case


@returned
class Relays(NamedTuple):
    """The guards and switches of all relays.

    The first switches belong to no guard. Each trips a grid-following unit whose island goes dark.

    Attributes:
        needs: For each guard, the flags of two units that must be in service, or -1.
        event: Each guard's position among the events, or -1 if it is the case's own.
        valid: Whether its values are sound.
        target: With `amount` and `replaces`, each switch as a `Change`.
    """

    triggers: Triggers
    needs: Int[Array, "guards 2"]
    event: Int[Array, " guards"]
    valid: Bool[Array, " guards"]
    target: Int[Array, " switches"]
    amount: Float[Array, " switches"]
    replaces: Bool[Array, " switches"]


class Watching(NamedTuple):
    """What shapes the compiled code of a run that has relays, or measures the buses' frequencies.

    Attributes:
        signals: All outputs of the kinds that are watched, so that another bus needs no compile.
        measures: Whether the frequencies are measured.
        opens: Whether any branch may be opened, by a relay or by the clock.
    """

    signals: Selection
    names: RelayNames
    measures: bool
    opens: bool


class Protection(eqx.Module):
    """The relays of a run, and the lag of its measured frequencies, s."""

    relays: Relays
    lag: Float[ArrayLike, ""]
    watching: Watching = eqx.field(static=True)


class Table(NamedTuple):
    """Some relays, the names that go with them, and whether they switch the network or open it."""

    relays: Relays
    names: RelayNames
    switching: bool
    opens: bool


def _signals(layout: Layout, watched: set[str]) -> tuple[str, ...]:
    places = catalogue_of(layout).every
    for name in sorted(watched - set(places)):
        raise unknown(name, places, "output")
    blocks = {places[name][0] for name in watched}
    return tuple(name for name, (block, _) in places.items() if block in blocks)


def _table(layout: Layout, rows: Sequence[Rows], events: Sequence[int]) -> Table:
    watched = [name for x in rows for name in x.signals]
    signals, counts = _signals(layout, set(watched)), [len(x.signals) for x in rows]
    place, starts = {name: i for i, name in enumerate(signals)}, np.cumsum([0, *counts])
    first, dark = layout.values.first_online, following_units(layout) if rows else np.zeros(0, int)

    def of_guards(values: Any, kind: type) -> Any:
        return column(list(values), counts, kind)

    def of_switches(when_dark: Any, values: Any, kind: type) -> Any:
        return column([when_dark, *values], [len(dark), *(len(x.owner) for x in rows)], kind)

    turns = [(int(end) - x.repeats, int(end)) for x, end in zip(rows, starts[1:], strict=True)]
    turns = tuple(span for span in turns if span[0] < span[1])
    previous, fatal = np.full(len(watched), -1), np.zeros(len(watched), bool)
    for start, end in turns:
        previous[start:end], fatal[end - 1] = np.arange(start, end) - 1, True
    triggers: Any = Triggers
    triggers = triggers(
        np.array([place[name] for name in watched], int),
        *(of_guards((getattr(x, k) for x in rows), float) for k in ("sense", "level", "delay")),
        of_guards((0 if x.memory is None else x.memory for x in rows), float),
        previous,
        fatal,
        of_switches(-1, (x.owner + n for x, n in zip(rows, starts, strict=False)), int),
        of_switches(0, (x.lag for x in rows), float),
    )
    own = [layout.position.get(name.partition(".")[0], -1 - first) + first for name in watched]
    units = of_guards((x.unit for x in rows), int)
    relays = Relays(
        triggers,
        numpy_for(units).stack([np.array(own, int), units], axis=1),
        of_guards(events, int),
        of_guards((x.valid for x in rows), bool),
        of_switches(first + dark, (x.target for x in rows), int),
        of_switches(0, (x.amount for x in rows), float),
        of_switches(True, (x.replaces for x in rows), bool),
    )
    names = RelayNames(signals, turns, any(x.memory is not None for x in rows))
    return Table(relays, names, any(x.switching for x in rows), any(x.opens for x in rows))


class _Given:
    """A system's relays and a list's, which equal others only if they are the same objects."""

    def __init__(self, own: Sequence[BuiltRelay], events: Sequence[Any]) -> None:
        self.own = own
        self.listed = {i: x for i, x in enumerate(events) if isinstance(x, AbstractRelay)}
        self._key = id(own), *self.listed, *map(id, self.listed.values())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Given) and self._key == other._key


class _Traced(Exception):
    """It carries a table that must not be kept."""


@lru_cache(maxsize=8)
def _kept_table(layout: Layout, given: _Given) -> Table:
    rows = [rows_of_case(layout, given.own)] if given.own else []
    events = [-1] * len(rows) + list(given.listed)
    table = _table(layout, rows + [x._rows(layout) for x in given.listed.values()], events)
    if not all(isinstance(x, np.ndarray) for x in jax.tree.leaves(table.relays)):
        if not is_known(table.relays):
            raise _Traced(table)
        table = table._replace(relays=jax.device_get(table.relays))
    return table


def table_of(layout: Layout, own: Sequence[BuiltRelay], events: Sequence[Any]) -> Table:
    """Return the table of a system's `own` relays, and of those among some events."""
    try:
        return _kept_table(layout, _Given(own, events))
    except _Traced as traced:
        return traced.args[0]


def watching(layout: Layout, names: RelayNames, measures: bool, opens: bool) -> Watching:
    signals = selection_of(layout, names.signals, None)
    return Watching(signals, names, measures or signals.measures, opens)
