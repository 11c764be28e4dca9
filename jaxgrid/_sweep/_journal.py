"""The folder that keeps a sweep's finished scenarios: an SQLite file for each host.

The table `about` holds one JSON text that says which sweep it is. Each row of `results` holds a
scenario's position, its status, any message, and its leaves' little-endian bytes end to end.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .._version import __version__
from ._result import STATUSES, Rows

_FORMAT = 1
_COMMIT_EVERY = 0.5  # s
_ADVICE = "Give this sweep another `folder`, or delete the folder to start again."


class Journal:
    """Reads every host's file, and writes this host's.

    Attributes:
        same_versions: Whether all that was read came from these versions of jaxgrid and JAX.
    """

    def __init__(
        self, folder: str | os.PathLike[str], identity: bytes, shapes: Mapping[str, Any]
    ) -> None:
        self.folder, self.same_versions = Path(folder), True
        if self.folder.is_file():
            raise ValueError(f"{folder} is a file, but a sweep keeps its results in a folder.")
        self._about = {
            "format": _FORMAT,
            "scenarios": identity.hex(),
            "results": [[path, x.dtype.name, list(x.shape)] for path, x in shapes.items()],
            "versions": [__version__, jax.__version__],
        }
        self._record = np.dtype([("", x.dtype.newbyteorder("<"), x.shape) for x in shapes.values()])
        self._fields: tuple[str, ...] = self._record.names or ()

    def read(self) -> Iterator[Rows]:
        for file in sorted(self.folder.glob("host-*.sqlite")):
            try:
                with closing(sqlite3.connect(file)) as database:
                    if not database.execute("SELECT name FROM sqlite_master").fetchall():
                        continue  # Its sweep was killed before it wrote anything.
                    (about,) = database.execute("SELECT text FROM about").fetchone()
                    self._check(file, json.loads(about))
                    for position, status, error, data in database.execute("SELECT * FROM results"):
                        record = np.frombuffer(data, self._record)
                        yield Rows(
                            np.array([position]),
                            np.array([STATUSES.index(status)]),
                            [record[field] for field in self._fields],
                            {} if error is None else {position: error},
                        )
            except sqlite3.DatabaseError as error:
                raise ValueError(
                    f"{file} is damaged ({error}). Delete it to rerun its part."
                ) from None

    def _check(self, file: Path, about: dict[str, Any]) -> None:
        if about["format"] > _FORMAT:
            raise ValueError(f"{file} was written by a newer jaxgrid. Upgrade to resume it.")
        for key in ("scenarios", "results"):
            if about[key] != self._about[key]:
                raise ValueError(f"{file} is from a sweep with other {key}. {_ADVICE}")
        self.same_versions &= about["versions"] == self._about["versions"]

    def changed(self, position: int) -> str:
        return f"Scenario {position} no longer gives the result in {self.folder}. {_ADVICE}"

    @contextmanager
    def writing(self) -> Iterator[Any]:
        """Yield a function that keeps `Rows`. A kill loses only those not yet committed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        file, committed = self.folder / f"host-{jax.process_index()}.sqlite", -np.inf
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
