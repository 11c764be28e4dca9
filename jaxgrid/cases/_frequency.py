"""The frequency study of Roberts et al. (2022): a trip in a grid of machines and inverters."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from numbers import Integral
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from ..common import Patterns, as_patterns, is_known, matches
from ..grid import Case, power_flow
from ..grid.assembly import System
from ..grid.case import Generator, Line
from ..grid.run import TripGenerator, simulate
from ..results import Solution
from ..studies import Parameters, Study, check_parameters
from ._frequency_units import GRID_FOLLOWING, GRID_FORMING, machine
from ._networks import TRIP, network, renumbered, tie

_BOUNDS = {"cig": (0.1, 0.8), "gfm": (0.1, 0.4)}
_TRIP_TIME, _TRIP_SHARE, _TRIP_DISPATCH = 10.0, 0.04, 0.7
_BLOCK, _BLOCK_OFFSET, _BLOCK_TIES = 144, 1000, (8, 48, 98, 138)
_MAX_BUSES = 16 * _BLOCK


def _shares(cig: Any, gfm: Any) -> dict[str, Any]:
    """Return each unit's share of its converter bus, by id."""
    return {"1": 1 - cig, "gfm": cig * gfm, "gfl": cig * (1 - gfm)}


class _Site(NamedTuple):
    """A converter bus: its capacity, MVA, and its generation, pu."""

    capacity: float
    p: float


def _published(buses: int, nominal: Mapping[str, float]) -> tuple[Case, dict[int, _Site]]:
    """Return a published network with the study's units on it, and its converter buses."""
    case = network(buses)

    def shares_of(g: Generator) -> Mapping[str, Any]:
        if g.id == TRIP:
            return {TRIP: 1.0} if buses == 14 else {TRIP: 1.0, "gfm": 0.02, "gfl": 0.15}
        return {"1": 1.0} if g.bus == 1 else _shares(**nominal)

    # With the study's own units, the published dispatch needs no program of its own.
    split = [
        replace(g, id=id, p=g.p * (i == 0))
        for g in case.generators
        for i, id in enumerate(shares_of(g))
    ]
    total = 100 * float(np.asarray(power_flow(replace(case, generators=split)).p).sum())
    capacity = {
        g.bus: {1: 40.0}.get(g.bus, 70.0)
        if buses == 14
        else {1: 200.0, 2: 175.0, 3: 100.0}[g.bus % 10]
        for g in case.generators
        if g.id != TRIP
    }
    dispatch = (1 - _TRIP_SHARE) * total / sum(capacity.values())
    units, sites = [], {}
    for position, g in enumerate(case.generators):
        models = {"gfm": GRID_FORMING, "gfl": GRID_FOLLOWING, g.id: machine(position, buses)}
        if g.id == TRIP:
            loading, rating = _TRIP_DISPATCH, _TRIP_SHARE * total / _TRIP_DISPATCH
        else:
            loading, rating = dispatch, capacity[g.bus]
            if g.bus != 1:
                sites[g.bus] = _Site(rating, loading * rating / 100)
        units += [
            replace(
                g, id=id, model=models[id], rating=share * rating, p=share * rating * loading / 100
            )
            for id, share in shares_of(g).items()
        ]
    return replace(case, generators=units), sites


def _repeated(block: Case, sites: dict[int, _Site], count: int) -> tuple[Case, dict[int, _Site]]:
    """Return copies of the solved 144-bus system, tied so that each repeats its trace."""
    flow = power_flow(block)
    solved = zip(block.buses, flow.magnitude.tolist(), flow.angle.tolist(), strict=True)
    buses = [replace(bus, voltage=magnitude, angle=angle) for bus, magnitude, angle in solved]
    generators = [replace(g, p=p) for g, p in zip(block.generators, flow.p.tolist(), strict=True)]
    offsets = range(_BLOCK_OFFSET, count * _BLOCK_OFFSET, _BLOCK_OFFSET)

    def copies(records: Any) -> list[Any]:
        return [*records, *(renumbered(record, offset) for offset in offsets for record in records)]

    ties = [tie(bus + o - _BLOCK_OFFSET, bus + o, b=0.0) for o in offsets for bus in _BLOCK_TIES]
    case = Case(
        copies(buses),
        generators=copies(generators),
        loads=copies(block.loads),
        branches=copies(block.branches) + ties,
    )
    return case, {bus + o: site for o in (0, *offsets) for bus, site in sites.items()}


