"""Relays as rows of two tables: one of their guards, and one of the changes that those make."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ...common import is_known, numpy_for
from ..assembly import BuiltRelay, Layout


class Rows(NamedTuple):
    """Columns as in `Relays`, counted from the first of these rows. A number stands for a column.

    Attributes:
        signals: The output that each guard watches.
        unit: For each guard, the flag of a unit without which it has nothing to do, or -1.
        repeats: How many of the last guards are further turns of the first.
        valid: Whether the values that only a run can check are sound.
        switching: Whether any change is one of the network, and `opens` whether of a branch.
    """

    signals: Sequence[str]
    sense: Any
    level: Any
    delay: Any
    unit: Any
    owner: Any
    lag: Any
    target: Any
    amount: Any
    replaces: Any
    memory: Any = None
    repeats: int = 0
    valid: Any = True
    switching: bool = True
    opens: bool = False


def flags_of(layout: Layout, names: Sequence[str]) -> np.ndarray:
    """Return where the varying values say whether some units are in service."""
    return layout.values.first_online + np.array([layout.position[name] for name in names], int)


def column(pieces: Sequence[Any], sizes: Sequence[int], kind: type) -> Any:
    """Return pieces end to end, each spread to its size. Those that are known are joined first."""
    joined = [np.zeros(0, kind)]
    for known, group in groupby(zip(pieces, sizes, strict=True), lambda both: is_known(both[0])):
        spread = [numpy_for(x).broadcast_to(numpy_for(x).asarray(x, kind), n) for x, n in group]
        joined += [np.concatenate(spread)] if known else spread
    return numpy_for(joined).concatenate(joined)


def rows_of_case(layout: Layout, relays: Sequence[BuiltRelay]) -> Rows:
    signals, sense, level, delay, *_ = zip(*relays, strict=True)
    changes = [(i, x, unit) for i, x in enumerate(relays) for unit in x.units]
    units = [unit for _, _, unit in changes]
    return Rows(
        signals,
        *map(np.array, (sense, level, delay)),
        unit=np.array([flags_of(layout, x.units)[0] if len(x.units) == 1 else -1 for x in relays]),
        owner=np.array([i for i, _, _ in changes]),
        lag=np.array([x.breaker for _, x, _ in changes]),
        target=flags_of(layout, units),
        amount=np.array([-(x.share or 0.0) for _, x, _ in changes]),
        replaces=np.array([x.share is None for _, x, _ in changes]),
        opens=any(unit in layout.targets["branch"] for unit in units),
    )
