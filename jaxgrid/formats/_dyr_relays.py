"""The records of relays in a `.dyr` file: load shedding, and trips on voltage and on frequency."""

import re
from dataclasses import replace
from typing import Any, TypeAlias

from ..grid import Case
from ..grid.case import GeneratorRelay, LoadRelay, keys_for
from ._dyr_names import SCOPES
from ._dyr_records import DyrRecord
from ._notes import Notes

CaseRelay: TypeAlias = LoadRelay | GeneratorRelay

_WATCHED: dict[str, Any] = {"LDSH": "frequency", "LVSH": "voltage"}
_WATCHED |= {"FRQ": "frequency", "VTG": "voltage"}
_MODELS = re.compile(r"(LDSH|LVSH)(BL|OW|ZN|AR|AL)|(VTG|FRQ)(TP|DC)AT")
_STAGES = 3


def is_relay(record: DyrRecord) -> bool:
    return bool(_MODELS.fullmatch(record.model))


def _numbers(record: DyrRecord, first: int, names: list[str]) -> list[float]:
    if len(record.cells) != first + len(names):
        raise record.error(
            f"a {record.model} ends with the {len(names)} values {', '.join(names)}, but this has "
            f"{max(len(record.cells) - first, 0)}. Look for a missing value or a missing '/'."
        )
    return [
        fields.limit(i, name) for (fields, i), name in zip(record.cells[first:], names, strict=True)
    ]


def _id(record: DyrRecord, i: int) -> str:
    return "*" if record.text(i) == "*" else record.identifier(i)


def relay_of(record: DyrRecord) -> CaseRelay:
    """Return the relay of a record."""
    model = record.model
    if model.endswith("AT"):
        low, high, delay, breaker = _numbers(record, 5, ["low", "high", "TP", "TB"])
        bus = abs(record.integer(3, "the generator's bus"))
        kind, values = GeneratorRelay, {"low": low, "high": high, "delay": delay}
        values |= {"id": record.identifier(4), "whole_bus": model[3:5] == "DC"}
        values |= {"measured": abs(record.integer(2, "the measured bus")) or bus}
        values |= {"on": _WATCHED[model[:3]], "number": record.integer(0, "the instance")}
    else:
        remote, symbol = (1, "V") if model.startswith("LV") else (0, "f")
        names = [f"{x}{k + 1}" for k in range(_STAGES) for x in (symbol, "t", "frac")]
        *stages, breaker = _numbers(record, 3 + remote, [*names, "TB"])
        bus, kind = abs(record.integer(0, "the first field")), LoadRelay
        values = {"on": _WATCHED[model[:4]], "scope": SCOPES[model[4:]], "id": _id(record, 2)}
        values |= {"stages": list(zip(*[iter(stages)] * 3, strict=True))}
        values |= {"bus": (remote and abs(record.integer(3, "JBUS"))) or None}
    try:
        return kind(bus, breaker=breaker, **values)  # pyright: ignore[reportArgumentType]
    except ValueError as error:
        raise record.error(str(error)) from None


def cells_of(relay: CaseRelay) -> list[Any]:
    """Return the fields of a relay's record."""
    if isinstance(relay, GeneratorRelay):
        model = f"{'VTG' if relay.on == 'voltage' else 'FRQ'}{'DC' if relay.whole_bus else 'TP'}AT"
        head = relay.number, f"'{model}'", relay.measured, relay.bus, f"'{relay.id}'"
        return [*head, relay.low, min(relay.high, 1e30), relay.delay, relay.breaker]
    if len(relay.stages) > _STAGES or (relay.bus and relay.on == "frequency"):
        raise ValueError(
            f"A .dyr file cannot hold {relay}. It has room for three stages, and for another bus "
            "only on voltage."
        )
    scope = next(code for code, scope in SCOPES.items() if scope == relay.scope)
    model, remote = ("LVSH", [relay.bus or 0]) if relay.on == "voltage" else ("LDSH", [])
    stages = [x for stage in relay.stages for x in stage] + [0.0] * 3 * (
        _STAGES - len(relay.stages)
    )
    return [relay.number, f"'{model}{scope}'", f"'{relay.id}'", *remote, *stages, relay.breaker]


def identity(relay: CaseRelay) -> tuple[Any, ...]:
    """Return what tells a relay's record from others, whatever its settings."""
    if isinstance(relay, LoadRelay):
        return relay.key
    return relay.number, relay.on, relay.whole_bus, relay.generator.upper()


def relays_of(records: list[DyrRecord], case: Case, notes: Notes) -> list[CaseRelay]:
    """Return the relays of some records, but for those whose units the network lacks."""
    ids = {g.name.upper(): g.id for g in case.generators} | {g.name: g.id for g in case.generators}
    kinds = ("frequency", "voltage") if records else ()
    keys = {key for load in case.loads for on in kinds for key in keys_for(load, on)}
    buses, lines, found = {bus.number for bus in case.buses}, {}, []
    for record in records:
        relay = relay_of(record)
        if isinstance(relay, LoadRelay):
            if (line := lines.get(relay.key)) is not None:
                raise record.error(
                    f"these loads have the {record.model} of line {line}. Remove one."
                )
            lines[relay.key], known, measured = record.first.line, relay.key in keys, relay.bus
            name = f"{relay.scope} {relay.number}"
        else:
            name, measured = relay.generator, relay.measured
            if known := (own := ids.get(name) or ids.get(name.upper())) is not None:
                relay = replace(relay, id=own)
        if not known:
            what = "these are for no unit of the network, and are skipped"
            notes.add(what, f"{record.model} of {name}", record.first.line)
        elif measured is not None and measured not in buses:
            raise record.error(f"{record.model} measures bus {measured}, which the network lacks.")
        else:
            found.append(relay)
    return found
