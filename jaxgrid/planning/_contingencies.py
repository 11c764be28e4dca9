"""The contingencies of a screen as arrays, with a row for each, so that one program runs all."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from ..common import Patterns, is_pattern, select
from ..grid.assembly import Layout, System
from ..grid.case import is_star_point
from ..grid.run import (
    AbstractEvent,
    AbstractRelay,
    BusFault,
    LineFault,
    Resolved,
    TripBranch,
    TripGenerator,
    TripLoad,
    fitted,
    islands_of,
    resolve,
)

Rows: TypeAlias = dict[str, np.ndarray]
Named: TypeAlias = Mapping[str, AbstractEvent | Sequence[AbstractEvent]]

_MOST_CHANGES = 512  # of one contingency; a fault makes 4 to 22 of them, and a trip 1 or 2.
_TRIPS = {TripGenerator: "generator", TripBranch: "branch", TripLoad: "load"}


def _cut_off(system: System, opened: Sequence[int]) -> Bool[np.ndarray, " buses"]:
    """Return the buses that open branches part from the side with the most generating capacity."""
    layout = system._layout
    before, after = islands_of(layout), islands_of(layout, set(opened))
    ratings = system._values()[
        layout.values.fixed.indices[layout.values.rating][: layout.n_generators]
    ]
    capacity = np.bincount(after[layout.bus[: layout.n_generators]], ratings, after.max() + 1)
    kept = [
        max(set(after[before == old]), key=lambda new: (capacity[new], np.sum(after == new)))
        for old in set(before)
    ]
    return ~np.isin(after, kept)


def _generators_on(layout: Layout, buses: np.ndarray) -> list[int]:
    return np.flatnonzero(buses[layout.bus[: layout.n_generators]]).tolist()


def _watched(layout: Layout, count: int) -> np.ndarray:
    return np.tile([not is_star_point(b) for b in layout.topology.buses], (count, 1))


def singles(system: System, patterns: Patterns) -> tuple[list[str], Rows]:
    """Return the trips and bus faults that some patterns name. Three windings are one branch.

    A row has the index of each kind of target, or -1, and the buses that stay `watched`.
    """
    layout = system._layout
    every = {
        name: (kind, index)
        for kind, indices in layout.targets.items()
        for name, index in indices.items()
        if not (kind == "bus" and is_star_point(name))
        and not (kind == "branch" and layout.windings[0, index] != index)
    }
    names = list(select(patterns, every, "generator, branch or bus"))
    rows = {kind: np.full(len(names), -1) for kind in ("bus", "branch")}
    rows["watched"], tripped = _watched(layout, len(names)), []
    for row, (kind, index) in enumerate(every[name] for name in names):
        tripped.append([index] if kind == "generator" else [])
        if kind != "generator":
            rows[kind][row] = index
        if kind == "branch":
            dead = _cut_off(system, layout.windings[:, index].tolist())
            rows["watched"][row] &= ~dead
            tripped[row] = _generators_on(layout, dead)
    most = max(1, *map(len, tripped))
    return names, rows | {"generator": np.array([x + [-1] * (most - len(x)) for x in tripped])}


def _expanded(layout: Layout, event: Any) -> list[Any]:
    """Return an event, or one for each unit that the pattern of a trip fits."""
    if isinstance(event, AbstractRelay):
        raise ValueError("A relay acts in every contingency. Give it to `screen` in `relays=`.")
    if type(event) not in _TRIPS or not is_pattern(event.name or ""):
        return [event]
    kind = _TRIPS[type(event)]
    names = layout.loads if kind == "load" else layout.targets[kind]
    own = {key: x for key, x in vars(event).items() if key not in ("name", "index")}
    return [type(event)(name, **own) for name in select(event.name, names, f"{kind} in service")]


def expanded(system: System, events: Sequence[Any]) -> list[Any]:
    """Return the events, with a trip for each unit that the pattern of a trip fits."""
    return [x for event in events for x in _expanded(system._layout, event)]


def _table(system: System, events: list[Any], until: float) -> tuple[list[Any], np.ndarray]:
    """Return a contingency's changes, with the trips of the generators that it cuts off.

    The second result is the buses that are cut off at the end.
    """
    layout, first = system._layout, system._layout.values.first_online
    changes = jax.device_get(resolve(layout, fitted(system, expanded(system, events))[1], 0.0))
    if not np.all(changes.valid):
        raise ValueError("An event has a value out of range.")
    columns = changes.at, changes.target, changes.amount, changes.replaces
    rows = sorted((x for x in zip(*columns, strict=True) if x[0] < np.inf), key=lambda x: x[0])
    if rows and rows[0][0] >= until:
        raise ValueError(f"Its first event is at {rows[0][0]:g} s. Make `until` later than that.")
    branches, opened = set(layout.targets["branch"].values()), {}
    dead = np.zeros(len(layout.topology.buses), bool)
    switched = [x for x in rows if x[1] - first in branches and x[0] < until]
    for t in dict.fromkeys(x[0] for x in switched):
        opened |= {x[1] - first: x[2] == 0 for x in switched if x[0] == t}
        was, dead = dead, _cut_off(system, [i for i in opened if opened[i]])
        rows += [(t, first + i, 0.0, True) for i in _generators_on(layout, dead & ~was)]
    if len(rows) > _MOST_CHANGES:
        raise ValueError(f"It makes {len(rows)} changes, and the limit is {_MOST_CHANGES}.")
    return rows, dead


def named(system: System, contingencies: Named, until: float) -> tuple[System, list[str], Rows]:
    """Return the system to run, and lists of events as tables of changes of one length."""
    if not contingencies:
        raise ValueError("There is no contingency. Give a dict of names and lists of events.")
    lists = {
        name: list(x) if isinstance(x, list | tuple) else [x] for name, x in contingencies.items()
    }
    system = system._faultable() if any(map(_on_a_line, lists.values())) else system
    tables, watched = [], _watched(system._layout, len(lists))
    for row, (name, events) in enumerate(lists.items()):
        try:
            changes, dead = _table(system, events, until)
        except ValueError as error:
            raise type(error)(f"Contingency {name!r}: {error}") from None
        watched[row] &= ~dead
        tables.append(changes)
    size = -(-max(1, *map(len, tables)) // 8) * 8  # Like lists then share a compiled program.
    padded = [rows + [(np.inf, 0, 0.0, False)] * (size - len(rows)) for rows in tables]
    kinds = {"at": float, "target": int, "amount": float, "replaces": bool}
    columns = {
        name: np.array([[x[k] for x in rows] for rows in padded], kind)
        for k, (name, kind) in enumerate(kinds.items())
    }
    return system, [str(name) for name in lists], columns | {"watched": watched}


def _on_a_line(events: list[Any]) -> bool:
    return any(isinstance(event, LineFault) for event in events)


def events_of(layout: Layout, row: dict[str, Array], fault: Sequence[Any]) -> list[AbstractEvent]:
    """Return the events of one row. `fault` has the `clear`, `r` and `x` of a single bus fault."""
    if "at" in row:
        columns: Any = tuple(row[name] for name in ("at", "target", "amount", "replaces"))
        opens = bool(layout.targets["branch"])
        return [Resolved(row["at"].min(), columns, opens, layout.n_generators)]

    def aim(kind: str, index: Array) -> tuple[Array, Array]:
        some = next(iter(layout.targets[kind].values()))
        return jnp.where(index < 0, some, index), jnp.where(index < 0, jnp.inf, 0.0)

    clear, r, x = fault
    events: list[AbstractEvent] = [BusFault(*aim("bus", row["bus"]), clear, r=r, x=x)]
    if layout.targets["branch"]:
        events.append(TripBranch(*aim("branch", row["branch"])))
    return events + [TripGenerator(*aim("generator", i)) for i in row["generator"]]
