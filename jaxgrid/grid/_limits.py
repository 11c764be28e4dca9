"""The limits that a steady state has to lie within: widening them, and saying which it passes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._errors import by_precision
from ..devices._model import Limit
from ._banks import Bank
from ._layout import Layout

# Each is for double and for single precision.
SLACK = 1e-9, 2e-5  # How far past a limit a unit may start, to allow for rounding.
_MARGIN = 1e-6, 5e-5  # A widened limit is this far off, so that rounding does not switch it.
_LISTED = 20


def _ends(limit: Limit) -> list[tuple[str, int]]:
    """Return each parameter of a limit, with -1 for the lower and 1 for the upper."""
    return [(end, side) for end, side in ((limit.lower, -1), (limit.upper, 1)) if end]


def widen(bank: Bank, limits: Sequence[Limit], fixed: list[Array]) -> list[Array]:
    """Widen a bank's limits in `fixed`, and return the value needed and the one given, by end."""
    fields = dict(zip((p.name for p in bank.part.parameters), bank.fields, strict=True))
    given, rows = list(fixed), []
    for limit in limits:
        for end, side in _ends(limit):
            field = fields[end]
            passed = side * (limit.value - fixed[field]) > 0
            fixed[field] = jnp.where(
                passed, limit.value + side * by_precision(*_MARGIN), fixed[field]
            )
            rows.append(jnp.stack([limit.value, given[field]]))
    return rows


def _entries(layout: Layout) -> Iterator[tuple[str, str, int]]:
    """Yield the quantity, the path and the side of each column that `widen` gives."""
    for bank in layout.starting_banks:
        for limit in bank.results["initialize"][3]:
            for end, side in _ends(limit):
                for i in bank.units:
                    yield limit.quantity, bank.part.path(layout.units[i].name, end), side


class Excess(NamedTuple):
    """For every limit: what the start needs, what was given, and whether that is too little."""

    needed: Float[Array, " limits"]
    given: Float[Array, " limits"]
    passed: Bool[Array, " limits"]

    @staticmethod
    def of(layout: Layout, rows: Sequence[Array]) -> "Excess":
        needed, given = jnp.concatenate([jnp.zeros((2, 0)), *rows], axis=1)
        sides = np.array([side for _, _, side in _entries(layout)])
        return Excess(needed, given, sides * (needed - given) > by_precision(*SLACK))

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
