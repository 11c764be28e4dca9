"""Stiff power-grid dynamics as a JAX function."""

from . import cases, dae, devices, identification
from ._compile import speed_up_compiles
from ._errors import SimulationError
from ._metrics import nadir, rocof, settling_time
from ._solution import Solution
from ._study import Study
from ._sweep import sweep
from .analysis._modes import modes
from .formats._grids import read
from .formats._records import read_record
from .formats._saved import load, save
from .grid._case import Case
from .grid._events import BusFault, Step, TripBranch, TripGenerator
from .grid._operating_point import power_flow
from .grid._records import (
    Bus,
    Generator,
    Line,
    Load,
    Shunt,
    ThreeWindingTransformer,
    Transformer,
    Winding,
)
from .grid._simulate import simulate
from .grid._system import System
from .identification._identify import identify
from .identification._record import Record
from .surrogates._ctesn import CTESN

__all__ = [
    "CTESN",
    "Bus",
    "BusFault",
    "Case",
    "Generator",
    "Line",
    "Load",
    "Record",
    "Shunt",
    "SimulationError",
    "Solution",
    "Step",
    "Study",
    "System",
    "ThreeWindingTransformer",
    "Transformer",
    "TripBranch",
    "TripGenerator",
    "Winding",
    "cases",
    "dae",
    "devices",
    "identification",
    "identify",
    "load",
    "modes",
    "nadir",
    "power_flow",
    "read",
    "read_record",
    "rocof",
    "save",
    "settling_time",
    "simulate",
    "speed_up_compiles",
    "sweep",
]
