"""From a case to a `System`: its units, its equations and its steady state."""

from ._banks import Bank, Need
from ._build import Options, build_system
from ._diagnosis import Diagnosis, Finding
from ._equations import GridEquations, at_buses, grid_equations, unit_scale
from ._evaluation import Evaluation, Fields
from ._layout import Layout
from ._paths import Slot
from ._start import Given, SteadyState, steady_state
from ._system import System, start
from ._tracing import Leaf

__all__ = [
    "Bank",
    "Diagnosis",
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
    "start",
    "steady_state",
    "unit_scale",
]
