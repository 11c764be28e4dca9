"""One evaluation of the banks, which computes what it is asked for and nothing else."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...dae._indexing import take
from ...devices._phasor import Phasor
from ._banks import STARTING, Bank, Banks, Units

_OF_BRANCH = "near_admittance", "far_admittance"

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

    def _admittance(self, name: str, j: int, units: Units) -> Array:
        """Return the current into some units' metered branches for 1 pu at one end, in MVA."""
        branches, ends = np.array([self._banks.metered[i] for i in units.tolist()]).T
        pieces = []
        for bank in self._banks:
            if (own := bank.has[branches]).any():
                rows = np.searchsorted(bank.units, branches[own])
                numbers = [
                    take((self._varying if p.steppable else self._fixed)[field], rows)
                    for p, field in zip(bank.part.parameters, bank.fields, strict=True)
                ]
                at_first = 1.0 * (ends[own] == _OF_BRANCH.index(name))
                driven = Phasor(at_first, 0.0), Phasor(1 - at_first, 0.0)
                model: Any = bank.part.rebuild(numbers, {})
                both = [jax.tree.leaves(current)[j] for current in model.currents(*driven)[1:]]
                pieces.append((units[own], -jnp.where(ends[own] == 0, *both)))
        bases = self._around("rating", 0, branches)
        return gathered(pieces, units) * bases * take(self._varying[self._banks.online], branches)

    def signal(
        self, name: str, j: int, units: Units, reader: Bank | None = None, group: str = "rate"
    ) -> Array:
        """Return a leaf of a signal as a group of `reader` sees it; by default, after all parts."""
        givers, rest = self._banks.givers(name, units, reader, group)
        key = name, j, units.tobytes(), *(bank for bank, _ in givers)
        if key not in self._known:
            given = "handed" if group in STARTING else "output"
            around = self._admittance if name in _OF_BRANCH else self._around
            pieces = [(rest, around(name, j, rest))] if len(rest) else []
            for bank, _ in givers:
                (array,) = self.results(bank, given, [bank.positions(given, name)[j]])
                pieces.append((bank.units, array))
            self._known[key] = gathered(pieces, units)
        return self._known[key]
