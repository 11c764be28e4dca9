"""Write a case's models as a PSS/E `.dyr` file."""

import dataclasses
import os
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxtyping import ArrayLike

from .. import devices as d
from ..common import replacing, select
from ..devices._parts import take_apart
from ..grid import Case
from ..grid.case import Generator
from ._dyr_layouts import RecordLayout, layout_of_record, record_layouts
from ._dyr_models import Entry
from ._dyr_records import DyrRecord, dyr_records
from ._dyr_relays import CaseRelay, cells_of, identity, is_relay, relay_of
from ._text import decoded, read_bytes

_MACHINES = {d.RoundRotorMachine: ("GENROU", "GENROE"), d.SalientPoleMachine: ("GENSAL", "GENSAE")}
_LAYOUTS = record_layouts()
_IN_RAW = ("r", "xd1", "x")  # Where a machine's record lacks these, the network's file has them.


class _Written(NamedTuple):
    """A record: those of its values that the case holds, and their paths."""

    model: str
    layout: RecordLayout
    values: dict[str, Any]
    paths: set[str]


def _cannot(g: Generator, what: str) -> ValueError:
    return ValueError(
        f"A .dyr file cannot hold {what} of {g.name!r}. Use a model of PSS/E's, or a diagram "
        "with a `slot`."
    )


def _record(g: Generator, model: str, layout: RecordLayout, parts: dict[str, Any]) -> _Written:
    names, values, paths = layout.names, {}, set()
    for slot, part in parts.items():
        for field in dataclasses.fields(part):
            name, value = field.name, getattr(part, field.name)
            if name in names:
                values[name] = int(value) if field.metadata.get("static") else float(value)
                paths |= {f"{g.name}.{name}", f"{g.name}.{slot}.{name}"}
            elif name.startswith("remote") and value:
                values[name.replace("remote", "bus")] = g.remote_bus
            elif field.metadata.get("static") or field.metadata.get("kind") == "set_point":
                continue
            elif name not in _IN_RAW and value != field.default:
                raise _cannot(g, f"{slot}.{name} = {value}")
    return _Written(model, layout, values, paths)


def _diagram(g: Generator, slot: str, parts: dict[str, Any]) -> _Written:
    kind = type(parts[slot])
    if not issubclass(kind, d.AbstractDiagram) or kind.slot != slot:
        raise _cannot(g, f"the {kind.__name__}")
    return _record(g, kind.__name__.upper(), layout_of_record(kind), parts)


def _machine(g: Generator, shaft: Any, machine: Any) -> _Written:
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
    return _record(g, model, _LAYOUTS[model], parts)


def _records(g: Generator) -> Iterator[_Written]:
    unit: Any = g.model
    if type(unit) is d.IdealSource:
        yield _Written("GENCLS", _LAYOUTS["GENCLS"], {"H": 0.0}, set())
        return
    if type(unit) not in (d.SynchronousGenerator, d.ConverterPlant):
        raise _cannot(g, f"the {type(unit).__name__}")
    parts = {field.name: getattr(unit, field.name) for field in dataclasses.fields(unit)}
    if "shaft" in parts:
        yield _machine(g, parts.pop("shaft"), parts.pop("machine"))
    for slot, part in parts.items():
        if part is not None:
            yield _diagram(g, slot, {slot: part})


def _lines(g: Generator, record: _Written) -> list[str]:
    values = {**record.layout.kind.unused, **record.values}
    cells = [values.get(name, 0) for name in record.layout.names]
    return _wrapped([g.bus, f"'{record.model}'", f"'{g.id}'", *cells])


