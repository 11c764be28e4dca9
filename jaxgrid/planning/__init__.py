"""Planning studies: contingencies, the criteria that they must meet, and the report."""

from ._contingencies import expanded
from ._criterion import AbstractCriterion, Margin
from ._damping import Damping
from ._screen import screen
from ._system_criteria import FrequencyLimit, LoadLoss, RocofLimit, Synchronism
from ._voltage_criteria import SettledVoltage, VoltageDip, VoltageRecovery, WithinRideThrough
from ._wecc import wecc_criteria

__all__ = [
    "AbstractCriterion",
    "Damping",
    "FrequencyLimit",
    "LoadLoss",
    "Margin",
    "RocofLimit",
    "SettledVoltage",
    "Synchronism",
    "VoltageDip",
    "VoltageRecovery",
    "WithinRideThrough",
    "expanded",
    "screen",
    "wecc_criteria",
]
