"""The path of each of a system's values, and which of them are its parameters."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...common import is_known
from ...dae._indexing import take
from ...devices._network import FaultedBranch
from ._banks import Bank, Banks
from ._packing import Packing
from ._units import AssembledUnit, Blueprint

Positions: TypeAlias = Int[np.ndarray, "..."]

OFFSET = "grid.frequency_offset"
NONE_LEFT = 1e-6  # Of a load, whose shares add up to 1 only within rounding.
_POSITIVE = ("v_set", "rating", "ratio")


class Slot(NamedTuple):
    """The positions of a path among the values, and how it was declared."""

    place: Positions
    kind: str


class Values:
    """One vector, `[fixed, varying]`. Only the varying values change during a run.

    Attributes:
        slots: The slot of each path, unit by unit in the case's order.
        rating: The fixed field of each unit's base power, MVA.
        offset: The position of the starting frequency less the nominal one, Hz.
        online: The varying field that is 1 for each unit in service, and 0 otherwise. For a
            load it is the share that has not been shed.
        faults: The varying field of the faults' conductance and susceptance at each bus.
        on_lines: For each set-point of a `FaultedBranch`, its position among the varying values for
            each unit, or -1. It is empty unless the branches can be faulted.
        fault_places: The positions among the varying values of every fault's admittance.
        is_parameter: Which values a `System` holds as its leaf. Set-points are not among them.
    """

    def __init__(self, blueprint: Blueprint, units: Sequence[AssembledUnit], banks: Banks) -> None:
        topology = blueprint.topology
        self.fixed, self.varying = fixed, varying = Packing(), Packing()
        self.rating, self.online = fixed.add(len(units)), varying.add(len(units))
        self.first_online = int(varying.indices[self.online][0])
        self.faults = varying.add(2, len(topology.buses))
        slack = [f"{bus}.angle" for bus in np.array(topology.buses)[list(topology.slack)]]
        count = 1 + len(slack) + sum(len(set(unit.inputs) - {"rating"}) for unit in units)
        spare = iter(fixed.indices[fixed.add(count)])
        for bank in banks:
            bank.fields = [
                (varying if p.steppable else fixed).add(len(bank.units), *p.shape)
                for p in bank.part.parameters
            ]
        self.size = fixed.size + varying.size
        self.on_lines: dict[str, Positions] = {}
        for bank in (bank for bank in banks if isinstance(bank.model, FaultedBranch)):
            for name in FaultedBranch.switched:
                places = self.on_lines.setdefault(name, np.full(len(units), -1))
                places[bank.units] = self.places(bank, name) - fixed.size
        lines = [x[x >= 0] for name, x in self.on_lines.items() if name in ("fault_g", "fault_b")]
        self.fault_places = np.concatenate([varying.indices[self.faults].ravel(), *lines])

        by_unit: dict[str, dict[str, Slot]] = {unit.name: {} for unit in blueprint.units}
        for unit, rating in zip(units, fixed.indices[self.rating], strict=True):
            for key in unit.inputs:
                place = rating if key == "rating" else next(spare)
                kind = "positive" if key in _POSITIVE else "free"
                by_unit[unit.name][f"{unit.name}.{key}"] = Slot(place, kind)
        for bank in banks:
            names = [units[i].name for i in bank.units]
            for parameter, suffix in zip(bank.part.parameters, bank.part.suffixes, strict=True):
                for name, place in zip(names, self.places(bank, parameter.name), strict=True):
                    by_unit[name][name + suffix] = Slot(place, parameter.kind)
        self.slots = {path: slot for slots in by_unit.values() for path, slot in slots.items()}
        self.slots |= {path: Slot(next(spare), "free") for path in slack}
        self.offset = next(spare)
        if blueprint.off_nominal:
            self.slots[OFFSET] = Slot(self.offset, "free")

        self.kinds = np.full(self.size, "", object)
        for place, kind in self.slots.values():
            self.kinds[place] = kind
        self.is_parameter = (self.kinds != "") & (self.kinds != "set_point")
        self._order = np.argsort(np.argsort(~self.is_parameter, kind="stable"))

    def places(self, bank: Bank, name: str) -> Positions:
        """Return the positions of one of a bank's parameters."""
        i = [parameter.name for parameter in bank.part.parameters].index(name)
        if bank.part.parameters[i].steppable:
            return self.fixed.size + self.varying.indices[bank.fields[i]]
        return self.fixed.indices[bank.fields[i]]

    def among_parameters(self, path: str) -> Positions:
        """Return the positions of a parameter in a system's leaf."""
        return self._order[self.slots[path].place]

    def joined(self, parameters: Any, others: Any) -> Any:
        """Return the values, from the parameters and the others, each in their order."""
        if is_known(parameters, others):
            return np.concatenate([parameters, others])[self._order]
        return take(jnp.concatenate([parameters, others.astype(parameters.dtype)]), self._order)

    def halves(self, values: Array) -> list[Array]:
        """Return the fixed and the varying values."""
        return jnp.split(values, [self.fixed.size])

    def _flags(self, varying: Any) -> Any:
        count = len(self.varying.indices[self.online])
        return varying[..., self.first_online : self.first_online + count]

    def is_online(self, varying: Any) -> Bool[Array, "*batch units"]:
        return self._flags(varying) > NONE_LEFT

    def connected(self, varying: Array) -> Float[Array, " units"]:
        """Return the share of each unit that is in service."""
        return jnp.where(self.is_online(varying), self._flags(varying), 0)
