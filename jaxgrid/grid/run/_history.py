"""What happened in a run: its log, its relays' margins, and the load that it lost."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...dae._guards import Latches
from ...dae._indexing import take
from ...results import AbstractHistory, Agenda, RelayNames, Sites, margins
from ..assembly import Layout, SteadyState, flow_values, names_of
from ..flow import column
from ._catalogue import is_dark
from ._islands import following_units, islands_of, sources
from ._protection import Relays

_SCHEDULED, _DARK = "scheduled", "its island has no source"
_CHANGES = {"p": 0, "p_current": 1, "p_impedance": 2}  # Each part of a load, and its power of V.


def _magnitude(layout: Layout, y: Array) -> Float[Array, " buses"]:
    return jnp.asarray(abs(layout.voltage(y)))


def load_power(layout: Layout, steady: SteadyState) -> Float[Array, " loads"]:
    """Return what each load draws at the start, MW."""
    topology, values = layout.topology, flow_values(layout, steady.values)
    rows = np.array([i for i, (name, _) in enumerate(topology.loads) if name in layout.loads], int)
    voltage = take(_magnitude(layout, steady.y), layout.bus[[*layout.loads.values()]])
    parts = (values[column(topology, "loads", k)][rows] * voltage**n for k, n in _CHANGES.items())
    return layout.blueprint.base_power * jnp.asarray(sum(parts))


def lost_load(layout: Layout, steady: SteadyState, y: Array, varying: Array) -> Float[Array, ""]:
    """Return the load that has been shed or left without a source, MW as at the start."""
    units = np.array([*layout.loads.values()], int)
    dark = take(is_dark(layout, _magnitude(layout, y), varying), layout.bus[units])
    kept = jnp.where(dark, 0, take(layout.values.connected(varying), units))
    return jnp.sum((1 - kept) * load_power(layout, steady))


def inertia_of(layout: Layout, steady: SteadyState, machines: Sequence[str]) -> Array:
    """Return H times the rating of some units, MW s."""
    slots, ratings = layout.values.slots, layout.values.fixed.indices[layout.values.rating]
    inertias = np.array([slots[f"{name}.H"].place for name in machines], int)
    units = np.array([layout.position[name] for name in machines], int)
    return take(steady.values, inertias) * take(steady.values, ratings[units])


def described(relays: Relays, names: RelayNames, i: Any) -> str:
    """Return what guard `i` watches for."""
    triggers = relays.triggers
    side = "above" if triggers.sense[i] > 0 else "below"
    delay = f" for {triggers.delay[i]:g} s" * bool(triggers.delay[i])
    return f"{names.signals[triggers.signal[i]]} {side} {triggers.level[i]:g}{delay}"


class History(AbstractHistory):
    """The changes of a run, from the `varying` values at the first time of its `span`.

    Attributes:
        acted: When each guard acted, with its derivatives.
        signals: Those that the relays watch, at the times of the samples.
    """

    span: Float[Array, "*batch 2"]
    varying: Float[Array, "*batch varying"]
    agenda: Agenda
    relays: Relays | None
    latches: Latches | None
    acted: Float[Array, "*batch guards"] | None
    signals: Float[Array, "*batch signals times"] | None
    inertia: Float[Array, "*batch machines"]
    layout: Layout = eqx.field(static=True)
    names: RelayNames | None = eqx.field(static=True)

    def sites(self) -> Sites:
        layout, buses = self.layout, self.layout.topology.buses
        served = np.unique(layout.bus[[*layout.loads.values()]])
        units = ((name, buses[layout.bus[i]]) for name, i in layout.targets["generator"].items())
        return Sites(tuple(buses[i] for i in served), tuple(units))

    def disturbance(self) -> Float[Array, " 3"]:
        at, start = self.agenda.at, self.span[0]
        made, target = self.agenda.done, self.agenda.target
        if self.relays is not None and self.latches is not None:
            at, target = jnp.append(at, self.latches.made), jnp.append(target, self.relays.target)
            made = jnp.append(made, self.latches.made < self.span[1])
        made = made & (at >= start)
        first = jnp.where(made.any(), jnp.min(jnp.where(made, at, jnp.inf)), start)
        of_faults = made & jnp.isin(target, self.layout.values.fault_places)
        return jnp.stack([first, *(jnp.max(jnp.where(x, at, first)) for x in (of_faults, made))])

    def _shown(self) -> np.ndarray:
        """Return the guards that are the first turns of their relays."""
        if self.acted is None or self.names is None:
            return np.zeros(0, int)
        later = [i for span in self.names.turns for i in range(*span)]
        return np.delete(np.arange(self.acted.shape[-1]), later)

    def fired(self) -> Float[Array, "*batch relays"]:
        return self.span[..., :0] if self.acted is None else self.acted[..., self._shown()]

    def margins(self, ts: Array, smooth: Any) -> Float[Array, " relays"]:
        if self.relays is None or self.signals is None or self.names is None:
            return jnp.zeros(0)
        shown = self._shown()
        signal, sense, level, delay, memory = (x[shown] for x in self.relays.triggers[:5])
        values = self.signals[signal]
        # A unit that is out of service reads zero, which its relay does not see.
        seen = (values != 0) | (self.relays.needs[shown, :1] < 0)
        room = sense[:, None] * (level[:, None].clip(-1e15, 1e15) - values)
        return margins(ts, room, seen, delay, memory > 0 if self.names.sums else None, smooth)

    def conditions(self) -> list[tuple[str, str]]:
        if self.relays is None or self.names is None:
            return []
        values, targets = names_of(self.layout).values, {}
        for owner, target in zip(self.relays.triggers.owner, self.relays.target, strict=True):
            targets.setdefault(int(owner), {})[_owner(values[target])] = None
        return [
            (described(self.relays, self.names, i), ", ".join(targets.get(i, ())))
            for i in self._shown().tolist()
        ]

    def _changes(self) -> list[tuple[float, str, int, float, bool]]:
        """Return the time, the cause, the target, the amount and the kind of each change."""
        agenda, relays, names = self.agenda, self.relays, self.names
        rows = [
            (agenda.at[i], _SCHEDULED, *(x[i] for x in agenda[1:4]))
            for i in np.flatnonzero(agenda.done)
        ]
        if relays is not None and names is not None and self.latches is not None:
            made, owner = self.latches.made, relays.triggers.owner
            rows += [
                (made[j], described(relays, names, owner[j]), *(x[j] for x in relays[4:]))
                for j in np.flatnonzero((made < self.span[1]) & (owner >= 0))
            ]
        rows: Any = [row for row in rows if self.span[0] <= row[0] < np.inf]
        return sorted(rows, key=lambda row: row[0])

    def _reports(self) -> Iterator[tuple[float, str, str, str]]:
        """Yield the relays that start picked up, and those that act without changing anything."""
        relays, latches, names = self.relays, self.latches, self.names
        if relays is None or latches is None or names is None or self.signals is None:
            return
        start, triggers = float(self.span[0]), relays.triggers
        idle = ~np.isin(np.arange(len(latches.acted)), triggers.owner)
        for event, times in (
            (
                "pick-up",
                np.where((latches.entered == start) & (triggers.previous < 0), start, np.inf),
            ),
            ("alarm", np.where(idle & (latches.acted >= start), latches.acted, np.inf)),
        ):
            for i in np.flatnonzero(np.isfinite(times)):
                signal, cause = names.signals[triggers.signal[i]], described(relays, names, i)
                cause = cause if event == "alarm" else f"{cause.partition(' for ')[0]} at the start"
                yield times[i], event, signal.partition(".")[0], cause

    def _dark(self, varying: np.ndarray) -> list[int]:
        """Return the loads and the grid-following units that are in service with no source."""
        layout, online = self.layout, self.layout.values.is_online(varying)
        island = islands_of(layout, set(np.flatnonzero(~online).tolist()))[layout.bus]
        lit = set(island[sources(layout)[online[sources(layout)]]])
        units = [*following_units(layout).tolist(), *layout.loads.values()]
        return [i for i in units if online[i] and island[i] not in lit]

    def rows(self) -> list[tuple[float, str, str, str]]:
        layout, names = self.layout, names_of(self.layout).values
        varying, rows = np.array(self.varying, float), list(self._reports())
        dark = set(self._dark(varying))
        for t, together in groupby(self._changes(), lambda row: row[0]):
            parted = False
            for _, cause, target, amount, replaces in together:
                old = varying[target]
                varying[target] = new = amount + old * (not replaces)
                if event := _event(names[target], old, new, replaces):
                    rows.append((t, event, _owner(names[target]), cause))
                    parted |= event in ("trip", "reclose")
            if parted:
                now = self._dark(varying)
                rows += [(t, "blackout", layout.units[i].name, _DARK) for i in now if i not in dark]
                dark = set(now)
                varying[
                    [layout.values.first_online + i for i in now if i < layout.n_generators]
                ] = 0
        return sorted(((float(t), *rest) for t, *rest in dict.fromkeys(rows)), key=lambda x: x[0])  # pyright: ignore[reportReturnType]


def _owner(name: str) -> str:
    """Return the unit or the bus of a varying value that switches, and else its whole path."""
    head, _, tail = name.partition(".")
    if tail in ("from_open", "to_open"):
        return f"{head} at bus_{head.split('_')[1 + (tail == 'to_open')]}"
    return head if tail in ("in_service", "fault_g", "fault_b") else name


def _event(name: str, old: float, new: float, replaces: bool) -> str | None:
    """Return the word for a change of a varying value, or `None` if it changes nothing."""
    if name.endswith((".fault_g", ".fault_b")):
        return None if new == old else "fault" if abs(new) > abs(old) else "clear"
    if name.endswith((".from_open", ".to_open")):
        return "open" if new > old else None
    if name.endswith(".fault_where"):
        return None
    if not name.endswith(".in_service"):
        return "step"
    if not replaces:
        return "shed" if old > 1e-9 and new < old else None
    return None if new == max(old, 0) else "reclose" if new else "trip"
