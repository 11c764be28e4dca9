"""The outline of a PSS/E `.raw` file: its revision, and the lines of each record by section."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ._fields import Fields, error_at
from ._text import read_text

_TAIL = ("correction", "multi-terminal", "multi-section", "zone", "transfer", "owner", "facts")
_DC = ("transformer", "area", "two-terminal", "vsc")
_HEAD = ("bus", "load", "fixed shunt", "generator", "branch")
_FROM_31 = (*_HEAD, *_DC, *_TAIL, "switched shunt")
_FROM_34 = (*_HEAD, "switch", *_DC, *_TAIL, "switched shunt")
_SECTIONS = {
    23: ("bus", "generator", "branch", "adjustment", "area", "two-terminal", "switched shunt"),
    30: ("bus", "load", "generator", "branch", *_DC, "switched shunt", *_TAIL),
    **dict.fromkeys((31, 32, 33), _FROM_31),
    **dict.fromkeys((34, 35), _FROM_34),
    36: (*_HEAD[:3], "droop", "generator", "rating set", *_FROM_34[4:]),
}
_LATE = ("gne", "induction")  # Many programs end a file without these, and in revision 23 its tail.
_BUS = re.compile(r"""\s*\d+[\s,]+('.*'|".*")[\s,]+[\d.]+[\s,]+[1-4]([\s,/]|$)""")


class Outline(NamedTuple):
    header: Fields
    revision: int
    sections: dict[str, list[list[Fields]]]


class _Lines:
    """The lines that hold fields, one at a time."""

    def __init__(self, path: Path, lines: list[tuple[int, str]], last: int) -> None:
        self._path, self._last, self.section = path, last, "bus"
        split = (Fields.split(path, n, text) for n, text in lines)
        self._rest: Iterator[Fields] = (fields for fields in split if fields.cells)
        self.upcoming = next(self._rest, None)

    def take(self) -> Fields:
        if self.upcoming is None:
            problem = f"the file ends in the {self.section} data, with no closing 0 or Q."
            raise error_at(self._path, self._last, f"{problem} It is cut short: copy it again.")
        fields = self.upcoming
        self.upcoming = None if _quits(fields) else next(self._rest, None)
        return fields


def _quits(fields: Fields) -> bool:
    return fields.cells in (["Q"], ["q"])


def _more_lines(section: str, first: Fields) -> int:
    if section == "transformer":
        return 4 if first.integer(2, "K", 0) else 3
    if section == "multi-terminal":
        return sum(first.integer(i, "a count", 0) for i in (1, 2, 3))
    if section == "gne":
        counts = 3 + first.integer(2, "NTERM", 1, range(100))
        return 1 + sum(-(-first.integer(counts + i, "a count", 0) // 10) for i in range(3))
    return 2 if section in ("two-terminal", "vsc") else 0


def _record(lines: _Lines, first: Fields, revision: int) -> list[Fields]:
    record = [first, *(lines.take() for _ in range(_more_lines(lines.section, first)))]
    if lines.section == "correction" and revision >= 34:  # A table ends with a point of zeros.
        while any(record[-1].real(i, "a point", 0) for i in range(len(record[-1].cells))[-3:]):
            record.append(lines.take())
    return record


def _revision(header: Fields, text: str, first_bus: Fields | None) -> int:
    """Old files give it only in a comment, or by the length of a bus record."""
    stated = re.search(r"PSS\S{0,6}E[- ](\d\d)\b", text)
    by_shape = {11: 30, 9: 32, 13: 33, 12: 23}.get(len(first_bus.cells) if first_bus else 0, 0)
    revision = header.integer(2, "REV", 0) or (int(stated[1]) if stated else by_shape)
    if revision not in _SECTIONS:
        raise header.error(
            f"the revision is {revision or 'not given'}, but must be 23, or 30 to 36. "
            "Save the case in "
            "one of those, or write its revision in the third field."
        )
    return revision


def outline(path: Path, encoding: str | None) -> Outline:
    texts = read_text(path, encoding).removesuffix("\n").split("\n")
    numbered = [(n, t) for n, t in enumerate(texts, 1) if not t.lstrip().startswith("@!")]
    start = next((i for i, (_, text) in enumerate(numbered) if text.strip()), None)
    if start is None:
        raise error_at(path, 1, "the file is empty.")
    header = Fields.split(path, *numbered[start])
    if header.integer(0, "IC", 0):
        raise header.error("IC is not 0, so this holds only changes. Save the whole case.")
    for number, text in numbered[start + 1 : start + 3]:
        if _BUS.match(text):
            problem = "this is a bus record, but two lines of title must follow the first line."
            raise error_at(path, number, f"{problem} Add them, even if they are empty.")
    lines = _Lines(path, numbered[start + 3 :], len(texts))  # Two lines of title are free text.
    revision = _revision(header, numbered[start][1], lines.upcoming)
    if revision >= 34 and lines.upcoming and not re.match("[1-9]", lines.upcoming.text(0)):
        lines.section = "system-wide"
        while lines.take().text(0) != "0":
            pass

    late = _TAIL if revision == 23 else _LATE
    sections: dict[str, list[list[Fields]]] = defaultdict(list)
    for name in (*_SECTIONS[revision], *late):
        lines.section = name
        if name in late and lines.upcoming is None:
            break
        while (first := lines.take()).text(0) != "0":
            if _quits(first):
                return Outline(header, revision, sections)
            sections[name].append(_record(lines, first, revision))
    return Outline(header, revision, sections)


def sections_of(revision: int) -> tuple[str, ...]:
    return *_SECTIONS[revision], *_LATE
