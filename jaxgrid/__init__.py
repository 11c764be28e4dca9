"""Stiff power-grid dynamics as a JAX function."""

from . import cases, dae, devices, identification
from ._version import __version__ as __version__
from .analysis._calibrate import Calibration, calibrate
from .analysis._clearing import critical_clearing_time
from .analysis._device_check import check_device
from .analysis._linear import StateSpace, state_space
from .analysis._modes import Modes, modes
from .analysis._playback import Playback, playback
from .common import SimulationError
from .compiling import speed_up_compiles
from .equivalents import NeuralEquivalent, equivalent
from .formats._contingencies import read_contingencies
from .formats._dyr_writer import write_dyr
from .formats._grids import read
from .formats._raw_writer import write_raw
from .formats._records import read_record
from .formats._saved import load, save
from .grid import Case, power_flow
from .grid.assembly import Equations, System
from .grid.case import (
    Bus,
    Generator,
    GeneratorRelay,
    Line,
    Load,
    LoadRelay,
    Regulation,
    Shunt,
    Terminal,
    ThreeWindingTransformer,
    Transformer,
    Unit,
    Winding,
)
from .grid.flow import PowerFlow
from .grid.run import (
    BusFault,
    LineFault,
    Relay,
    RideThrough,
    ShedLoad,
    Step,
    Stepper,
    StepperState,
    TripBranch,
    TripGenerator,
    TripLoad,
    simulate,
)
from .hybrid._device import NeuralDevice
from .hybrid._models import NeuralPart
from .identification._identify import identify
from .identification._record import Record
from .planning import (
    Damping,
    FrequencyLimit,
    LoadLoss,
    Margin,
    RocofLimit,
    SettledVoltage,
    Synchronism,
    VoltageDip,
    VoltageRecovery,
    WithinRideThrough,
    screen,
    wecc_criteria,
)
from .results import Solution, State, nadir, rocof, settling_time
from .studies import Study
from .surrogates._ctesn import CTESN
from .sweeps import SweepResult, sweep

__all__ = [
    "CTESN",
    "Bus",
    "BusFault",
    "Calibration",
    "Case",
    "Damping",
    "Equations",
    "FrequencyLimit",
    "Generator",
    "GeneratorRelay",
    "Line",
    "LineFault",
    "Load",
    "LoadLoss",
    "LoadRelay",
    "Margin",
    "Modes",
    "NeuralDevice",
    "NeuralEquivalent",
    "NeuralPart",
    "Playback",
    "PowerFlow",
    "Record",
    "Regulation",
    "Relay",
    "RideThrough",
    "RocofLimit",
    "SettledVoltage",
    "ShedLoad",
    "Shunt",
    "SimulationError",
    "Solution",
    "State",
    "StateSpace",
    "Step",
    "Stepper",
    "StepperState",
    "Study",
    "SweepResult",
    "Synchronism",
    "System",
    "Terminal",
    "ThreeWindingTransformer",
    "Transformer",
    "TripBranch",
    "TripGenerator",
    "TripLoad",
    "Unit",
    "VoltageDip",
    "VoltageRecovery",
    "Winding",
    "WithinRideThrough",
    "calibrate",
    "cases",
    "check_device",
    "critical_clearing_time",
    "dae",
    "devices",
    "equivalent",
    "identification",
    "identify",
    "load",
    "modes",
    "nadir",
    "playback",
    "power_flow",
    "read",
    "read_contingencies",
    "read_record",
    "rocof",
    "save",
    "screen",
    "settling_time",
    "simulate",
    "speed_up_compiles",
    "state_space",
    "sweep",
    "wecc_criteria",
    "write_dyr",
    "write_raw",
]
