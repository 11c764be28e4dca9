"""Cases, the power flow, systems and runs. Each subpackage builds on the ones before it."""

from ._case import Case
from ._operating_point import power_flow

__all__ = ["Case", "power_flow"]
