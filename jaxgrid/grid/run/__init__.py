"""From a `System` and events to a `Solution`."""

from ._changes import resolve
from ._events import (
    AbstractEvent,
    BusFault,
    Step,
    TripBranch,
    TripGenerator,
    TripLoad,
    varying_position,
)
from ._history import load_power
from ._islands import islands_of
from ._outcome import COLLAPSED
from ._outputs import Selection, choose
from ._relays import Relay, RideThrough, ShedLoad
from ._schedule import GridDAE
from ._simulate import TOLERANCE, simulate
from ._stepper import Stepper, StepperState
from ._synchronism import angles_of, frequency_signals, groups, spread

__all__ = [
    "COLLAPSED",
    "TOLERANCE",
    "AbstractEvent",
    "BusFault",
    "GridDAE",
    "Relay",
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
    "choose",
    "frequency_signals",
    "groups",
    "islands_of",
    "load_power",
    "resolve",
    "simulate",
    "spread",
    "varying_position",
]
