"""The guards during a solve: their timers and latches, and the step that a switch cuts short.

The solver takes each step as if there were no guards. If a switch falls due inside an accepted
step, the solve goes on from the step's dense output at that time. So no step is taken twice.
"""

from typing import Any, NamedTuple

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..compiling import on_cpu
from ._clock import Time
from ._control import Control
from ._crossings import Quartics, crossings, excess, excess_bounds, observed
from ._guards import AbstractGuards, Latches, Marks, PerGuard, Triggers, parts
from ._indexing import take
from ._problem import AbstractDAE, Count, Flag, Scalar
from ._renewal import select
from ._step import Step
from ._tableau import polynomial


class Timers(NamedTuple):
    """All that changes when a guard does anything. `since` is the timers' part of the state."""

    latches: Latches
    marks: Marks
    since: PerGuard


def _only_if(flag: Flag, function: Any, old: Any) -> Any:
    """Return `function(old)` if the flag is set. A batch skips it unless a member needs it."""
    return lax.cond(
        eqxi.unvmap_any(flag),
        lambda old: select(on_cpu() or flag, function(old), old),
        lambda old: old,
        old,
    )


def _expiry(triggers: Triggers, timers: Timers) -> PerGuard:
    """Return when each guard will act if it stays as it is."""
    latches = timers.latches
    before = take(jnp.append(-jnp.inf, latches.acted), triggers.previous + 1)
    # The same crossing can give the two turns times that differ in their last bits.
    entered = latches.entered - 4 * jnp.finfo(before.dtype).eps * jnp.abs(latches.entered)
    timing = latches.picked & jnp.isinf(latches.acted) & (entered > before)
    return jnp.where(timing, timers.since + triggers.delay, jnp.inf)


def _due(triggers: Triggers, latches: Latches) -> Float[Array, " switches"]:
    acted = take(jnp.append(jnp.inf, latches.acted), triggers.owner + 1)
    return jnp.where(jnp.isinf(latches.made), acted + triggers.lag, jnp.inf)


def _toggled(
    triggers: Triggers, old: Timers, flips: Bool[Array, " guards"], n: Count, s: Array, t: Array
) -> Timers:
    """Return the timers once some guards have picked up or dropped out, at the share `s`."""
    latches, marks, since = old
    enters, leaves = flips & ~latches.picked, flips & latches.picked
    starts = enters & ~((t - latches.left <= triggers.memory) & (triggers.memory > 0))
    latches = latches._replace(
        picked=latches.picked ^ flips,
        entered=jnp.where(enters, t, latches.entered),
        left=jnp.where(leaves, t, latches.left),
    )
    first = select(starts, (n, s), marks[:2])
    since = jnp.where(starts, 0, since) + jnp.where(enters, t, 0) - jnp.where(leaves, t, 0)
    return Timers(latches, Marks(*first, *select(enters, (n, s), marks[2:])), since)


def _timed(
    triggers: Triggers, signals: Quartics, control: Control, slack: Scalar, old: Timers
) -> tuple[Timers, Scalar]:
    """Return the timers at a step's first switch or else at its end, and that switch's time."""
    t0, t1, h = control.start.t, control.end.t, control.end.since(control.start)
    armed, found = old.latches.armed, crossings(excess(triggers, signals))
    zero = jnp.zeros(len(armed))
    edges = [zero, *(jnp.where(armed, s, jnp.inf) for s in found[1:]), *[zero + jnp.inf] * 2]
    jumps = (found.beyond & armed) != old.latches.picked
    shares = jnp.where(jumps, jnp.stack(edges[:-1]), jnp.stack(edges[1:]))

    def up_to(end: Scalar) -> Timers:
        def edge(timers: Timers, s: PerGuard) -> tuple[Timers, None]:
            t = t0 + (control.start.extra + s * jnp.maximum(h, jnp.finfo(h.dtype).tiny))
            expiry, latches = _expiry(triggers, timers), timers.latches
            acts = expiry <= jnp.minimum(t, end) + slack
            latches = latches._replace(
                acted=jnp.where(acts, jnp.maximum(expiry, t0), latches.acted)
            )
            flips = (t <= end + slack) & jnp.isinf(latches.acted)
            timers = timers._replace(latches=latches)
            return _toggled(triggers, timers, flips, control.steps, s, t), None

        return lax.scan(edge, old, shares)[0]

    def again(_: Count, both: tuple[Timers, Scalar]) -> tuple[Timers, Scalar]:
        timers = up_to(jnp.minimum(both[1], t1))
        return timers, jnp.minimum(
            both[1], jnp.min(_due(triggers, timers.latches), initial=jnp.inf)
        )

    # The first pass finds the first switch, and the second stops there.
    return lax.fori_loop(0, 2, again, (old, t1 + jnp.inf))


