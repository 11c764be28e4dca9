"""Training runs on disk, one file each, so that a fit that is stopped can resume."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from .._archive import opened, write
from ._runs import Run


class Kept:
    """A folder of runs. The nominal run, which every fit repeats, tells whose they are.

    Args:
        about: What else must be the same, in the types of JSON.
    """

    def __init__(self, folder: str | os.PathLike[str], nominal: Run, about: dict[str, Any]) -> None:
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        first, header = self._folder / "nominal.npz", {"kind": "run", **about}
        if not first.exists():
            write(first, header, nominal._asdict())
        with opened(first) as (found, arrays):
            slack = 1e-7 * np.abs(nominal.series).max(axis=-1, keepdims=True)
            if not (
                header.items() <= found.items()
                and np.array_equal(arrays["ts"], nominal.ts)
                and np.all(np.abs(arrays["series"] - nominal.series) <= slack)
            ):
                raise ValueError(
                    "it is a run of another study, or of other options. Give this fit another "
                    "`folder`, or delete that one"
                )

    def _path(self, point: np.ndarray) -> Path:
        return self._folder / f"{hashlib.sha256(point.astype('<f8').data).hexdigest()[:20]}.npz"

    def __contains__(self, point: np.ndarray) -> bool:
        return self._path(point).exists()

    def __getitem__(self, point: np.ndarray) -> Run:
        with opened(self._path(point)) as (_, arrays):
            return Run(*(arrays[name] for name in Run._fields))

    def __setitem__(self, point: np.ndarray, run: Run) -> None:
        write(self._path(point), {"kind": "run"}, {"point": point, **run._asdict()})
