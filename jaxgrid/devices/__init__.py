"""The equations of one unit: machines, inverters, their controls, and the contract they follow."""

from ._droop_units import DroopGenerator, DroopInverter
from ._exciters import ExciterTypeI, ExciterTypeII, FixedField, IntegratorExciter
from ._filters import LCLFilter
from ._governors import FixedTorque, GovernorTypeI, GovernorTypeII
from ._inner_loops import CurrentModeControl, VoltageModeControl
from ._machines import AndersonFouadMachine, MarconatoMachine, RoundRotorMachine, Shaft
from ._model import (
    AbstractAssembly,
    AbstractModel,
    Limit,
    Signals,
    Start,
    limit,
    non_negative,
    positive,
    set_point,
    steppable,
)
from ._outer_loops import DroopControl, PowerControl, VirtualInertiaControl
from ._phasor import Phasor
from ._plls import KauraPLL, ReducedPLL
from ._units import IdealSource, Inverter, SynchronousGenerator

__all__ = [
    "AbstractAssembly",
    "AbstractModel",
    "AndersonFouadMachine",
    "CurrentModeControl",
    "DroopControl",
    "DroopGenerator",
    "DroopInverter",
    "ExciterTypeI",
    "ExciterTypeII",
    "FixedField",
    "FixedTorque",
    "GovernorTypeI",
    "GovernorTypeII",
    "IdealSource",
    "IntegratorExciter",
    "Inverter",
    "KauraPLL",
    "LCLFilter",
    "Limit",
    "MarconatoMachine",
    "Phasor",
    "PowerControl",
    "ReducedPLL",
    "RoundRotorMachine",
    "Shaft",
    "Signals",
    "Start",
    "SynchronousGenerator",
    "VirtualInertiaControl",
    "VoltageModeControl",
    "limit",
    "non_negative",
    "positive",
    "set_point",
    "steppable",
]
