"""Named time series, their tables and figures, and the metrics of frequency."""

from ._causes import REASONS, Cause, first_cause
from ._metrics import is_frequency, least, nadir, rocof, settling_time
from ._solution import Directory, Solution, Table, check_times
from ._state import Agenda, Memory, Names, State, read_state, write_state

__all__ = [
    "REASONS",
    "Agenda",
    "Cause",
    "Directory",
    "Memory",
    "Names",
    "Solution",
    "State",
    "Table",
    "check_times",
    "first_cause",
    "is_frequency",
    "least",
    "nadir",
    "read_state",
    "rocof",
    "settling_time",
    "write_state",
]
