"""How units connect to the shared unknowns: bus voltages, and the frame's speed."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from ..dae._structure import Element
from ._banks import Bank
from ._blueprint import Unit
from ._packing import Packing
from ._pattern import unit_pattern


class Section:
    """Units that are evaluated and differentiated together.

    Attributes:
        units: Their positions in the layout.
        remotes: Those that have a second bus.
        ports: Their ports to the two parts of their bus voltage, to the frame's speed, and to the
            two parts of any second bus's voltage. The last field is for `others`.
        elements: An element for each unit, and then for each of `others`.
        targets: The shared unknown behind each port.

    Args:
        states: The local unknowns of each unit.
        others: The local and the shared unknowns of further elements.
    """

    def __init__(
        self,
        banks: Sequence[Bank],
        every_unit: Sequence[Unit],
        states: Sequence[Sequence[int]],
        n_buses: int,
        others: tuple[Sequence[int], Int[np.ndarray, "ports elements"]],
    ) -> None:
        self.banks, self.ports = banks, Packing()
        self.units = np.array(sorted({int(i) for bank in banks for i in bank.units}), int)
        units = [every_unit[i] for i in self.units]
        far = np.array([unit.remote is not None for unit in units], bool)
        self.remotes, bus = self.units[far], np.array([unit.bus for unit in units], int)
        remote_bus = np.array([every_unit[i].remote for i in self.remotes], int)
        speed = np.full(len(units), 2 * n_buses)
        fields = [bus, n_buses + bus, speed, remote_bus, n_buses + remote_bus, others[1]]
        *near, real, imag, extra = (self.ports.indices[self.ports.add(*x.shape)] for x in fields)
        self.targets = np.concatenate([x.ravel() for x in fields]).tolist()

        patterns, second, self.elements = {}, zip(real, imag, strict=True), []
        for i, unit, remote, *ports in zip(self.units, units, far, *near, strict=True):
            if (unit.parts, remote) not in patterns:
                own = [bank for bank in banks if bank.part in unit.parts]
                patterns[unit.parts, remote] = unit_pattern(own, remote)
            ports += next(second) if remote else ()
            self.elements.append(Element(states[i], ports, patterns[unit.parts, remote]))
        self.elements += [Element(others[0], ports) for ports in extra.T.tolist()]
