"""The networks of the frequency study, before its units are placed.

The figures are those of the IEEE 14-bus and WSCC 9-bus test systems, as modified by Roberts et
al., "Continuous-time echo state networks for predicting power system dynamics" (2022).
"""

from dataclasses import replace
from typing import TypeVar

from ..grid import Case
from ..grid.case import Branch, Bus, Generator, Line, Load, Transformer

Record = TypeVar("Record", Bus, Generator, Load, Branch)

TRIP = "Trip"  # The id of the unit that trips.

# fmt: off
_LINES_14 = (  # from, to, r, x, b
    (1, 2, 0.01938, 0.05917, 0.0528), (1, 5, 0.05403, 0.22304, 0.0492),
    (2, 3, 0.04699, 0.19797, 0.0438), (2, 4, 0.05811, 0.17632, 0.0374),
    (2, 5, 0.05695, 0.17388, 0.0340), (3, 4, 0.06701, 0.17103, 0.0346),
    (4, 5, 0.01335, 0.04211, 0.0128), (6, 11, 0.09498, 0.19890, 0.0),
    (6, 12, 0.12291, 0.25581, 0.0), (6, 13, 0.06615, 0.13027, 0.0),
    (7, 9, 0.0, 0.11001, 0.0), (9, 10, 0.03181, 0.08450, 0.0),
    (9, 14, 0.12711, 0.27038, 0.0), (10, 11, 0.08205, 0.19207, 0.0),
    (12, 13, 0.22092, 0.19988, 0.0), (13, 14, 0.17093, 0.34802, 0.0),
)
_TRANSFORMERS_14 = (  # from, to, x, ratio
    (4, 7, 0.20912, 0.978), (4, 9, 0.55618, 0.969), (5, 6, 0.25202, 0.932), (8, 7, 0.17615, 1.0),
)
_LOADS_14 = (  # bus, MW, Mvar
    (2, 21.7, 12.7), (3, 94.2, 19.0), (4, 47.8, 0.0), (5, 7.6, 1.6), (6, 11.2, 7.5),
    (9, 29.5, 16.6), (10, 9.0, 5.8), (11, 3.5, 1.8), (12, 6.1, 1.6), (13, 13.5, 5.8),
    (14, 14.9, 5.0),
)
_GENERATORS_14 = (  # bus, id, MW, voltage
    (1, "1", 193.33, 1.05), (2, "1", 30.0, 1.04), (2, TRIP, 30.0, 1.04), (3, "1", 20.0, 1.01),
    (6, "1", 15.0, 1.06), (8, "1", 10.0, 1.06),
)

_LINES_9 = (
    (5, 4, 0.01, 0.068, 0.176), (6, 4, 0.017, 0.092, 0.158), (7, 5, 0.032, 0.161, 0.306),
    (9, 6, 0.039, 0.1738, 0.358), (7, 8, 0.0085, 0.0576, 0.149), (8, 9, 0.0119, 0.1008, 0.209),
)
_TRANSFORMERS_9 = ((4, 1, 0.0576, 1.0), (2, 7, 0.0625, 1.0), (9, 3, 0.0586, 1.0))
_LOADS_9 = ((5, 125.0, 50.0), (6, 90.0, 30.0), (8, 100.0, 35.0))
_GENERATORS_9 = ((1, "1", 80.2, 1.04), (2, "1", 143.0, 1.025), (3, TRIP, 85.0, 1.025))
# fmt: on

# The ties that join the two halves of each size.
_TIES = {18: [(5, 15)], 36: [(6, 26)], 72: [(8, 48), (28, 68)], 144: [(78, 138), (38, 98)]}


def tie(from_bus: int, to_bus: int, b: float = 0.149) -> Line:
    return Line(from_bus, to_bus, r=0.0085, x=0.0576, b=b)


def renumbered(record: Record, offset: int) -> Record:
    """Return a record of a further copy of a network, which has no slack bus."""
    if isinstance(record, Bus):
        return replace(record, number=record.number + offset, slack=False)
    if isinstance(record, Branch):
        return replace(record, from_bus=record.from_bus + offset, to_bus=record.to_bus + offset)
    return replace(record, bus=record.bus + offset)


def _from_tables(
    buses: int, lines: tuple, transformers: tuple, loads: tuple, generators: tuple
) -> Case:
    return Case(
        [Bus(number, slack=number == 1) for number in range(1, buses + 1)],
        generators=[Generator(bus, id=id, p=mw / 100, v_set=v) for bus, id, mw, v in generators],
        loads=[Load(bus, p=mw / 100, q=mvar / 100) for bus, mw, mvar in loads],
        branches=[Line(f, t, r=r, x=x, b=b) for f, t, r, x, b in lines]
        + [Transformer(f, t, x=x, ratio=ratio) for f, t, x, ratio in transformers],
    )


def _doubled(buses: int) -> Case:
    """Return copies of the 9-bus system; bus `b` of copy `c` has the number `10 c + b`."""
    if buses == 9:
        return _from_tables(9, _LINES_9, _TRANSFORMERS_9, _LOADS_9, _GENERATORS_9)
    half, offset = _doubled(buses // 2), 10 * buses // 18
    return Case(
        [*half.buses, *(renumbered(bus, offset) for bus in half.buses)],
        generators=[
            *half.generators,
            *(replace(renumbered(g, offset), id="1") for g in half.generators),
        ],
        loads=[*half.loads, *(renumbered(load, offset) for load in half.loads)],
        branches=[
            *half.branches,
            *(renumbered(branch, offset) for branch in half._in_service().branches),
            *(tie(*ends) for ends in _TIES[buses]),
        ],
    )


def network(buses: int) -> Case:
    """Return the published network of 14, 18, 36, 72 or 144 buses, with its original dispatch."""
    if buses == 14:
        return _from_tables(14, _LINES_14, _TRANSFORMERS_14, _LOADS_14, _GENERATORS_14)
    case = _doubled(buses)
    # The published networks depart from the rule of their construction in these places.
    if buses == 18:
        generators = [replace(g, v_set=1.03) if g.bus == 1 else g for g in case.generators]
        loads = [replace(load, bus=17) if load.bus == 18 else load for load in case.loads]
        return replace(case, generators=generators, loads=loads)
    if buses == 72:
        generators = [replace(g, p=0.902) if g.bus % 10 == 1 else g for g in case.generators]
        return replace(case, generators=generators)
    return case
