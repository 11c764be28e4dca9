"""What a run's faults need before it starts: branches that take them, and sequence impedances."""

from functools import cache
from typing import Any

import jax

from ...results import State
from ..assembly import System, has_line_faults
from ._events import AbstractEvent, AbstractRelay
from ._faults import AbstractFault, LineFault


def _is_fault(x: Any) -> bool:
    return isinstance(x, AbstractFault)


def fitted(system: System, events: Any, initial: Any = None) -> tuple[System, list[Any]]:
    """Return the system to run, and its events with each unbalanced fault as a three-phase one."""
    events = [events] if isinstance(events, AbstractEvent | AbstractRelay) else list(events)
    faults = [x for e in events for x in getattr(e, "then", [e]) if _is_fault(x)]
    resumed = isinstance(initial, State) and has_line_faults(initial)
    if resumed or any(isinstance(x, LineFault) for x in faults):
        system = system._faultable()
    if all(x.kind == "3ph" for x in faults):
        return system, events
    steady = cache(lambda: system._steady_state()[0])

    def balanced(x: Any) -> Any:
        return x._balanced(system._layout, steady()) if _is_fault(x) and x.kind != "3ph" else x

    return system, jax.tree.map(balanced, events, is_leaf=_is_fault)
