"""Progress of long work: shown on a terminal, and silent otherwise."""

from typing import Any

from tqdm import tqdm


def progress(description: str, total: int | None, unit: str) -> "tqdm[Any]":
    """Return a bar to use as a context manager and to `update`."""
    return tqdm(desc=description, total=total, unit=unit, disable=None, leave=False)
