r"""How the times of a recorded solve's switches move with its inputs.

A guard that picks up inside a step does so where its quartic is zero, which gives
$d\tau = -dg / \dot g$. One that a jump carries across its level moves with that jump. The timers'
part of the state carries those shifts on to the step that the guard's switch cut short, whose end
then moves. What happened in which step is read from the record, and is never decided again.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..compiling import returned
from ._crossings import Quartics, crossings, excess, moving_root, observed
from ._guards import AbstractGuards, Latches, Marks, PerGuard, Triggers, parts
from ._indexing import take
from ._problem import Count, Flag, Scalar
from ._step import Step
from ._tableau import polynomial


@returned
class Trail(NamedTuple):
    """What the guards did in a solve.

    Attributes:
        lengths: The whole length of each step that a switch cut short, and zero for the others.
    """

    latches: Latches
    marks: Marks
    lengths: Float[Array, " steps"]


class Ended(NamedTuple):
    """Step `n` as it was recorded: whether a switch cut it, at what time, and at what share."""

    n: Count
    cut: Flag
    t: Scalar
    share: Scalar


def shift(x: Array) -> Array:
    """Return zero, with the derivatives of `x`."""
    return x - lax.stop_gradient(x)


def times_acted(triggers: Triggers, latches: Latches, since: PerGuard) -> PerGuard:
    """Return when each guard acted, with the derivatives that its timer has carried to the end."""
    return latches.acted + shift(jnp.where(jnp.isfinite(latches.acted), since + triggers.delay, 0))


def _paused(
    step: Step, beyond: Quartics, marks: Marks, ended: Ended, counted: Bool[Array, " guards"]
) -> tuple[PerGuard, Bool[Array, " guards"]]:
    """Return what a step adds to the summing timers, and which of them then run at its end.

    Each is taken to pick up at the step's start and drop out at its end, so it needs no memory.
    """
    found, n = crossings(lax.stop_gradient(beyond)), ended.n
    first, last = n == marks.first, n == marks.last
    # Leave out what came before the timer's start, and from its last pick-up on.
    early = found.beyond & ~(first & (marks.first_share > 0))
    early &= ~last | (marks.last_share > 0)
    out = (found.out <= ended.share) & jnp.where(found.beyond, early, ~last)
    back = (found.back <= ended.share) & ~last
    times = [
        jnp.where(due, step.t0 + step.h * moving_root(beyond, s, due & counted), 0)
        for s, due in ((found.out, out), (found.back, back))
    ]
    total = early * step.t0 + jnp.where(found.beyond, -1, 1) * (times[0] - times[1])
    running = found.beyond ^ (found.out <= ended.share) ^ (found.back <= ended.share)
    return jnp.where(counted, total, 0), counted & running & ~last


def shifted(
    guards: AbstractGuards,
    step: Step,
    K: Array,
    extra: Float[Array, " added"],
    trail: Trail,
    picked: Bool[Array, " guards"],
    ended: Ended,
) -> tuple[Quartics, Scalar, Float[Array, " added"]]:
    """Return the filters' outputs over a step, the share at which it ends, and the guards' state.

    Only the derivatives of the timers are right. `picked` is from the start of the solve.
    """
    (start, since, latest), triggers, n = parts(guards, extra), guards.triggers, ended.n
    (filtered, signals), (latches, marks, _) = observed(guards, step, K, start), trail
    if not len(since):
        return filtered, ended.share, jnp.append(polynomial(filtered, ended.share), latest)
    beyond, running = excess(triggers, signals), None
    if guards.sums:
        # The last pick-up of a guard that has dropped out since is one like any other.
        never = jnp.iinfo(marks.last.dtype).max
        dropped = (triggers.memory > 0) & ~latches.picked
        marks = marks._replace(last=jnp.where(dropped, never, marks.last))
        since -= jnp.where((n == 0) & picked & (marks.last >= 0), step.t0, 0)
    since = jnp.where(n == marks.first, 0, since)
    if guards.sums:
        counted = (triggers.memory > 0) & (n >= marks.first) & (n <= marks.last)
        paused, running = _paused(step, beyond, marks, ended, counted)
        since += paused
    here = n == marks.last
    root = moving_root(beyond, marks.last_share, here & (marks.last_share > 0))
    since += jnp.where(here, step.t0 + step.h * root, 0)

    made = ended.cut & (latches.made == ended.t) & (triggers.owner >= 0)
    due = take(since + triggers.delay, jnp.maximum(triggers.owner, 0)) + triggers.lag
    moved = shift(jnp.sum(jnp.where(made, due, 0))) / jnp.maximum(made.sum(), 1)
    length = ended.share * lax.stop_gradient(step.h) + moved - shift(step.t0)
    share = jnp.where(ended.cut, length / step.h, 1)
    if running is not None:
        since -= jnp.where(running, step.t0 + step.h * share, 0)
    latest = jnp.where(ended.cut, moved, latest)
    return filtered, share, jnp.concatenate([polynomial(filtered, share), since, latest])
