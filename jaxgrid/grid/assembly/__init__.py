"""From a case to a `System`: its units, its equations and its steady state."""

from ._banks import Bank, Need
from ._build import Options, build_system
from ._diagnosis import Diagnosis, Finding
from ._equations import GridEquations, at_buses, grid_equations, unit_scale
from ._evaluation import Evaluation, Fields
from ._layout import Layout
from ._paths import Slot
from ._plain import Equations
from ._start import Given, SteadyState, steady_state
from ._states import memory_of, names_of, parameters_among_varying
from ._system import System, start
from ._tracing import Leaf

__all__ = [
    "Bank",
    "Diagnosis",
    "Equations",
    "Evaluation",
    "Fields",
    "Finding",
    "Given",
    "GridEquations",
    "Layout",
    "Leaf",
    "Need",
    "Options",
    "Slot",
    "SteadyState",
    "System",
    "at_buses",
    "build_system",
    "grid_equations",
    "memory_of",
    "names_of",
    "parameters_among_varying",
    "start",
    "steady_state",
    "unit_scale",
]
