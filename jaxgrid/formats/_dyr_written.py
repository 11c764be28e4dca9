"""The records that a `.dyr` file needs for the models of a case."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import devices as d
from ..grid.case import Generator, Load, Unit, keys_for
from ._dyr_layouts import COMPENSATOR, RecordLayout, layout_of_record, record_layouts
from ._dyr_names import USER_LOADS

_MACHINES = {d.RoundRotorMachine: ("GENROU", "GENROE"), d.SalientPoleMachine: ("GENSAL", "GENSAE")}
LAYOUTS = record_layouts()
# Where a model's record lacks these, the network's file has them.
_IN_RAW = {"r", "xd1", "x", "RDC", "VSCHD", "VCMOD", "RCOMP", "DELTI", "Rr", "Ri"}


class Written(NamedTuple):
    """A record: whose it is, those of its values that the case holds, and their paths."""

    owner: Any
    model: str
    layout: RecordLayout
    values: dict[str, Any]
    paths: set[str]

    def targets(self) -> list[Any]:
        """Return the scopes of the records that would cover this owner. The first is exact."""
        of_load = isinstance(self.owner, Load)
        return [*keys_for(self.owner, "model")] if of_load else [self.owner.name.upper()]

    def cells(self) -> list[Any]:
        owner, name = self.owner, f"'{self.model}'"
        if isinstance(owner, Unit):
            head = [f"'{owner.name.removeprefix('hvdc_')}'", name]
        elif self.model in USER_LOADS:
            head = [owner.bus, "'USRLOD'", f"'{owner.id}'", name, *USER_LOADS[self.model]]
        else:
            head = [owner.bus, name, f"'{owner.id}'"]
        values = {**self.layout.kind.unused, **self.values}
        return head + [values.get(name, 0) for name in self.layout.names]


def _cannot(owner: Any, what: str) -> ValueError:
    return ValueError(
        f"A .dyr file cannot hold {what} of {owner.name!r}. Use a model of PSS/E's, or a diagram "
        "with a `slot`."
    )


def _record(g: Any, model: str, layout: RecordLayout, parts: dict[str, Any]) -> Written:
    names, values, paths = layout.names, {}, set()
    elsewhere = _IN_RAW | ({"RC", "XC"} if layout.slot == "exciter" else set())
    for slot, part in parts.items():
        for field in dataclasses.fields(part):
            name, value = field.name, getattr(part, field.name)
            if name in names:
                values[name] = int(value) if field.metadata.get("static") else float(value)
                paths |= {f"{g.name}.{name}", f"{g.name}.{slot}.{name}"}
            elif name.startswith("remote") and value:
                values[name.replace("remote", "bus")] = g.remote_bus
            elif name == "branch" and value and g.metered_branch:
                _, near, far, circuit = g.metered_branch.split("_", 3)
                values |= {"from": value * int(near), "to": int(far), "circuit": f"'{circuit}'"}
            elif field.metadata.get("static") or field.metadata.get("kind") == "set_point":
                continue
            elif name not in elsewhere and value != field.default and model != COMPENSATOR:
                raise _cannot(g, f"{slot}.{name} = {value}")
    return Written(g, model, layout, values, paths)


def _diagram(g: Any, slot: str, parts: dict[str, Any]) -> Written:
    kind = type(parts[slot])
    if not issubclass(kind, d.AbstractDiagram) or kind.slot != slot:
        raise _cannot(g, f"the {kind.__name__}")
    return _record(g, kind.__name__.upper(), layout_of_record(kind), parts)


def _machine(g: Generator, shaft: Any, machine: Any) -> Written:
    kind = type(machine)
    classical = kind is d.ClassicalMachine
    if not (classical or kind in _MACHINES or issubclass(kind, d.AbstractDiagram)):
        raise _cannot(g, f"the {kind.__name__}")
    if type(shaft) is not d.PowerShaft or shaft.classical != classical:
        raise _cannot(g, f"a shaft other than PowerShaft(classical={classical}) with the machine")
    parts = {"shaft": shaft, "machine": machine}
    if issubclass(kind, d.AbstractDiagram):
        return _diagram(g, "machine", parts)
    model = "GENCLS" if classical else _MACHINES[kind][machine.exponential]
    return _record(g, model, LAYOUTS[model], parts)


def records_of(g: Any) -> Iterator[Written]:
    """Yield the records of whatever has a model."""
    unit: Any = g.model
    if not isinstance(g, Generator) or getattr(unit, "slot", None) == "generator":
        slot = {Load: "load", Unit: "hvdc", Generator: "generator"}.get(type(g), "")
        if getattr(unit, "slot", None) != slot:
            raise ValueError(
                f"A .dyr file cannot hold the model of {g.name!r}. Remove that model from the "
                "generator."
            )
        yield _diagram(g, slot, {slot: unit})
        return
    if type(unit) is d.IdealSource:
        yield Written(g, "GENCLS", LAYOUTS["GENCLS"], {"H": 0.0}, set())
        return
    if type(unit) not in (d.SynchronousGenerator, d.ConverterPlant):
        raise _cannot(g, f"the {type(unit).__name__}")
    parts = {field.name: getattr(unit, field.name) for field in dataclasses.fields(unit)}
    del parts["transformer"]  # It belongs to the network's file.
    if "shaft" in parts:
        yield _machine(g, parts.pop("shaft"), parts.pop("machine"))
    for slot, part in parts.items():
        if part is not None:
            yield _diagram(g, slot, {slot: part})
    exciter: Any = parts.get("exciter")
    if getattr(exciter, "XC", None) is not None and "XC" not in exciter.record.split():
        yield _record(g, COMPENSATOR, LAYOUTS[COMPENSATOR], {"exciter": exciter})
