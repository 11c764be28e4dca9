"""Recordings from CSV and COMTRADE files."""

import os
import re
import struct
import warnings
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .._names import is_pattern, unknown
from ..identification._record import Record
from ._cells import CellError, Column, is_missing, is_stamp, numbers, seconds
from ._sampling import in_seconds, place_rows, unwrapped, zero_dropouts
from ._table import Heading, Table, read_table
from ._text import check_size, read_text

Columns: TypeAlias = str | int | Sequence[str | int]

_TIME = re.compile(
    r"(elapsed |rel\w* )?(t|time|time ?stamp|date ?time|zeit|temps)( \w+)?|s|secs?|seconds"
)


class _Source(NamedTuple):
    """A file's channels. `read` and `times` raise `CellError`, and `where` names a row for it."""

    headings: list[Heading]
    read: Callable[[int], Column]
    times: Callable[[], Column | None]
    where: Callable[[int], str]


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


def _csv(
    path: Path,
    wanted: Sequence[Columns],
    time: Columns | bool,
    dt: float | None,
    decimal: str | None,
) -> _Source:
    table = read_table(path)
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
        heading = table.headings[chosen[0]]
        unit = heading.unit.lower() or _plain(heading.name).rpartition(" ")[2]
        return in_seconds(read(chosen[0]), unit, dt)

    return _Source(table.headings, read, times, lambda row: f"line {table.lines[row]}")


def _comtrade(path: Path, stamped: bool) -> _Source:
    import comtrade

    parts = {p.suffix.lower(): p for p in path.parent.iterdir() if p.stem == path.stem}
    needed = [".cff"] if path.suffix.lower() == ".cff" else [".cfg", ".dat"]
    for suffix in needed:
        if suffix not in parts:
            raise FileNotFoundError(f"{path.with_suffix(suffix)} is missing. COMTRADE needs it.")
        check_size(parts[suffix])
    options = {"ignore_warnings": True, "use_numpy_arrays": True, "use_double_precision": True}
    file = comtrade.Comtrade(**options)
    try:
        if needed == [".cff"]:
            file.load(str(path))
        else:
            text = read_text(parts[".cfg"])
            file.cfg.read(text)
            if file.cfg.sample_rates[-1][1] * file.cfg.analog_count > parts[".dat"].stat().st_size:
                raise ValueError(
                    "the .dat file is too short for the samples that the .cfg declares"
                )
            binary = file.cfg.ft.upper() != "ASCII"
            file = comtrade.Comtrade(**options)
            file.read(text, parts[".dat"].read_bytes() if binary else read_text(parts[".dat"]))
    except (comtrade.ComtradeError, ValueError, IndexError, TypeError, struct.error) as error:
        raise ValueError(f"{path} is damaged, or is no COMTRADE record: {error}.") from error
    stamps = np.asarray(file.time, float)
    for row in np.flatnonzero(stamps[1:] == 0)[:1]:  # The package fills a short file with zeros.
        raise ValueError(
            f"{path} ends after {row + 1} of its {len(stamps)} samples. Copy it again."
        )
    headings = [Heading(c.name.strip(), c.uu.strip(), ()) for c in file.cfg.analog_channels]
    headings += [Heading(c.name.strip(), "status", ()) for c in file.cfg.status_channels]
    channels = [*file.analog, *file.status]
    return _Source(
        headings,
        lambda i: np.array(channels[i], float),
        lambda: stamps if stamped else None,
        lambda row: f"sample {row + 1}",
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
    unwrap: bool = True,
) -> Record:
    """Read measurements from CSV, or from COMTRADE (`.cfg` or `.cff`), of up to 512 MB.

    Args:
        path: The file. Its encoding, separator, title rows and unit row are found from it.
        outputs: Columns by name, pattern or position from 0. Under several header rows, a name is
            its cells joined by blanks, such as `"Sub:2:Ln:2 F"`.
        inputs: Likewise.
        dt: The sampling step, s. It is needed only if the file has no time column.
        time: The time column, or a date and a time column. `True` looks for them, and `False`
            takes the rows as evenly spaced.
        gaps: What to do about lost rows and missing values: raise, or mark them in `Record.valid`.
        missing: Values that stand for a dropout, such as `[-9999]`. By default, an exact zero in
            an output that otherwise stays in a narrow band far from it, as a frequency does.
        decimal: The decimal mark, where the numbers leave it open.
        unwrap: Whether to take the jumps of a full turn out of angles.
    """
    path = Path(path)
    if gaps not in ("error", "mask") or decimal not in (None, ".", ","):
        raise ValueError("`gaps` must be 'error' or 'mask', and `decimal` must be '.' or ','.")
    if path.suffix.lower() in (".cfg", ".cff") or (
        path.suffix.lower() == ".dat"
        and any(path.with_suffix(s).exists() for s in (".cfg", ".CFG"))
    ):
        source = _comtrade(path, time is not False)
    else:
        source = _csv(path, (inputs, outputs), time, dt, decimal)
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
    for column, heading in zip(table.T, headings, strict=True):
        if np.isnan(column).all():
            raise ValueError(f"{heading.name!r} has no value anywhere in {path}. Leave it out.")
        column[:] = unwrapped(column, heading.name, heading.unit) if unwrap else column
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
