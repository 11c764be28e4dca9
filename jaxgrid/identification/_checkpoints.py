"""The file from which a stopped fit goes on. Its fingerprint tells whose it is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..common import opened, write


def read_checkpoint(path: Path | None, fingerprint: str | None) -> dict[str, np.ndarray] | None:
    if path is None or not path.exists():
        return None
    with opened(path) as (found, arrays):
        if found.get("fingerprint") != fingerprint:
            raise ValueError(
                "it is no checkpoint of a fit with these records, options and key. Delete it, or "
                "choose another path"
            )
        return dict(arrays)


def write_checkpoint(path: Path | None, fingerprint: str | None, arrays: Mapping[str, Any]) -> None:
    if path is not None:
        write(path, {"kind": "checkpoint", "fingerprint": fingerprint}, arrays)
