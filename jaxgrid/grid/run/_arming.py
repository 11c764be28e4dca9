"""How a run gets its relays: from its system and events, with any timers of an earlier run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ...common import Patterns, as_floats, as_patterns, check_positive
from ...dae._guards import Latches, Triggers
from ...results import Memory, State
from ..assembly import Layout, System, memory_of
from ._bus_frequency import at_rest
from ._changes import Changes, resolve
from ._events import AbstractRelay
from ._outputs import Selection, choose
from ._protection import Protection, Relays, Table, table_of, watching


def as_saved(relays: Relays, latches: Latches, since: Array) -> dict[str, Array]:
    """Return relays and their timers as a `State` holds them."""
    columns = relays.triggers._asdict() | relays._asdict() | latches._asdict() | {"since": since}
    return {name: x for name, x in columns.items() if name not in ("triggers", "cache", "armed")}


def _from_saved(saved: dict[str, Array]) -> Relays:
    triggers = Triggers._make(saved[name] for name in Triggers._fields)
    return Relays._make([triggers, *(saved[name] for name in Relays._fields[1:])])


def _after(layout: Layout, state: State, given: Table, listed: bool) -> tuple[Table, Any]:
    """Return the relays that go on from a state, and whether they begin with the state's own."""
    saved, names = memory_of(layout, state).relays, state._names.relays
    if saved is None or names is None:
        return given, True
    old, new = _from_saved(saved), given.relays
    if not listed:
        return Table(old, names, True, True), True
    count, switches = len(old.event), len(old.target)
    if count > len(new.event) or switches > len(new.target):
        return given, None
    place = {name: i for i, name in enumerate(given.names.signals)}
    signal = jnp.asarray([place.get(name, -1) for name in names.signals])[old.triggers.signal]
    same = (signal == new.triggers.signal[:count]) & (
        old.triggers.sense == new.triggers.sense[:count]
    )
    return given, same.all() & jnp.all(old.triggers.owner == new.triggers.owner[:switches])


def prepared(
    system: System,
    events: Sequence[Any],
    t0: ArrayLike,
    initial: Any,
    outputs: Patterns,
    frame: str | None,
    lag: ArrayLike,
) -> tuple[Changes, Selection]:
    """Return a run's changes with its relays, and its outputs."""
    layout = system._layout
    check_positive(frequency_lag=lag)
    changes, table = resolve(layout, events, t0), table_of(layout, system._setup.relays, events)
    measured, same = False, True
    if isinstance(initial, State):
        listed = any(isinstance(event, AbstractRelay) for event in events)
        table, same = _after(layout, initial, table, listed)
        if same is None or (not isinstance(same, jax.core.Tracer) and not same):  # pyright: ignore[reportAttributeAccessIssue]
            raise ValueError(
                "To continue a run that had relays, list the same relays first, in the same "
                "order, or give no relays. Their thresholds and times may differ."
            )
        measured = initial._memory.measured is not None
    opens = changes.opens or table.opens or isinstance(initial, State)
    kinds = watching(layout, table.names, measured, opens and bool(layout.topology.branches))
    selection = choose(layout, as_patterns(outputs), frame, kinds.measures)
    if not (table.names.signals or selection.measures or kinds.measures):
        return changes, selection
    relays = (
        table.relays if same is True else table.relays._replace(valid=table.relays.valid & same)
    )
    protection = Protection(
        relays, as_floats(lag), kinds._replace(measures=kinds.measures or selection.measures)
    )
    switches = changes.switches or table.switching
    return replace(changes, protection=protection, switches=switches), selection


def first_timers(
    protection: Protection, y0: Float[Array, " unknowns"], memory: Memory | None
) -> tuple[Latches, Float[Array, " added"]]:
    """Return the latches at the start of a run, and what its guards add to the state."""
    relays, layout = protection.relays, protection.watching.signals.layout
    latches, since = (
        Latches.fresh(len(relays.event), len(relays.target)),
        jnp.zeros(len(relays.event)),
    )
    measured = at_rest(layout, y0) if protection.watching.measures else jnp.zeros(0)
    if memory is not None and memory.measured is not None:
        measured = memory.measured
    if memory is not None and (saved := memory.relays) is not None:

        def kept(name: str, fresh: Array) -> Array:
            return jnp.append(saved[name], fresh[len(saved[name]) :])

        names: Sequence[str] = Latches._fields[:5]
        latches = latches._replace(**{name: kept(name, getattr(latches, name)) for name in names})
        since = kept("since", since)
    return latches, jnp.concatenate([measured, since, np.zeros(1)])


def unsound(relays: Relays) -> tuple[Bool[Array, ""], Array]:
    """Return whether all relays are sound, and the position of the first event that is not."""
    return relays.valid.all(), jnp.append(relays.event, 0)[jnp.append(relays.valid, False).argmin()]
