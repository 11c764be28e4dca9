"""A function over many scenarios, on all cores, devices and hosts."""

from ._result import SweepResult
from ._schedule import sweep, sweep_quietly

__all__ = ["SweepResult", "sweep", "sweep_quietly"]
