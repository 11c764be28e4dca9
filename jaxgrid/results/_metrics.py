"""Frequency metrics of a `Solution`, or of a batch of them.

A run that ended early, or never started, gets the worst value that a metric could have. That value
is finite and has a derivative of zero, so `ok` can mask it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..common import Patterns, as_patterns, check_positive, is_known, select
from ._export import is_bus_frequency
from ._solution import Solution

_Speeds = Float[Array, "signals times"]
_Used = Bool[Array, "signals 1"]
_Times = Float[Array, " times"]
# Of the times, the speeds, which of them count, the events' times, and the metric's own numbers.
# It returns its value, and the worst value that it could have.
_Metric = Callable[..., tuple[Array, Array]]
_TRIPPED = 1e-3  # pu; a unit's frequency reads zero once it has tripped, or nearly if predicted.


def is_frequency(name: str) -> bool:
    """Return whether an output is a frequency, which reads zero only after a trip or a blackout."""
    of_unit = name.startswith("gen_") and name.endswith((".speed", ".frequency", ".pll_frequency"))
    return of_unit or is_bus_frequency(name)


def counted(sol: Solution, names: tuple[str, ...], last: Array) -> Bool[Array, "*batch signals"]:
    """Return which signals count, given their last values: all but those of units that trip."""
    place = {name: i for i, name in enumerate(sol.machines)}
    of_units = np.array([is_frequency(name) for name in names])
    running = ~(jnp.abs(last) < _TRIPPED) | ~of_units
    if not place:
        return running
    online = sol.online[..., np.array([place.get(name, 0) for name in names])]
    return jnp.where(np.array([name in place for name in names]), online, running)


def _measure(
    metric: _Metric, sol: Solution, signals: Patterns | None, *numbers: float | None
) -> Float[Array, "*batch"]:
    if signals is None:
        names = tuple(name for name in sol.machines if name in sol)
        problem = (
            "This solution holds the speed of no online synchronous machine. Keep "
            "'gen_*.speed' among its outputs, or name frequencies in pu with `signals=`, "
            "such as signals='gen_*.frequency' for inverters."
        )
    else:
        names = tuple(select(as_patterns(signals), sol.names, "output"))
        problem = f"All the units of {signals!r} trip, and then have no frequency. Name others."
    if not names:
        raise ValueError(problem)
    value, counts = _apply(metric, names, sol, numbers)
    if is_known(counts) and not np.asarray(counts).any():
        raise ValueError(problem)
    return value


@jax.jit(static_argnums=(0, 1), inline=True)
def _apply(
    metric: _Metric, names: tuple[str, ...], sol: Solution, numbers: tuple[float | None, ...]
) -> tuple[Float[Array, "*batch"], Bool[Array, "*batch"]]:
    """Return a metric of each scenario, and whether it failed or has a signal that counts."""
    speeds = sol[names]
    if (in_hertz := np.array([[is_bus_frequency(name)] for name in names])).any():
        speeds = speeds / np.where(in_hertz, sol.frequency, 1)
    used = counted(sol, names, speeds[..., -1])
    for _ in range(sol.ts.ndim - 1):
        metric = jax.vmap(metric, (0, 0, 0, 0, *[None] * len(numbers)))
    value, worst = metric(sol.ts, speeds, used[..., None], sol.event_times, *numbers)
    whole = sol.ok | sol._predicted
    value = jnp.where(whole & used.any(axis=-1), value, jax.lax.stop_gradient(worst))
    return value, ~whole | used.any(axis=-1)


def least(values: Array, counted: Array, smooth: Any) -> Array:
    """Return the least counted value along the last axis, or a mean that favours the least."""
    if smooth is None:
        return jnp.min(jnp.where(counted, values, jnp.inf), axis=-1)
    return jnp.sum(values * jax.nn.softmax(-values / smooth, where=counted), axis=-1)


def _flat(values: _Speeds, used: _Used) -> tuple[Array, Array]:
    return values.ravel(), jnp.broadcast_to(used, values.shape).ravel()


def nadir(
    sol: Solution, signals: Patterns | None = None, *, smooth: float | None = None
) -> Float[Array, "*batch"]:
    """Return the lowest sampled frequency, Hz; or 0 for a run that is not `ok`.

    Args:
        sol: A solution.
        signals: Frequencies in pu. By default, the speeds in `sol` of the synchronous machines.
            Units that trip are left out.
        smooth: A smoothing width in Hz, for optimisation. The result is then the mean of all
            samples `f` with the weights `exp(-f / smooth)`, whose gradient does not jump when
            another dip becomes the lowest.
    """
    check_positive(smooth=smooth)
    return _measure(_lowest, sol, signals, sol.frequency, smooth)


def _lowest(
    ts: _Times, speeds: _Speeds, used: _Used, events: Array, nominal: Array, smooth: Any
) -> tuple[Array, Array]:
    return least(*_flat(nominal * speeds, used), smooth), jnp.zeros(())


def rocof(
    sol: Solution,
    signals: Patterns | None = None,
    *,
    window: float = 0.1,
    smooth: float | None = None,
) -> Float[Array, "*batch"]:
    """Return the steepest rate of change of frequency, Hz/s, with its sign.

    It is the largest `(f(t + window) - f(t)) / window` in magnitude, with `f` linear between the
    samples. `window` is in seconds. `signals` and `smooth` work as in `nadir`, with `smooth` in
    Hz/s. A run that is not `ok` gets the rate of a fall from nominal frequency to zero within the
    window.
    """
    check_positive(smooth=smooth)
    if is_known(window, sol.ts):
        span = np.min(np.ptp(np.asarray(sol.ts), axis=-1))
        if not 0 < float(window) <= span * (1 + 1e-9):
            raise ValueError(
                f"`window` is {window} s, but must be positive and within the run's {span:g} s."
            )
    return _measure(_steepest, sol, signals, sol.frequency, window, smooth)


def _steepest(
    ts: _Times,
    speeds: _Speeds,
    used: _Used,
    events: Array,
    nominal: Array,
    window: Array,
    smooth: Any,
) -> tuple[Array, Array]:
    # The steepest window of a broken line starts or ends on a sample.
    starts = jnp.clip(jnp.concatenate([ts, ts - window]), ts[0], ts[-1] - window)
    change = jax.vmap(lambda f: jnp.interp(starts + window, ts, f) - jnp.interp(starts, ts, f))
    slopes, counted = _flat(jnp.where(used, change(speeds), 0) * (nominal / window), used)
    steepest = slopes[jnp.argmax(jnp.abs(slopes))]
    if smooth is not None:
        steepest = -jnp.sign(steepest) * least(-jnp.abs(slopes), counted, smooth)
    return steepest, -nominal / window


def settling_time(
    sol: Solution,
    signals: Patterns | None = None,
    *,
    band: float = 0.000333,
    smooth: float | None = None,
) -> Float[Array, "*batch"]:
    """Return the time from the first event until the mean frequency has settled, s.

    The frequency has settled after the last sample that is more than `band` (pu; the default is 20
    mHz at 60 Hz) from the final value. With no event, the time is counted from the start of the
    run. `signals` is as in `nadir`. A run that is not `ok` is taken to settle only at the last
    sample.

    The result changes in whole samples, so its gradient is zero. With `smooth`, such as 0.2, the
    edge of the band is blurred by that fraction of `band`. Each moment then has the weight
    `1 / (1 + (band / e) ** (1 / smooth))`, where `e` is the largest deviation from the final value
    from that moment on.
    """
    check_positive(band=band, smooth=smooth)
    return _measure(_settled, sol, signals, band, smooth)


def _settled(
    ts: _Times, speeds: _Speeds, used: _Used, events: Array, band: Array, smooth: Any
) -> tuple[Array, Array]:
    mean = jnp.sum(jnp.where(used, speeds, 0), axis=0) / jnp.maximum(used.sum(), 1)
    first = jnp.min(events, initial=jnp.inf)
    first = jnp.where(first < ts[-1], first, ts[0])
    distance = jnp.abs(mean - mean[-1])
    if smooth is None:
        return jnp.max(jnp.where((distance > band) & (ts > first), ts - first, 0)), ts[-1] - first
    to_come = jax.lax.cummax(distance, reverse=True)
    unsettled = jax.nn.sigmoid(jnp.log(to_come / band + 1e-30) / smooth)
    return jnp.trapezoid(unsettled, jnp.maximum(ts, first)), ts[-1] - first
