"""Grids from files."""

import os
import warnings
from pathlib import Path

from ..grid._case import Case
from ._matpower import read_matpower
from ._raw import read_raw

_READERS = {".raw": read_raw, ".m": read_matpower}


def read(path: str | os.PathLike[str]) -> Case:
    """Read a PSS/E `.raw` file of revision 30 to 35, or a MATPOWER `.m` file, of up to 512 MB.

    A fault in the file raises a `ValueError` with its line. Whatever the reader has to change or
    cannot model is named in a warning.
    """
    path = Path(path)
    if path.suffix.lower() not in _READERS:
        raise ValueError(f"Cannot read {path}: its name must end in .raw (PSS/E) or .m (MATPOWER).")
    draft = _READERS[path.suffix.lower()](path)
    case = draft.finish()
    for note in draft.notes():
        warnings.warn(note, stacklevel=2)
    return case
