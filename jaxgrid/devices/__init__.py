"""The equations of one unit: machines, inverters, their controls, and the contract they follow."""

from . import psse
from ._blocks import Blocks
from ._diagram import AbstractDiagram, flag
from ._droop_units import DroopGenerator, DroopInverter
from ._exciters import ExciterTypeI, ExciterTypeII, IntegratorExciter
from ._filters import LCLFilter
from ._flux_machines import AndersonFouadMachine, MarconatoMachine
from ._governors import GovernorTypeI, GovernorTypeII
from ._inner_loops import CurrentModeControl, VoltageModeControl
from ._machines import ClassicalMachine, RoundRotorMachine, SalientPoleMachine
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
    signed,
    steppable,
)
from ._outer_loops import DroopControl, PowerControl, VirtualInertiaControl
from ._phasor import Phasor
from ._plls import KauraPLL, ReducedPLL
from ._shafts import PowerShaft, Shaft
from ._step_up import StepUp
from ._units import ConverterPlant, IdealSource, Inverter, SynchronousGenerator

__all__ = [
    "AbstractAssembly",
    "AbstractDiagram",
    "AbstractModel",
    "AndersonFouadMachine",
    "Blocks",
    "ClassicalMachine",
    "ConverterPlant",
    "CurrentModeControl",
    "DroopControl",
    "DroopGenerator",
    "DroopInverter",
    "ExciterTypeI",
    "ExciterTypeII",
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
    "PowerShaft",
    "ReducedPLL",
    "RoundRotorMachine",
    "SalientPoleMachine",
    "Shaft",
    "Signals",
    "Start",
    "StepUp",
    "SynchronousGenerator",
    "VirtualInertiaControl",
    "VoltageModeControl",
    "flag",
    "limit",
    "non_negative",
    "positive",
    "psse",
    "set_point",
    "signed",
    "steppable",
]
