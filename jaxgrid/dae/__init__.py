"""Kvaerno methods for `M y' = f(t, y)` inside diffrax, with their derivatives."""

from ..compiling import for_platform
from ._integrate import integrate
from ._plan import Report
from ._problem import DAE
from ._solver import DAETerm, Kvaerno3, Kvaerno4, Kvaerno5
from ._triggered import Guards

__all__ = [
    "DAE",
    "DAETerm",
    "Guards",
    "Kvaerno3",
    "Kvaerno4",
    "Kvaerno5",
    "Report",
    "for_platform",
    "integrate",
]
