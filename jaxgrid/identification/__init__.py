"""Models learned from measurements."""

from ._arx import ARX
from ._graph import Graph
from ._grey_box import GraphODE, GreyBox
from ._neural_ode import NeuralODE
from ._recipe import Recipe
from ._search import SearchResult, search

__all__ = ["ARX", "Graph", "GraphODE", "GreyBox", "NeuralODE", "Recipe", "SearchResult", "search"]
