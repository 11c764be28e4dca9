"""The limits that a steady state has to lie within: widening them, and saying which it passes."""

from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ...common import by_precision
from ...compiling import returned
from ...dae._indexing import take
from ._banks import Bank
from ._evaluation import Evaluation
from ._layout import Layout
from ._paths import Positions

# Each is for double and for single precision.
SLACK = 1e-9, 2e-5  # How far past a limit a unit may start, to allow for rounding.
_MARGIN = 1e-6, 5e-5  # A widened limit is this far off, so that rounding does not switch it.
_LISTED = 20


def _ends(bank: Bank) -> Iterator[tuple[int, str, str, int]]:
    """Yield each limit's leaf, quantity and parameter, with -1 for a lower and 1 for an upper."""
    for i, (quantity, lower, upper) in enumerate(bank.limits):
        yield from ((i, quantity, end, side) for end, side in ((lower, -1), (upper, 1)) if end)


def _table(layout: Layout) -> tuple[Positions, Positions]:
    """Return the position among the values, and the side, of each entry of `needed`."""
    rows = [
        (layout.values.places(bank, end), np.full(len(bank.units), side))
        for bank in layout.banks.starting
        for _, _, end, side in _ends(bank)
    ]
    places, sides = np.hstack([np.zeros((2, 0), int), *rows])
    return places, sides


def needed(layout: Layout, start: Evaluation) -> Float[Array, " limits"]:
    """Return the value that the start needs at each end of each limit."""
    rows = [jnp.zeros(0)]
    for bank in layout.banks.starting:
        values = start.results(bank, "limit")
        rows += [values[i] for i, *_ in _ends(bank)]
    return jnp.concatenate(rows)


def widened(layout: Layout, values: Array, needs: Float[Array, " limits"]) -> Array:
    """Return the values with each limit moved just past the furthest need that it would cut off."""
    places, sides = _table(layout)
    while len(places):  # A parameter that limits several signals takes a turn for each.
        first = np.unique(places, return_index=True)[1]
        given, need, side = take(values, places[first]), take(needs, first), sides[first]
        moved = jnp.where(side * (need - given) > 0, need + side * by_precision(*_MARGIN), given)
        values = values.at[places[first]].set(moved, unique_indices=True)
        rest = np.delete(np.arange(len(places)), first)
        places, sides, needs = places[rest], sides[rest], take(needs, rest)
    return values


def _entries(layout: Layout) -> Iterator[tuple[str, str, int]]:
    """Yield the quantity, the path and the side of each entry of `needed`."""
    for bank in layout.banks.starting:
        for _, quantity, end, side in _ends(bank):
            for i in bank.units:
                yield quantity, bank.part.path(layout.units[i].name, end), side


@returned
class Excess(NamedTuple):
    """For every limit: what the start needs, what was given, and whether that is too little."""

    needed: Float[Array, " limits"]
    given: Float[Array, " limits"]
    passed: Bool[Array, " limits"]

    @staticmethod
    def of(layout: Layout, values: Array, needs: Array) -> "Excess":
        places, sides = _table(layout)
        given = take(values, places)
        return Excess(needs, given, sides * (needs - given) > by_precision(*SLACK))

    def _by_unit(self, layout: Layout) -> dict[str, list[str]]:
        found: dict[str, dict[str, str]] = {name: {} for name in layout.position}
        columns = zip(_entries(layout), *map(np.asarray, self), strict=True)
        for (quantity, path, side), needed, given, passed in columns:
            if passed:
                word = "above" if side > 0 else "below"
                text = f"{quantity} of {needed:.4g} pu, {word} {path} = {given:.4g}"
                found[path.partition(".")[0]].setdefault(path, text)
        return {unit: list(texts.values()) for unit, texts in found.items() if texts}

    def describe(self, layout: Layout) -> str:
        """Return a sentence that names the units which start outside a limit."""
        units = self._by_unit(layout)
        needs = [", and ".join(texts) for texts in units.values()]
        if len(units) == 1:
            unit = next(iter(units))
            return f"{unit!r} cannot start in steady state: the power flow needs {needs[0]}."
        lines = [f"\n  {need}" for need in needs[:_LISTED]]
        if len(units) > _LISTED:
            lines.append(f"\n  and more of {', '.join(list(units)[_LISTED:])}")
        opening = f"{len(units)} units cannot start in steady state. The power flow needs"
        return f"{opening}{''.join(lines)}."