class FrequencyStudy(Study):
    """A `Study` that also shows what it is made of.

    Attributes:
        case: The grid at the nominal parameters.
        events: The trip.
        ts: The default sample times, s.
        outputs: The default outputs: the speeds of the surviving machines, the voltages of the
            buses with line charging, and the line currents, in the frame of the slack machine.
    """

    # At the default tolerance, the solver's error would be as large as a surrogate's.
    _training_options = MappingProxyType({"rtol": 1e-8, "atol": 1e-8})

    def __init__(self, buses: int) -> None:
        nominal = {"cig": 0.23, "gfm": 3 / 23} if buses == 14 else {"cig": 0.17, "gfm": 2 / 17}
        super().__init__(self._simulate, _BOUNDS, nominal)
        self.case, sites = _published(min(buses, _BLOCK), nominal)
        if buses > _BLOCK:
            self.case, sites = _repeated(self.case, sites, buses // _BLOCK)
        self._system = self.case.build(lines="dynamic")
        self._sites = sites
        self._resized = jax.jit(self._resize)
        generators: tuple[Generator, ...] = tuple(self.case.generators)
        self.events = tuple(TripGenerator(g.name, _TRIP_TIME) for g in generators if g.id == TRIP)
        self.ts = np.arange(801) / 10
        lines = [branch for branch in self.case.branches if isinstance(branch, Line)]
        charged = sorted({bus for line in lines if line.b for bus in (line.from_bus, line.to_bus)})
        self.outputs = (
            *(f"{g.name}.speed" for g in generators if g.id == "1"),
            *(f"bus_{bus}.voltage_{part}" for part in ("real", "imag") for bus in charged),
            *(f"{line.name}.current_{part}" for part in ("real", "imag") for line in lines),
        )

    def _resize(self, system: System, params: dict[str, Array]) -> System:
        # Sites of one size share a value, which keeps the trace short on a large grid.
        values: dict[tuple[float, str], Array] = {}
        changes = {}
        for id, share in _shares(**params).items():
            for bus, site in self._sites.items():
                for key, whole in (("rating", site.capacity), ("p", site.p)):
                    if (whole, id) not in values:
                        values[whole, id] = whole * share
                    changes[f"gen_{bus}_{id}.{key}"] = values[whole, id]
        return system.set(changes)

    def system(self, params: Parameters) -> System:
        """Return the grid at `params`, to change further or to run with other events."""
        values = check_parameters(params, self.bounds)
        for name, value in params.items():
            if is_known(value) and not 0 < np.asarray(value) < 1:
                raise ValueError(f"{name!r} is {value}, but a share lies strictly between 0 and 1.")
        return self._resized(self._system, values)

    def _simulate(
        self,
        params: dict[str, Array],
        *,
        ts: ArrayLike | None = None,
        outputs: Patterns | None = None,
        **options: Any,
    ) -> Solution:
        names = self.outputs
        if outputs is not None:
            # A pattern means the same here as in a surrogate, which has the default outputs only.
            names = [n for p in as_patterns(outputs) for n in matches(p, self.outputs) or [p]]
        system = (
            self.system(params)
            if options.get("throw", True)
            else self._resized(self._system, params)
        )
        options = {"frame": "gen_1_1", "outputs": names, "start": 0.0, **options}
        return simulate(system, self.ts if ts is None else ts, self.events, **options)


_built = cache(FrequencyStudy)


def frequency_study(buses: int = 14) -> FrequencyStudy:
    """Return the study of how low frequency falls when 4% of generation trips at t = 10 s.

    `cig`, from 0.1 to 0.8, is the inverters' share of the capacity at each bus that has inverters,
    and `gfm`, from 0.1 to 0.4, is the share of those that is grid-forming. A call samples t = 0,
    0.1, ..., 80 s unless given `ts=`, and takes the other options of `simulate`.

    Args:
        buses: 14, 18, 36, 72 or 144 as published, or a multiple of 144 up to 2304.
    """
    known = isinstance(buses, Integral) and (
        buses in (14, 18, 36, 72) or (buses > 0 and buses % _BLOCK == 0)
    )
    if not known or buses > _MAX_BUSES:
        raise ValueError(
            f"There is no study of {buses!r} buses. Choose 14, 18, 36, 72, 144, or a multiple of "
            f"144 up to {_MAX_BUSES}."
        )
    return _built(int(buses))
