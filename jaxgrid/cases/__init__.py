"""Built-in systems and published studies."""

from ._frequency import frequency_study
from ._identification import identification_study
from ._ieee import ieee
from ._kundur import kundur

__all__ = ["frequency_study", "identification_study", "ieee", "kundur"]
