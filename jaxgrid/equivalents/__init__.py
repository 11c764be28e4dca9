"""Dynamic equivalents: the part of a grid beyond some buses, as one learned unit."""

from ._equivalent import equivalent
from ._model import NeuralEquivalent, read_equivalent

__all__ = ["NeuralEquivalent", "equivalent", "read_equivalent"]
