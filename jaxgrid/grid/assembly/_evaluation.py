"""One evaluation of the banks, which computes what it is asked for and nothing else."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...dae._indexing import take
from ._banks import STARTING, Bank, Banks, Units

Fields: TypeAlias = Sequence[Array]
# Gives a leaf of a signal that no part gives, such as a terminal's voltage, for some units.
Surroundings: TypeAlias = Callable[[str, int, Units], Array]


def gathered(pieces: Sequence[tuple[Units, Array]], units: Units, otherwise: float = 0.0) -> Array:
    """Return a row for each of `units`, from the last piece that has it."""
    row, start = (
        np.full(1 + max(int(own.max(initial=0)) for own, _ in [*pieces, (units, 0)]), -1),
        0,
    )
    for own, _ in pieces:
        row[own] = start + np.arange(len(own))
        start += len(own)
    arrays, rows = [array for _, array in pieces], row[units]
    if (lacking := rows < 0).any() or not arrays:
        rows[lacking] = start + np.arange(lacking.sum())
        arrays.append(jnp.full(lacking.sum(), otherwise, float))
    return take(jnp.concatenate(arrays), rows)


class Evaluation:
    """The results of the banks at given values, states and surroundings."""

    def __init__(
        self, banks: Banks, fixed: Fields, varying: Fields, states: Fields, around: Surroundings
    ) -> None:
        self._banks, self._fixed, self._varying = banks, tuple(fixed), tuple(varying)
        self._states, self._around = states, around
        self._known: dict[Hashable, Any] = {}
        self._done: dict[Hashable, Any] = {}

    def results(self, bank: Bank, group: str, wanted: Iterable[int] | None = None) -> list[Array]:
        """Return the leaves of a group, or those at some positions, with a row for each unit."""
        if not bank.leaves[group]:
            return []
        traces = self._banks.traces(bank)
        formula, numbers, *_ = traces[group]
        numbers = numbers if wanted is None else [numbers[i] for i in wanted]
        count, effects = len(bank.units), group in ("start", "rate")
        if group == "rate" and (early := traces["output"].formula).effects:
            early.evaluate([], partial(self._read, bank, "output"), count, self._done, True)
        return formula.evaluate(
            numbers, partial(self._read, bank, group), count, self._done, effects
        )

    def _read(self, bank: Bank, group: str, source: tuple[str, Any]) -> Array:
        kind, i = source
        if kind == "parameter":
            steppable = bank.part.parameters[i].steppable
            return (self._varying if steppable else self._fixed)[bank.fields[i]]
        if kind == "state":
            return self._states[bank.state_fields[i]]
        if kind == "choice":
            return self._known.setdefault((bank, i), jnp.asarray(bank.choices[i]))
        return self.signal(i[0], i[1], bank.units, bank, group)

    def signal(
        self, name: str, j: int, units: Units, reader: Bank | None = None, group: str = "rate"
    ) -> Array:
        """Return a leaf of a signal as a group of `reader` sees it; by default, after all parts."""
        givers, rest = self._banks.givers(name, units, reader, group)
        key = name, j, units.tobytes(), *(bank for bank, _ in givers)
        if key not in self._known:
            given = "handed" if group in STARTING else "output"
            pieces = [(rest, self._around(name, j, rest))] if len(rest) else []
            for bank, _ in givers:
                (array,) = self.results(bank, given, [bank.positions(given, name)[j]])
                pieces.append((bank.units, array))
            self._known[key] = gathered(pieces, units)
        return self._known[key]
