"""Columns of measurements, and how to find them in a delimited text file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ._cells import is_missing, is_value, number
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


def _is_data(cells: list[str]) -> bool:
    filled = [cell for cell in cells if not is_missing(cell)]
    return not _is_comment(cells) and 2 * sum(map(is_value, filled)) >= max(len(filled), 1)


def _separator(path: Path, head: str) -> str:
    """Return the separator that splits the last sniffed lines best; of equals, the rarest kind."""

    def merit(separator: str) -> tuple[bool, ...]:
        rows = [cells for _, cells in _rows(path, head, separator)]
        data = [cells for cells in rows if _is_data(cells)][-50:]
        if not data:
            return ()
        width = Counter(map(len, data)).most_common(1)[0][0]
        titles = [row for row in rows if not _is_data(row)]
        most_rows_are_data = 2 * len(data) >= min(len(rows) - len(titles[:10]), 50)
        clean = not any(s in cell for row in data for cell in row for s in "\t;|")
        # Decimal commas split like separators, but a header does not follow them.
        headed = not titles or max(map(len, titles)) >= width
        return most_rows_are_data, clean, headed, width > 1

    return max(_SEPARATORS, key=merit)


def _headings(rows: list[list[str]], width: int) -> list[Heading]:
    """Name the columns from the header rows; a title, which spans too few of them, is none."""
    fullest = max((sum(map(bool, row)) for row in rows), default=0)
    rows = [[row[0].lstrip("#%/ "), *row[1:]] if _is_comment(row) else row for row in rows]
    header: list[list[str]] = []
    for row in reversed(rows):
        filled = sum(map(bool, row))
        spans = 2 * filled > min(fullest, width) or (filled > 1 and not row[0])
        note = all(row) and any(filled < sum(map(bool, below)) for below in header)
        if len(row) <= width and spans and not note:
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

    sample = [cell for column in columns for cell in column[:: len(column) // 2000 + 1]]
    points, commas = (sum(map(needs(*marks), sample)) for marks in (".,", ",."))
    if points or commas:
        return "," if commas > points else "."
    if not any("," in cell and number(cell, ",") is not None for cell in sample):
        return "."
    return "," if separator == ";" and not any("." in cell for cell in sample) else None


def read_table(path: Path) -> Table:
    """Find the separator, the header and the decimal mark, and split the rest into columns."""
    text = read_text(path)
    head = "".join(islice(io.StringIO(text), _SNIFFED))
    declared = re.match(r'"?sep=(.)"?\n', head)
    separator = declared[1] if declared else _separator(path, head)
    rows = list(islice(_rows(path, text, separator), bool(declared), None))
    sniffed = [cells for _, cells in rows[:_SNIFFED]]
    data = [cells for cells in sniffed if _is_data(cells)]
    if not data:
        raise ValueError(f"{path} has no rows of numbers in its first {_SNIFFED} lines.")
    usual = Counter(map(len, data)).most_common(1)[0][0]
    # A preamble may hold values too, as in "Rate,50", so the data starts after the first full
    # row of text, if there is one near the top.
    texts = [i for i, cells in enumerate(sniffed) if len(cells) >= usual and not _is_data(cells)]
    named = [i for i in texts if not all(is_missing(cell) for cell in sniffed[i][1:] or sniffed[i])]
    first = next(i for i, cells in enumerate(sniffed) if _is_data(cells) and len(cells) >= usual)
    if named and (named[0] < first or not any(is_value(c[0]) for c in sniffed[: named[0]])):
        first = next((i for i in range(named[0], len(sniffed)) if _is_data(sniffed[i])), first)
    header = sniffed[:first]
    width = max([usual, *(len(cells) for cells in header[-4:] if not _is_comment(cells))])

    def is_remark(cells: list[str]) -> bool:
        """A row that only starts like a comment is kept, so that its first cell is reported."""
        return _is_comment(cells) and not (len(cells) == width > 1 and _is_data(cells[1:]))

    body = [(n, cells) for n, cells in rows[first:] if not is_remark(cells) and cells not in header]
    for line, cells in body:
        if len(cells) > width:
            raise ValueError(
                f"{path}, line {line}: the row has {len(cells)} cells, but the table has {width} "
                f"columns. Look for a stray {separator!r}, or a lost line end."
            )
    columns: list[Sequence[str]] = [
        [cells[i] if i < len(cells) else "" for _, cells in body] for i in range(width)
    ]
    lines = [line for line, _ in body]
    return Table(_headings(header, width), lines, columns, _decimal(columns, separator))
