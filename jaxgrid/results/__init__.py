"""Named time series, their tables and figures, and the metrics of frequency."""

from ._causes import REASONS, Cause, first_cause
from ._export import is_bus_frequency
from ._history import AbstractHistory
from ._margins import margins
from ._metrics import is_frequency, least, nadir, rocof, settling_time
from ._solution import Directory, Solution, Table, check_times
from ._state import Agenda, Memory, Names, RelayNames, State, read_state, write_state

__all__ = [
    "REASONS",
    "AbstractHistory",
    "Agenda",
    "Cause",
    "Directory",
    "Memory",
    "Names",
    "RelayNames",
    "Solution",
    "State",
    "Table",
    "check_times",
    "first_cause",
    "is_bus_frequency",
    "is_frequency",
    "least",
    "margins",
    "nadir",
    "read_state",
    "rocof",
    "settling_time",
    "write_state",
]
