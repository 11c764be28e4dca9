"""A list of contingencies in a CSV file, with a row for each event."""

import csv
import inspect
import io
import os
import re
from pathlib import Path
from typing import Any

from ..common import unknown
from ..grid.run import (
    AbstractEvent,
    BusFault,
    LineFault,
    Step,
    TripBranch,
    TripGenerator,
    TripLoad,
)
from ._fields import error_at
from ._text import read_text

_EVENTS = {x.__name__: x for x in (BusFault, LineFault, TripBranch, TripGenerator, TripLoad, Step)}
_ARGUMENTS = {name: [*inspect.signature(x).parameters][1:] for name, x in _EVENTS.items()}
_REQUIRED = ("name", "event", "target", "at")
_COLUMNS = [*dict.fromkeys([*_REQUIRED, *(k for x in _ARGUMENTS.values() for k in x), "note"])]
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _value(column: str, cell: str, decimal_comma: bool) -> Any:
    if column == "kind":
        return cell.lower()
    if column == "permanent":
        if cell.lower() not in _TRUTH:
            raise ValueError(f"`permanent` is {cell!r}, but must be yes or no.")
        return _TRUTH[cell.lower()]
    try:
        if (number := float(cell.replace(",", ".") if decimal_comma else cell)) == number:
            return number
    except ValueError:
        pass
    raise ValueError(f"`{column}` is {cell!r}, but must be a number.")


def _event(row: dict[str, str], decimal_comma: bool) -> AbstractEvent:
    for column in (x for x in _REQUIRED[1:] if x not in row):
        raise ValueError(f"the cell of `{column}` is empty.")
    spelled = re.sub(r"[\s_]", "", row["event"]).lower()
    kind = next((name for name in _EVENTS if name.lower() == spelled), None)
    if kind is None:
        raise unknown(row["event"], _EVENTS, "kind of event")
    given = {k: x for k, x in row.items() if k not in ("name", "event", "target", "note")}
    for column in given.keys() - _ARGUMENTS[kind]:
        raise ValueError(f"a {kind} has no `{column}`. Leave that cell empty.")
    values = {column: _value(column, cell, decimal_comma) for column, cell in given.items()}
    for column in values.keys() & {"clear", "remote_clear", "reclose"}:
        if values[column] < values["at"]:
            raise ValueError(f"`{column}` is before `at`. Give a time, not a duration.")
    return _EVENTS[kind](row["target"], **values)


def read_contingencies(
    path: str | os.PathLike[str], *, encoding: str | None = None
) -> dict[str, list[AbstractEvent]]:
    """Read a CSV file of up to 512 MB, and return the dict that `screen` takes.

    Each row is an event. Rows with the same `name` form one contingency, and an empty `name`
    repeats the one above. `event` is the name of a class such as `LineFault`, `target` is its first
    argument, and each further column is one of its arguments, such as `at`, `clear` or `kind`. An
    empty cell takes the default, and a column `note` is ignored.

    Commas, tabs or semicolons may separate the cells. With tabs or semicolons, numbers may have a
    decimal comma.
    """
    path = Path(path)
    text = read_text(path, encoding)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    found: dict[str, list[AbstractEvent]] = {}
    header, name = None, ""
    try:
        for cells in ([cell.strip() for cell in cells] for cells in reader):
            if not any(cells):
                continue
            if header is None:
                header = _header(cells)
                continue
            if any(cells[len(header) :]) or any(
                x for k, x in zip(header, cells, strict=False) if not k
            ):
                raise ValueError("a cell has no column. Put quotes around text that has a comma.")
            row = {column: cell for column, cell in zip(header, cells, strict=False) if cell}
            if not (name := row.get("name", name)):
                raise ValueError("the first event has no `name`.")
            found.setdefault(name, []).append(_event(row, delimiter != ","))
    except (ValueError, csv.Error) as error:
        raise error_at(path, reader.line_num, str(error)) from None
    if not found:
        raise error_at(path, 1, f"there is no event. The columns must include {list(_REQUIRED)}.")
    return found


def _header(cells: list[str]) -> list[str]:
    header = [cell.lower().replace(" ", "_") for cell in cells]
    for column in filter(None, header):
        if column not in _COLUMNS:
            raise unknown(column, _COLUMNS, "column")
        if header.count(column) > 1:
            raise ValueError(f"the column `{column}` is there twice.")
    if lacking := [column for column in _REQUIRED if column not in header]:
        raise ValueError(
            f"the first row must name the columns, and `{lacking[0]}` is not among them."
        )
    return header
