"""Families of runs over a box of parameters."""

from ._study import Choices, Parameters, Study, check_bounds, check_parameters, takes

__all__ = ["Choices", "Parameters", "Study", "check_bounds", "check_parameters", "takes"]
