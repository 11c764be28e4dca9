"""Named time series, their tables and figures, and the metrics of frequency."""

from ._causes import REASONS, Cause, first_cause
from ._export import is_bus_frequency, write_csv
from ._files import read_solution, write_solution
from ._history import AbstractHistory, Sites
from ._margins import held_room, margins
from ._metrics import counted, is_frequency, least, nadir, rocof, settling_time
from ._panels import Panel, draw, panel_of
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
    "Panel",
    "RelayNames",
    "Sites",
    "Solution",
    "State",
    "Table",
    "check_times",
    "counted",
    "draw",
    "first_cause",
    "held_room",
    "is_bus_frequency",
    "is_frequency",
    "least",
    "margins",
    "nadir",
    "panel_of",
    "read_solution",
    "read_state",
    "rocof",
    "settling_time",
    "write_csv",
    "write_solution",
    "write_state",
]