def _wrapped(cells: list[Any]) -> list[str]:
    text = f"{' '.join(map(str, cells))}\0/".replace("inf", "1e30")
    lines = textwrap.wrap(text, 79, subsequent_indent="    ", break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def _relay_changes(
    records: list[DyrRecord], relays: Sequence[CaseRelay]
) -> tuple[list[tuple[Any, Any]], list[str]]:
    """Return each field that is to change with its new value, and the lines of new records."""
    found: dict[Any, list[DyrRecord]] = {}
    for record in filter(is_relay, records):
        found.setdefault(identity(relay_of(record)), []).append(record)
    changes, added = [], []
    for relay in relays:
        if not found.get(identity(relay)):
            added += _wrapped(cells_of(relay))
            continue
        old = found[identity(relay)].pop(0)
        fields = zip(old.cells, cells_of(relay_of(old)), cells_of(relay), strict=True)
        changes += [
            (cell, x) for cell, before, x in fields if str(x).upper() != str(before).upper()
        ]
    return changes, added


def _patched(
    original: Path,
    wanted: list[tuple[Generator, _Written]],
    relays: Sequence[CaseRelay],
    encoding: str | None,
) -> bytes:
    """Return the original's bytes with the values that differ, and the records that it lacks."""
    records, data = dyr_records(original, encoding), read_bytes(original)
    whole, codec = decoded(original, data, encoding)
    mark = data.removesuffix(whole.encode(codec))
    if len(mark) > 4:
        raise ValueError(
            f"{original} would not stay as it is in {codec}. Name another `encoding=`."
        )
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|\Z)", whole)
    layouts = _LAYOUTS | {record.model: record.layout for _, record in wanted}
    found = {
        (f"gen_{abs(r.integer(0, 'the bus'))}_{r.identifier(2)}".upper(), layouts[r.model].place): r
        for r in records
        if r.model in layouts
    }
    cells, added = _relay_changes(records, relays)
    for g, record in wanted:
        old = found.get((g.name.upper(), record.layout.place))
        if old is None:
            added += _lines(g, record)
            continue
        if old.model != record.model:
            raise old.error(
                f"{g.name} has a {old.model} here, but a {record.model} in the case. Remove this "
                "record, or leave out `original`."
            )
        before, given = Entry(old, record.layout).values, len(old.cells) - 3
        for name in record.layout.names[given:]:
            if record.values[name] != before[name]:
                raise old.error(f"this leaves out {name}, which has changed. Add it to the record.")
        for name, cell in zip(record.layout.names, old.cells[3:], strict=False):
            if name in record.values and record.values[name] != before[name]:
                cells.append((cell, record.values[name]))
    changes = [(f.line - 1, f.span(lines[f.line - 1], i), value) for (f, i), value in cells]
    for line, (first, last), value in sorted(changes, reverse=True):
        text = str(value).replace("inf", "1e30")
        lines[line] = lines[line][:first] + text + lines[line][last:]
    start = records[0].first.line - 1
    end = lines[0].removeprefix(lines[0].rstrip("\r\n")) or "\n"
    lines[start:start] = [line + end for line in added]
    return mark + "".join(lines).encode(codec)


def write_dyr(
    path: str | os.PathLike[str],
    case: Case,
    params: Mapping[str, ArrayLike] | None = None,
    *,
    original: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
) -> None:
    """Write the models and the relays. An old file is replaced only once the new one is whole.

    A machine's resistance, and the reactance of a GENCLS, belong to the `.raw` file.

    Args:
        case: Its models must be PSS/E's, or your own diagrams that have a `slot`.
        params: New values by path, such as a calibration's.
        original: The `.dyr` file that the case came from. Every byte of it is kept except the
            values that differ, so its comments and the records that the case lacks stay.
        encoding: That of `original`, as in `read`; without one, that to write, by default UTF-8.
    """
    if original is None and case.unsupported_models:
        raise ValueError(
            f"The case lacks {'; '.join(case.unsupported_models)}, which would be lost. Give the "
            "file that it came from as `original=`."
        )
    for record in (*case.loads, *case.shunts, *case.branches, *case.units):
        if getattr(record, "model", None) is not None:
            raise ValueError(f"A .dyr file cannot hold the model of {record.name!r}. Take it off.")
    case = case.set(params or {})
    modelled = [g for g in case.generators if g.model is not None]
    wanted = [(g, record) for g in modelled for record in _records(g)]
    if not wanted and not case.relays:
        raise ValueError("No generator has a dynamic model, so there is nothing to write.")
    held = {name for _, record in wanted for name in record.paths}
    every = {name for g in modelled for name in take_apart(g.name, g.model).values}  # pyright: ignore[reportArgumentType]
    for pattern in params or {}:
        for name in set(select(pattern, every, "parameter of a dynamic model")) - held:
            raise ValueError(f"{name!r} is not in a .dyr file. Change it in the .raw file.")
    if original is None:
        lines = [line for g, record in wanted for line in _lines(g, record)]
        lines += [line for relay in case.relays for line in _wrapped(cells_of(relay))]
        data = "".join(f"{line}\n" for line in lines).encode(encoding or "utf-8")
    else:
        data = _patched(Path(original), wanted, case.relays, encoding)
    with replacing(path) as file:
        file.write(data)
