"""Where a case is cut, and the case that is left when one unit stands for the rest."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from jaxtyping import Complex
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from ..common import Patterns, as_patterns, select
from ..grid import Case
from ..grid.case import (
    GeneratorRelay,
    Line,
    Terminal,
    Unit,
    admittance_matrix,
    buses_of,
    regulated_bus,
)

_MAX_TERMINALS = 40
_WEAKEST = 1e-4  # pu; a tie with less admittance is left out.


class Cut:
    """A case's buses in service, split into those that are kept and the rest.

    Attributes:
        kept: Whether each bus is, in the order of `grid.buses`.
        terminals: The positions of the kept buses that a branch joins to the rest.
        inflow: The current that those branches bring to each terminal, for each bus's voltage.
    """

    def __init__(self, case: Case, keep: Patterns) -> None:
        self.case, self.grid = case, case._in_service()
        own = {bus.name: bus.number for bus in case.buses if bus.in_service}
        self.numbers = {own[name] for name in select(as_patterns(keep), own, "bus in service")}
        self._check()
        self._at = at = {bus.number: i for i, bus in enumerate(self.grid.buses)}
        # A star point goes with its transformer.
        whole = {t.name.replace("branch", "bus", 1) for t in case.branches if self.holds(t)}
        self.kept = np.array([b.number in self.numbers or b.name in whole for b in self.grid.buses])
        ends = [(b, self.kept[[at[b.from_bus], at[b.to_bus]]].sum()) for b in self.grid.branches]
        self._beyond = [b for b, inside in ends if inside < 2]
        ties = [b for b, inside in ends if inside == 1]
        for tie in ties:
            if tie.model is not None:
                raise ValueError(f"{tie.name!r} has a model of its own. Keep both of its buses.")
        touched = sorted({at[bus] for b in ties for bus in (b.from_bus, b.to_bus)})
        self.terminals = np.array([i for i in touched if self.kept[i]], int)
        if len(self.terminals) > _MAX_TERMINALS:
            raise ValueError(
                f"{len(self.terminals)} of the kept buses have a branch to the rest of the grid, "
                f"and the limit is {_MAX_TERMINALS}. Keep a region with fewer boundary buses."
            )
        self.inflow = -admittance_matrix(ties, at).tocsr()[self.terminals].toarray()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.grid.buses[i].name for i in self.terminals)

    def holds(self, record: Any) -> bool:
        return self.numbers.issuperset(buses_of(record))

    def _check(self) -> None:
        if len(self.numbers) == sum(bus.in_service for bus in self.case.buses):
            raise ValueError("`keep` names every bus, so there is nothing to replace.")
        if len(self.grid.islands()) > 1:
            raise ValueError("The case has several AC islands. Take all but one out of service.")
        for record in (*self.grid.generators, *self.grid.units):
            buses = set(buses_of(record, measured=True))
            if buses & self.numbers and (outside := buses - self.numbers):
                raise ValueError(
                    f"{record.name!r} uses both kept and replaced buses. Keep "
                    f"'bus_{min(outside)}' too."
                )

    def _ward(self) -> tuple[Complex[np.ndarray, "terminals terminals"], np.ndarray]:
        """Return the rest's series network between the terminals, and their shares in its slack."""
        y, rest = admittance_matrix(self._beyond, self._at, series=True), np.flatnonzero(~self.kept)
        spread = -splu(csc_array(y[rest][:, rest])).solve(y[rest][:, self.terminals].toarray())
        reduced = y[self.terminals][:, self.terminals] + y[self.terminals][:, rest] @ spread
        return reduced, np.abs(spread[[self.grid.buses[i].slack for i in rest]]).sum(axis=0)

    def reduced(self, name: str, model: Any, voltage: Complex[np.ndarray, " buses"]) -> Case:
        """Return the kept records with the unit, whose power flow has the given voltages."""
        case, buses = self.case, [self.grid.buses[i].number for i in self.terminals]
        (ward, shares), v = self._ward(), voltage[self.terminals]
        drawn, ties = -self.inflow @ voltage, []
        for i, k in combinations(range(len(buses)), 2):
            if abs(y := -ward[i, k]) > _WEAKEST:
                ties.append(Line(buses[i], buses[k], r=float((1 / y).real), x=float((1 / y).imag)))
                drawn[[i, k]] -= y * (v[i] - v[k]) * np.array([1, -1])
        ends = {
            key: Terminal(bus, p=float(s.real), q=float(s.imag))
            for key, bus, s in zip(self.names, buses, v * drawn.conj(), strict=True)
        }

        def settled(g: Any) -> Any:
            """A unit that held a voltage beyond the cut holds the one that this gave its bus."""
            if regulated_bus(g) in self.numbers or g.v_set is None:
                return replace(g, regulated_bus=g.regulated_bus if g.v_set else None)
            return replace(g, regulated_bus=None, v_set=float(abs(voltage[self._at[g.bus]])))

        records: Any = {
            kind: [*filter(self.holds, getattr(case, kind))]
            for kind in ("generators", "loads", "branches", "shunts", "units")
        }
        for kind in ("branches", "shunts"):
            records[kind] = [
                replace(r, regulation=None)
                if getattr(getattr(r, "regulation", None), "bus", None) not in {None, *self.numbers}
                else r
                for r in records[kind]
            ]
        records["generators"] = [*map(settled, records["generators"])]
        kept = [
            replace(bus, voltage=float(abs(x)), angle=float(np.angle(x)))
            for bus, x in zip(self.grid.buses, voltage, strict=True)
            if bus.number in self.numbers
        ]
        if not any(bus.slack for bus in kept):
            kept = self._with_slack(kept, records["generators"], ends, shares)
        records["units"].append(Unit(name, model, ends, ties=tuple(ties)))
        relays = [
            relay
            for relay in case.relays
            if not isinstance(relay, GeneratorRelay) or relay.bus in self.numbers
        ]
        return replace(case, buses=kept, **records, relays=relays)

    def _with_slack(
        self, buses: list[Any], generators: list[Any], ends: dict[str, Terminal], shares: np.ndarray
    ) -> list[Any]:
        """Make the terminal nearest to the old slack bus the new one, unless a unit holds it."""
        holders = [g for g in generators if g.in_service and g.v_set is not None]
        held = {bus for g in holders for bus in (g.bus, regulated_bus(g))}
        order = [self.names[i] for i in np.argsort(-shares, kind="stable")]
        if free := [key for key in order if ends[key].bus not in held]:
            bus = next(bus for bus in buses if bus.name == free[0])
            ends[bus.name] = replace(ends[bus.name], v_set=bus.voltage)
            slack = bus.number
        else:
            slack = max(holders, key=lambda g: (regulated_bus(g) == g.bus, g.rating)).bus
        return [replace(bus, slack=bus.number == slack) for bus in buses]
