"""Going on from the end of a run: what it leaves, and how the next one takes that up."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ...results import Agenda
from ..assembly import Layout
from ._changes import Changes
from ._schedule import rounding

_ROWS = 16  # An agenda's length is a multiple of this, so most runs leave states of one shape.


def not_before(t: Float[Array, ""], times: Float[Array, " times"]) -> Float[Array, " times"]:
    """Return the times, with those that only rounding puts before `t` moved to it."""
    start, due = lax.stop_gradient((t, times))
    return jnp.where((due < start) & (due >= start - rounding(start)), start + (times - due), times)


def as_agenda(changes: Changes) -> Agenda:
    columns = changes.at, changes.target, changes.amount, changes.replaces
    return Agenda(*columns, jnp.zeros(len(changes.at), bool), jnp.array(True))


def joined(
    layout: Layout, old: Agenda, new: Changes, t: Float[Array, ""]
) -> tuple[Changes, Agenda]:
    """Return the changes still to make, and a table of them beside those that have been made.

    An event that is on the agenda already counts once, so each run can be given the same list.
    """
    ours, due = as_agenda(new), jnp.isfinite(new.at)
    same = due[:, None] & jnp.all(
        jnp.stack([a[:, None] == b for a, b in zip(ours[:4], old[:4], strict=True)]), axis=0
    )
    known, repeated = same.any(axis=1), same.any(axis=0)
    # An event that differs from an earlier one in its end alone would end twice.
    partly = ((new.event[:, None] == new.event) & known).any(axis=1) & due & ~known
    old = old._replace(at=jnp.where(repeated, jnp.inf, old.at))
    ours = ours._replace(done=(same & old.done).any(axis=1))
    table = Agenda(*map(jnp.append, old[:5], ours[:5]), old.whole)
    spare = len(old.at)
    return Changes(
        jnp.where(table.done, jnp.inf, not_before(t, table.at)),
        table.target,
        table.amount,
        table.replaces,
        jnp.append(np.ones(spare, bool), new.valid & ~partly),
        jnp.append(np.zeros(spare, int), new.event),
        new.event_times,
        *resumed_kinds(layout),
        protection=new.protection,
    ), table


def resumed_kinds(layout: Layout) -> tuple[bool, bool, int, bool]:
    """Return the static fields of the `Changes` of a run that may follow any events."""
    return True, bool(layout.topology.branches), layout.n_generators, True


def left_over(table: Agenda, made: Bool[Array, " changes"], counts: tuple[int, int]) -> Agenda:
    """Return the latest rows of a table. `counts` are those of the old rows and of the new."""
    size = max(_ROWS, counts[0], -(-counts[1] // _ROWS) * _ROWS)
    spare: Any = jnp.inf, 0, 0.0, False, False
    columns = [*table[:4], table.done | made]
    columns = [
        jnp.append(x, jnp.full(size, y, x.dtype)) for x, y in zip(columns, spare, strict=True)
    ]
    at, done = lax.stop_gradient(columns[0]), columns[4]
    order = jnp.argsort(jnp.where(jnp.isfinite(at), -at, jnp.inf))[:size]
    whole = table.whole & ((jnp.isfinite(at) & ~done).sum() <= size)
    return Agenda(*jax.tree.map(lambda x: x[order], columns), whole)
