"""Which of a unit's equations can depend on which of its unknowns."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from ._banks import Bank

# By role, the output that counts towards the speed of the network frame.
FRAME_SIGNALS = {"machine": "speed", "forming": "frequency"}
_NONE: frozenset[int] = frozenset()


def unit_pattern(banks: Sequence[Bank], remote: bool) -> Bool[np.ndarray, "k+p k+p"]:
    """Return the pattern of the Jacobian of a unit that has a part in each of `banks`.

    Its entries are its states, bank by bank, and then its ports: the bus voltage, the frame's speed
    and any second bus's voltage.
    """
    states, k = [], 0
    for bank in banks:
        states.append([])
        for leaf in jax.tree.leaves(bank.state):
            states[-1].append(frozenset(range(k, k + leaf.size)))
            k += leaf.size
    ports = [frozenset({k + i}) for i in range(5 if remote else 3)]
    signals: dict[str, Any] = {"voltage": ports[:2], "frame_speed": ports[2:3], "rating": [_NONE]}
    signals["remote_voltage"] = ports[3:]
    for bank, own in zip(banks, states, strict=True):
        given = bank.dependence("outputs", own, signals)
        signals |= {name: jax.tree.leaves(needs) for name, needs in given.items()}

    pattern = np.diag(np.arange(k + len(ports)) < k)  # An open line's equations are its states.
    for bank, own in zip(banks, states, strict=True):
        rates = jax.tree.leaves(bank.dependence("dynamics", own, signals)[0])
        for rows, needs in zip(own, rates, strict=True):
            pattern[np.ix_(list(rows), list(needs))] = True
    roles = {bank.part.skeleton.role for bank in banks}
    slip = _NONE.union(*(signals[name][0] for role, name in FRAME_SIGNALS.items() if role in roles))
    currents = [*signals["injection"], slip, *signals.get("remote_injection", ())]
    for row, needs in enumerate(currents[: len(ports)], k):
        pattern[row, list(needs)] = True
    return pattern
