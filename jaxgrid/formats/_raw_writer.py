"""Write a case's network as a PSS/E `.raw` file."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any, Literal

import numpy as np

from .._version import __version__
from ..common import replacing
from ..grid import Case, power_flow
from ..grid.case import Branch, Shunt, Transformer, Unit, buses_of, regulated_bus
from ..grid.flow import PowerFlow, supported
from ._raw_sections import sections_of
from ._raw_written import Records

_HEADINGS = {
    "switch": "SYSTEM SWITCHING DEVICE",
    "two-terminal": "TWO-TERMINAL DC",
    "vsc": "VSC DC LINE",
    "correction": "IMPEDANCE CORRECTION",
    "multi-terminal": "MULTI-TERMINAL DC",
    "multi-section": "MULTI-SECTION LINE",
    "transfer": "INTER-AREA TRANSFER",
    "facts": "FACTS DEVICE",
    "induction": "INDUCTION MACHINE",
}
_HIGHEST_BUS = 999_997


def _at_solution(case: Case, flow: PowerFlow) -> Case:
    """Return the case with a power flow's voltages and outputs in its records."""
    if not flow.ok or not {bus.name for bus in case.buses} <= set(flow.buses):
        raise ValueError("`flow` must be a converged power flow of the case that is written.")
    case = case.set(flow.adjusted) if flow.adjusted else case
    polar = dict(zip(flow.buses, np.c_[flow.magnitude, flow.angle].tolist(), strict=True))
    outputs = dict(zip(flow.generators, np.c_[flow.p, flow.q].tolist(), strict=True))

    def solved(record: Any, name: str) -> Any:
        magnitude, angle = polar.get(name, (0, 0))
        return replace(record, voltage=magnitude, angle=angle) if magnitude else record

    buses = {bus.number: solved(bus, bus.name) for bus in case.buses}
    rises = {bus.number: buses[bus.number].voltage / bus.voltage for bus in case.buses}

    def retapped(unit: Unit) -> Unit:
        """A converter's tap follows its bus, so that its reactive power stays as it is."""
        ends = {
            k: (end := getattr(unit.line, k))._replace(TAP=end.TAP * rises[unit.terminals[k].bus])
            for k in ("rectifier", "inverter")
            if unit.line
        }
        return replace(unit, line=unit.line and unit.line._replace(**ends))

    return replace(
        case,
        buses=[*buses.values()],
        generators=[
            replace(g, **dict(zip("pq", outputs.get(g.name, ()), strict=False)))
            for g in case.generators
        ],
        branches=[
            b if isinstance(b, Branch) else solved(b, b.name.replace("branch", "bus", 1))
            for b in case.branches
        ],
        units=[*map(retapped, case.units)],
    )


def _free_ids(taken: set[str]) -> Iterator[str]:
    return (str(k) for k in count(1) if str(k) not in taken)


