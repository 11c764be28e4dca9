"""A case as a reader gathers it: records with their lines, and what the user must be told."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..grid._case import Case
from ..grid._checks import RecordError, check_records
from ..grid._live import in_service, regulated_bus
from ..grid._records import Bus
from ._dyr_models import Source
from ._fields import Fields, error_at
from ._notes import Notes


class Draft:
    """The records of one file. `bus_types` are 1 for load, 2 generator, 3 swing, 4 isolated."""

    def __init__(self, path: Path, base_power: float, frequency: float) -> None:
        self.path, self.base_power, self.frequency = path, base_power, frequency
        self.bus_types: dict[int, int] = {}
        self._buses: dict[int, Bus] = {}
        self._records: dict[str, list[Any]] = {
            kind: [] for kind in ("buses", "generators", "loads", "branches", "shunts")
        }
        self._lines: dict[str, int] = {}
        self._unsupported: list[str] = []
        self._notes = Notes(path)
        self.sources: dict[str, Source] = {}

    def add(self, kind: str, record: Any, source: Fields) -> None:
        self._records[kind].append(record)
        self._lines[record.name] = source.line

    def add_bus(self, source: Fields, kind: int, **values: Any) -> int:
        number = source.integer(0, "the bus number")
        if number <= 0:
            raise source.error(f"the bus number is {number}, but must be positive.")
        bus = Bus(number, slack=kind == 3, in_service=kind != 4, **values)
        self.bus_types[number], self._buses[number] = kind, bus
        self.add("buses", bus, source)
        return number

    def bus(self, source: Fields, i: int) -> Bus:
        """Return the bus that a field names. A minus sign only marks the metered end."""
        number = abs(source.integer(i, "the bus"))
        if number not in self._buses:
            raise source.error(f"there is no bus {number} (field {i + 1}) in the bus data.")
        return self._buses[number]

    def lacks(self, what: str, source: Fields) -> None:
        self._unsupported.append(f"{what} (line {source.line})")

    def note(self, what: str, name: str) -> None:
        self._notes.add(what, name, self._lines[name])

    def notes(self) -> list[str]:
        return self._notes.all(self._unsupported)

    def _isolate_dead_buses(self) -> None:
        grid = in_service(**self._records)
        powered = {g.bus for g in grid.generators} | {b.number for b in grid.buses if b.slack}
        islands = [{bus.number for bus in island} for island in grid.islands()]
        dead = set().union(*(island for island in islands if not island & powered))
        for i, bus in enumerate(self._records["buses"]):
            if bus.number in dead:
                self._records["buses"][i] = replace(bus, in_service=False)
                self.note("these buses reach no generator, and are taken out of service", bus.name)

    def _agree_on_voltages(self) -> None:
        """Files let the units that regulate one bus differ, where a power flow needs one value."""
        grid, first = in_service(**self._records), {}
        live, buses = {g.name for g in grid.generators}, {bus.number for bus in grid.buses}
        for i, g in enumerate(self._records["generators"]):
            if g.name not in live or g.v_set is None:
                continue
            if regulated_bus(g) not in buses:
                g = replace(g, regulated_bus=None)
                self.note("these regulate their own bus, as the remote one is isolated", g.name)
            if first.setdefault(regulated_bus(g), g.v_set) != g.v_set:
                g = replace(g, v_set=first[regulated_bus(g)])
                self.note("these take the set-point of the first unit to regulate the bus", g.name)
            self._records["generators"][i] = g

    def finish(self) -> Case:
        if not any(bus.in_service for bus in self._buses.values()):
            raise error_at(self.path, 1, "the file has no bus in service.")
        try:
            check_records([r for rs in self._records.values() for r in rs], set(self._buses))
            self._isolate_dead_buses()
            if not any(bus.in_service for bus in self._records["buses"]):
                raise error_at(self.path, 1, "the file has no swing bus and no generator.")
            self._agree_on_voltages()
            records: Any = self._records
            return Case(
                **records,
                base_power=self.base_power,
                frequency=self.frequency,
                sharing="dispatch",
                unsupported=tuple(self._unsupported),
            )
        except RecordError as error:
            raise error_at(self.path, self._lines[error.record.name], str(error)) from None
