"""Built-in systems and published studies."""

from ._frequency import frequency_study

__all__ = ["frequency_study"]
