"""One line of a case file, as fields that know where they stand."""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

_FIELD = re.compile(
    r"""\s*(?:'(.*?)'(?=[\s,/]|$)|"(.*?)"(?=[\s,/]|$)|([^\s,/'"][^\s,/]*)|(?=,))\s*,?"""
)
_REST_OF_NAME = re.compile(r""",?[^,'/"]*[^\s,'/"]\s*'\s*(,|$)""")
_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)([ed][-+]?\d+)?|inf)", re.IGNORECASE | re.ASCII)
_LARGEST = 1e30  # Sums and squares of values up to this stay finite.


def error_at(path: Path, line: int, problem: str) -> ValueError:
    return ValueError(f"{path}, line {line}: {problem}")


@dataclass(frozen=True)
class Fields:
    """A record's fields. One that is empty, or past the end of a short record, has its default.

    Attributes:
        closed: Whether a slash follows them.
    """

    path: Path
    line: int
    cells: list[str]
    closed: bool = False

    @staticmethod
    def split(path: Path, line: int, text: str) -> "Fields":
        """Split as PSS/E does: at commas or blanks outside quotes, and up to a slash."""
        cells, position = [], 0
        while match := _FIELD.match(text, position):
            cells.append((match[1] or match[2] or match[3] or "").strip())
            position = match.end()
            if match[1] is not None and _REST_OF_NAME.match(text, match.end(1) + 1):
                problem = f"the name that starts {match[1]!r} holds a quote, which ends it early."
                raise error_at(
                    path, line, f"{problem} Remove that, or put the name in double quotes."
                )
        rest = text[position:].lstrip()[:1]
        if rest not in ("", "/"):
            raise error_at(path, line, "a quote is not closed. Close it, or copy the file again.")
        return Fields(path, line, cells, rest == "/")

    @staticmethod
    def span(text: str, i: int) -> tuple[int, int]:
        """Return where a field that is not empty stands in its line, inside any quotes."""
        match = next(islice(_FIELD.finditer(text), i, None))
        return match.span(match.lastindex or 0)

    def error(self, problem: str) -> ValueError:
        return error_at(self.path, self.line, problem)

    def text(self, i: int, default: str = "") -> str:
        return (self.cells[i] if i < len(self.cells) else "") or default

    def identifier(self, i: int) -> str:
        """Return an id or a circuit, with `-` for each character that a path cannot hold."""
        return re.sub(r"[\s.*?]", "-", self.text(i, "1"))

    def limit(self, i: int, name: str, default: float | None = None) -> float:
        """Return a number, which may be infinite."""
        cell = self.text(i)
        if not cell and default is not None:
            return default
        if not _NUMBER.fullmatch(cell):
            found = f"is {cell[:30]!r}" if cell else "is missing"
            raise self.error(f"{name} (field {i + 1}) {found}, but must be a number.")
        return float(cell.lower().replace("d", "e"))

    def real(self, i: int, name: str, default: float | None = None) -> float:
        value = self.limit(i, name, default)
        if abs(value) > _LARGEST:
            raise self.error(f"{name} (field {i + 1}) is {value:g}, which is too large.")
        return value

    def positive(self, i: int, name: str, default: float | None = None) -> float:
        """Return a positive number. Zero asks for the default too."""
        value = self.real(i, name, default) or default or 0
        if value <= 1 / _LARGEST:
            raise self.error(f"{name} (field {i + 1}) is {value:g}, but must be positive.")
        return value

    def integer(
        self, i: int, name: str, default: int | None = None, allowed: range | None = None
    ) -> int:
        value = self.real(i, name, default)
        if value % 1 or (allowed is not None and int(value) not in allowed):
            span = "" if allowed is None else f" from {allowed[0]} to {allowed[-1]}"
            problem = f"is {value:g}, but must be a whole number{span}."
            raise self.error(f"{name} (field {i + 1}) {problem}")
        return int(value)

    def ratings(self, first: int) -> tuple[float, ...]:
        """Return a branch's first three ratings, MVA."""
        return tuple(self.real(first + k, "a rating", 0) for k in range(3))

    def status(self, i: int, name: str) -> bool:
        return self.integer(i, name, 1, range(2)) == 1
