"""Kvaerno methods for `M y' = f(t, y)` inside diffrax, with block Jacobians and derivatives."""

from ._blocks import BlockStructure, Element, take
from ._integrate import Report, integrate, zero_tangent
from ._problem import DAE, AbstractDAE, AbstractEquations, AbstractFactors, count_before
from ._solver import AbstractKvaerno, DAETerm, Kvaerno3, Kvaerno4, Kvaerno5

__all__ = [
    "DAE",
    "AbstractDAE",
    "AbstractEquations",
    "AbstractFactors",
    "AbstractKvaerno",
    "BlockStructure",
    "DAETerm",
    "Element",
    "Kvaerno3",
    "Kvaerno4",
    "Kvaerno5",
    "Report",
    "count_before",
    "integrate",
    "take",
    "zero_tangent",
]
