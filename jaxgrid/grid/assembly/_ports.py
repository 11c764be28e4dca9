"""How units connect to the shared unknowns: bus voltages, and the frame's speed."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...dae._structure import Element
from ._banks import Bank, Banks, Need, Units
from ._evaluation import Surroundings, gathered
from ._packing import Packing
from ._units import AssembledUnit

# By role, the output that counts towards the speed of the network frame.
FRAME_SIGNALS = {"machine": "speed", "forming": "frequency"}
ADDED = "added_injection"  # What a step-up transformer's ratio adds to its unit's current.


class Terminals(NamedTuple):
    """The units that have a terminal of one name, in order, and its bus in each."""

    units: Units
    buses: Int[np.ndarray, " units"]

    def of(self, units: Units) -> Int[np.ndarray, " units"]:
        """Return the buses of some of them."""
        return self.buses[np.searchsorted(self.units, units)]


def _pattern(banks: Banks, position: int, unit: AssembledUnit) -> Bool[np.ndarray, "k+p k+p"]:
    """Return which of a unit's equations can depend on which of its unknowns.

    Its entries are its states, bank by bank, and then its ports: each terminal's voltage, and the
    frame's speed.
    """
    own, units = [bank for bank in banks if bank.has[position]], np.array([position])
    rows: list[tuple[Need, int, frozenset[Need]]] = [
        ((bank, i), math.prod(leaf.shape), banks.needs(bank, "rate", i, units))
        for bank in own
        for i, leaf in enumerate(bank.leaves["start"])
    ]
    k = sum(size for _, size, _ in rows)
    for prefix, _ in unit.terminals:
        for j in (0, 1):
            needs = banks.signal_needs(f"{prefix}injection", j, units)
            if not prefix and any(bank.positions("output", ADDED) for bank in own):
                needs |= banks.signal_needs(ADDED, j, units)
            rows.append(((f"{prefix}voltage", j), 1, needs))
    speeds = [FRAME_SIGNALS[bank.model.role] for bank in own if bank.model.role in FRAME_SIGNALS]
    needs = frozenset().union(*(banks.signal_needs(name, 0, units) for name in speeds))
    rows.append((("frame_speed", 0), 1, needs))
    pattern = np.array([[column in needs for column, _, _ in rows] for _, _, needs in rows])
    sizes = [size for _, size, _ in rows]
    pattern = pattern.repeat(sizes, 0).repeat(sizes, 1)
    np.fill_diagonal(pattern[:k, :k], True)  # An open line's equations are its states.
    return pattern


class Section:
    """Units that are evaluated and differentiated together.

    Attributes:
        units: Their positions in the layout.
        terminals: Theirs, by prefix.
        ports: The fields of their ports: two for the voltage of each prefix, one for the frame's
            speed, and a last one for the further elements.
        elements: An element for each unit, and then the further ones.
        targets: The shared unknown behind each port.

    Args:
        states: The local unknowns of each unit.
        local: Those of a further element.
        shared: The shared unknowns of each further element.
    """

    def __init__(
        self,
        every_bank: Banks,
        every_unit: Sequence[AssembledUnit],
        terminals: Mapping[str, Terminals],
        states: Sequence[Sequence[int]],
        n_buses: int,
        banks: Sequence[Bank],
        local: Sequence[int],
        shared: Int[np.ndarray, "ports elements"],
    ) -> None:
        self.banks, self.ports = banks, Packing()
        has = reduce(np.logical_or, (bank.has for bank in banks), np.zeros(len(every_unit), bool))
        self.units = np.flatnonzero(has)
        self.terminals = {
            prefix: Terminals(units[has[units]], buses[has[units]])
            for prefix, (units, buses) in terminals.items()
            if has[units].any()
        }
        fields = [x for _, buses in self.terminals.values() for x in (buses, n_buses + buses)]
        fields += [np.full(len(self.units), 2 * n_buses), shared]
        *parts, speeds, extra = (self.ports.indices[self.ports.add(*x.shape)] for x in fields)
        self.targets = np.concatenate([x.ravel() for x in fields]).tolist()

        pairs = zip(self.terminals, parts[::2], parts[1::2], strict=True)
        voltages = {prefix: iter(np.transpose(both).tolist()) for prefix, *both in pairs}
        patterns, self.elements = {}, []
        for i, speed in zip(self.units.tolist(), speeds.tolist(), strict=True):
            unit = every_unit[i]
            prefixes = tuple(prefix for prefix, _ in unit.terminals)
            if (unit.parts, prefixes) not in patterns:
                patterns[unit.parts, prefixes] = _pattern(every_bank, i, unit)
            ports = [port for prefix in prefixes for port in next(voltages[prefix])]
            self.elements.append(
                Element(states[i], [*ports, speed], patterns[unit.parts, prefixes])
            )
        self.elements += [Element(local, ports) for ports in extra.T.tolist()]

    def surroundings(self, ports: Array, rating: Float[Array, " units"]) -> Surroundings:
        """Return what its units see, given their ports. A current that nothing gives is zero."""
        *parts, slip, _ = self.ports.split(ports)
        given = {("frame_speed", 0): (self.units, 1 + slip)}
        given["rating", 0] = np.arange(len(rating)), rating
        for i, (prefix, terminals) in enumerate(self.terminals.items()):
            given |= {(f"{prefix}voltage", j): (terminals.units, parts[2 * i + j]) for j in (0, 1)}
        return lambda name, j, units: gathered(
            [given[name, j]] if (name, j) in given else [], units
        )
