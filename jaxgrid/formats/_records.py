"""Recordings from CSV and COMTRADE files."""

import os
import re
import warnings
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from ..common import check_positive, is_pattern, unknown
from ..identification._record import Record
from ._cells import CellError, Column, is_missing, is_stamp, numbers, seconds, unpacked
from ._comtrade import read_comtrade
from ._sampling import in_seconds, place_rows, unit_in_seconds, unwrapped, zero_dropouts
from ._table import Heading, Source, Table, read_table

Columns: TypeAlias = str | int | Sequence[str | int]
TimeUnit: TypeAlias = str | float | None

_TIME = re.compile(
    r"(elapsed |rel\w* )?(t|time|time ?stamp|date ?time|zeit|temps)( \w+)?|s|secs?|seconds"
)


def _plain(name: str) -> str:
    return re.sub(r"[\s_:./|,\[\]()-]+", " ", name).strip().casefold()


def _find(path: Path, headings: list[Heading], columns: Columns) -> list[int]:
    """Return the positions of columns given by position, name or pattern."""
    found = []
    for key in [columns] if isinstance(columns, str | int) else columns:
        if not isinstance(key, str):
            if not 0 <= key < len(headings):
                raise ValueError(f"{path} has columns 0 to {len(headings) - 1}, and no {key}.")
            found.append(key)
            continue
        tests: list[Callable[[Heading], bool]] = [
            lambda h, key=key: h.name == key,
            lambda h, key=key: _plain(key) in map(_plain, (h.name, *h.labels)),
            lambda h, key=key: is_pattern(key) and fnmatchcase(h.name, key),
        ]
        fits = next(filter(None, ([i for i, h in enumerate(headings) if t(h)] for t in tests)), [])
        if not fits:
            raise unknown(key, [h.name for h in headings], f"column of {path}")
        if len(fits) > 1 and not is_pattern(key):
            options = ", ".join(f"{headings[i].name!r} ({i})" for i in fits[:8])
            raise ValueError(
                f"{key!r} fits {len(fits)} columns of {path}: {options}. Give a full name, a "
                f"position, or a pattern such as '* {key}'."
            )
        found += fits
    return found


def _time_columns(table: Table, taken: list[int]) -> list[int]:
    """Return the columns of dates and times of day, or else the first that is named like a time."""
    free = [i for i in range(len(table.columns)) if i not in taken]
    stamps = [i for i in free if is_stamp(table.columns[i][0])]
    clocks = [i for i in stamps if ":" in table.columns[i][0]]
    named = [i for i in free if any(_TIME.fullmatch(_plain(x)) for x in table.headings[i].labels)]
    if clocks:
        dates = [i for i in stamps if i not in clocks]
        alone = re.match(r"\d+:", table.columns[clocks[0]][0])
        return dates[:1] * bool(alone) + clocks[:1]
    return ([i for i in named if i not in stamps] or stamps)[:1]


def _stated_unit(heading: Heading) -> str:
    """Return the unit in a time column's heading: in brackets, in a row of units, or after it."""
    words = _plain(heading.name).split()
    if heading.unit or not words:
        return heading.unit.strip("-").lower()
    after = _TIME.fullmatch(" ".join(words))
    follows = after and after[3] and words[-1] not in ("stamp", "rel", "abs", "utc", "local")
    return words[-1] if follows or "date" in words[-1] or unit_in_seconds(words[-1]) else ""


def _seconds(
    cells: list[str], read: Callable[[], Column], stated: str, unit: TimeUnit, dt: float | None
) -> Column:
    """Return a column of numbers as times, s. `unit` is the caller's and `stated` the file's."""
    clocks = unpacked([cell.zfill(6) for cell in cells] if unit == "hhmmss" else cells)
    if unit == "hhmmss":
        if clocks is None:
            row = next(i for i, cell in enumerate(cells) if not unpacked([cell.zfill(6)]))
            raise CellError(row, f"{cells[row][:40]!r} is no time of the form hhmmss")
        return seconds(clocks)
    if unit is not None:
        return read() * (unit_in_seconds(unit) if isinstance(unit, str) else unit)
    # A step of 100 in numbers of this form is a minute, and from 59 they go on to 100.
    if (
        clocks
        and not unit_in_seconds(stated)
        and not np.allclose(*np.diff([seconds(clocks), read()]))
    ):
        raise CellError(
            0,
            f"the time {cells[0]} may be a number, or the time of day {clocks[0]}. Pass "
            "`time_unit='s'` or `time_unit='hhmmss'`",
        )
    return in_seconds(read(), stated, dt)


