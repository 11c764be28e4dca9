"""From a `System` and events to a `Solution`."""

from ._catalogue import DEAD
from ._changes import Resolved, resolve
from ._curves import Curve, steps_of
from ._events import (
    AbstractEvent,
    AbstractRelay,
    Step,
    TripBranch,
    TripGenerator,
    TripLoad,
    varying_position,
)
from ._faults import BusFault, LineFault
from ._fitting import fitted
from ._history import load_power
from ._islands import islands_of
from ._outcome import COLLAPSED
from ._outputs import Selection, choose
from ._relays import Relay, RideThrough, ShedLoad
from ._schedule import GridDAE
from ._simulate import TOLERANCE, check_system, simulate
from ._stepper import Stepper, StepperState
from ._synchronism import angles_of, frequency_signals, groups, spread

__all__ = [
    "COLLAPSED",
    "DEAD",
    "TOLERANCE",
    "AbstractEvent",
    "AbstractRelay",
    "BusFault",
    "Curve",
    "GridDAE",
    "LineFault",
    "Relay",
    "Resolved",
    "RideThrough",
    "Selection",
    "ShedLoad",
    "Step",
    "Stepper",
    "StepperState",
    "TripBranch",
    "TripGenerator",
    "TripLoad",
    "angles_of",
    "check_system",
    "choose",
    "fitted",
    "frequency_signals",
    "groups",
    "islands_of",
    "load_power",
    "resolve",
    "simulate",
    "spread",
    "steps_of",
    "varying_position",
]
