"""A grid's description on the host: named records, checked in plain Python."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .._errors import require_float64
from ._build import build_system
from ._records import Branch, Bus, Generator, Load, Shunt
from ._system import System

_KINDS = {
    "buses": Bus,
    "generators": Generator,
    "loads": Load,
    "branches": Branch,
    "shunts": Shunt,
}
_POSITIVE = ("rating", "v_set", "voltage", "ratio")


@dataclass(frozen=True, repr=False)
class Case:
    """A network and its units, in the order given and with those out of service included.

    Attributes:
        branches: Lines and transformers.
        base_power: The system base, MVA.
        frequency: The nominal frequency, Hz.
        initial_frequency: That of the steady state, Hz, if it is not the nominal one.
    """

    buses: Sequence[Bus]
    _: KW_ONLY
    generators: Sequence[Generator]
    loads: Sequence[Load] = ()
    branches: Sequence[Branch] = ()
    shunts: Sequence[Shunt] = ()
    base_power: float = 100.0
    frequency: float = 60.0
    initial_frequency: float | None = None

    def __post_init__(self) -> None:
        for name in ("base_power", "frequency", "initial_frequency"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"`{name}` is {getattr(self, name)}, but must be positive.")
        for name, kind in _KINDS.items():
            object.__setattr__(self, name, tuple(getattr(self, name)))
            for record in getattr(self, name):
                if not isinstance(record, kind):
                    raise ValueError(f"`{name}` holds {record!r}, which is no {kind.__name__}.")
        records = [record for name in _KINDS for record in getattr(self, name)]
        numbers = {bus.number for bus in self.buses}
        for record in records:
            _check_record(record, numbers)
        for name, count in Counter(record.name for record in records).items():
            if count > 1:
                raise ValueError(
                    f"{count} records are named {name!r}. Give each its own number, id or circuit."
                )
        self._check_islands()

    def _check_islands(self) -> None:
        if not self.buses:
            raise ValueError("A case needs at least one bus.")
        position = {bus.number: i for i, bus in enumerate(self.buses)}
        ends = [(position[b.from_bus], position[b.to_bus]) for b in self.branches if b.in_service]
        graph = coo_array(
            (np.ones(len(ends)), tuple(np.array(ends, int).reshape(-1, 2).T)),
            shape=(len(position),) * 2,
        )
        islands: dict[int, list[Bus]] = {}
        for bus, island in zip(self.buses, connected_components(graph, False)[1], strict=True):
            islands.setdefault(island, []).append(bus)
        regulated = {g.bus for g in self.generators if g.in_service and g.v_set is not None}
        for buses in islands.values():
            slacks = [bus for bus in buses if bus.slack]
            if len(slacks) != 1:
                raise ValueError(
                    f"The island of {buses[0].name!r} ({len(buses)} buses) has {len(slacks)} slack "
                    "buses. Connect it to the rest, or give exactly one of its buses `slack=True`."
                )
            if slacks[0].number not in regulated:
                raise ValueError(
                    f"{slacks[0].name!r} is a slack bus, but no generator holds its voltage. Add "
                    "one that is in service and has a `v_set`, such as an `IdealSource`."
                )

    def build(
        self,
        *,
        loads: Literal["impedance"] = "impedance",
        lines: Literal["static", "dynamic"] = "static",
    ) -> System:
        """Return the `System` of everything in service, having checked that it can start at rest.

        Args:
            loads: How loads behave after the power flow.
            lines: With `"dynamic"`, line currents and the voltages of charged buses are states.
        """
        require_float64("Building a system")
        if loads != "impedance":
            raise ValueError(f"`loads` is {loads!r}, but must be 'impedance'.")
        if lines not in ("static", "dynamic"):
            raise ValueError(f"`lines` is {lines!r}, but must be 'static' or 'dynamic'.")
        return build_system(self, dynamic_lines=lines == "dynamic")

    def __repr__(self) -> str:
        return f"Case({', '.join(f'{len(getattr(self, name))} {name}' for name in _KINDS)})"


def _check_record(record: Any, buses: set[int]) -> None:
    for field in fields(record):
        value, where = getattr(record, field.name), f"{record.name}.{field.name}"
        if value is None and field.name in ("v_set", "remote_bus"):
            continue
        if field.name == "number" and not isinstance(value, Integral):
            raise ValueError(f"{where} is {value!r}, but must be a whole number.")
        if field.name.endswith("bus") and value not in buses:
            raise ValueError(f"{where} is {value!r}, which is not among the case's buses.")
        if field.name in ("id", "circuit") and not re.fullmatch(r"[^\s.*?]+", str(value)):
            raise ValueError(f"{where} is {value!r}. Use a name without blanks, '.', '*' or '?'.")
        if field.type in (float, float | None):
            number = np.asarray(value).item() if np.asarray(value, object).ndim == 0 else value
            if not isinstance(number, Real) or not math.isfinite(number):
                raise ValueError(f"{where} is {value!r}, but must be a finite number.")
            if field.name in _POSITIVE and number <= 0:
                raise ValueError(f"{where} is {value!r}, but must be positive.")
    if isinstance(record, Branch):
        if record.from_bus == record.to_bus:
            raise ValueError(f"{record.name!r} joins a bus to itself. Use a `Shunt` instead.")
        if record.r == 0 and record.x == 0:
            raise ValueError(
                f"{record.name!r} has no impedance. Merge its buses, or give it a small `x`."
            )