def _csv(
    path: Path,
    table: Table,
    wanted: Sequence[Columns],
    time: Columns | bool,
    unit: TimeUnit,
    dt: float | None,
    decimal: str | None,
) -> Source:
    mark = decimal or table.decimal

    def read(i: int) -> Column:
        cells = table.columns[i]
        if mark is None:
            for row in [row for row, cell in enumerate(cells) if "," in cell or "." in cell][:1]:
                advice = "Pass `decimal=','` or `decimal='.'`"
                raise CellError(row, f"{cells[row]!r} can be read in two ways. {advice}")
        try:
            return numbers(cells, mark or ".")
        except CellError as error:
            row, problem = error.args
            raise CellError(row, f"in {table.headings[i].name!r}, {problem}") from None

    def times() -> Column | None:
        if isinstance(time, bool):
            taken = [i for columns in wanted for i in _find(path, table.headings, columns)]
            chosen = _time_columns(table, taken) if time else []
        else:
            chosen = _find(path, table.headings, time)
        if not chosen:
            return None
        cells = [" ".join(row) for row in zip(*(table.columns[i] for i in chosen), strict=True)]
        if len(chosen) > 1 or is_stamp(next((c for c in cells if not is_missing(c)), "")):
            return seconds(cells)
        stated = _stated_unit(table.headings[chosen[0]])
        return _seconds(cells, partial(read, chosen[0]), stated, unit, dt)

    return Source(table.headings, read, times, lambda row: f"line {table.lines[row]}")


def _check_options(separator: str | None, header: int | None, time_unit: TimeUnit) -> None:
    if separator is not None and not (isinstance(separator, str) and len(separator) == 1):
        raise ValueError(f"`separator` is {separator!r}, but must be one character, such as ';'.")
    if header is not None and (type(header) is not int or header < 0):
        raise ValueError(f"`header` is {header!r}, but must count the lines before the data.")
    if not isinstance(time_unit, str):
        check_positive(time_unit=time_unit)
    elif time_unit != "hhmmss" and not unit_in_seconds(time_unit):
        raise ValueError(
            f"`time_unit` is {time_unit!r}, but must be a unit such as 'ms', 'min' or 'days', a "
            "number of seconds, or 'hhmmss'."
        )


