"""The folder that keeps a sweep's finished scenarios: an SQLite file for each host.

The table `about` holds one JSON text that says which sweep it is. Each row of `results` holds a
scenario's position, its status, any message, and its leaves' little-endian bytes end to end.
"""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .._version import __version__
from ..compiling import tracer_digest
from ._result import STATUSES, Rows

_FORMAT = 1
_COMMIT_EVERY = 0.5  # s
_ADVICE = "Give this sweep another `folder`, or delete the folder to start again."


# From a saved row that lacks some leaves, by path, to the whole row; or to `None`, to run it again.
Completion = Callable[[dict[str, np.ndarray]], dict[str, np.ndarray] | None]


def _record_type(results: list[Any]) -> np.dtype:
    return np.dtype(
        [("", np.dtype(kind).newbyteorder("<"), tuple(shape)) for _, kind, shape in results]
    )


class Journal:
    """Reads every host's file, and writes this host's.

    Args:
        identity: A digest of the scenarios.
        function: A digest of the function. It can only be compared under the same `tracer_digest`.
        complete: For a function that returns more leaves than an earlier release's did.

    Attributes:
        verified: Whether the digests show that all that was read came from this function.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        identity: bytes,
        function: bytes,
        shapes: Mapping[str, Any],
        complete: Completion | None,
    ) -> None:
        self.folder, self.verified, self._complete = Path(folder), True, complete
        if self.folder.is_file():
            raise ValueError(f"{folder} is a file, but a sweep keeps its results in a folder.")
        self._about = {
            "format": _FORMAT,
            "scenarios": identity.hex(),
            "results": [[path, x.dtype.name, list(x.shape)] for path, x in shapes.items()],
            "versions": [__version__, jax.__version__],
            "function": function.hex(),
            "tracer": tracer_digest().hex(),
        }
        self._record = _record_type(self._about["results"])
        self._fields: tuple[str, ...] = self._record.names or ()
        self._others: set[Path] = set()  # Files whose `about` would not be true of new rows.

    def read(self) -> Iterator[Rows]:
        for file in sorted(self.folder.glob("host-*.sqlite"), key=lambda file: file.stem):
            try:
                with closing(sqlite3.connect(file)) as database:
                    if not database.execute("SELECT name FROM sqlite_master").fetchall():
                        continue  # Its sweep was killed before it wrote anything.
                    about = json.loads(database.execute("SELECT text FROM about").fetchone()[0])
                    self._check(file, about)
                    yield from self._rows(database, about["results"])
            except sqlite3.DatabaseError as error:
                raise ValueError(
                    f"{file} is damaged ({error}). Delete it, and the sweep will run the "
                    "scenarios that it held again."
                ) from None

    def _rows(self, database: sqlite3.Connection, results: list[Any]) -> Iterator[Rows]:
        kind, wanted = _record_type(results), self._about["results"]
        for position, status, error, data in database.execute("SELECT * FROM results"):
            record = np.frombuffer(data, kind)
            row = {path: record[f"f{i}"] for i, (path, _, _) in enumerate(results)}
            if self._complete is not None and results != wanted:
                row = self._complete(row)
            if row is not None:
                yield Rows(
                    np.array([position]),
                    np.array([STATUSES.index(status)]),
                    [row[path] for path, _, _ in wanted],
                    {} if error is None else {position: error},
                )

    def _check(self, file: Path, about: dict[str, Any]) -> None:
        ours = self._about
        if about["format"] > _FORMAT:
            raise ValueError(f"{file} was written by a newer jaxgrid. Upgrade to resume it.")
        if about["scenarios"] != ours["scenarios"]:
            raise ValueError(f"{file} is from a sweep with other scenarios. {_ADVICE}")
        fewer = self._complete is not None and all(x in ours["results"] for x in about["results"])
        if about["results"] != ours["results"] and not fewer:
            raise ValueError(f"{file} is from a sweep with other results. {_ADVICE}")
        if about.get("tracer") != ours["tracer"]:
            self.verified = False
            self._others.add(file)
        elif about["function"] != ours["function"]:
            raise ValueError(
                f"The function, or a value that it reads, has changed, so it no longer gives the "
                f"results in {file}. {_ADVICE}"
            )

    def changed(self, position: int) -> str:
        return f"Scenario {position} no longer gives the result in {self.folder}. {_ADVICE}"

    @contextmanager
    def writing(self) -> Iterator[Any]:
        """Yield a function that keeps `Rows`. A kill loses only those not yet committed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        names = (f"host-{jax.process_index()}{f'-{n}' * bool(n)}.sqlite" for n in count())
        file = next(self.folder / name for name in names if self.folder / name not in self._others)
        committed = -np.inf
        with closing(sqlite3.connect(file)) as database:
            database.execute("BEGIN")
            database.execute("CREATE TABLE IF NOT EXISTS about (id INTEGER PRIMARY KEY, text)")
            database.execute("INSERT OR IGNORE INTO about VALUES (0, ?)", [json.dumps(self._about)])
            database.execute(
                "CREATE TABLE IF NOT EXISTS results "
                "(position INTEGER PRIMARY KEY, status, error, data)"
            )

            def write(rows: Rows | None) -> None:
                nonlocal committed
                if rows is not None:
                    database.executemany("REPLACE INTO results VALUES (?,?,?,?)", self._pack(rows))
                if time.monotonic() > committed + _COMMIT_EVERY:
                    database.commit()
                    committed = time.monotonic()

            try:
                yield write
            finally:
                database.commit()

    def _pack(self, rows: Rows) -> Iterator[tuple[Any, ...]]:
        records = np.empty(len(rows.positions), self._record)
        for field, leaf in zip(self._fields, rows.leaves, strict=True):
            records[field] = leaf
        for i, code, record in zip(rows.positions.tolist(), rows.codes, records, strict=True):
            yield i, STATUSES[code], rows.errors.get(i), record.tobytes()