def _expressible(case: Case, revision: int, notes: list[str]) -> Case:
    """Return the case with what the format lacks put in other terms, or refuse it."""
    for unit in (unit for unit in case.units if unit.line is None):
        raise ValueError(
            f"A .raw file has no record for {unit.name!r}. Remove it, or replace it with loads."
        )
    for record in (r for r in (*case.generators, *case.loads) if len(r.id) > 2):
        raise ValueError(f"{record.name!r} has an id of more than 2 characters. Shorten it.")
    for bus in (bus for bus in case.buses if not 0 < bus.number <= _HIGHEST_BUS):
        raise ValueError(f"{bus.name!r} needs a number from 1 to {_HIGHEST_BUS} in a .raw file.")
    branches, shunts, circuits = [], list(case.shunts), {}
    for b in case.branches:
        circuits.setdefault(frozenset(buses_of(b)), set()).add(b.circuit)
    for b in case.branches:
        if len(b.circuit) > 2:
            taken = circuits[frozenset(buses_of(b))]
            taken.add(circuit := next(_free_ids(taken)))
            notes.append(f"{b.name} becomes circuit {circuit}")
            b = replace(b, circuit=circuit)
        if isinstance(b, Transformer) and (b.b or b.g_to or b.b_to):
            far = {"g": b.g_to, "b": b.b_to + b.b / 2, "in_service": b.in_service}
            shunts.append(Shunt(b.to_bus, **far, id=b.name))
            notes.append(f"the admittance of {b.name} at its second bus becomes a fixed shunt")
            b = replace(b, b_from=b.b_from + b.b / 2 / b.ratio**2, b=0.0, g_to=0.0, b_to=0.0)
        branches.append(b)
    ids, switched = {s.bus: set() for s in shunts}, set()
    for s in shunts:
        ids[s.bus].add(s.id)
    for i, s in enumerate(shunts):
        own = s.id.startswith("SW") and 2 < len(s.id) < 5
        if (own or s.regulation) and not s.g and (revision > 33 or s.bus not in switched):
            switched.add(s.bus)
            shunts[i] = (
                s if own else replace(s, id=f"SW{next(_free_ids({x[2:] for x in ids[s.bus]}))}")
            )
        elif len(s.id) > 2 or s.regulation:
            shunts[i] = replace(s, id=next(_free_ids(ids[s.bus])), regulation=None)
            notes += [f"{s.name} becomes a fixed shunt"] * (s in case.shunts)
        ids[s.bus].add(shunts[i].id)
    # A unit with a fixed output takes the set-point of its bus, so that no two disagree.
    held = {g.bus: g for g in case.generators if g.in_service and g.v_set is not None}
    voltages = {bus.number: bus.voltage for bus in case.buses}
    voltages |= {regulated_bus(g): g.v_set for g in held.values()}
    generators = [
        g
        if g.v_set is not None
        else replace(
            g,
            v_set=voltages[regulated_bus(held.get(g.bus, g))],
            regulated_bus=held.get(g.bus, g).regulated_bus,
            q_min=g.q,
            q_max=g.q,
        )
        for g in case.generators
    ]
    return replace(case, branches=branches, shunts=shunts, generators=generators)


def _cell(x: Any) -> str:
    if isinstance(x, str):
        return "'{}'".format("".join(c if c.isprintable() and c not in "'\"" else " " for c in x))
    return str(int(x)) if isinstance(x, bool | int | np.integer) else repr(float(f"{x:.15g}"))


def write_raw(
    path: str | os.PathLike[str],
    case: Case,
    *,
    revision: Literal[33, 35] = 33,
    flow: PowerFlow | None = None,
    unsupported: Literal["error", "drop"] = "error",
) -> None:
    """Write a solved network to a PSS/E `.raw` file, in the Windows-1252 encoding.

    Use `write_dyr` for the dynamic models. A warning lists everything that has to be converted to
    fit the format. The names and the interchanges of areas, and the taps of three-winding
    transformers, are not kept.

    Args:
        flow: The solution to store. By default it is `power_flow(case)`, so give one if you solve
            with options such as `reactive_limits`.
        unsupported: With `"drop"`, the equipment in the case's `unsupported` is left out.
    """
    if not isinstance(case, Case):
        raise ValueError(f"Call `write_raw(path, case)` with a Case, not a {type(case).__name__}.")
    if revision not in (33, 35):
        raise ValueError(f"`revision` is {revision!r}, but must be 33 or 35.")
    supported(case, unsupported)
    notes: list[str] = []
    solved = _at_solution(case, power_flow(case, unsupported="drop") if flow is None else flow)
    fixed = {g.name for g in case.generators if g.v_set is None}
    records = Records(_expressible(solved, revision, notes), revision, fixed).by_section()
    first = 0, case.base_power, revision, 0, 1, case.frequency
    lines = [", ".join(map(_cell, first)), f"Written by jaxgrid {__version__}", ""]
    names = ["system-wide"] * (revision > 33) + [
        *sections_of(revision),
        *["substation"] * (revision > 33),
    ]
    headings = [f"{_HEADINGS.get(name, name.upper())} DATA" for name in names]
    for name, heading, following in zip(names, headings, [*headings[1:], ""], strict=True):
        lines += [", ".join(map(_cell, cells)) for cells in records.get(name, ())]
        lines.append(f"0 / END OF {heading}" + f", BEGIN {following}" * bool(following))
    text = "".join(f"{line}\n" for line in [*lines, "Q"])
    if (data := text.encode("cp1252", "replace")).decode("cp1252") != text:
        notes.append("letters that Windows-1252 lacks become '?'")
    with replacing(path) as file:
        file.write(data)
    if notes:
        more = f"; and {len(notes) - 5} more changes" * (len(notes) > 5)
        warnings.warn(f"{path}: {'; '.join(notes[:5])}{more}.", stacklevel=2)
