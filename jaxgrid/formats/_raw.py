"""The records of a PSS/E `.raw` file, revisions 23 and 30 to 36."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..grid.case import Generator, Line, Load, Shunt, SourceImpedance
from ._draft import Draft
from ._fields import Fields
from ._raw_hvdc import two_terminal
from ._raw_regulation import shunt_regulation
from ._raw_revision_23 import read_revision_23
from ._raw_sections import outline
from ._raw_transformers import correction_tables, transformer

# For each section without a model: what it holds, and the line and field of its status.
_UNSUPPORTED = {
    "droop": ("the voltage droop control", 0, 1, 1),
    "vsc": ("the VSC HVDC line", 0, 1, 1),
    "multi-terminal": ("the multi-terminal HVDC line", 0, 4, 0),
    "facts": ("the FACTS device", 0, 3, 1),
    "gne": ("the GNE device", 1, 0, 1),
    "induction": ("the induction machine at bus", 0, 2, 1),
}


def _groups(f: Fields, places: tuple[int, ...], usual: Mapping[str, int]) -> dict[str, Any]:
    """Return a record's area, zone and owner, or the `usual` ones where it has none."""
    names = zip(("area", "zone", "owner"), places, strict=True)
    return {name: f.integer(i, name.upper(), 0) or usual.get(name, 1) for name, i in names}


def _bus(f: Fields, draft: Draft, revision: int) -> None:
    vm, base = 8 if revision == 30 else 7, draft.base_power
    groups = _groups(f, (6, 7, 10) if revision == 30 else (4, 5, 6), {})
    number = draft.add_bus(
        f,
        f.integer(3, "IDE", 1, range(1, 5)),
        voltage=f.positive(vm, "VM", 1),
        angle=math.radians(f.real(vm + 1, "VA", 0)),
        base_kv=f.real(2, "BASKV", 0),
        label=f.text(1),
        **groups,
    )
    draft.groups[number] = groups
    if revision == 30 and (y := complex(f.real(4, "GL", 0), f.real(5, "BL", 0)) / base):
        draft.add("shunts", Shunt(number, g=y.real, b=y.imag), f)


def _load(f: Fields, draft: Draft, revision: int) -> None:
    names, base = ("PL", "QL", "IP", "IQ", "YP", "YQ"), draft.base_power
    p, q, ip, iq, yp, yq = (f.real(i, name, 0) / base for i, name in enumerate(names, 5))
    if revision >= 34 and f.integer(16, "DGENF", 0):
        p, q = p - f.real(14, "DGENP", 0) / base, q - f.real(15, "DGENQ", 0) / base
    bus = draft.bus(f, 0).number
    load = Load(
        bus,
        p=p,
        q=q,
        p_current=ip,
        q_current=iq,
        p_impedance=yp,
        q_impedance=-yq,  # YQ is a susceptance.
        id=f.identifier(1),
        in_service=f.status(2, "STATUS"),
        **_groups(f, (3, 4, 11), draft.groups.get(bus, {})),
    )
    draft.add("loads", load, f)


def _fixed_shunt(f: Fields, draft: Draft, revision: int) -> None:
    g, b = f.real(3, "GL", 0) / draft.base_power, f.real(4, "BL", 0) / draft.base_power
    bus, closed = draft.bus(f, 0).number, f.status(2, "STATUS")
    draft.add("shunts", Shunt(bus, g=g, b=b, id=f.identifier(1), in_service=closed), f)


def _switched_shunt(f: Fields, draft: Draft, revision: int) -> None:
    status, initial = (
        (None, 5)
        if revision == 23
        else (None, 7)
        if revision <= 31
        else (3, 9)
        if revision <= 34
        else (4, 11)
    )
    shunt = Shunt(
        draft.bus(f, 0).number,
        b=f.real(initial, "BINIT", 0) / draft.base_power,
        id="SW" + (f.identifier(1) if revision >= 35 else "1"),
        in_service=status is None or f.status(status, "STAT"),
        regulation=shunt_regulation(f, draft, revision, initial),
    )
    draft.add("shunts", shunt, f)


