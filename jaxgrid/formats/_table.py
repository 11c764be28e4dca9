"""Columns of measurements, and how to find them in a delimited text file."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ._cells import Column, is_missing, is_stamp, is_value, number
from ._text import read_text

_SEPARATORS = ("\t", ";", "|", ",", " ")
_SNIFFED = 400  # Lines. A header must end within them.
_UNIT = re.compile(
    r"[\[(].*[\])]|[mkMuµ]?(v|a|w|va|var|hz|s|sec|amps?|volts?|m|pa|bar|nm)|p\.?u\.?|deg(rees?)?"
    r"|°c?|rad(/s)?|hz/s|%|rpm|min|h|seconds?|-",
    re.IGNORECASE,
)
_BRACKETED = re.compile(r"(.+?)\s*[\[(]([^\[\]()]*)[\])]")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Heading:
    """What a header says about one column.

    Attributes:
        name: Its cells in as many header rows as it takes to tell it from the others.
        labels: Other ways to refer to it, which it may share with other columns.
    """

    name: str
    unit: str
    labels: tuple[str, ...]


class Source(NamedTuple):
    """A file's channels. `read` and `times` raise `CellError`, and `where` names a row for it."""

    headings: list[Heading]
    read: Callable[[int], Column]
    times: Callable[[], Column | None]
    where: Callable[[int], str]


@dataclass(frozen=True)
class Table:
    """The data rows of a file, as text.

    Attributes:
        lines: The line of each row.
        decimal: The decimal mark, or `None` if the numbers can be read with either.
    """

    headings: list[Heading]
    lines: list[int]
    columns: list[Sequence[str]]
    decimal: str | None


def _rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    """Yield the rows that hold something, without their empty cells at the end."""
    if separator == " ":
        text = text.replace("\t", " ")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("#", "//", "%")) and not is_missing(cells[0])


def _valued(cells: list[str]) -> tuple[int, ...]:
    """Return the columns in which a row holds a number or a time."""
    return () if _is_comment(cells) else tuple(i for i, cell in enumerate(cells) if is_value(cell))


def _worded(cells: list[str], columns: Sequence[int]) -> list[int]:
    """Return those of some columns in which a row holds text."""
    filled = (i for i in columns if i < len(cells) and not is_missing(cells[i]))
    return [i for i in filled if not is_value(cells[i])]


def _numeric(rows: list[list[str]]) -> tuple[tuple[int, ...], int]:
    """Return the columns of values, and the usual width, in the largest block of like rows."""
    blocks = [Counter[tuple[tuple[int, ...], int]]()]
    for cells in rows:
        if valued := _valued(cells):
            blocks[-1][valued, len(cells)] += 1
        elif not _is_comment(cells):
            blocks.append(Counter())
    sizes = {
        (n * len(shape[0]) ** 2, i): shape for i, b in enumerate(blocks) for shape, n in b.items()
    }
    return sizes[max(sizes)] if sizes else ((), 0)


def _separator(path: Path, head: str) -> str:
    """Return the separator that splits the sniffed lines best; of equals, the rarest kind."""

    def merit(separator: str) -> tuple[bool, ...]:
        rows = [cells for _, cells in _rows(path, head, separator)]
        numeric, width = _numeric(rows)
        data = [cells for cells in rows if _valued(cells) == numeric][-50:]
        titles = [cells for cells in rows if not _valued(cells)]
        clean = not any(s in cell for row in data for cell in row for s in "\t;|")
        # A blank parts a date from its time, and so finds values in rows that it does not split.
        clean &= separator != " " or not any(_worded([x], [0]) for r in data for x in r if "," in x)
        # Decimal commas split like separators, but a header does not follow them.
        headed = not titles or max(map(len, titles)) >= width
        return bool(numeric), clean, headed, width > 1

    return max(_SEPARATORS, key=merit)


def _first_row(path: Path, rows: list[Row]) -> int:
    """Return where the data starts among the sniffed rows."""
    numeric, width = _numeric([cells for _, cells in rows])
    if not numeric:
        raise ValueError(
            f"{path} has no rows of numbers in its first {_SNIFFED} lines. If it has some, name "
            "its `separator=`, or count the lines before them in `header=`."
        )
    first = next(i for i, (_, x) in enumerate(rows) if set(numeric) <= set(_valued(x)))
    # Rows with gaps or damage are data too if they follow the names; if not, they are the names.
    start, full = first, rows[first][1]

    def is_like_data(cells: list[str]) -> bool:
        shared = set(_valued(cells)) & set(numeric)
        return any(is_stamp(cells[i]) == is_stamp(full[i]) for i in shared)

    while start and is_like_data(rows[start - 1][1]):
        start -= 1
    if start and len(rows[start - 1][1]) >= width:
        return start
    while first > start and not _worded(rows[first - 1][1], numeric):
        first -= 1
    if first == 0 and _may_be_names([cells for _, cells in rows], numeric):
        raise ValueError(
            f"{path}, line {rows[0][0]}: these numbers may be the names of the columns. Pass "
            f"`header={rows[0][0]}` if they are, or `header=0` if they are data."
        )
    return first


def _may_be_names(rows: list[list[str]], numeric: Sequence[int]) -> bool:
    """Return whether the first row has a whole number far from the fractions below it."""
    if not all(re.fullmatch(r"\d*", cell) for cell in rows[0]):
        return False
    for i in (i for i in numeric if i < len(rows[0]) and int(rows[0][i] or 0)):
        cells = [row[i].replace(",", ".") for row in rows[1:] if i < len(row)]
        below = np.array([x for cell in cells if (x := number(cell, ".")) is not None])
        below = below[np.isfinite(below)]
        if (below % 1).any() and abs(int(rows[0][i]) - below.mean()) > 3 * np.ptp(below) > 0:
            return True
    return False


