"""From a case to a `System`: its units, its equations and its steady state."""

from ._banks import Bank, Need
from ._build import Options, build_system
from ._diagnosis import Diagnosis, Finding
from ._equations import GridEquations, at_buses, grid_equations, unit_scale
from ._evaluation import Evaluation, Fields
from ._faultable import faultable
from ._impedance import thevenin_impedance
from ._layout import Layout
from ._paths import NONE_LEFT, Slot
from ._plain import Equations
from ._relays import OUTPUT_OF, BuiltRelay
from ._start import Given, SteadyState, flow_values, steady_state
from ._states import has_line_faults, memory_of, names_of, parameters_among_varying
from ._system import System, start
from ._tracing import Leaf

__all__ = [
    "NONE_LEFT",
    "OUTPUT_OF",
    "Bank",
    "BuiltRelay",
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
    "faultable",
    "flow_values",
    "grid_equations",
    "has_line_faults",
    "memory_of",
    "names_of",
    "parameters_among_varying",
    "start",
    "steady_state",
    "thevenin_impedance",
    "unit_scale",
]
