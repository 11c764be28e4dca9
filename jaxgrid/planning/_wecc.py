"""The performance criteria of the Western Interconnection."""

from ..common import Patterns
from ._criterion import AbstractCriterion
from ._damping import Damping
from ._system_criteria import Synchronism
from ._voltage_criteria import VoltageDip, VoltageRecovery


def wecc_criteria(
    *, damping: float = 0.0, buses: Patterns | None = None
) -> list[AbstractCriterion]:
    """Return the transient criteria of TPL-001-WECC-CRT, and that of synchronism.

    After a fault, each bus that serves a load recovers to 80% within 20 s. From then on it stays
    neither below 70% for more than 30 cycles nor below 80% for more than 2 s. Oscillations are
    damped. The numbers are from second-hand accounts, so check them against the edition in force.

    Args:
        damping: The least damping ratio. The standard asks only that it is positive.
        buses: Those to judge, in place of all that serve a load.
    """
    return [
        VoltageRecovery(0.8, 20.0, buses=buses),
        VoltageDip(0.7, 0.5, buses=buses),
        VoltageDip(0.8, 2.0, buses=buses),
        Damping(damping),
        Synchronism(),
    ]
