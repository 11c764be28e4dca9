"""Timers, latches and memories for block diagrams, as states with continuous equations.

A condition is a number from 0 to 1, and each of these switches within a few milliseconds. The
solver then needs no event of its own, and a result has derivatives in the thresholds and the
delays.
"""

from collections.abc import Sequence

import jax.numpy as jnp

from ._blocks import Blocks
from ._nonlinear import clip, nonzero, switch
from ._phasor import Scalar

QUICK = 1e-3  # s in which a timer resets, a latch closes or a memory follows.
TALLIES = ("*_timer", "*_lowest")  # The names that models give these states.


def below(b: Blocks, u: Scalar, level: Scalar) -> Scalar:
    """Return 0 while `u` is at `level` or above, rising to 1 over the next 0.001."""
    return _noted(b, 1 - switch(u - level))


def _noted(b: Blocks, condition: Scalar) -> Scalar:
    b._note(condition > 0)
    b._note(condition < 1)
    return condition


def ramp(b: Blocks, u: Scalar, zero: Scalar, one: Scalar) -> Scalar:
    """Return 0 at `zero` and 1 at `one`, and no less or more. They are at least 0.001 apart."""
    span = jnp.where(one < zero, clip(one - zero, None, -1e-3), clip(one - zero, 1e-3, None))
    return _noted(b, clip((u - zero) / span, 0, 1))


def _state(b: Blocks, name: str, start: Scalar) -> Scalar:
    b._settle(name, start)
    return b.state(name)


def elapsed(b: Blocks, name: str, active: Scalar) -> Scalar:
    """Return for how long a condition has held without a break, s."""
    x = _state(b, f"{name}_timer", 0.0)
    b.drive(f"{name}_timer", active - (1 - active) * x / QUICK)
    return x


def latched(b: Blocks, name: str, active: Scalar, delay: Scalar, then: Scalar = 0.0) -> Scalar:
    """Return 1 for good, from `then` seconds after a condition has held for `delay` seconds."""
    x, delay = _state(b, f"{name}_timer", 0.0), clip(delay, QUICK, None)
    committed, acts = x > delay, delay + then
    b._note(committed)
    finishing = clip((acts - x) / QUICK + 3, None, 1)
    b._note(finishing < 1)
    b.drive(f"{name}_timer", jnp.where(committed, finishing, active - (1 - active) * x / QUICK))
    return ramp(b, x, acts, acts + QUICK)


def since(b: Blocks, name: str, active: Scalar, longest: Scalar) -> Scalar:
    """Return the time since a condition last held, s. It stops counting just past `longest`."""
    left, whole = _state(b, f"{name}_timer", 0.0), longest + 5 * QUICK
    b._note(left > QUICK)
    counting = clip(left / QUICK, None, 1)
    b.drive(f"{name}_timer", active * (whole - left) / QUICK - (1 - active) * counting)
    return whole - left


def lowest(b: Blocks, name: str, share: Scalar, reset: Scalar = 0.0) -> Scalar:
    """Return the least that a share has been, or since `reset` last held."""
    x = _state(b, f"{name}_lowest", clip(share, None, 1))
    gap = share - x + 1e-9  # Rounding then cannot switch it at rest.
    b._note(gap < 0)
    b.drive(f"{name}_lowest", jnp.where(gap < 0, gap, reset * (share - x)), QUICK)
    return x


def held(
    b: Blocks, name: str, on: Scalar, off: Scalar, least: Scalar = 0.0, start: Scalar = 0.0
) -> Scalar:
    """Return 1 from when `on` holds, until `off` holds and at least `least` seconds have passed."""
    x = _state(b, name, start)
    age = elapsed(b, name, ramp(b, x, 0.1, 0.2))
    released = off * ramp(b, age, least - QUICK, least)
    kept = (1 - released) * ramp(b, x, 0.3, 0.7)
    b.drive(name, on + (1 - on) * kept - x, QUICK)
    return x


def curve(x: Scalar, points: Sequence[tuple[Scalar, Scalar]]) -> Scalar:
    """Return the line through some points, which is flat beyond its ends.

    A point that does not lie to the right of the one before it ends the table.
    """
    y, going = points[0][1], True
    for (x0, y0), (x1, y1) in zip(points, points[1:], strict=False):  # noqa: RUF007
        going = going & (x1 > x0)
        y = y + jnp.where(going, (y1 - y0) / nonzero(x1 - x0) * (clip(x, x0, x1) - x0), 0)
    return y
