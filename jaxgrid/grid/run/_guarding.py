"""The relays while a run is under way: what they watch, and what their switches change."""

from functools import lru_cache
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ...compiling import returned
from ...dae._guards import AbstractGuards, Latches, Triggers
from ...dae._indexing import add_at, take
from ..assembly import GridEquations
from ._bus_frequency import needed, over_step
from ._protection import Relays, Watching

_AFTER_SWITCH = (
    1e-4  # s; the first step, which is longer than after a fault since loads go in rows.
)


@returned
class Guarded(NamedTuple):
    """The arrays that a grid's DAE has for its relays.

    Attributes:
        start: When the run starts. What was switched before is in its varying values already.
        at: With `amount` and `replaces`, the clock's changes in time order.
        angles: The unwrapped angles of the buses at the start of the first run.
    """

    relays: Relays
    latches: Latches
    start: Float[Array, ""]
    at: Float[Array, " changes"]
    amount: Float[Array, " changes"]
    replaces: Bool[Array, " changes"]
    angles: Float[Array, " buses"]
    lag: Float[Array, ""]

    def applied(self, varying: Array, targets: Array, moves: Array, count: Array) -> Array:
        """Return the varying values after `count` of the clock's changes, and the switches.

        Each is what the last change that replaces it gives, and all that is added after that.
        """
        relays, made = self.relays, self.latches.made
        at, target = (
            lax.stop_gradient(jnp.append(self.at, made)),
            jnp.append(targets, relays.target),
        )
        done = jnp.append(jnp.arange(len(moves)) < count, jnp.isfinite(made) & (made >= self.start))
        replaces, row = done & jnp.append(self.replaces, relays.replaces), jnp.arange(len(at))
        amount = jnp.append(jnp.where(self.replaces, self.amount, moves), relays.amount)
        when = jnp.full(len(varying), -jnp.inf).at[target].max(jnp.where(replaces, at, -jnp.inf))
        since = take(when, target)
        last = (
            jnp.full(len(varying), -1).at[target].max(jnp.where(replaces & (at == since), row, -1))
        )
        counts = done & ((at > since) | ((at == since) & (row >= take(last, target))))
        return add_at(jnp.where(last < 0, varying, 0), target, jnp.where(counts, amount, 0))


@lru_cache(maxsize=64)
def _reading(watching: Watching) -> tuple[tuple[int, ...], np.ndarray]:
    """Return the unknowns to read, and where the signals' own are among those and the filters."""
    layout, saved = watching.signals.layout, watching.signals.saved
    n = len(layout.unknown_names)
    read = tuple(dict.fromkeys([*needed(layout) * watching.measures, *(i for i in saved if i < n)]))
    place = {i: k for k, i in enumerate(read)}
    return read, np.array([place.get(i, len(read) + i - n) for i in saved])


class GridGuards(AbstractGuards):
    triggers: Triggers
    angles: Float[Array, " buses"]
    lag: Float[Array, ""]
    watching: Watching = eqx.field(static=True)
    first_step: float = eqx.field(static=True, default=_AFTER_SWITCH)

    @property
    def read(self) -> tuple[int, ...]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return _reading(self.watching)[0]

    @property
    def filters(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.watching.signals.layout.n_buses * self.watching.measures

    @property
    def sums(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.watching.names.sums

    def filtered(self, start: Array, h: Array, nodes: Array) -> Array:
        if not self.filters:
            return super().filtered(start, h, nodes)
        layout = self.watching.signals.layout
        return over_step(layout, self.lag, start, h, nodes[:, : len(needed(layout))])

    def signals(self, equations: GridEquations, ts: Array, nodes: Array, filtered: Array) -> Array:
        selection = self.watching.signals
        samples = take(jnp.hstack([nodes, filtered]).T, _reading(self.watching)[1])

        def at(sample: Array) -> Array:
            return selection.in_order(selection.at(sample, equations, self.angles, 0.0))

        return jax.vmap(at, 1)(samples)
