"""The records of a PSS/E `.dyr` file, each of which runs over any number of lines to a slash."""

import re
from pathlib import Path
from typing import NamedTuple

from ._fields import Fields, error_at
from ._text import read_text

_COMMENT = re.compile(r"(^\s*([#%!]|@!)|\s#(\s|$)).*")


class DyrRecord(NamedTuple):
    """A record's fields, each as the line that holds it and its place there.

    Attributes:
        alias: The name under which its model is known, if the file has another.
        scope: For a load's model, whether its first field is a bus, an owner, a zone or an area.
    """

    cells: list[tuple[Fields, int]]
    alias: str = ""
    scope: str = "bus"

    @property
    def first(self) -> Fields:
        return self.cells[0][0]

    @property
    def model(self) -> str:
        return self.alias or self.text(1).upper()

    def text(self, i: int) -> str:
        return self.cells[i][0].text(self.cells[i][1]) if i < len(self.cells) else ""

    def identifier(self, i: int) -> str:
        return self.cells[i][0].identifier(self.cells[i][1])

    def real(self, i: int, name: str) -> float:
        return self.cells[i][0].real(self.cells[i][1], name)

    def integer(self, i: int, name: str) -> int:
        return self.cells[i][0].integer(self.cells[i][1], name)

    def error(self, problem: str, i: int = 0) -> ValueError:
        return self.cells[i][0].error(problem)


def dyr_records(path: Path, encoding: str | None = None) -> list[DyrRecord]:
    records, cells, after_comma = [], [], False
    for number, text in enumerate(read_text(path, encoding).split("\n"), 1):
        text = _COMMENT.sub("", text)
        if not text.strip():
            continue
        fields = Fields.split(path, number, text)
        joins = bool(cells) and not after_comma and text.lstrip().startswith(",")
        cells += [(fields, i) for i in range(joins, len(fields.cells))]
        after_comma = text.rstrip().endswith(",")
        if fields.closed:
            while cells and not DyrRecord(cells).text(len(cells) - 1):  # A spreadsheet's padding.
                cells.pop()
            if cells:
                records.append(DyrRecord(cells))
            cells = []
        elif not any(f.text(i) for f, i in cells[: len(fields.cells)]) and len(cells) == len(
            fields.cells
        ):
            cells = []
    if cells and [f.text(i).upper() for f, i in cells] not in (["Q"], ["0"]):
        problem = "the record that starts here has no closing '/'. The file may be cut short."
        raise DyrRecord(cells).error(f"{problem} Close it, or copy the file again.")
    if not records:
        raise error_at(path, 1, "the file holds no record.")
    return records
