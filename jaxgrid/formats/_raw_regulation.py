"""The settings of tap changers and switched shunts in a `.raw` file.

Files often leave them half filled in. One that cannot act is then a fixed device, as in PSS/E.
"""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from ..grid.case import Regulation
from ._draft import Draft
from ._fields import Fields

_HOLDS: dict[int, Any] = {1: "voltage", 2: "reactive", 3: "active"}
_MOST_POSITIONS = 9999


def tap_positions(
    draft: Draft, mode: int, bus: int, ends: tuple[int, int], values: list[float], count: int
) -> Regulation | None:
    """Take COD, CONT and a transformer's buses, with RMA, RMI, VMA and VMI. Ratios are in pu."""
    most, least, high, low = values
    if mode not in _HOLDS or not (least < most and low <= high and 1 < count <= _MOST_POSITIONS):
        return None
    if (mode == 1 and abs(bus) not in draft.bus_types) or (mode != 3 and least <= 0):
        return None
    per = 1 if mode == 1 else draft.base_power
    positions = np.linspace(least, most, count) * (math.pi / 180 if mode == 3 else 1)
    return Regulation(
        holds=_HOLDS[mode],
        bus=abs(bus) if mode == 1 else None,
        low=low / per,
        high=high / per,
        positions=tuple(positions),
        continuous=mode == 3,
        first_side=abs(bus) == ends[0] or (bus < 0 and abs(bus) != ends[1]),
    )


def tap_regulation(
    f: Fields, draft: Draft, revision: int, ends: tuple[int, int], unit: float
) -> Regulation | None:
    """Take the line of the first winding. `unit` turns its ratios into the transformer's."""
    at = 15 if revision >= 34 else 6
    mode, first = f.integer(at, "COD", 0), at + 2 + (revision >= 35)
    names = zip(("RMA", "RMI", "VMA", "VMI"), (1.1, 0.9, 1.1, 0.9), strict=True)
    values = [f.real(i, *name) for i, name in enumerate(names, first)]
    values[:2] = (x * (1 if mode == 3 else unit) for x in values[:2])
    bus, count = f.integer(at + 1, "CONT", 0), f.integer(first + 4, "NTP", 33)
    return tap_positions(draft, mode, bus, ends, values, count)


def shunt_regulation(f: Fields, draft: Draft, revision: int, initial: int) -> Regulation | None:
    """Take a switched shunt's record, and the field of its BINIT."""
    at, band = (1, 2) if revision <= 31 else (1, 4) if revision <= 34 else (2, 5)
    mode, (high, low) = f.integer(at, "MODSW", 1), (f.real(band + k, "VSW", 1) for k in (0, 1))
    width, blocks = 2 + (revision >= 35), []
    for i in range(initial + 1 + (revision >= 36), len(f.cells) - width + 1, width):
        count, size = f.integer(i + width - 2, "N", 0), f.real(i + width - 1, "B", 0)
        if not (0 < count < _MOST_POSITIONS and size):
            break
        blocks += [size / draft.base_power] * count * (width == 2 or f.integer(i, "S", 1) != 0)
    steps = (accumulate(b for b in blocks if b * sign > 0) for sign in (-1, 1))
    positions, bus = (
        sorted([0.0, *(x for side in steps for x in side)]),
        f.integer(band + 2, "SWREG", 0),
    )
    if mode not in (1, 2) or len(positions) < 2 or low > high:
        return None
    held = bus if bus in draft.bus_types else None
    return Regulation(
        bus=held, low=low, high=high, positions=tuple(positions), continuous=mode == 2
    )
