"""What makes the records of a case sound, alone and together."""

import math
import re
from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from ._editing import traced_fields
from ._in_service import InService, regulated_bus
from ._records import Branch, Generator, Line, Terminal, ThreeWindingTransformer, Unit, Winding

_POSITIVE = ("rating", "v_set", "voltage", "ratio", "q_weight")
_OPTIONAL = ("v_set", "remote_bus", "regulated_bus")


class RecordError(ValueError):
    """A fault that one record can be blamed for, so that a reader can give its line."""

    def __init__(self, message: str, record: Any) -> None:
        super().__init__(message)
        self.record = record


def _fault(record: Any, name: str, buses: set[int]) -> str | None:
    traced = traced_fields(record)
    for field in fields(record):
        key, value = field.name, getattr(record, field.name)
        problem = None
        if value is None and key in _OPTIONAL:
            continue
        if key in traced:
            single = field.type in (float, float | None) and not getattr(value, "ndim", 0)
            if not single or key == "q_weight":
                return f"{name}.{key} is traced, which only a power flow's single numbers can be."
        elif key == "number" and not isinstance(value, Integral):
            problem = ", but must be a whole number"
        elif key.endswith("bus") and value not in buses:
            problem = ", which is not among the case's buses"
        elif key in ("id", "circuit", "name") and not re.fullmatch(r"[^\s.*?]+", str(value)):
            problem = ". Use a name without blanks, '.', '*' or '?'"
        elif field.type is Winding and (fault := _fault(value, f"{name}.{key}", buses)):
            return fault
        elif field.type in (float, float | None):
            scalar = type(value) is not float and np.asarray(value, object).ndim == 0
            number = np.asarray(value).item() if scalar else value
            unbounded = key in ("q_min", "q_max", "p_min", "p_max") and number == field.default
            if not isinstance(number, Real) or not (math.isfinite(number) or unbounded):
                problem = ", but must be a finite number"
            elif key in _POSITIVE and number <= 0:
                problem = ", but must be positive"
        if problem:
            return f"{name}.{key} is {value!r}{problem}."
    held = getattr(getattr(record, "regulation", None), "bus", None)
    if held is not None and held not in buses:
        return f"{name}.regulation holds bus {held}, which is not among the case's buses."
    if isinstance(record, Unit):
        return _fault_of_unit(record, buses)
    if isinstance(record, Branch) and record.from_bus == record.to_bus:
        return f"{name!r} joins a bus to itself. Use a `Shunt` instead."
    if isinstance(record, ThreeWindingTransformer) and len({w.bus for w in record.windings}) < 3:
        return f"{name!r} has two windings on one bus. Give it three different buses."
    if (
        isinstance(record, Branch | Winding)
        and record.in_service
        and not traced
        and record.r == record.x == 0
    ):
        return f"{name!r} has no impedance. Merge its buses, or give it a small `x`."
    if (
        isinstance(record, Generator)
        and not {"q_min", "q_max"} & set(traced)
        and record.q_min > record.q_max
    ):
        return f"{name}.q_min is {record.q_min:g}, above its q_max of {record.q_max:g}."
    return None


def _fault_of_unit(unit: Unit, buses: set[int]) -> str | None:
    if not isinstance(unit.name, str) or unit.name in ("frame", "grid"):
        return f"A Unit cannot be named {unit.name!r}. Give it another name, as text."
    given = unit.terminals
    names = tuple(given) if unit.model is None else getattr(unit.model, "terminals", ())
    if not names:
        return f"The model of {unit.name!r} has no `terminals`. Name them in its class."
    if not isinstance(given, Mapping) or set(given) != set(names):
        return (
            f"{unit.name}.terminals is {given!r}, but must be a dict with the keys {list(names)}."
        )
    for name, terminal in given.items():
        if not isinstance(terminal, Terminal):
            return f"{unit.name}.{name} is {terminal!r}, but must be a `jg.Terminal`."
        if fault := _fault(terminal, f"{unit.name}.{name}", buses):
            return fault
    for i, tie in enumerate(unit.ties):
        if not isinstance(tie, Line):
            return f"{unit.name}.ties holds {tie!r}, which is no `jg.Line`."
        if fault := _fault(tie, f"{unit.name}.tie_{i}", {t.bus for t in given.values()}):
            return fault.replace("the case's buses", "the buses of its terminals")
    return None


def check_records(records: list[Any], buses: set[int]) -> None:
    names = set()
    for record in records:
        if fault := _fault(record, record.name, buses):
            raise RecordError(fault, record)
        if record.name in names:
            count = sum(other.name == record.name for other in records)
            advice = "Give each its own number, id or circuit."
            raise RecordError(f"{count} records are named {record.name!r}. {advice}", record)
        names.add(record.name)


def check_slacks(grid: InService) -> None:
    """Raise unless a generator can balance the power flow at each slack bus."""
    grid = grid.for_flow()
    if not grid.generators:
        raise ValueError("The case has no generator in service. Add one at a slack bus.")
    held = {g.bus for g in grid.generators if g.v_set is not None and regulated_bus(g) == g.bus}
    for bus in grid.buses:
        if bus.slack and bus.number not in held:
            raise ValueError(
                f"{bus.name!r} is a slack bus, but no generator holds its voltage. Add one that is "
                "in service and has a `v_set`, such as an `IdealSource`."
            )


def check_regulation(grid: InService) -> None:
    """Raise unless each island has a reference, and each voltage is held from within it."""
    grid = grid.for_flow()
    if not grid.generators:  # Such a case is a network that is yet to be given its units.
        return
    holders = [g for g in grid.generators if g.v_set is not None]
    target = {g.bus: regulated_bus(g) for g in holders}
    islands = grid.islands()
    for buses in islands:
        if not any(bus.slack for bus in buses):
            raise RecordError(
                f"The island of {buses[0].name!r} ({len(buses)} buses) has 0 slack buses. Connect "
                "it to the rest, take it out of service, or give one of its buses `slack=True`.",
                buses[0],
            )
    island = {bus.number: i for i, buses in enumerate(islands) for bus in buses}
    for g in holders:
        if regulated_bus(g) != target[g.bus]:
            problem = f"but another unit on its bus regulates bus {target[g.bus]}"
        elif island.get(regulated_bus(g)) != island[g.bus]:
            problem = "to which it is not connected"
        else:
            continue
        raise RecordError(
            f"{g.name!r} regulates bus {regulated_bus(g)}, {problem}. Change its `regulated_bus`.",
            g,
        )
