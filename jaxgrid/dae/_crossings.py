"""The guards over one step, as quartics in the share of the step, and where those pass zero."""

import math
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ._guards import NODES, THROUGH_NODES, AbstractGuards, PerGuard, Triggers
from ._indexing import take
from ._step import Step
from ._tableau import polynomial

Quartics: TypeAlias = Float[Array, "5 many"]

_TRIED, _HALVINGS = 16, 20
_FAR = 1e15  # A level beyond this is never reached.
_BERNSTEIN = np.array([[math.comb(i, j) / math.comb(4, j) for j in range(5)] for i in range(5)])


def combined(weights: Float[np.ndarray | Array, "m 5"], rows: Quartics) -> Float[Array, "m many"]:
    """Return `weights @ rows`. Written out, the product fuses with its neighbours."""
    return sum(weights[:, i, None].copy() * row for i, row in enumerate(jnp.unstack(rows)))  # pyright: ignore[reportReturnType]


def observed(
    guards: AbstractGuards, step: Step, K: Array, start: Float[Array, " filters"]
) -> tuple[Quartics, Quartics]:
    """Return the filters' outputs and the signals over a step."""
    powers = np.vander(NODES, increasing=True)
    nodes = combined(powers, step.curve(K, np.asarray(guards.read, int)))
    filtered = guards.filtered(start, step.h, nodes)
    if not len(guards.triggers.level):
        return filtered, filtered[:, :0]
    ts = step.t0 + step.h * NODES.copy()
    values = guards.signals(step.equations, ts, nodes, combined(powers, filtered))
    # Taken from the first value, a signal that does not move is exactly flat.
    return filtered, jnp.vstack([values[:1], combined(THROUGH_NODES[1:], values - values[0])])


def excess(triggers: Triggers, signals: Quartics) -> Quartics:
    """Return how far each guard's signal is beyond its level."""
    own = take(signals.T, triggers.signal).T
    return triggers.sense * jnp.vstack([own[0] - triggers.level.clip(-_FAR, _FAR), own[1:]])


def excess_bounds(triggers: Triggers, signals: Quartics) -> tuple[PerGuard, PerGuard]:
    """Return a lower and an upper bound on that, which are quick to find."""
    hull = combined(_BERNSTEIN, signals)
    ends = (take(x, triggers.signal) - triggers.level for x in (hull.min(0), hull.max(0)))
    low, high = (triggers.sense * end for end in ends)
    return jnp.minimum(low, high), jnp.maximum(low, high)


def slope(quartics: Quartics) -> Float[Array, "4 many"]:
    return quartics[1:] * np.arange(1, len(quartics))[:, None]


class Crossings(NamedTuple):
    """Whether each guard starts a step beyond its level; when it crosses; and when it is back.

    Those are shares of the step, or infinite. A third crossing is taken at the next step's start.
    """

    beyond: Bool[Array, " guards"]
    out: PerGuard
    back: PerGuard


def _highest(quartics: Quartics) -> Array:
    def tried(i: Array, best: Array) -> Array:
        s = i / _TRIED
        return jnp.where(polynomial(quartics, s) > polynomial(quartics, best), s, best)

    def refined(_: Array, s: Array) -> Array:
        bend = jnp.minimum(polynomial(slope(slope(quartics)), s), -1e-30)
        new = jnp.clip(s - polynomial(slope(quartics), s) / bend, 0, 1)
        return jnp.where(polynomial(quartics, new) > polynomial(quartics, s), new, s)

    # The end comes first, and so wins where the quartic is flat.
    return lax.fori_loop(0, 3, refined, lax.fori_loop(0, _TRIED, tried, jnp.ones_like(quartics[0])))


def _root(quartics: Quartics, below: Array, above: Array) -> Array:
    def halved(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        passed = polynomial(quartics, middle) > 0
        return jnp.where(passed, ends[0], middle), jnp.where(passed, middle, ends[1])

    below, above = lax.fori_loop(0, _HALVINGS, halved, (below, above))
    low, high = polynomial(quartics, below), polynomial(quartics, above)
    return below + (above - below) * jnp.where(high > low, low / (low - high), 0).clip(0, 1)


def crossings(excess: Quartics) -> Crossings:
    """Return those of a step, including a graze that neither of its ends shows."""
    beyond = excess[0] > 0
    across = jnp.where(beyond, -excess, excess)
    peak = _highest(across)
    out, back = _root(across, jnp.stack([0 * peak, 0 * peak + 1]), jnp.stack([peak, peak]))
    crosses = polynomial(across, peak) > 0
    returns = crosses & (sum(jnp.unstack(across)) <= 0) & (peak < 1)
    return Crossings(beyond, jnp.where(crosses, out, jnp.inf), jnp.where(returns, back, jnp.inf))


def moving_root(excess: Quartics, s: PerGuard, wanted: Bool[Array, " guards"]) -> PerGuard:
    r"""Return known roots, with the first two derivatives that follow from $g(s) = 0$.

    Each iteration with the fixed slope gains one order. At a graze the derivative is unbounded.
    """
    s = root = jnp.where(wanted, s, 0)
    value, rate = (polynomial(x, s) for x in lax.stop_gradient((excess, slope(excess))))
    wanted &= jnp.abs(rate) > 1e-18
    for _ in range(2):
        change = (polynomial(excess, root) - value) / jnp.where(wanted, rate, 1)
        root -= jnp.where(wanted, change - lax.stop_gradient(change), 0)
    return root
