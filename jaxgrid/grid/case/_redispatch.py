"""Scaling loads and shifting generation, by area, zone or name."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from ...common import Patterns, select
from ._records import Generator, Load

Numbers: TypeAlias = int | Collection[int] | None

_PARTS = [f"{x}{part}" for x in "pq" for part in ("", "_current", "_impedance")]
_UNSET = 9999  # MW; what a `.raw` file has in place of a limit.


class Region(NamedTuple):
    area: Numbers
    zone: Numbers
    names: Patterns

    def chosen(self, places: dict[str, Any], what: str) -> set[str]:
        """Take each name with the record that has its area and its zone."""
        names = set(select(self.names, places, what))
        for key, wanted in (("area", self.area), ("zone", self.zone)):
            if wanted is None:
                continue
            numbers = set(wanted) if isinstance(wanted, Collection) else {wanted}
            known = {getattr(places[name], key) for name in names}
            for number in numbers - known:
                raise ValueError(
                    f"No {what} that was chosen is in {key} {number!r}. "
                    f"They are in {sorted(known)}."
                )
            names = {name for name in names if getattr(places[name], key) in numbers}
        return names


def scaled_loads(case: Any, factor: float, region: Region) -> Sequence[Load]:
    if not 0 <= factor < math.inf:
        raise ValueError(f"`factor` is {factor}, but must be zero or more. Give 5% more as 1.05.")
    names = region.chosen({load.name: load for load in case.loads}, "load")
    return [
        replace(d, **{k: factor * getattr(d, k) for k in _PARTS}) if d.name in names else d
        for d in case.loads
    ]


def shifted_generators(case: Any, mw: float, region: Region) -> Sequence[Generator]:
    buses, base = {bus.number: bus for bus in case.buses}, case.base_power
    free = [g for g in case._in_service().generators if not buses[g.bus].slack]
    names = region.chosen({g.name: buses[g.bus] for g in free}, "generator off the slack bus")

    def room(g: Generator) -> float:
        if mw > 0:
            return (g.p_max if g.p_max * base < _UNSET else g.rating / base) - g.p
        return g.p - (g.p_min if g.p_min * base > -_UNSET else 0)

    rooms = {g.name: max(room(g), 0) for g in free if g.name in names}
    if not abs(mw) <= (total := sum(rooms.values()) * base) * (1 + 1e-12):
        raise ValueError(
            f"The {len(rooms)} generators that were chosen can {'rise' if mw > 0 else 'fall'} by "
            f"{total:,.1f} MW, and not by {abs(mw):,.1f}. Choose more, or change their limits."
        )
    return [
        replace(g, p=g.p + mw * rooms[g.name] / total) if rooms.get(g.name) else g
        for g in case.generators
    ]
