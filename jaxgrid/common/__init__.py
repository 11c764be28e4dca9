"""What every package shares: errors, names, saved files, progress and Ctrl-C."""

from ._archive import arrays_of, opened, replacing, restored, static_fields, write
from ._display import Text, new_figure
from ._errors import (
    SimulationError,
    StartError,
    as_floats,
    as_key,
    by_precision,
    check_positive,
    constant_unless,
    is_known,
    numpy_for,
    raise_unless,
    require_float64,
)
from ._interrupt import converting, finished_work, keeping, uninterrupted
from ._names import Patterns, UnknownNameError, as_patterns, is_pattern, matches, select, unknown
from ._progress import progress

__all__ = [
    "Patterns",
    "SimulationError",
    "StartError",
    "Text",
    "UnknownNameError",
    "arrays_of",
    "as_floats",
    "as_key",
    "as_patterns",
    "by_precision",
    "check_positive",
    "constant_unless",
    "converting",
    "finished_work",
    "is_known",
    "is_pattern",
    "keeping",
    "matches",
    "new_figure",
    "numpy_for",
    "opened",
    "progress",
    "raise_unless",
    "replacing",
    "require_float64",
    "restored",
    "select",
    "static_fields",
    "uninterrupted",
    "unknown",
    "write",
]
