"""What tracing has found out, kept on disk for later processes.

An entry is named by a digest of the structure that it is for. It starts with a digest of its
contents and of the installed code, so that one which is damaged or stale is made again.
"""

import contextlib
import dataclasses
import hashlib
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..common import replacing
from ._fingerprint import tracer_digest


def _as_json(item: Any) -> Any:
    """Describe an item in a way that holds in any process, or raise a `TypeError`."""
    if isinstance(item, jax.ShapeDtypeStruct):
        return item.shape, str(item.dtype)
    if isinstance(item, np.generic):
        return item.item()
    if isinstance(digest := getattr(item, "digest", None), str):
        return digest
    if dataclasses.is_dataclass(item) and is_ours(type(item)):
        return type(item).__qualname__, [getattr(item, f.name) for f in dataclasses.fields(item)]
    raise TypeError(item)


def is_ours(kind: type) -> bool:
    """Return whether a class is part of the package, whose source is part of every entry's key."""
    return kind.__module__.startswith("jaxgrid.")


def structure_digest(item: Any) -> str | None:
    """Return a digest of plain values, shapes, our modules and whatever has a `digest`.

    Anything else, such as a user's function, could change unseen, and gives `None`.
    """
    try:
        return hashlib.sha256(json.dumps(item, default=_as_json).encode()).hexdigest()
    except TypeError:
        return None


class Store:
    """The entries in `folder`. Without a folder, nothing is kept."""

    folder: Path | None = None

    def kept(self, structure: Any, make: Callable[[], bytes | None]) -> bytes | None:
        """Return the entry for a structure, which is made if need be; `None` if it has none."""
        if self.folder is None or (name := structure_digest(structure)) is None:
            return None
        path, installed = self.folder / name, tracer_digest()

        def seal(contents: bytes) -> bytes:
            return hashlib.sha256(installed + contents).digest()

        with contextlib.suppress(OSError):
            entry = path.read_bytes()
            if entry[:32] == seal(entry[32:]):
                return entry[32:]
        if (contents := make()) is None:
            return None
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(seal(contents) + contents)
        except OSError as error:
            warnings.warn(
                f"Cannot write to the cache {self.folder}: {error.strerror}. Give "
                "`speed_up_compiles` another folder.",
                stacklevel=1,
            )
        return contents


STORE = Store()