def _headings(rows: list[list[str]], width: int) -> list[Heading]:
    """Name the columns from the header rows; a title, which spans too few of them, is none."""
    fullest = max((sum(map(bool, row)) for row in rows), default=0)
    rows = [[row[0].lstrip("#%/ "), *row[1:]] if _is_comment(row) else row for row in rows]
    header: list[list[str]] = []
    for row in reversed(rows):
        filled = sum(map(bool, row))
        spans = 2 * filled > min(fullest, width) or (filled > 1 and not row[0])
        note = all(row) and any(filled < sum(map(bool, below)) for below in header)
        setting = bool(header) and bool(_valued(row)) and not _valued(header[-1])  # Rate,50
        if len(row) <= width and spans and not note and not setting:
            header.insert(0, row + [""] * (width - len(row)))
        elif header:
            break
    units = [""] * width
    for row in header[1:]:
        filled = [cell for cell in row if cell]
        if 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in filled) > len(filled):
            units = [cell.strip("[]()") for cell in row]
            header = [other for other in header if other is not row]
            break
    stacks = [[row[i] for row in header if row[i]] for i in range(width)]
    counts = Counter(tuple(stack[:n]) for stack in stacks for n in range(1, len(stack) + 1))
    headings = []
    for i, (stack, unit) in enumerate(zip(stacks, units, strict=True)):
        depth = next((n for n in range(1, len(stack)) if counts[tuple(stack[:n])] == 1), len(stack))
        labels = [" ".join(stack[:n]) for n in range(1, len(stack) + 1)] + stack
        for match in filter(None, map(_BRACKETED.fullmatch, stack)):
            labels.append(match[1])
            unit = unit or match[2]
        headings.append(Heading(" ".join(stack[:depth]) or f"column {i}", unit, tuple(labels)))
    return headings


def _decimal(columns: list[Sequence[str]], separator: str) -> str | None:
    def needs(mark: str, other: str) -> Callable[[str], bool]:
        return lambda c: mark in c and number(c, mark) is not None and number(c, other) is None

    samples = [column[:: len(column) // 2000 + 1] for column in columns]
    sample = [cell for column in samples for cell in column]
    points, commas = (sum(map(needs(*marks), sample)) for marks in (".,", ",."))
    if points or commas:
        return "," if commas > points else "."
    if any("," in cell and number(cell, ",") is not None for cell in sample):
        return "," if separator == ";" and not any("." in cell for cell in sample) else None
    # Points such as that of 1.001 group thousands where commas are the decimal mark.
    pointed = [c for c in samples if any("." in x and number(x, ",") is not None for x in c)]
    beside_hundreds = any(re.fullmatch(r"[-+]?\d{3}", x) for column in pointed for x in column)
    return None if pointed and (separator == ";" or (separator != "," and beside_hundreds)) else "."


def _without_totals(path: Path, body: list[Row]) -> list[Row]:
    """Return the rows, less any at the end with a word such as "Total" in place of a number."""
    end = len(body)
    if body and is_value(body[0][1][0]):
        while _worded(body[end - 1][1], [0]) and body[end - 1][1][0][0].isalpha():
            end -= 1
    if end < len(body):
        line, (word, *_) = body[end]
        warnings.warn(f"{path}, line {line}: the data ends before {word[:30]!r}.", stacklevel=5)
    for line, cells in body[:end]:
        if cells[0][:1].isalpha() and _worded(cells, [0]) and is_value(body[end - 1][1][0]):
            raise ValueError(
                f"{path}, line {line}: the row starts with {cells[0][:30]!r}, among rows that "
                "start with a number. Remove it, or count the lines before the data in `header=`."
            )
    return body[:end]


def read_table(
    path: Path, separator: str | None, header: int | None, encoding: str | None
) -> Table:
    """Split a file into columns, after finding its separator and header unless they are given."""
    text = read_text(path, encoding)
    head = "".join(islice(io.StringIO(text), max((header or 0) - 4, 0), (header or 0) + _SNIFFED))
    declared = re.match(r'"?sep=(.)"?\n', text)
    separator = separator or (str(declared[1]) if declared else _separator(path, head))
    rows = list(islice(_rows(path, text, separator), bool(declared), None))
    if header is None:
        first = _first_row(path, rows[:_SNIFFED])
    elif (first := sum(line <= header for line, _ in rows)) == len(rows):
        raise ValueError(f"{path} has no rows after the {header} lines of its `header`.")
    titles = [cells for _, cells in rows[:first]]
    usual = Counter(len(cells) for _, cells in rows[first:][:_SNIFFED]).most_common(1)[0][0]
    width = max([usual, *(len(cells) for cells in titles[-4:] if not _is_comment(cells))])

    def is_remark(cells: list[str]) -> bool:
        """A row that only starts like a comment is kept, so that its first cell is reported."""
        return _is_comment(cells) and not (len(cells) == width > 1 and _valued(cells[1:]))

    repeats = [cells for cells in titles if _worded(cells, range(width))]
    body = [
        (n, cells) for n, cells in rows[first:] if not is_remark(cells) and cells not in repeats
    ]
    body = _without_totals(path, body)
    for line, cells in body:
        if len(cells) > width:
            raise ValueError(
                f"{path}, line {line}: the row has {len(cells)} cells, but the table has {width} "
                f"columns. Look for a stray {separator!r} or a lost line end, or name the "
                "`separator=`."
            )
    columns: list[Sequence[str]] = [
        [cells[i] if i < len(cells) else "" for _, cells in body] for i in range(width)
    ]
    lines = [line for line, _ in body]
    return Table(_headings(titles, width), lines, columns, _decimal(columns, separator))
