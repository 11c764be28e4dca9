"""The layout of a run with a fault part-way along a branch.

Each static branch then has five more varying values and longer equations. They are in a layout of
their own, so that other runs pay nothing for them.
"""

from functools import cache, lru_cache

import numpy as np

from ...devices._network import FaultedBranch, StaticBranch
from ...devices._parts import Part, take_apart
from ._layout import Layout, layout_of
from ._paths import Positions


@cache
def _faulted(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    if type(parts[0].skeleton) is not StaticBranch:
        return parts
    return take_apart("", FaultedBranch(**{p.name: 1.0 for p in parts[0].parameters})).parts


@lru_cache(maxsize=64)
def faultable(layout: Layout) -> tuple[Layout, Positions, Positions]:
    """Return that layout, and where its parameters and its other values are among the given one's.

    A value that is new has the position after the last.
    """
    units = tuple(
        unit._replace(parts=_faulted(unit.parts)) if unit.kind == "branch" else unit
        for unit in layout.blueprint.units
    )
    found = layout_of(layout.blueprint._replace(units=units))
    old, new = layout.values, found.values
    source = np.full(new.size, old.size)
    for path, slot in old.slots.items():
        source[new.slots[path].place] = slot.place
    source[new.fixed.indices[new.rating]] = old.fixed.indices[old.rating]
    flags = [x.fixed.size + x.varying.indices[x.online] for x in (new, old)]
    source[flags[0]] = flags[1]
    source = np.append(old._order, old.size)[source]
    return found, source[new.is_parameter], source[~new.is_parameter] - old.is_parameter.sum()
