"""Give a case's generators the models and relays of a PSS/E `.dyr` file."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import devices as d
from ..grid import Case
from ..grid.case import Generator
from ._dyr_layouts import CONTROLS, RecordLayout, record_layouts
from ._dyr_models import Entry, Source
from ._dyr_records import DyrRecord, dyr_records
from ._dyr_relays import is_relay, relays_of
from ._notes import Notes

_NEEDS = {"stabiliser": "exciter", "plant": "control"}
_EVENTS = ("TOGGLE", "TOGGLER")  # ANDES writes its events among the models.
# The name of a load's model ends in its scope: a bus, an owner, a zone, an area, or all.
_OF_LOADS = re.compile(r"USRLOD|.*(BL|OW|ZN|AR|AL)(U\d)?")


class _Reader:
    def __init__(self, path: Path, case: Case, layouts: Mapping[str, RecordLayout]) -> None:
        self._layouts = layouts
        grid = case._in_service()
        self.notes, self.unsupported = Notes(path), dict[str, list[int]]()
        self._in_service, self._buses = (
            {g.name for g in grid.generators},
            {b.number for b in grid.buses},
        )
        self._names = {g.name.upper(): g.name for g in case.generators}
        self._names |= {g.name: g.name for g in case.generators}
        self.entries: dict[str, dict[str, Entry]] = {}

    def _lacks(self, what: str, record: DyrRecord, unit: str | None) -> None:
        if unit is None or unit in self._in_service:
            self.unsupported.setdefault(what, []).append(record.first.line)
        else:
            self._note(
                "these have no model, and seem to be of a generator that is out of service",
                record,
                unit,
            )

    def _note(self, what: str, record: DyrRecord, unit: str) -> None:
        self.notes.add(what, f"{record.model} of {unit}", record.first.line)

    def sort(self, record: DyrRecord) -> None:
        """File a record under its unit and slot, or say why not."""
        model = record.model
        if len(record.cells) < 3 or not re.fullmatch(r"[A-Z][\w .+-]{0,31}", model):
            raise record.error(
                "a record starts with a bus, a model's name and an id, not "
                f"{record.text(0)[:20]!r} and {record.text(1)[:20]!r}. Look for a stray '/' above, "
                "and start comments with '/'."
            )
        for fields, i in record.cells[1:] if model not in self._layouts else ():
            if i == 0 and fields.text(0).isdecimal() and fields.text(1).upper() in self._layouts:
                raise record.error(
                    f"this runs on into the {fields.text(1)} of line {fields.line}. End a record "
                    "with '/', and start a comment with one."
                )
        if model in _EVENTS:
            return self._note("these are events, and are skipped", record, record.text(2))
        if model not in self._layouts and not record.text(0).isdecimal():
            return self._lacks(model, record, None)
        name = f"gen_{abs(record.integer(0, 'the bus'))}_{record.identifier(2)}"
        unit = self._names.get(name) or self._names.get(name.upper())
        if model not in self._layouts:
            named = f"{record.text(3)} ({model})" if model.startswith("USR") else model
            return self._lacks(named, record, None if _OF_LOADS.fullmatch(model) else unit)
        entry = Entry(record, self._layouts[model])
        if unit is None:
            return self._note("these are for no unit of the network, and are skipped", record, name)
        if form := entry.unsupported():
            return self._lacks(form, record, unit)
        if (zeros := entry.locks()) and unit in self._in_service:
            what = f"these have {' = '.join(zeros)} = 0, which is not 'off' but locks a signal"
            self._note(what, record, unit)
        other = self.entries.setdefault(unit, {}).setdefault(entry.layout.place, entry)
        if other is not entry:
            raise record.error(
                f"{unit} has its {entry.layout.place} already, the {other.model} of line "
                f"{other.record.first.line}. Remove one of the two."
            )

    def _controls(self, g: Generator, head: Entry, entries: dict[str, Entry]) -> tuple[dict, Any]:
        """Return the parts by slot, and the one other bus that they measure."""
        parts, far = {}, None
        for slot in CONTROLS[head.layout.slot]:
            if (entry := entries.pop(slot, None)) is None:
                continue
            if head.model == "GENCLS" and (slot == "exciter" or head.values["H"] == 0):
                self._note("these have no effect on their GENCLS", entry.record, g.name)
            elif slot in _NEEDS and _NEEDS[slot] not in parts:
                self._note(f"these have no {_NEEDS[slot]} to act through", entry.record, g.name)
            elif len({*(remote := entry.remote_buses(g.bus)).values(), far} - {None}) > 1:
                self._lacks(f"{entry.model} on a second remote bus", entry.record, g.name)
            elif missing := set(remote.values()) - self._buses:
                raise entry.record.error(
                    f"{entry.model} measures bus {missing.pop()}, which is not in service."
                )
            else:
                parts[slot] = entry.make(entry.layout.kind, **dict.fromkeys(remote, True))
                far = next(iter(remote.values()), far)
        for entry in entries.values():
            raise entry.record.error(
                f"{entry.model} cannot control {g.name}, a {head.model}. Remove it."
            )
        return parts, far

    def _modelled(self, g: Generator, source: Source) -> Generator:
        entries = dict(self.entries[g.name])
        if (head := entries.pop("machine", None)) is None:
            for entry in entries.values():
                self._note("these have no machine to control", entry.record, g.name)
            return g
        if source.step_up:
            raise head.record.error(
                f"{g.name} has a step-up transformer (RT, XT) in its .raw record. Make that a "
                "transformer of the network."
            )
        parts, far = self._controls(g, head, entries)
        if head.layout.slot == "converter":
            model: Any = d.ConverterPlant(converter=head.make(head.layout.kind), **parts)
        elif isinstance(model := head.machine(source), dict):
            model = d.SynchronousGenerator(**model, **parts)
        x2 = head.values.get("x2")
        if (
            x2
            and source.x is not None
            and abs(source.x - x2) > 1e-3 * x2
            and g.name in self._in_service
        ):
            self._note(
                "these differ in X'' from ZX of the .raw file, and keep X''", head.record, g.name
            )
        return replace(g, model=model, remote_bus=far)

    def modelled(self, g: Generator, source: Source) -> Generator:
        """Return the generator with its model. One out of service may have records that are bad."""
        if g.name not in self.entries:
            return g
        try:
            return self._modelled(g, source)
        except ValueError:
            if g.name in self._in_service:
                raise
            record = next(iter(self.entries[g.name].values())).record
            self._note("these units are out of service, and get no model", record, g.name)
            return g


def read_dyr(
    path: Path,
    case: Case,
    sources: Mapping[str, Source],
    encoding: str | None,
    models: Iterable[type],
) -> tuple[Case, list[str]]:
    """Return the case with its models, and what the user must be told."""
    reader = _Reader(path, case, record_layouts(models))
    records = dyr_records(path, encoding)
    for record in records:
        if not is_relay(record):
            reader.sort(record)
    relays = relays_of([*filter(is_relay, records)], case, reader.notes)
    generators = [reader.modelled(g, sources.get(g.name, Source())) for g in case.generators]
    lacking = tuple(
        f"{name} ({len(lines)} record{'s, from' if len(lines) > 1 else ','} line {min(lines)})"
        for name, lines in reader.unsupported.items()
    )
    case = replace(case, generators=generators, unsupported_models=lacking, relays=relays)
    return case, reader.notes.all(lacking)
