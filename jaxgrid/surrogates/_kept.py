"""Training runs on disk, one file each, so that a fit that is stopped can resume."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..common import opened, write
from ..compiling import tracer_digest
from ._runs import Run
from ._times import Times

# Of an output's swing: how far its nominal run may have moved after an upgrade of the solver.
_AFTER_UPGRADE = 2e-3


def _arrays(run: Run) -> dict[str, Any]:
    return {name: x for name, x in run._asdict().items() if x is not None}


def saved_grid(folder: str | os.PathLike[str], grid: Times) -> Times:
    """Return the times of a folder's runs, since another release's solver takes other steps."""
    for path in sorted(Path(folder).glob("[0-9a-f]" * 20 + ".npz"))[:1]:
        with opened(path) as (_, arrays):
            return arrays["ts"] if np.allclose(arrays["ts"][[0, -1]], grid[[0, -1]]) else grid
    return grid


def saved_about(folder: str | os.PathLike[str] | None) -> dict[str, Any] | None:
    """Return what a folder says of its runs, if it has any."""
    if folder is None or not (path := Path(folder) / "nominal.npz").exists():
        return None
    with opened(path) as (about, _):
        return about


class Kept:
    """A folder of runs. The nominal run, which every fit repeats, tells whose they are.

    Args:
        about: What else must be the same, in the types of JSON.
    """

    def __init__(self, folder: str | os.PathLike[str], nominal: Run, about: dict[str, Any]) -> None:
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        first, header = self._folder / "nominal.npz", {"kind": "run", **about}
        tracer = tracer_digest().hex()
        if not first.exists():
            write(first, header | {"tracer": tracer}, _arrays(nominal))
        with opened(first) as (found, arrays):
            slack = 1e-7 * np.abs(nominal.series).max(axis=-1, keepdims=True)
            if found.get("tracer") != tracer:
                slack = 10 * slack + _AFTER_UPGRADE * np.ptp(nominal.series, axis=-1, keepdims=True)
            same_metric = nominal.metrics is None or "metrics" not in arrays
            if not (
                header.items() <= found.items()
                and np.array_equal(arrays["ts"], nominal.ts)
                and np.all(np.abs(arrays["series"] - nominal.series) <= slack)
                and (same_metric or np.allclose(arrays["metrics"], nominal.metrics, 1e-6, 0))  # pyright: ignore[reportArgumentType]
            ):
                raise ValueError(
                    "it is a run of another study, or was made with other options. Give this fit "
                    "another `folder`, or delete that one"
                )

    def _path(self, point: np.ndarray) -> Path:
        return self._folder / f"{hashlib.sha256(point.astype('<f8').data).hexdigest()[:20]}.npz"

    def __contains__(self, point: np.ndarray) -> bool:
        return self._path(point).exists()

    def __getitem__(self, point: np.ndarray) -> Run:
        with opened(self._path(point)) as (_, arrays):
            return Run(**{name: arrays[name] for name in Run._fields if name in arrays})

    def __setitem__(self, point: np.ndarray, run: Run) -> None:
        write(self._path(point), {"kind": "run"}, {"point": point, **_arrays(run)})
