"""The fields of each record of a `.raw` file of revision 33 or 35, from those of a case."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from ..grid import Case
from ..grid.case import Generator, Line, Shunt, SourceImpedance, Transformer, Unit
from ..grid.flow import source_impedance

Cells: TypeAlias = list[Any]

_UNLIMITED = 9999.0
_OWNERS = [1, 1.0, 0, 1.0, 0, 1.0, 0, 1.0]
_MODES = {"voltage": 1, "reactive": 2, "active": 3}
_MOST_BLOCKS = 8


class Records:
    """Take a case that the format can hold, and the generators whose reactive power is fixed."""

    def __init__(self, case: Case, revision: int, fixed: Collection[str]) -> None:
        self.case, self.base, self.later, self.fixed = case, case.base_power, revision > 33, fixed

    def by_section(self) -> dict[str, list[Cells]]:
        case, lines = self.case, [b for b in self.case.branches if isinstance(b, Line)]
        transformers = [b for b in case.branches if not isinstance(b, Line)]
        switched = [s for s in case.shunts if len(s.id) > 2]
        groups = {
            key: sorted({getattr(x, key) or 1 for x in (*case.buses, *case.loads)})
            for key in ("area", "zone", "owner")
        }
        return {
            "bus": [*self._buses()],
            "load": [*self._loads()],
            "fixed shunt": [
                [s.bus, s.id, s.in_service, *self._mw(s.g, s.b)]
                for s in case.shunts
                if len(s.id) < 3
            ],
            "generator": [*map(self._generator, case.generators)],
            "branch": [*map(self._line, lines)],
            "transformer": [line for t in transformers for line in self._transformer(t)],
            "area": [[k, 0, 0.0, 10.0, f"AREA {k}"] for k in groups["area"]],
            "two-terminal": [line for unit in case.units for line in self._link(unit)],
            "zone": [[k, f"ZONE {k}"] for k in groups["zone"]],
            "owner": [[k, f"OWNER {k}"] for k in sorted({1, *groups["owner"]})],
            "switched shunt": [*map(self._switched, switched)],
        }

    def _mw(self, *values: float) -> list[float]:
        return [self.base * x if math.isfinite(x) else math.copysign(_UNLIMITED, x) for x in values]

    def _ratings(self, ratings: tuple[float, ...]) -> list[float]:
        return [*map(float, ratings), *[0.0] * 12][: 12 if self.later else 3]

    def _buses(self) -> Iterator[Cells]:
        powered = {g.bus for g in self.case.generators if g.in_service}
        for b in self.case.buses:
            kind = 4 if not b.in_service else 3 if b.slack else 2 if b.number in powered else 1
            place = [
                b.number,
                b.label,
                float(b.base_kv),
                kind,
                b.area or 1,
                b.zone or 1,
                b.owner or 1,
            ]
            yield [*place, b.voltage, math.degrees(b.angle), 1.1, 0.9, 1.1, 0.9]

    def _loads(self) -> Iterator[Cells]:
        for d in self.case.loads:
            powers = self._mw(d.p, d.q, d.p_current, d.q_current, d.p_impedance, 0 - d.q_impedance)
            distributed = [0.0, 0.0, 0, ""] * self.later
            yield [
                d.bus,
                d.id,
                d.in_service,
                d.area or 1,
                d.zone or 1,
                *powers,
                d.owner or 1,
                1,
                0,
                *distributed,
            ]

    def _generator(self, g: Generator) -> Cells:
        source = g.source or SourceImpedance()
        if source.x is None:
            source = source._replace(x=1.0)
            with suppress(ValueError):
                z = source_impedance(g) or _UNLIMITED * 1j
                source = source._replace(r=z.real, x=z.imag)
        # A fixed power factor is the format's only way to say that a unit holds no voltage.
        factor = math.copysign(g.p / abs(complex(g.p, g.q)), g.p * g.q) if g.p else 0.0
        control = [3, factor] if g.name in self.fixed and abs(factor) > 1e-3 else [0, 1.0]
        return [
            *(g.bus, g.id, *self._mw(g.p, g.q, g.q_max, g.q_min), g.v_set, g.regulated_bus or 0),
            *[0] * self.later,
            *(
                float(g.rating),
                *source,
                g.in_service,
                100 * g.q_weight,
                *self._mw(g.p_max, g.p_min),
            ),
            *[0] * self.later,
            *_OWNERS,
            *control,
        ]

    def _line(self, b: Line) -> Cells:
        start = [b.from_bus, b.to_bus, b.circuit, *map(float, (b.r, b.x, b.b)), *[""] * self.later]
        ends = map(float, (b.g_from, b.b_from, b.g_to, b.b_to))
        return [*start, *self._ratings(b.ratings), *ends, b.in_service, 1, 0.0, *_OWNERS]

    def _winding(self, w: Any) -> Cells:
        mode, bus, band, count = 0, 0, [1.1, 0.9, 1.1, 0.9], 33
        if (x := getattr(w, "regulation", None)) is not None:
            mode, count = _MODES[x.holds], len(x.positions)
            ends = np.array([x.positions[-1], x.positions[0]])
            band = [*(np.degrees(ends) if mode == 3 else ends)]
            band += [x.high, x.low] if mode == 1 else self._mw(x.high, x.low)
            bus = (x.bus or (w.from_bus if x.first_side else w.to_bus)) * (mode == 1)
            bus *= -1 if x.first_side else 1
        start = [float(w.ratio), 0.0, math.degrees(w.shift), *self._ratings(w.ratings)]
        return [*start, mode, bus, *[0] * self.later, *band, count, 0, 0.0, 0.0, 0.0]

    def _transformer(self, t: Any) -> list[Cells]:
        if isinstance(t, Transformer):
            buses, y, status = [t.from_bus, t.to_bus, 0], [t.g_from, t.b_from], int(t.in_service)
            lines = [[float(t.r), float(t.x), self.base], self._winding(t), [1.0, 0.0]]
        else:
            out = [k for k, w in zip((4, 2, 3), t.windings, strict=True) if not w.in_service]
            status = 0 if len(out) > 1 or not t.in_service else [*out, 1][0]
            buses, y = [w.bus for w in t.windings], [t.g, t.b]
            pairs = zip(t.windings, [*t.windings[1:], t.first], strict=True)
            z = [x for a, b in pairs for x in (float(a.r + b.r), float(a.x + b.x), self.base)]
            lines = [[*z, t.voltage, math.degrees(t.angle)], *map(self._winding, t.windings)]
        first = [*buses, t.circuit, 1, 1, 1, *map(float, y), 2, "", status, *_OWNERS, ""]
        return [first + [0] * (self.later and len(lines) > 3), *lines]

    def _link(self, unit: Unit) -> list[Cells]:
        line: Any = unit.line
        ends = [
            [unit.terminals[k].bus, *getattr(line, k), 0, *[0] * self.later, 0, 0, "1", 0.0]
            for k in ("rectifier", "inverter")
        ]
        return [[line.name, line.MDC * unit.in_service, *line[2:8], "I", 0.0, 20, 1.0], *ends]

    def _switched(self, s: Shunt) -> Cells:
        mode, band, bus, blocks = 0, [1.0, 1.0], 0, [(1, self.base * s.b)]
        if (x := s.regulation) is not None:
            mode, band, bus = 1 + x.continuous, [x.high, x.low], x.bus or 0
            sides = [b for b in x.positions if b < 0][::-1], [b for b in x.positions if b > 0]
            steps = [round(b, 9) for side in sides for b in self.base * np.diff([0, *side])]
            runs = [(len([*run]), size) for size, run in groupby(steps)]
            blocks = [(min(n - k, 9), size) for n, size in runs for k in range(0, n, 9)]
            if len(blocks) > _MOST_BLOCKS:  # PSS/E allows 9 steps to a block, and others more.
                blocks = runs
            if len(blocks) > _MOST_BLOCKS:
                raise ValueError(
                    f"{s.name!r} has more than {_MOST_BLOCKS} sizes of step. Merge some."
                )
        start = [s.bus, *[s.id[2:]] * self.later, mode, 0, s.in_service, *band, bus]
        cells = [cell for block in blocks for cell in (*[1] * self.later, *block)]
        return [*start, *[0] * self.later, 100.0, "", self.base * s.b, *cells]
