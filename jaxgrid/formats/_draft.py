"""A case as a reader gathers it: records with their lines, and what the user must be told."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..grid import Case
from ..grid.case import (
    Branch,
    Bus,
    Line,
    RecordError,
    ThreeWindingTransformer,
    check_records,
    in_service,
    regulated_bus,
)
from ._fields import Fields, error_at
from ._notes import Notes

SHORTEST = 1e-6  # pu; the reactance of a branch that has no impedance, which none can.
_OWN_BUS = "these regulate their own bus, as the remote one is absent or isolated"


class Draft:
    """The records of one file. `bus_types` are 1 for load, 2 generator, 3 swing, 4 isolated."""

    def __init__(self, path: Path, base_power: float, frequency: float) -> None:
        self.path, self.base_power, self.frequency = path, base_power, frequency
        self.bus_types: dict[int, int] = {}
        self.groups: dict[int, dict[str, int]] = {}  # Each bus's area, zone and owner.
        self._buses: dict[int, Bus] = {}
        self._records: dict[str, list[Any]] = {
            kind: [] for kind in ("buses", "generators", "loads", "branches", "shunts", "units")
        }
        self._lines: dict[str, int] = {}
        self._repeats = Counter[str]()
        self._unsupported: list[str] = []
        self._notes = Notes(path)
        self._absent: ValueError | None = None  # That the record in hand names no known bus.

    def add(self, kind: str, record: Any, source: Fields) -> None:
        absent, self._absent = self._absent, None
        if absent and record.in_service:
            raise absent
        if absent:
            what = "these are out of service at a bus that the file lacks, and are left out"
            return self._notes.add(what, record.name, source.line)
        if isinstance(record, Branch | ThreeWindingTransformer):
            record = self._usable(record, source)
        self._records[kind].append(record)
        self._lines[record.name] = source.line

    def _usable(self, branch: Any, source: Fields) -> Any:
        """Return a branch with a name of its own, and an impedance."""
        if branch.name in self._lines:
            self._repeats[branch.name] += 1
            branch = replace(branch, circuit=f"{branch.circuit}-{self._repeats[branch.name] + 1}")
            what = "these repeat the circuit id of a parallel branch, and are renamed"
            self._notes.add(what, branch.name, source.line)
        if isinstance(branch, Branch) and branch.r == branch.x == 0:
            branch = replace(branch, x=SHORTEST, **{"static": True} if type(branch) is Line else {})
            what = f"these have no impedance, and become ties of {SHORTEST:g} pu"
            self._notes.add(what, branch.name, source.line)
        return branch

    def add_bus(self, source: Fields, kind: int, **values: Any) -> int:
        number = source.integer(0, "the bus number")
        if number <= 0:
            raise source.error(f"the bus number is {number}, but must be positive.")
        bus = Bus(number, slack=kind == 3, in_service=kind != 4, **values)
        self.bus_types[number], self._buses[number] = kind, bus
        self.add("buses", bus, source)
        return number

    def bus(self, source: Fields, i: int) -> Bus:
        """Return the bus that a field names. A minus sign only marks the metered end.

        If there is none, `add` refuses the record unless it is out of service.
        """
        number = abs(source.integer(i, "the bus"))
        if number not in self._buses:
            self._absent = source.error(
                f"there is no bus {number} (field {i + 1}) in the bus data."
            )
            return Bus(number, base_kv=1.0)
        return self._buses[number]

    def lacks(self, what: str, source: Fields) -> None:
        self._unsupported.append(f"{what} (line {source.line})")

    def skips(self, what: str, name: str, source: Fields) -> None:
        self._notes.add(what, name, source.line)

    def note(self, what: str, name: str) -> None:
        self._notes.add(what, name, self._lines[name])

    def notes(self) -> list[str]:
        return self._notes.all(self._unsupported)

    def _isolate_dead_buses(self) -> None:
        grid = in_service(**self._records)
        powered = {g.bus for g in grid.generators}
        if not powered:  # The user has yet to add some, and the power flow says so.
            return
        islands = [{bus.number for bus in island} for island in grid.islands()]
        dead = set().union(*(island for island in islands if not island & powered))
        for i, bus in enumerate(self._records["buses"]):
            if bus.number in dead:
                self._records["buses"][i] = replace(bus, in_service=False)
                self.note("these buses reach no generator, and are taken out of service", bus.name)

    def _agree_on_voltages(self) -> None:
        """Files let the units that regulate one bus differ, where a power flow needs one value."""
        grid, first = in_service(**self._records), {}
        running, buses = {g.name for g in grid.generators}, {bus.number for bus in grid.buses}
        for i, g in enumerate(self._records["generators"]):
            if g.name not in running or g.v_set is None:
                continue
            if regulated_bus(g) not in buses:
                g = replace(g, regulated_bus=None)
                self.note(_OWN_BUS, g.name)
            if first.setdefault(regulated_bus(g), g.v_set) != g.v_set:
                g = replace(g, v_set=first[regulated_bus(g)])
                self.note(
                    "these take the set-point of the first unit that regulates the same bus", g.name
                )
            self._records["generators"][i] = g

    def finish(self) -> Case:
        if not any(bus.in_service for bus in self._buses.values()):
            raise error_at(self.path, 1, "the file has no bus in service.")
        for i, g in enumerate(self._records["generators"]):
            if g.regulated_bus is not None and g.regulated_bus not in self._buses:
                self._records["generators"][i] = replace(g, regulated_bus=None)
                self.note(_OWN_BUS, g.name)
        try:
            check_records([r for rs in self._records.values() for r in rs], set(self._buses))
            self._isolate_dead_buses()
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
