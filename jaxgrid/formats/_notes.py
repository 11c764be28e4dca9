"""What a reader changed or skipped in one file, gathered into a warning for each kind."""

from collections.abc import Sequence
from pathlib import Path

_NAMED = 5  # Records that a warning lists.


class Notes:
    def __init__(self, path: Path) -> None:
        self._path, self._notes = path, dict[str, list[str]]()

    def add(self, what: str, name: str, line: int) -> None:
        self._notes.setdefault(what, []).append(f"{name} (line {line})")

    def all(self, unsupported: Sequence[str]) -> list[str]:
        notes = [
            f"{self._path}: {what}: {', '.join(names[:_NAMED])}"
            + (f" and {len(names) - _NAMED} more." if len(names) > _NAMED else ".")
            for what, names in self._notes.items()
        ]
        if unsupported:
            notes.append(f"{self._path}: there is no model for {'; '.join(unsupported)}.")
        return notes
