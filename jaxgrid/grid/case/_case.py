"""A grid's description on the host: named records, checked in plain Python."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Self

from ...common import Patterns, Text, is_known, select
from ._checks import check_records, check_regulation
from ._editing import edited, traced_fields
from ._in_service import InService, in_service
from ._records import Branch, Bus, Generator, Load, Shunt, ThreeWindingTransformer, Unit, buses_of
from ._redispatch import Numbers, Region, scaled_loads, shifted_generators
from ._relays import GeneratorRelay, LoadRelay
from ._summary import case_summary

_KINDS = {
    "buses": (Bus,),
    "generators": (Generator,),
    "loads": (Load,),
    "branches": (Branch, ThreeWindingTransformer),
    "shunts": (Shunt,),
    "units": (Unit,),
}
_RELAYS = {"relays": (LoadRelay, GeneratorRelay)}


@dataclass(frozen=True, repr=False)
class CaseRecords:
    """The records of a `Case`, with their checks and edits."""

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
    units: Sequence[Unit] = ()
    relays: Sequence[LoadRelay | GeneratorRelay] = ()
    # Whether the buses hold a file's solution of this very network.
    _solved: bool = field(default=False, init=False, compare=False)
    # The case that this one was made from by setting traced values.
    _untraced: Any = field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("base_power", "frequency", "initial_frequency"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"`{name}` is {getattr(self, name)}, but must be positive.")
        if self.sharing not in ("rating", "dispatch"):
            raise ValueError(f"`sharing` is {self.sharing!r}, but must be 'rating' or 'dispatch'.")
        for name, kinds in (_KINDS | _RELAYS).items():
            object.__setattr__(self, name, tuple(getattr(self, name)))
            for record in getattr(self, name):
                if not isinstance(record, kinds):
                    raise ValueError(f"`{name}` holds {record!r}, which is no {kinds[0].__name__}.")
        if not any(bus.in_service for bus in self.buses):
            raise ValueError("A case needs at least one bus in service.")
        records = [record for name in _KINDS for record in getattr(self, name)]
        check_records(records, {bus.number for bus in self.buses})
        check_regulation(self._in_service())

    def set(self, params: Mapping[str, Any]) -> Self:
        """Return a copy with new values, by the paths and patterns of `System.set`.

        A path may also be any other field of a record, such as `branch_7_8_1.in_service` or
        `gen_1_1.model`. A module in a model can be replaced by any other. The numbers of the
        network and the dispatch may be traced, for a derivative of `power_flow`.
        """
        records = iter(edited([r for name in _KINDS for r in getattr(self, name)], params))
        new = replace(self, **{k: [next(records) for _ in getattr(self, k)] for k in _KINDS})
        if self._untraced is not None or not is_known(list(params.values())):
            object.__setattr__(new, "_untraced", self._untraced or self)
        else:
            object.__setattr__(new, "_solved", self._solved and self._network() == new._network())
        return new

    def add(self, *records: Any) -> Self:
        """Return a copy with more records: buses, branches, generators, loads, shunts or relays.

        Add a new bus together with a branch that connects it.
        """
        kinds = _KINDS | _RELAYS
        for record in records:
            if not any(isinstance(record, types) for types in kinds.values()):
                raise ValueError(
                    f"`add` takes records such as `jg.Bus` and `jg.Line`, not {record!r}."
                )
        more = {k: [r for r in records if isinstance(r, types)] for k, types in kinds.items()}
        return replace(self, **{k: (*getattr(self, k), *more[k]) for k in kinds})

    def remove(self, *names: str) -> Self:
        """Return a copy without the records that some names or patterns fit.

        All that is connected to a bus goes with it, and a generator's relays go with it. To keep a
        record but switch it off, set its `in_service` to false.
        """
        records = {r.name: r for kind in _KINDS for r in getattr(self, kind)}
        gone = set(select(names, records, "record"))
        buses = {bus.number for bus in self.buses if bus.name in gone}
        gone |= {name for name, r in records.items() if buses.intersection(buses_of(r))}
        kept = {k: [r for r in getattr(self, k) if r.name not in gone] for k in _KINDS}
        relays = [x for x in self.relays if getattr(x, "generator", None) not in gone]
        return replace(self, **kept, relays=relays)

    def scale_load(
        self, factor: float, *, area: Numbers = None, zone: Numbers = None, loads: Patterns = "*"
    ) -> Self:
        """Return a copy in which some loads draw `factor` times their active and reactive power.

        The slack bus makes up the difference, unless `shift_generation` gives it to other units.

        Args:
            area: One number or several, and likewise `zone`. A load must fit all that are given.
            loads: Names or patterns.
        """
        return replace(self, loads=scaled_loads(self, factor, Region(area, zone, loads)))

    def shift_generation(
        self, mw: float, *, area: Numbers = None, zone: Numbers = None, generators: Patterns = "*"
    ) -> Self:
        """Return a copy in which some generators give `mw` more in all, or less if it is negative.

        Each takes a share in proportion to its room up to `p_max`, or down to `p_min`. Without
        those limits it stays between zero and its rating. Units on a slack bus take no share, since
        the power flow sets their output.

        Args:
            area: One number or several, and likewise `zone`, of the generators' buses.
            generators: Names or patterns.
        """
        return replace(
            self, generators=shifted_generators(self, mw, Region(area, zone, generators))
        )

    def _is_traced(self) -> bool:
        records = [record for name in _KINDS for record in getattr(self, name)]
        ends = [end for unit in self.units for end in unit.terminals.values()]
        return any(map(traced_fields, records + ends))

    def _known(self) -> InService:
        """Return what is in service, with the last known value in place of each traced one."""
        earlier = self._untraced and {r.name: r for k in _KINDS for r in getattr(self._untraced, k)}

        def known(record: Any) -> Any:
            if not (traced := traced_fields(record)):
                return record
            old = {key: getattr((earlier or {}).get(record.name), key, None) for key in traced}
            usual = {key: float(key not in ("angle", "shift")) for key in traced}
            return replace(
                record, **usual | {k: x for k, x in old.items() if x is not None and is_known(x)}
            )

        return in_service(*([known(r) for r in getattr(self, k)] for k in InService._fields))

    def _network(self) -> list[Any]:
        """Return the records without their models."""
        records = (record for name in _KINDS for record in getattr(self, name))
        return [replace(r, model=None) if getattr(r, "model", None) else r for r in records]

    def _in_service(self) -> InService:
        return in_service(*(getattr(self, name) for name in InService._fields))

    def summary(self) -> str:
        """Return a few lines on the records, the totals, the models and what has none."""
        return Text(case_summary(self))

    def __repr__(self) -> str:
        shown = [name for name in _KINDS if name != "units" or self.units]
        return f"Case({', '.join(f'{len(getattr(self, name))} {name}' for name in shown)})"
