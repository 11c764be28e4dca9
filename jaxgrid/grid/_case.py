"""A grid's description on the host: named records, checked in plain Python."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from .._display import Text
from ._build import Options, build_system
from ._checks import check_records, check_regulation
from ._editing import edited
from ._live import live_grid
from ._records import Branch, Bus, Generator, Load, Shunt, ThreeWindingTransformer
from ._summaries import case_summary
from ._system import System

_KINDS = {
    "buses": (Bus,),
    "generators": (Generator,),
    "loads": (Load,),
    "branches": (Branch, ThreeWindingTransformer),
    "shunts": (Shunt,),
}
_CHOICES = {
    "loads": ("impedance", "current", "power"),
    "lines": ("static", "dynamic"),
    "unmodelled": ("error", "load"),
    "unsupported": ("error", "drop"),
    "limits": ("error", "widen"),
}


@dataclass(frozen=True, repr=False)
class Case:
    """A network and its units, in the order given and with those out of service included.

    Attributes:
        branches: Lines and transformers.
        base_power: The system base, MVA.
        frequency: The nominal frequency, Hz.
        initial_frequency: That of the steady state, Hz, if it is not the nominal one.
        sharing: The units that regulate from one bus share its reactive power, and on a slack bus
            its active power, by `"rating"`, or by `"dispatch"` as in PSS/E: in proportion to `|p|`.
        unsupported: Equipment of the source file that is in service and has no model here.
        unsupported_models: Likewise for the records of a `.dyr` file, by name and count.
    """

    buses: Sequence[Bus]
    _: KW_ONLY
    generators: Sequence[Generator]
    loads: Sequence[Load] = ()
    branches: Sequence[Branch | ThreeWindingTransformer] = ()
    shunts: Sequence[Shunt] = ()
    base_power: float = 100.0
    frequency: float = 60.0
    initial_frequency: float | None = None
    sharing: Literal["rating", "dispatch"] = "rating"
    unsupported: tuple[str, ...] = ()
    unsupported_models: tuple[str, ...] = ()
    # Whether the buses hold a file's solution of this very network.
    _solved: bool = field(default=False, init=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("base_power", "frequency", "initial_frequency"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"`{name}` is {getattr(self, name)}, but must be positive.")
        if self.sharing not in ("rating", "dispatch"):
            raise ValueError(f"`sharing` is {self.sharing!r}, but must be 'rating' or 'dispatch'.")
        for name, kinds in _KINDS.items():
            object.__setattr__(self, name, tuple(getattr(self, name)))
            for record in getattr(self, name):
                if not isinstance(record, kinds):
                    raise ValueError(f"`{name}` holds {record!r}, which is no {kinds[0].__name__}.")
        if not any(bus.in_service for bus in self.buses):
            raise ValueError("A case needs at least one bus in service.")
        records = [record for name in _KINDS for record in getattr(self, name)]
        check_records(records, {bus.number for bus in self.buses})
        check_regulation(live_grid(self))

    def set(self, params: Mapping[str, Any]) -> "Case":
        """Return a copy with new values, by the paths and patterns of `System.set`.

        A path may also be any other field of a record, such as `branch_7_8_1.in_service` or
        `gen_1_1.model`.
        """
        records = iter(edited([r for name in _KINDS for r in getattr(self, name)], params))
        new = replace(self, **{k: [next(records) for _ in getattr(self, k)] for k in _KINDS})
        object.__setattr__(new, "_solved", self._solved and self._network() == new._network())
        return new

    def _network(self) -> list[Any]:
        units = [replace(g, model=None) for g in self.generators]
        return [units, self.buses, self.loads, self.branches, self.shunts]

    def build(
        self,
        *,
        loads: Literal["impedance", "current", "power"] = "impedance",
        lines: Literal["static", "dynamic"] = "static",
        unmodelled: Literal["error", "load"] = "error",
        unsupported: Literal["error", "drop"] = "error",
        limits: Literal["error", "widen"] = "error",
        reactive_limits: bool = False,
    ) -> System:
        """Return the `System` of everything in service, having checked that it can start at rest.

        Args:
            loads: What each load holds constant after the power flow. Current gives way to
                impedance below 0.5 pu, and power below 0.7 pu.
            lines: With `"dynamic"`, line currents and the voltages of charged buses are states.
            unmodelled: With `"load"`, a generator without a model is a negative load.
            unsupported: With `"drop"`, what `self.unsupported` and `self.unsupported_models` name
                is left out.
            limits: With `"widen"`, a limit that a unit would start outside is moved to where it
                starts, in every run. A warning names those of the case as it stands.
            reactive_limits: Whether a generator that the power flow takes to a reactive limit is
                built with that `q` in place of its `v_set`.
        """
        options = Options(loads, lines, unmodelled, unsupported, limits, reactive_limits)
        for name, choices in _CHOICES.items():
            if (given := getattr(options, name)) not in choices:
                raise ValueError(
                    f"`{name}` is {given!r}, but must be {' or '.join(map(repr, choices))}."
                )
        return build_system(self, options)

    def summary(self) -> str:
        """Return a few lines on the records, the totals, the models and what has none."""
        return Text(case_summary(self))

    def __repr__(self) -> str:
        return f"Case({', '.join(f'{len(getattr(self, name))} {name}' for name in _KINDS)})"
