"""Numbers, dates and times of day in the cells of a table."""

import math
import re
from collections.abc import Sequence
from datetime import timedelta

import numpy as np
from jaxtyping import Float

Column = Float[np.ndarray, " rows"]

_MISSING = {"", "-", "--", "?", "nan", "-nan", "na", "n/a", "null", "none", "#n/a", "#nv"}
_SPREADSHEET_ERROR = re.compile(r"#[\w/]+[!?]")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_SPACED = re.compile(r"[-+]?\d{1,3}([ '\u00a0\u202f\u2019]\d{3})+([.,]\d*)?")
_STAMP = re.compile(
    r"(?P<date>\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[-/ ][a-z]{3,9}[-/ ]\d{2,4}"
    r"|[a-z]{3,9} \d{1,2},? \d{4}|\d{8}(?=[t _]\d))?[t, _]*"
    r"(?:(?P<clock>\d{1,3}(?::\d\d){1,2}(?:[.,]\d+)?)\s*(?P<half>[ap]m)?"
    r"\s*(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE,
)
_DATE_FORMATS = (
    *("%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %b %y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
)
_PACKED = re.compile(r"(\d{8})?([01]?\d|2[0-3])([0-5]\d)([0-5]\d(?:[.,]\d+)?)")


class CellError(ValueError):
    """Its arguments are a position in a column, and what is wrong there."""


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING or (cell[0] == "#" and bool(_SPREADSHEET_ERROR.fullmatch(cell)))


def number(cell: str, decimal: str) -> float | None:
    """Return a cell's value, NaN if it says that it has none, or `None` if it is no number."""
    if is_missing(cell):
        return math.nan
    cell = cell.replace("\u2212", "-")
    if _GROUPED[decimal].fullmatch(cell) or _SPACED.fullmatch(cell):
        cell = re.sub(rf"[^-+\d{decimal}]", "", cell)
    if "_" in cell or (decimal == "," and "." in cell):
        return None
    try:
        return float(cell.replace(decimal, "."))
    except ValueError:
        return None


def is_stamp(cell: str) -> bool:
    return (
        bool(cell)
        and cell[-1:].isalnum()
        and (m := _STAMP.fullmatch(cell)) is not None
        and bool(m["date"] or m["clock"])
    )


def is_value(cell: str) -> bool:
    return not is_missing(cell) and (
        number(cell, ".") is not None or number(cell, ",") is not None or is_stamp(cell)
    )


def numbers(cells: Sequence[str], decimal: str) -> Column:
    """Return a column's values, with NaN where one is missing."""
    values = np.empty(len(cells))
    for i, cell in enumerate(cells):
        value = number(cell, decimal)
        if value is None:
            raise CellError(i, f"{cell[:40]!r} is not a number with {decimal!r} as decimal mark")
        values[i] = value
    return values


def unpacked(cells: Sequence[str]) -> list[str] | None:
    """Return stamps such as 100100 or 20240304100100 with colons, or `None` if any is no such."""
    found = [_PACKED.fullmatch(cell) for cell in cells]
    return (
        [f"{m[1] or ''} {m[2]}:{m[3]}:{m[4]}".strip() for m in found if m] if all(found) else None
    )


def _days(dates: Sequence[str]) -> Column:
    """Return dates as days. Only differences count, so the most compact reading is right."""
    import pandas as pd

    distinct, places = np.unique(dates, return_inverse=True)
    texts = pd.Series(distinct).str.replace(r"[-/., ]+", " ", regex=True)
    readings = [pd.to_datetime(texts, format=form, errors="coerce") for form in _DATE_FORMATS]
    days = [(x - pd.Timestamp(0)).dt.days.to_numpy(float)[places] for x in readings]
    if not (whole := [x for x in days if np.isfinite(x).all()]):
        i = max(int(np.isnan(x).argmax()) for x in days)
        raise CellError(i, f"{dates[i]!r} is not a date like those before it")
    return min(whole, key=lambda x: np.abs(np.diff(x)).sum())


def seconds(cells: Sequence[str]) -> Column:
    """Return dates and times of day as seconds since the start of the first day."""
    dates, clock = [], np.zeros(len(cells))
    for i, cell in enumerate(cells):
        match = _STAMP.fullmatch(cell)
        if match is None or not is_stamp(cell) or (i and bool(match["date"]) != bool(dates[0])):
            raise CellError(i, f"{cell[:40]!r} is not a time like those around it")
        dates.append(match["date"])
        fields = (match["clock"] or "0:00:00").replace(",", ".").split(":")
        # Spreadsheets shorten a time with a fraction to minutes and seconds.
        short = len(fields) == 2 and "." in fields[1]
        hour, minute, second = map(float, (["0"] * short + fields + ["0"])[:3])
        if match["half"]:
            hour = hour % 12 + 12 * (match["half"].lower() == "pm")
        zone = (match["zone"] or "+00").replace(":", "").ljust(5, "0")
        offset = timedelta(hours=int(zone[:3]), minutes=int(zone[0] + zone[3:]))
        clock[i] = 3600 * hour + 60 * minute + second - offset.total_seconds()
    if not dates[0]:
        period = 3600 if cells[0].count(":") == 1 and re.search(r"[.,]", cells[0]) else 86400
        return clock + period * np.cumsum(np.diff(clock, prepend=clock[0]) < -period / 2)
    days = _days(dates)
    return clock + 86400.0 * (days - days[0])
