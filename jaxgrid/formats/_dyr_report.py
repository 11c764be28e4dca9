"""What the user must be told of some `.dyr` files: the records skipped, and the models lacking."""

from pathlib import Path

from ._dyr_records import DyrRecord
from ._notes import Notes


class Report:
    def __init__(self, paths: list[Path]) -> None:
        self.notes = {path: Notes(path) for path in paths}
        self._lacking: dict[Path, dict[str, list[int]]] = {path: {} for path in paths}

    def note(self, what: str, record: DyrRecord, unit: str) -> None:
        self.notes[record.first.path].add(what, f"{record.model} of {unit}", record.first.line)

    def lacks(self, what: str, record: DyrRecord, stopped: str | None = None) -> None:
        """Note a model that is lacking. That matters little if its generator is `stopped`."""
        if stopped is None:
            self._lacking[record.first.path].setdefault(what, []).append(record.first.line)
        else:
            self.note(
                "these have no model, and seem to be of a generator that is out of service",
                record,
                stopped,
            )

    def _listed(self, path: Path) -> list[str]:
        return [
            f"{name} ({len(lines)} record{'s, from' if len(lines) > 1 else ','} line {min(lines)})"
            for name, lines in self._lacking[path].items()
        ]

    def unsupported(self) -> tuple[str, ...]:
        return tuple(text for path in self._lacking for text in self._listed(path))

    def warnings(self) -> list[str]:
        return [
            text for path, notes in self.notes.items() for text in notes.all(self._listed(path))
        ]