class Watched(NamedTuple):
    """A step as the guards leave it.

    Attributes:
        filtered: The filters' outputs over the whole step.
        end: Where it ends, which is at the `share` of its length.
        cut: Whether a switch is made there.
    """

    filtered: Quartics
    end: Time
    share: Scalar
    cut: Flag


class Watch(NamedTuple):
    """What the rounds of a solve pass on.

    Attributes:
        soonest: Nothing acts or switches before this time, unless a guard picks up.
        settled: The piece for which the latches have been settled, or -1.
    """

    timers: Timers
    filtered: Float[Array, " filters"]
    soonest: Scalar
    settled: Count

    @staticmethod
    def start(dae: AbstractDAE, extra: Float[Array, " added"]) -> "Watch":
        guards, latches = dae.guards, dae.latches
        assert guards is not None and latches is not None
        (filtered, since, _), piece, t = parts(guards, extra), -jnp.ones((), int), jnp.zeros(())
        cache = jax.tree.map(jnp.zeros_like, jax.eval_shape(dae.settled, latches, piece, t).cache)
        none, zero = -jnp.ones(len(since), int), jnp.zeros(len(since))
        timers = Timers(latches._replace(cache=cache), Marks(none, zero, none, zero), since)
        return Watch(timers, filtered, t - jnp.inf, piece)

    def extra(self) -> Float[Array, " added"]:
        return jnp.concatenate([self.filtered, self.timers.since, jnp.zeros(1)])

    def chatter(self, triggers: Triggers) -> Flag:
        return jnp.any(triggers.fatal & jnp.isfinite(self.timers.latches.acted))

    def before(self, dae: AbstractDAE, control: Control, wanted: Flag) -> "Watch":
        """Let the DAE settle, if its equations have changed."""
        due = wanted & (control.piece != self.settled)
        latches = _only_if(
            due, lambda old: dae.settled(old, control.piece, control.start.t), self.timers.latches
        )
        piece = jnp.where(due, control.piece, self.settled)
        return self._replace(timers=self.timers._replace(latches=latches), settled=piece)

    def after(
        self, guards: AbstractGuards, step: Step, K: Array, control: Control, accepted: Flag
    ) -> tuple["Watch", Watched]:
        """Return the watch after a step, and how that step ends."""
        (filtered, signals), triggers = observed(guards, step, K, self.filtered), guards.triggers
        t0, t1, eps = control.start.t, control.end.t, jnp.finfo(step.h.dtype).eps
        slack = 1e-9 * step.h + 4 * eps * jnp.abs(t1)  # Within it, things happen at once.

        def work(state: Any) -> Any:
            timers, due = _timed(triggers, signals, control, slack, state[0])
            # Time always moves on, so that the times of the switches give their order.
            t = jnp.minimum(jnp.maximum(due, t0 + 2 * eps * jnp.maximum(jnp.abs(t0), step.h)), t1)
            made = _due(triggers, timers.latches) <= t + slack
            latches = timers.latches._replace(made=jnp.where(made, t, timers.latches.made))
            coming = jnp.append(_due(triggers, latches), _expiry(triggers, timers))
            return timers._replace(latches=latches), coming.min(), t, made.any()

        # The cache stays out of the branch, which would copy it.
        latches = self.timers.latches
        state = self.timers._replace(latches=latches._replace(cache=None)), self.soonest, t1, False
        if len(triggers.level):
            low, high = excess_bounds(triggers, signals)
            flips = jnp.where(
                latches.picked, (low <= 0) | ~latches.armed, (high > 0) & latches.armed
            )
            busy = jnp.any(flips & jnp.isinf(latches.acted)) | (self.soonest <= t1 + slack)
            state = _only_if(accepted & busy, work, state)
        timers, soonest, t, cut = state
        timers = timers._replace(latches=timers.latches._replace(cache=latches.cache))
        end = select(t < t1, Time.at(t), control.end)
        share = jnp.where(t < t1, end.since(control.start) / step.h, 1)
        now = jnp.where(accepted, polynomial(filtered, share), self.filtered)
        watch = Watch(timers, now, soonest, jnp.where(cut, -1, self.settled))
        return watch, Watched(filtered, end, share, jnp.asarray(cut))
