"""The points of a study: a row holds its parameters, and then the position of each choice.

The kernel sees the parameters in the unit box, and a 0 or a 1 for each name of a choice.
"""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from ..common import numpy_for
from ..studies import Choices, check_parameters
from ._sampling import Bounds, Points, box_points, distinct, given_points, unit_points


def with_choices(unit: Any, chosen: Any, sizes: tuple[int, ...]) -> Any:
    """Return the kernel's coordinates."""
    marks = [chosen[..., i, None] == np.arange(size) for i, size in enumerate(sizes)]
    return numpy_for(unit, chosen).concatenate([unit, *marks], axis=-1) if sizes else unit


def combination(chosen: Any, sizes: tuple[int, ...]) -> Any:
    strides = np.array([math.prod(sizes[i + 1 :]) for i in range(len(sizes))])
    return (chosen * strides).sum(axis=-1).astype(np.int32)


def in_turns(unit: Points, sizes: tuple[int, ...], seed: int = 0) -> Points:
    """Return the kernel's coordinates of points that take each combination equally often."""
    if not sizes:
        return unit
    count = math.prod(sizes)
    # A fixed order would keep in step with the digits of Sobol points.
    turns = np.tile(np.arange(count), (-(-len(unit) // count), 1))
    order = np.random.default_rng(seed).permuted(turns, axis=1).ravel()[: len(unit)]
    return with_choices(unit, np.transpose(np.unravel_index(order, sizes)), sizes)


class Space(NamedTuple):
    bounds: Bounds
    choices: Choices = MappingProxyType({})

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.choices.values()))

    @property
    def widths(self) -> Float[np.ndarray, " parameters"]:
        return np.ptp(list(self.bounds.values()), axis=1)

    @property
    def combinations(self) -> int:
        return math.prod(self.sizes)

    def combination(self, rows: Points) -> Any:
        return combination(rows[..., len(self.bounds) :], self.sizes)

    def unit(self, rows: Points) -> Points:
        values, chosen = np.split(rows, [len(self.bounds)], axis=1)
        return with_choices(unit_points(values, self.bounds), chosen, self.sizes)

    def rows(self, unit: Points) -> Points:
        values, *marks, _ = np.split(unit, np.cumsum([len(self.bounds), *self.sizes]), axis=1)
        return np.column_stack(
            [box_points(values, self.bounds), *(x.argmax(axis=1) for x in marks)]
        )

    def params(self, row: Any) -> dict[str, Any]:
        return dict(zip([*self.bounds, *self.choices], row, strict=True))

    def named(self, row: np.ndarray) -> dict[str, Any]:
        """Return a point for a message."""
        found = self.params(row.tolist())
        return found | {name: labels[int(found[name])] for name, labels in self.choices.items()}

    def given(self, points: Mapping[str, ArrayLike] | ArrayLike) -> Points:
        """Return a user's points as rows, without repeats. A choice may be given by its name."""
        if isinstance(points, Mapping):
            points = dict(points)
            for name in self.choices.keys() & points.keys():
                own = {name: self.choices[name]}
                values = np.ravel(points[name]).tolist()
                points[name] = [check_parameters({name: x}, (), own)[name] for x in values]  # pyright: ignore[reportArgumentType]
        ranges = {name: (-0.25, len(labels) - 0.75) for name, labels in self.choices.items()}
        rows = given_points(points, {**self.bounds, **ranges})
        rows = np.where(np.arange(rows.shape[1]) < len(self.bounds), rows, rows.round())
        return rows[distinct(rows, {**self.bounds, **ranges})]
