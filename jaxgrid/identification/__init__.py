"""Models learned from measurements. They know no physics."""

from ._arx import ARX
from ._neural_ode import NeuralODE
from ._recipe import Recipe
from ._search import SearchResult, search

__all__ = ["ARX", "NeuralODE", "Recipe", "SearchResult", "search"]