def _generator(f: Fields, draft: Draft, revision: int) -> None:
    bus, base, later = draft.bus(f, 0).number, draft.base_power, revision >= 35
    p, q = f.real(2, "PG", 0) / base, f.real(3, "QG", 0) / base
    q_max, q_min = f.limit(4, "QT", 9999) / base, f.limit(5, "QB", -9999) / base
    remote = abs(f.integer(7, "IREG", 0)) or bus
    wind = f.integer(26 + 2 * later, "WMOD", 0, range(5))
    if wind in (2, 3):  # A power factor gives the limits, or the reactive power itself.
        factor = f.real(27 + 2 * later, "WPF", 1)
        if not 1e-6 < abs(factor) <= 1:
            raise f.error(f"WPF is {factor:g}, but must be a power factor.")
        reactive = p * math.sqrt(1 - factor**2) / factor
        q, q_min, q_max = reactive if wind == 3 else q, -abs(reactive), abs(reactive)
    kind, closed = draft.bus_types.get(bus, 2), f.status(14 + later, "STAT")
    # A swing bus is held by its own units alone.
    elsewhere = remote != bus and 3 not in (kind, draft.bus_types.get(remote))
    names = enumerate(("ZR", "ZX", "RT", "XT"), 9 + later)
    zr, zx, rt, xt = (f.real(i, name, float(name == "ZX")) for i, name in names)
    generator = Generator(
        bus,
        rating=f.positive(8 + later, "MBASE", base),
        p=p,
        q=q,
        v_set=None if wind == 3 and kind != 3 else f.positive(6, "VS", 1),
        regulated_bus=remote if elsewhere else None,
        q_weight=f.positive(15 + later, "RMPCT", 100) / 100,
        q_min=q_min,
        q_max=q_max,
        id=f.identifier(1),
        in_service=closed and kind != 1,
        p_min=f.limit(17 + later, "PB", -9999) / base,
        p_max=f.limit(16 + later, "PT", 9999) / base,
        source=SourceImpedance(zr, zx, rt, xt, f.positive(13 + later, "GTAP", 1)),
    )
    draft.add("generators", generator, f)
    if closed and kind == 1:
        draft.note("these are on buses of type 1, and so are out of service", generator.name)


def _branch(f: Fields, draft: Draft, revision: int) -> None:
    first = 19 if revision >= 34 else 9
    gi, bi, gj, bj = (f.real(i, name, 0) for i, name in enumerate(("GI", "BI", "GJ", "BJ"), first))
    line = Line(
        draft.bus(f, 0).number,
        draft.bus(f, 1).number,
        r=f.real(3, "R", 0),
        x=f.real(4, "X"),
        b=f.real(5, "B", 0),
        g_from=gi,
        b_from=bi,
        g_to=gj,
        b_to=bj,
        circuit=f.identifier(2),
        in_service=f.status(first + 4, "ST"),
        ratings=f.ratings(7 if revision >= 34 else 6),
    )
    draft.add("branches", line, f)


def _switch(f: Fields, draft: Draft, revision: int) -> None:
    line = Line(
        draft.bus(f, 0).number,
        draft.bus(f, 1).number,
        x=f.positive(3, "X", 1e-4),
        circuit=f.identifier(2),
        in_service=f.integer(5 if revision == 36 else 16, "STAT", 1, range(3)) != 0,
        static=True,
    )
    draft.add("branches", line, f)


_READERS = {
    "bus": _bus,
    "load": _load,
    "fixed shunt": _fixed_shunt,
    "generator": _generator,
    "branch": _branch,
    "switch": _switch,
    "switched shunt": _switched_shunt,
}


def read_raw(path: Path, encoding: str | None) -> Draft:
    header, revision, sections = outline(path, encoding)
    draft = Draft(path, header.positive(1, "SBASE", 100), header.positive(5, "BASFRQ", 60))
    tables = correction_tables(sections["correction"], revision)
    if revision == 23:
        buses, branches, taps = (sections.pop(x, []) for x in ("bus", "branch", "adjustment"))
        read_revision_23(buses, branches, taps, draft, tables)
    for name, read in _READERS.items():
        for (fields,) in sections[name]:
            read(fields, draft, revision)
    for record in sections["two-terminal"]:
        two_terminal(record, draft, revision)
    for record in sections["transformer"]:
        draft.add("branches", transformer(record, draft, revision, tables), record[0])
    for name, (what, line, field, default) in _UNSUPPORTED.items():
        for record in sections[name]:
            if record[min(line, len(record) - 1)].integer(field, "the status", default):
                draft.lacks(f"{what} {record[0].text(0)!r}", record[0])
    return draft
