"""Write a case's models as a PSS/E `.dyr` file."""

import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxtyping import ArrayLike

from ..common import replacing, select
from ..devices._parts import take_apart
from ..grid import Case
from ._dyr import target_of
from ._dyr_models import Entry
from ._dyr_names import as_built_in
from ._dyr_records import DyrRecord, dyr_records
from ._dyr_relays import CaseRelay, cells_of, identity, is_relay, relay_of
from ._dyr_written import LAYOUTS, Written, records_of
from ._text import decoded, read_bytes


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


def _changes(old: DyrRecord, record: Written) -> list[tuple[Any, Any]]:
    """Return each field of a record in the file that is to change, with its new value."""
    if old.model != record.model:
        raise old.error(
            f"{record.owner.name} has a {old.model} here, but a {record.model} in the case. Remove "
            "this record, or leave out `original`."
        )
    before, changes = Entry(old, record.layout).values, []
    for i, name in enumerate(record.layout.names, 3):
        value, cell = record.values.get(name), old.cells[i] if i < len(old.cells) else None
        value = value.strip("'") if isinstance(value, str) else value
        if value is None or value == before.get(name, old.text(i)):
            continue
        if cell is None or (len(cell[0].cells) == 1 and cell[0].line == old.first.line):
            raise old.error(f"this leaves out {name}, which has changed. Add it to the record.")
        changes.append((cell, value))
    return changes


def _patched(
    original: Path,
    wanted: list[Written],
    relays: Sequence[CaseRelay],
    encoding: str | None,
) -> bytes:
    """Return the original's bytes with the values that differ, and the records that it lacks."""
    records, data = dyr_records(original, encoding), read_bytes(original)
    whole, codec = decoded(original, data, encoding)
    mark = data.removesuffix(whole.encode(codec))
    if len(mark) > 4:
        raise ValueError(
            f"{original} cannot be copied unchanged in {codec}. Name another `encoding=`."
        )
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|\Z)", whole)
    layouts = LAYOUTS | {record.model: record.layout for record in wanted}
    found = {}
    for r in (as_built_in(r, layouts) for r in records):
        if r.model in layouts:
            target = target_of(r, layouts[r.model].slot)
            found[target.upper() if isinstance(target, str) else target, layouts[r.model].place] = r
    cells, added = _relay_changes(records, relays)
    for record in wanted:
        keys = [(target, record.layout.place) for target in record.targets()]
        old = next((found[key] for key in keys if key in found), None)
        if old is not None and old is found.get(keys[0]):
            cells += _changes(old, record)
        elif old is None or old.model != record.model or _changes(old, record):
            added += _wrapped(record.cells())  # A load's own record goes before a wider one.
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
    """Write a case's dynamic models and relays to a PSS/E `.dyr` file.

    An existing file is replaced only after the new one is complete. Source impedances, step-up
    transformers and a DC line's own data belong to the `.raw` file.

    Args:
        case: The case to write. Its models must be PSS/E's, or your own diagrams that have a
            `slot`.
        params: New values by path, such as a calibration's.
        original: The `.dyr` file that the case came from. It is copied byte for byte except for the
            values that differ, so its comments and any records that the case lacks are preserved.
        encoding: The text encoding of `original`, as in `read`. Without `original`, the encoding to
            write, by default UTF-8.
    """
    if original is None and case.unsupported_models:
        raise ValueError(
            f"The case lacks {'; '.join(case.unsupported_models)}, which would be lost. Give the "
            "file that it came from as `original=`."
        )
    case = case.set(params or {})
    every: Any = *case.generators, *case.loads, *case.shunts, *case.branches, *case.units
    modelled = [g for g in every if getattr(g, "model", None) is not None]
    wanted = [record for g in modelled for record in records_of(g)]
    if not wanted and not case.relays:
        raise ValueError("No generator has a dynamic model, so there is nothing to write.")
    held = {name for record in wanted for name in record.paths}
    every = {name for g in modelled for name in take_apart(g.name, g.model).values}
    for pattern in params or {}:
        for name in set(select(pattern, every, "parameter of a dynamic model")) - held:
            raise ValueError(f"{name!r} is not in a .dyr file. Change it in the .raw file.")
    if original is None:
        lines = [line for record in wanted for line in _wrapped(record.cells())]
        lines += [line for relay in case.relays for line in _wrapped(cells_of(relay))]
        data = "".join(f"{line}\n" for line in lines).encode(encoding or "utf-8")
    else:
        data = _patched(Path(original), wanted, case.relays, encoding)
    with replacing(path) as file:
        file.write(data)
