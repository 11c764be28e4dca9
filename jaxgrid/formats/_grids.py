"""Grids from files."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..grid import Case
from ._dyr import read_dyr
from ._matpower import read_matpower
from ._raw import read_raw

_READERS = {".raw": read_raw, ".m": read_matpower}


def read(
    path: str | os.PathLike[str],
    dyr: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    *,
    encoding: str | None = None,
    models: Sequence[type] = (),
) -> Case:
    """Read a network, and optionally its dynamic models, from files of up to 512 MB.

    A mistake in a file raises a `ValueError` that gives the line number. A warning lists everything
    that the reader changes, skips or cannot model.

    Args:
        path: A PSS/E `.raw` file of revision 23 or 30 to 36, or a MATPOWER `.m` file.
        dyr: A PSS/E `.dyr` file, or several. A later file's record replaces an earlier one's for
            the same unit and slot.
        encoding: The text encoding of the files, if it is not UTF-8, UTF-16, UTF-32 or
            Windows-1252.
        models: Your own subclasses of `devices.AbstractDiagram`, so that their `.dyr` records are
            read too.
    """
    path = Path(path)
    if path.suffix.lower() not in _READERS:
        raise ValueError(
            f"Cannot read {path}: the network comes first, and its name must end in .raw (PSS/E) "
            "or .m (MATPOWER)."
        )
    draft = _READERS[path.suffix.lower()](path, encoding)
    case, notes = draft.finish(), draft.notes()
    if paths := [dyr] if isinstance(dyr, str | os.PathLike) else dyr:
        case, more = read_dyr([*map(Path, paths)], case, encoding, models)
        notes += more
    voltages = [(bus.voltage, bus.angle) for bus in case.buses if bus.in_service]
    object.__setattr__(case, "_solved", bool(np.ptp(voltages, axis=0).all()))
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return case
