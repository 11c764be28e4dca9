"""Give a case's equipment the models and relays of PSS/E `.dyr` files."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..grid import Case
from ..grid.case import Load, Unit, keys_for
from ._dyr_generators import GeneratorBuilder
from ._dyr_layouts import RecordLayout, record_layouts
from ._dyr_models import Entry
from ._dyr_names import as_built_in
from ._dyr_records import DyrRecord, dyr_records
from ._dyr_relays import identity, is_relay, relays_of
from ._dyr_report import Report
from ._raw_hvdc import link_name

_EVENTS = ("TOGGLE", "TOGGLER")  # ANDES writes its events among the models.
# The name of a load's model ends in its scope: a bus, an owner, a zone, an area, or all.
_OF_LOADS = re.compile(r"USRLOD|.*(BL|OW|ZN|AR|AL)(U\d)?")
_NOBODY = "these are for no unit of the network, and are skipped"


def target_of(record: DyrRecord, slot: str) -> Any:
    """Return whom a record is for: a generator's or a link's name, or the key of some loads."""
    if slot == "hvdc":
        return link_name(record.first)
    number = abs(record.integer(0, "the bus"))
    if slot != "load":
        return f"gen_{number}_{record.identifier(2)}"
    name = "*" if record.text(2) == "*" else record.identifier(2).upper()
    return "model", record.scope, number * (record.scope != "all"), name


class _Reader:
    def __init__(self, case: Case, layouts: Mapping[str, RecordLayout], report: Report) -> None:
        self._layouts, self._report = layouts, report
        self.generators = GeneratorBuilder(case._in_service(), case.base_power, report)
        names = [record.name for record in (*case.generators, *case.units)]
        self._names: dict[Any, Any] = {x.upper(): x for x in names} | {x: x for x in names}
        self._names |= {key: key for load in case.loads for key in keys_for(load, "model")}
        self.entries: dict[Any, dict[str, Entry]] = {}
        self._made: dict[Any, Any] = {}

    def _check_start(self, record: DyrRecord) -> None:
        if len(record.cells) < 3 or not re.fullmatch(r"[A-Z][\w .+-]{0,31}", record.model):
            raise record.error(
                "a record starts with a bus, a model's name and an id, not "
                f"{record.text(0)[:20]!r} and {record.text(1)[:20]!r}. Look for a stray '/' above, "
                "and start comments with '/'."
            )
        for fields, i in record.cells[1:] if record.model not in self._layouts else ():
            if i == 0 and fields.text(0).isdecimal() and fields.text(1).upper() in self._layouts:
                raise record.error(
                    f"this runs on into the {fields.text(1)} of line {fields.line}. End a record "
                    "with '/', and start a comment with one."
                )

    def _find(self, target: Any) -> Any:
        return self._names.get(target) or self._names.get(str(target).upper())

    def _stopped(self, unit: Any) -> str | None:
        """Return the name of a generator that is out of service, and otherwise nothing."""
        stopped = str(unit).startswith("gen_") and unit not in self.generators.running
        return unit if stopped else None

    def sort(self, record: DyrRecord) -> None:
        """File a record under its unit and slot, or say why not."""
        self._check_start(record)
        model, report = record.model, self._report
        if model in _EVENTS:
            return report.note("these are events, and are skipped", record, record.text(2))
        if model not in self._layouts:
            of_generator = record.text(0).isdecimal() and not _OF_LOADS.fullmatch(model)
            unit = self._find(target_of(record, "")) if of_generator else None
            named = f"{record.text(3)} ({model})" if model.startswith("USR") else model
            return report.lacks(named, record, self._stopped(unit))
        layout = self._layouts[model]
        target, entry = target_of(record, layout.slot), Entry(record, layout)
        name = target if isinstance(target, str) else f"the loads of {target[1]} {target[2]}"
        if (unit := self._find(target)) is None:
            return report.note(_NOBODY, record, name)
        if form := entry.unsupported():
            return report.lacks(form, record, self._stopped(unit))
        for caution in entry.cautions():
            if not self._stopped(unit):
                report.note(f"these have {caution}", record, unit)
        own = self.entries.setdefault(unit, {})
        if (other := own.get(layout.place)) and other.record.first.path == record.first.path:
            raise record.error(
                f"{unit if isinstance(unit, str) else name} has its {layout.place} already, the "
                f"{other.model} of line {other.record.first.line}. Remove one of the two."
            )
        if other:
            report.note("these replace a record of an earlier file", record, name)
        own[layout.place] = entry

    def load(self, load: Load) -> Load:
        """Return a load with the model of the narrowest scope that covers it."""
        key = next((key for key in keys_for(load, "model") if key in self.entries), None)
        if key is not None and key not in self._made:
            entry = self.entries[key]["load"]
            self._made[key] = entry.make(entry.layout.kind)
            for names in ("a1 a2 a3", "a4 a5 a6") if entry.model == "IEELBL" else ():
                if abs(sum(entry.values[name] for name in names.split()) - 1) > 1e-3:
                    what = (
                        "these have shares that do not add up to 1, and are scaled so that they do"
                    )
                    self._report.note(what, entry.record, load.name)
            if entry.values.get("S1") and entry.values.get("S2"):
                what = "these saturate, which no trace of another simulator has confirmed"
                self._report.note(what, entry.record, load.name)
        return load if key is None else replace(load, model=self._made[key])

    def link(self, unit: Unit) -> Unit:
        if (entry := self.entries.get(unit.name, {}).get("hvdc")) is None or unit.line is None:
            return unit
        line = unit.line
        given: Any = {
            key: getattr(line, key) for key in ("RDC", "VSCHD", "VCMOD", "RCOMP", "DELTI")
        }
        given |= {"Rr": line.rectifier.resistance(1), "Ri": line.inverter.resistance(-1)}
        given["mode"] = 2 if line.MDC == 2 else 1 if line.SETVL > 0 else -1
        known = getattr(entry.layout.kind, "__dataclass_fields__", {})
        own = {key: x for key, x in given.items() if key in known}
        return replace(unit, model=entry.make(entry.layout.kind, **own))


def read_dyr(
    paths: list[Path], case: Case, encoding: str | None, models: Iterable[type]
) -> tuple[Case, list[str]]:
    """Return the case with its models, and what the user must be told."""
    layouts, report, relays = record_layouts(models), Report(paths), []
    reader = _Reader(case, layouts, report)
    for path in dict.fromkeys(paths):
        records = dyr_records(path, encoding)
        for record in records:
            if not is_relay(record):
                reader.sort(as_built_in(record, layouts))
        later = relays_of([*filter(is_relay, records)], case, report.notes[path])
        replaced = set(map(identity, later))
        relays = [relay for relay in relays if identity(relay) not in replaced] + later
    case = replace(
        case,
        generators=[
            reader.generators.modelled(g, reader.entries.get(g.name, {})) for g in case.generators
        ],
        loads=[*map(reader.load, case.loads)],
        units=[*map(reader.link, case.units)],
        relays=relays,
    )
    return replace(case, unsupported_models=report.unsupported()), report.warnings()
