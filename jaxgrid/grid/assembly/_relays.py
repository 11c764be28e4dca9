"""The relays of a case, as those of its system: one for each threshold of each unit in service."""

from typing import NamedTuple

from ..case import CaseRecords, GeneratorRelay, InService, covering
from ._layout import Layout

OUTPUT_OF = {"frequency": "frequency", "voltage": "voltage_magnitude"}


class BuiltRelay(NamedTuple):
    """It takes a `share` of a load, or else trips its units. `sense` is 1 above and -1 below."""

    signal: str
    sense: int
    level: float
    delay: float
    breaker: float
    units: tuple[str, ...]
    share: float | None = None


def _at_bus(layout: Layout, bus: int) -> list[str]:
    """Return the units that are connected to a bus. A generator's second bus only measures."""
    place = layout.topology.buses.index(f"bus_{bus}")
    return [
        unit.name
        for unit in layout.units
        if place in [end for _, end in unit.terminals[: 1 if unit.kind == "generator" else None]]
    ]


def built_relays(case: CaseRecords, grid: InService, layout: Layout) -> tuple[BuiltRelay, ...]:
    """Return those of the loads, and then those of the generators."""
    if not case.relays:
        return ()
    buses, generators = {bus.number for bus in grid.buses}, {g.name for g in case.generators}

    def signal(bus: int, on: str, unit: str) -> str:
        if bus not in buses:
            raise ValueError(f"A relay of {unit!r} measures bus {bus}, which is not in service.")
        return f"bus_{bus}.{OUTPUT_OF[on]}"

    found = [
        BuiltRelay(
            signal(x.bus or load.bus, x.on, load.name), -1, level, delay, x.breaker, (load.name,), s
        )
        for load, x in covering(case.relays, grid.loads)
        for level, delay, s in x.stages
        if level
    ]
    for x in case.relays:
        if isinstance(x, GeneratorRelay) and x.generator not in generators:
            raise ValueError(f"{x} is for {x.generator!r}, which the case lacks. Remove it.")
        if isinstance(x, GeneratorRelay) and x.generator in layout.position:
            units = tuple(_at_bus(layout, x.bus)) if x.whole_bus else (x.generator,)
            name = signal(x.measured, x.on, x.generator)
            found += [
                BuiltRelay(name, sense, level, x.delay, x.breaker, units)
                for sense, level in ((-1, x.low), (1, x.high))
            ]
    return tuple(found)