def read_record(
    path: str | os.PathLike[str],
    *,
    outputs: Columns,
    inputs: Columns = (),
    dt: float | None = None,
    time: Columns | bool = True,
    gaps: Literal["error", "mask"] = "error",
    missing: Sequence[float] | None = None,
    decimal: Literal[".", ","] | None = None,
    unwrap: bool | Columns = True,
    separator: str | None = None,
    header: int | None = None,
    time_unit: TimeUnit = None,
    encoding: str | None = None,
) -> Record:
    """Read measurements from CSV, or from COMTRADE (`.cfg` or `.cff`), of up to 512 MB.

    If a file is ambiguous, the error tells you which argument to give. COMTRADE's secondary values
    are converted to primary ones.

    Args:
        path: The file.
        outputs: Columns by name, pattern or position from 0. Under several header rows, a name is
            its cells joined by blanks, such as `"Sub:2:Ln:2 F"`.
        inputs: The input columns, chosen in the same way.
        dt: The sampling step, s. It is needed only if the file has no time column.
        time: The time column, or a date and a time column. `True` detects them, and `False` takes
            the rows as evenly spaced.
        gaps: What to do about lost rows and missing values: raise, or mark them in `Record.valid`.
        missing: Values that stand for a dropout, such as `[-9999]`. By default, an exact zero
            counts as a dropout if the output otherwise stays in a narrow band far from zero, as a
            frequency does.
        decimal: The decimal mark, if the numbers in the file are ambiguous.
        unwrap: Whether to remove jumps of a full turn from the columns that are clearly angles.
            Alternatively, a list of the columns to unwrap.
        separator: The character between cells. By default a tab, `;`, `|`, `,` or blanks.
        header: How many lines come before the data, the columns' names included; 0 for none.
        time_unit: The unit of a time column of plain numbers: a name such as `"ms"` or `"days"`,
            the length of a tick in seconds, or `"hhmmss"` for times of day such as 100100.
        encoding: The file's text encoding, if it is not UTF-8, UTF-16, UTF-32 or Windows-1252.
    """
    path = Path(path)
    if gaps not in ("error", "mask") or decimal not in (None, ".", ","):
        raise ValueError("`gaps` must be 'error' or 'mask', and `decimal` must be '.' or ','.")
    _check_options(separator, header, time_unit)
    if path.suffix.lower() in (".cfg", ".cff") or (
        path.suffix.lower() == ".dat"
        and any(path.with_suffix(s).exists() for s in (".cfg", ".CFG"))
    ):
        if (separator, header, time_unit) != (None,) * 3:
            raise ValueError("`separator`, `header` and `time_unit` are for CSV, not for COMTRADE.")
        source = read_comtrade(path, time is not False, encoding)
    else:
        cells = read_table(path, separator, header, encoding)
        source = _csv(path, cells, (inputs, outputs), time, time_unit, dt, decimal)
    u, y = (_find(path, source.headings, columns) for columns in (inputs, outputs))
    if not y:
        raise ValueError("Name at least one column in `outputs`.")
    headings = [source.headings[i] for i in u + y]
    try:
        values, times = np.stack([source.read(i) for i in u + y], axis=1), source.times()
        if times is not None:
            dt, places = place_rows(times, dt)
        elif dt is None:
            raise ValueError(f"{path} has no time column. Name it with `time=`, or give `dt=`.")
        else:
            places = np.arange(len(values))
        absent = ~np.isfinite(values) | np.isin(values, missing or ())
        if missing is None:
            absent[:, len(u) :] |= np.stack([zero_dropouts(c) for c in values.T[len(u) :]], axis=1)
        if gaps == "error":
            _refuse_gaps(values, absent, places, headings)
    except CellError as error:
        row, problem = error.args
        raise ValueError(f"{path}, {source.where(row)}: {problem}.") from None

    table = np.full((places[-1] + 1, len(headings)), np.nan)
    table[places] = np.where(absent, np.nan, values)
    plain = isinstance(unwrap, bool | np.bool_ | None)
    angles = [] if plain else _find(path, source.headings, unwrap)
    for i, column, heading in zip(u + y, table.T, headings, strict=True):
        if np.isnan(column).all():
            raise ValueError(f"{heading.name!r} has no value anywhere in {path}. Leave it out.")
        if not (unwrap if plain else i in angles):
            continue
        if (smooth := unwrapped(column, heading.name, heading.unit, not plain)) is not None:
            column[:] = smooth
        else:
            warnings.warn(
                f"{heading.name!r} of {path} jumps as an angle may, but has no unit and is left "
                "as it is. List it in `unwrap=` if it is an angle, or pass `unwrap=False`.",
                stacklevel=2,
            )
    valid = np.asarray(np.isfinite(table).all(axis=1))
    if not valid.all():
        warnings.warn(
            f"{np.sum(~valid)} of the {len(valid)} rows of {path} are masked.", stacklevel=2
        )
    names = [h.name for h in headings]
    names = [n if names.count(n) == 1 else f"{n} ({i})" for n, i in zip(names, u + y, strict=True)]
    return Record(
        inputs=table[:, : len(u)],
        outputs=table[:, len(u) :],
        dt=dt,
        valid=valid,
        input_names=names[: len(u)],
        output_names=names[len(u) :],
    )


def _refuse_gaps(
    values: np.ndarray, absent: np.ndarray, places: np.ndarray, headings: list[Heading]
) -> None:
    advice = "Pass `gaps='mask'` to learn from the stretches between the gaps"
    for row, column in np.argwhere(absent)[:1]:
        name, value = headings[column].name, values[row, column]
        if value == 0:
            advice += ", or `missing=[]` if the zero is real"
        state = "has no value" if np.isnan(value) else f"drops out to {value:g}"
        count = absent.any(axis=1).sum()
        raise CellError(row, f"{name!r} {state} (rows with a gap: {count}). {advice}")
    for row in np.flatnonzero(np.diff(places) > 1)[:1]:
        lost = places[row + 1] - places[row] - 1
        raise CellError(row + 1, f"{lost} rows are lost before this one. {advice}")
