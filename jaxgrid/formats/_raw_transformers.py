"""Transformers of a `.raw` file, in any of its units, as per-unit records."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..grid.case import Bus, ThreeWindingTransformer, Transformer, Winding
from ._draft import SHORTEST, Draft
from ._fields import Fields
from ._raw_regulation import tap_regulation

Tables = dict[int, tuple[np.ndarray, np.ndarray]]


def correction_tables(records: list[list[Fields]], revision: int) -> Tables:
    """Return each table's ratios or angles, and the factors on the impedance there."""
    tables, width = {}, 3 if revision >= 34 else 2
    for record in records:
        values = [f.real(i, "a point", 0) for f in record for i in range(len(f.cells))][1:]
        rows = np.pad(values, (0, -len(values) % width)).reshape(-1, width)
        rows = rows[rows[:, 1:].any(axis=1)]
        if not len(rows) or np.any(np.diff(rows[:, 0]) <= 0):
            raise record[0].error("the points of an impedance correction table must rise.")
        tables[record[0].integer(0, "I")] = rows[:, 0], rows[:, 1:] @ [1, 1j][: width - 1]
    return tables


class _Side(NamedTuple):
    """A winding's ratio, pu of its bus; its shift, rad; and its impedance correction."""

    bus: Bus
    ratio: float
    shift: float
    factor: complex


def _kv(bus: Bus, source: Fields) -> float:
    if bus.base_kv < 1e-9:
        raise source.error(f"the winding is in kV, so bus {bus.number} needs a base voltage.")
    return bus.base_kv


def _nominal(line: Fields, bus: Bus) -> float:
    """Return a winding's nominal voltage, pu of its bus."""
    return line.positive(1, "NOMV") / _kv(bus, line) if line.real(1, "NOMV", 0) else 1.0


def _side(line: Fields, bus: Bus, cw: int, revision: int, tables: Tables) -> _Side:
    if cw == 2:
        ratio = line.positive(0, "WINDV", _kv(bus, line)) / bus.base_kv
    else:
        ratio = line.positive(0, "WINDV", 1) * (_nominal(line, bus) if cw == 3 else 1)
    angle, factor = line.real(2, "ANG", 0), 1
    mode, table = (6, 13) if revision < 34 else (15, 22 + (revision > 34))
    if number := line.integer(table, "TAB", 0):
        if number not in tables:
            raise line.error(f"there is no impedance correction table {number}. Set TAB to 0.")
        shifts = abs(line.integer(mode, "COD", 0)) in (3, 5)
        factor = complex(
            np.interp(angle if shifts else ratio / _nominal(line, bus), *tables[number])
        )
    return _Side(bus, ratio, math.radians(angle), factor)


def _impedance(line: Fields, i: int, cz: int, base: float) -> complex:
    """Return the impedance between two windings, on the system's MVA base."""
    r, x = line.real(i, "R", 0), line.real(i + 1, "X")
    if cz == 1:
        return complex(r, x)
    rating = line.positive(i + 2, "SBASE", base)
    if cz == 3:  # The load loss in watts, and the impedance's magnitude.
        r /= 1e6 * rating
        if abs(r) > abs(x):
            raise line.error(f"the load loss gives R = {r:g} pu, more than |Z| = {x:g}. Check CZ.")
        x = math.copysign(math.sqrt(x**2 - r**2), x)
    return complex(r, x) * base / rating


def _magnetising(record: list[Fields], bus: Bus, base: float) -> complex:
    first = record[0]
    g, b = first.real(7, "MAG1", 0), first.real(8, "MAG2", 0)
    if first.integer(6, "CM", 1, range(1, 3)) == 1 or not (g or b):
        return complex(g, b)
    # The no-load loss in watts, and the exciting current in pu of the first winding.
    g, y = g / (1e6 * base), b * record[1].positive(2, "SBASE", base) / base
    if y and abs(g) > abs(y):
        raise first.error(f"the no-load loss needs more than the exciting current {b:g}. Check CM.")
    return complex(g, -math.sqrt(max(y**2 - g**2, 0))) / _nominal(record[2], bus) ** 2


def transformer(
    record: list[Fields], draft: Draft, revision: int, tables: Tables
) -> Transformer | ThreeWindingTransformer:
    first, impedances, *windings = record
    cw, cz = (first.integer(i, name, 1, range(1, 4)) for i, name in ((4, "CW"), (5, "CZ")))
    sides = [_side(w, draft.bus(first, i), cw, revision, tables) for i, w in enumerate(windings)]
    y, circuit = _magnetising(record, sides[0].bus, draft.base_power), first.identifier(3)
    if len(sides) == 2:
        # The impedance lies between two ideal ratios, so taking out the second scales it.
        near, far = sides
        z = _impedance(impedances, 0, cz, draft.base_power) * near.factor * far.ratio**2
        unit = {1: 1, 2: 1 / (near.bus.base_kv or 1)}.get(cw) or _nominal(windings[0], near.bus)
        ends = near.bus.number, far.bus.number
        return Transformer(
            near.bus.number,
            far.bus.number,
            r=z.real,
            x=z.imag,
            g_from=y.real,
            b_from=y.imag,
            ratio=near.ratio / far.ratio,
            shift=near.shift,
            circuit=circuit,
            in_service=first.status(11, "STAT"),
            ratings=windings[0].ratings(3),
            regulation=tap_regulation(windings[0], draft, revision, ends, unit / far.ratio),
        )

    status = first.integer(11, "STAT", 1, range(5))
    pairs = [_impedance(impedances, i, cz, draft.base_power) for i in (0, 3, 6)]
    factors = [side.factor for side in sides]
    if revision >= 34 and first.integer(21, "ZCOD", 0):  # The tables correct the pairs instead.
        pairs, factors = [z * f for z, f in zip(pairs, factors, strict=True)], [1, 1, 1]

    def winding(i: int, status_if_out: int) -> Winding:
        z = (sum(pairs) / 2 - pairs[(i + 1) % 3]) * factors[i]
        z = z if abs(z) > SHORTEST else SHORTEST * 1j
        bus, ratio, shift, _ = sides[i]
        closed = status != status_if_out
        own: Any = {"in_service": closed, "ratings": windings[i].ratings(3)}
        return Winding(bus.number, r=z.real, x=z.imag, ratio=ratio, shift=shift, **own)

    return ThreeWindingTransformer(
        winding(0, 4),
        winding(1, 2),
        winding(2, 3),
        g=y.real,
        b=y.imag,
        voltage=impedances.positive(9, "VMSTAR", 1),
        angle=math.radians(impedances.real(10, "ANSTAR", math.degrees(sides[0].bus.angle))),
        circuit=circuit,
        in_service=status != 0,
    )
