"""Revision 23 of the `.raw` file, whose buses hold their loads and whose branches their ratios."""

import math
from typing import Any

import numpy as np

from ..grid.case import Line, Load, Shunt, Transformer
from ._draft import Draft
from ._fields import Fields
from ._raw_regulation import tap_positions
from ._raw_transformers import Tables


def _bus(f: Fields, draft: Draft) -> None:
    groups: Any = {"area": f.integer(6, "IA", 1) or 1, "zone": f.integer(11, "ZONE", 1) or 1}
    number = draft.add_bus(
        f,
        f.integer(1, "IDE", 1, range(1, 5)),
        voltage=f.positive(7, "VM", 1),
        angle=math.radians(f.real(8, "VA", 0)),
        base_kv=f.real(10, "BASKV", 0),
        label=f.text(9),
        **groups,
    )
    p, q, g, b = (
        f.real(i, x, 0) / draft.base_power for i, x in enumerate(("PL", "QL", "GL", "BL"), 2)
    )
    if p or q:
        draft.add("loads", Load(number, p=p, q=q, **groups), f)
    if g or b:
        draft.add("shunts", Shunt(number, g=g, b=b), f)


def _key(f: Fields) -> tuple[frozenset[int], str]:
    return frozenset(abs(f.integer(i, "the bus")) for i in (0, 1)), f.identifier(2)


def _branch(f: Fields, adjustment: Fields | None, draft: Draft, tables: Tables) -> None:
    ends = draft.bus(f, 0).number, draft.bus(f, 1).number
    names = {"g_from": "GI", "b_from": "BI", "g_to": "GJ", "b_to": "BJ"}
    own: Any = {key: f.real(i, name, 0) for i, (key, name) in enumerate(names.items(), 11)}
    own |= {"b": f.real(5, "B", 0), "circuit": f.identifier(2), "ratings": f.ratings(6)}
    own["in_service"], z = f.status(15, "ST"), complex(f.real(3, "R", 0), f.real(4, "X"))
    if not (f.real(9, "RATIO", 0) or f.real(10, "ANGLE", 0)):
        return draft.add("branches", Line(*ends, r=z.real, x=z.imag, **own), f)
    ratio, angle = f.positive(9, "RATIO", 1), f.real(10, "ANGLE", 0)
    if (a := adjustment) is not None:
        values = [a.real(i, name, 0) for i, name in enumerate(("RMA", "RMI", "VMA", "VMI"), 4)]
        shifts, step = bool(angle) or values[1] < 0, a.real(8, "STEP", 0)
        count = 1 + round((values[0] - values[1]) / step) if step > 0 and not shifts else 33
        mode = (3 if shifts else 1) * a.integer(10, "CNTRL", 1)
        own["regulation"] = tap_positions(
            draft, mode, a.integer(3, "ICONT", 0), ends, values, count
        )
        if number := a.integer(9, "TABLE", 0):
            if number not in tables:
                raise a.error(f"there is no impedance correction table {number}. Set TABLE to 0.")
            z *= complex(np.interp(angle if shifts else ratio, *tables[number]))
    branch = Transformer(*ends, r=z.real, x=z.imag, ratio=ratio, shift=math.radians(angle), **own)
    draft.add("branches", branch, f)


def read_revision_23(
    buses: list[list[Fields]],
    branches: list[list[Fields]],
    adjustments: list[list[Fields]],
    draft: Draft,
    tables: Tables,
) -> None:
    """Add the records of the three sections that later revisions lay out otherwise."""
    for (f,) in buses:
        _bus(f, draft)
    by_branch = {_key(f): f for (f,) in adjustments}
    for (f,) in branches:
        _branch(f, by_branch.get(_key(f)), draft, tables)
