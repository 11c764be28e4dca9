"""A run's events as one table of changes, checked on the host as far as their values are known."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ...common import is_known, numpy_for
from ..assembly import Layout
from ._events import AbstractEvent, AbstractRelay, Change, Step, TripGenerator, TripLoad


class Changes(eqx.Module):
    """The columns of each `Change`.

    Attributes:
        event: The position of the event that it belongs to.
        event_times: When each event is due.
        switches: Whether any event is of a kind that changes the network itself.
        opens: Whether any opens a branch.
        trips: How many trip a generator.
        steps: Whether any is a `Step` or a `TripLoad`, and `sheds` whether the latter.
        protection: The run's relays, if it has any or measures the buses' frequencies.
    """

    at: Float[Array, " changes"]
    target: Int[Array, " changes"]
    amount: Float[Array, " changes"]
    replaces: Bool[Array, " changes"]
    valid: Bool[Array, " changes"]
    event: Int[Array, " changes"]
    event_times: Float[Array, " events"]
    switches: bool = eqx.field(static=True)
    opens: bool = eqx.field(static=True)
    trips: int = eqx.field(static=True)
    steps: bool = eqx.field(static=True)
    sheds: bool = eqx.field(static=True, default=False)
    protection: Any = None


class Resolved(AbstractEvent):
    """Events that have been resolved already, so that one program can run lists of any kinds.

    Attributes:
        columns: The `at`, `target`, `amount` and `replaces` of their changes.
    """

    at: ArrayLike
    columns: tuple[Any, Any, Any, Any]
    opens: bool = eqx.field(static=True)
    trips: int = eqx.field(static=True)

    def _changes(self, layout: Layout) -> list[Change]:
        return [Change(*row) for row in zip(*self.columns, strict=True)]


def _column(values: Sequence[Any], kind: type) -> Any:
    return numpy_for(list(values)).array(values, kind)


def resolve(layout: Layout, events: Sequence[Any], t0: ArrayLike) -> Changes:
    """Look the events' targets up, and refuse what is known to be wrong. Relays are left out."""
    rows, timed = [], {i: x for i, x in enumerate(events) if not isinstance(x, AbstractRelay)}
    events = list(timed.values())
    for position, event in timed.items():
        if not isinstance(event, AbstractEvent):
            raise ValueError(
                f"{event!r} is no event. Use `jg.TripGenerator`, `jg.TripBranch`, `jg.BusFault`, "
                "`jg.LineFault`, `jg.TripLoad`, `jg.Step` or a relay."
            )
        kind = type(event).__name__
        leaves = jax.tree.leaves(event, is_leaf=lambda x: isinstance(x, list | tuple))
        if not isinstance(event, Resolved) and any(
            isinstance(x, str) or np.ndim(x) for x in leaves
        ):
            raise ValueError(f"A {kind} takes single numbers. Use `jax.vmap` for a batch.")
        # As NumPy, known values stay known under `jit`.
        event = jax.tree.map(lambda x: np.asarray(x) if is_known(x) else x, event)
        if is_known(event.at, t0) and not event.at >= np.asarray(t0):
            raise ValueError(
                f"A {kind} is due at {event.at} s, but the run starts at {t0} s. Start `ts` no "
                "later than the first event, or disable the event with `at=inf`."
            )
        for change in event._changes(layout):
            if is_known(change.amount) and not math.isfinite(change.amount):
                raise ValueError(f"A {kind} has the size {change.amount}, which must be finite.")
            rows.append((*change, position))
    columns = list(zip(*rows, strict=True)) or [()] * 6
    at, target, amount, replaces, valid, owner = map(
        _column, columns, (float, int, float, bool, bool, int)
    )
    times, switches = _column([e.at for e in events], float), any(e._switches for e in events)
    opens = any(e._opens for e in events)
    trips = sum(isinstance(e, TripGenerator) for e in events)
    sheds = any(isinstance(e, TripLoad) for e in events)
    for e in (e for e in events if isinstance(e, Resolved)):
        switches, opens, trips = True, opens or e.opens, trips + e.trips
    kinds = switches, opens, trips, sheds or any(isinstance(e, Step) for e in events), sheds
    return Changes(at, target, amount, replaces, valid, owner, times, *kinds)
