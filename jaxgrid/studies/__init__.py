"""Families of runs over a box of parameters."""

from ._study import Parameters, Study, check_bounds, check_parameters, takes

__all__ = ["Parameters", "Study", "check_bounds", "check_parameters", "takes"]
