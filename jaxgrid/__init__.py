"""Stiff power-grid dynamics as a JAX function."""

from . import cases, dae, devices, identification
from ._compile import speed_up_compiles
from ._errors import SimulationError
from ._metrics import nadir, rocof, settling_time
from ._solution import Solution
from ._study import Study
from ._sweep import SweepResult, sweep
from ._version import __version__ as __version__
from .analysis._calibrate import Calibration, calibrate
from .analysis._clearing import critical_clearing_time
from .analysis._device_check import check_device
from .analysis._linear import StateSpace, state_space
from .analysis._modes import Modes, modes
from .analysis._playback import Playback, playback
from .analysis._screen import screen
from .formats._dyr_writer import write_dyr
from .formats._grids import read
from .formats._records import read_record
from .formats._saved import load, save
from .grid._case import Case
from .grid._events import BusFault, Step, TripBranch, TripGenerator
from .grid._operating_point import power_flow
from .grid._power_flow import PowerFlow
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
from .hybrid._models import NeuralDevice, NeuralPart
from .identification._identify import identify
from .identification._record import Record
from .surrogates._ctesn import CTESN

__all__ = [
    "CTESN",
    "Bus",
    "BusFault",
    "Calibration",
    "Case",
    "Generator",
    "Line",
    "Load",
    "Modes",
    "NeuralDevice",
    "NeuralPart",
    "Playback",
    "PowerFlow",
    "Record",
    "Shunt",
    "SimulationError",
    "Solution",
    "StateSpace",
    "Step",
    "Study",
    "SweepResult",
    "System",
    "ThreeWindingTransformer",
    "Transformer",
    "TripBranch",
    "TripGenerator",
    "Winding",
    "calibrate",
    "cases",
    "check_device",
    "critical_clearing_time",
    "dae",
    "devices",
    "identification",
    "identify",
    "load",
    "modes",
    "nadir",
    "playback",
    "power_flow",
    "read",
    "read_record",
    "rocof",
    "save",
    "screen",
    "settling_time",
    "simulate",
    "speed_up_compiles",
    "state_space",
    "sweep",
    "write_dyr",
]
