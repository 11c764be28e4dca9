"""From one `.dyr` record to the parts that it describes."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from .. import devices as d
from ..grid.case import SourceImpedance
from ._dyr_layouts import RecordLayout
from ._dyr_records import DyrRecord

_BUSES = ("bus", "bus1", "bus2")
_RULES = {
    "positive": (lambda x: x > 0, "positive"),
    "non_negative": (lambda x: x >= 0, "zero or more"),
}


class Entry:
    """A record of a known model, with its values by name."""

    def __init__(self, record: DyrRecord, layout: RecordLayout) -> None:
        self.record, self.model, self.layout = record, record.model, layout
        self._names, defaults = layout.names, layout.defaults()
        found, most = len(record.cells) - 3, len(layout.names)
        if not most - len(defaults) <= found <= most:
            advice = "Is a '/' missing?" if found > most else "Complete the record."
            least = f"{most - len(defaults)} to " * bool(defaults)
            raise record.error(
                f"{self.model} takes {least}{most} values after its id, but has {max(found, 0)}. "
                f"{advice}"
            )
        self.values: dict[str, Any] = defaults | {
            name: record.real(i, f"{name} of {self.model}")
            for i, name in enumerate(self._names[:found], 3)
            if not isinstance(layout.kind.unused.get(name), str)
        }

    def unsupported(self) -> str | None:
        """Return the form of the model that it asks for, if the model lacks that."""
        for form, names in self.layout.kind.unsupported.items():
            if any(self.values[name] for name in names.split()):
                return f"{self.model} {form}"
        return None

    def cautions(self) -> Iterator[str]:
        """Yield each of its values that may not act as its author meant."""
        groups = (group.split() for group in self.layout.kind.locks)
        if zeros := [x for group in groups if not any(map(self.values.get, group)) for x in group]:
            yield f"{' = '.join(zeros)} = 0, which is not 'off' but locks a signal"
        if departure := self.layout.kind._departure(self.values):
            yield departure

    def remote_buses(self, own: int) -> dict[str, int]:
        """Return the other buses that it measures, by the name of the flag that says so."""
        v = self.values
        return {
            key.replace("bus", "remote"): abs(self.record.integer(3 + self._names.index(key), key))
            for key in _BUSES
            if abs(v.get(key, 0)) not in (0, own)
            and v.get(key.replace("bus", "code"), 2) in (2, 5, 6)
        }

    def refuse(self, name: str, rule: str) -> ValueError:
        problem = f"{name} of {self.model} is {self.values[name]:g}, but must be {rule}."
        return self.record.error(problem, 3 + self._names.index(name))

    def make(self, kind: Any, **more: Any) -> Any:
        """Return an instance of `kind`, from the values that its fields name."""
        for field in dataclasses.fields(kind):
            if field.name not in self.values:
                continue
            value, allowed = self.values[field.name], field.metadata.get("allowed")
            if allowed and value not in allowed:
                raise self.refuse(field.name, f"one of {', '.join(map(str, allowed))}")
            holds, rule = _RULES.get(field.metadata.get("kind", "free"), (None, ""))
            if holds and not holds(value):
                raise self.refuse(field.name, rule)
            more[field.name] = int(value) if allowed else value
        for flag in set(more) - {field.name for field in dataclasses.fields(kind)}:
            raise self.record.error(
                f"{self.model} measures another bus here, but its class has no flag {flag!r}."
            )
        try:
            return kind(**more)
        except ValueError as error:
            raise self.record.error(str(error)) from None

    def branch(self) -> tuple[int, int, str] | None:
        """Return the buses and the circuit of the branch whose flow it measures, if any."""
        if not (self.values.get("from") and self.values.get("to")):
            return None
        at = 3 + self._names.index("from")
        ends = (
            self.record.integer(at, "the first bus"),
            self.record.integer(at + 1, "the second bus"),
        )
        return (
            None
            if self.record.text(at + 2) in ("", "0")
            else (*ends, self.record.identifier(at + 2))
        )

    def head(self, source: SourceImpedance, **more: Any) -> Any:
        """Return its diagram, with the impedance of the `.raw` file if that has a field for it."""
        kind = self.layout.kind
        own = {f.name for f in dataclasses.fields(kind)} - set(self._names)
        if kind.__module__.startswith(d.psse.__name__):
            if "x" in own and not (source.x and source.x > 0 and source.r >= 0):
                raise self.record.error(
                    f"{self.model} takes its reactance from ZX in the .raw file, which must be "
                    "positive."
                )
            more |= {name: getattr(source, name) for name in own & {"r", "x"}}
        return self.make(kind, **more)

    def machine(self, source: SourceImpedance) -> dict[str, Any] | d.IdealSource:
        """Return the shaft and the machine, or an ideal source if the inertia is infinite."""
        if self.layout.kind is not d.AbstractDiagram:
            return {"shaft": self.make(d.PowerShaft), "machine": self.head(source)}
        if self.model == "GENCLS":
            if source.x is None or source.r < 0 or source.x < 0 or not source.x + source.r:
                raise self.record.error(
                    "GENCLS takes its reactance from ZX in the .raw file, which must be positive."
                )
            if self.values["H"] == 0:
                return d.IdealSource(source.r + source.rt, source.x + source.xt)
            machine = d.ClassicalMachine(source.x, source.r)
            return {"shaft": self.make(d.PowerShaft, classical=True), "machine": machine}
        for name in {"xd", "xd1", "xq1"} & set(self.values):
            if self.values[name] <= self.values["xl"]:
                raise self.refuse("xl", f"less than {name}")
        kind = d.RoundRotorMachine if "Tq1" in self.values else d.SalientPoleMachine
        machine = self.make(kind, r=source.r, exponential=self.model.endswith("E"))
        return {"shaft": self.make(d.PowerShaft), "machine": machine}
