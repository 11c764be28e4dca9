"""Frequency metrics of a `Solution`, or of a batch of them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ._errors import check_positive, is_known
from ._names import Patterns, as_patterns
from ._solution import Solution

_Speeds = Float[Array, "signals times"]
_Used = Bool[Array, "signals 1"]
_Times = Float[Array, " times"]
# Of the times, the speeds, which of them count, the events' times, and the metric's own numbers.
_Metric = Callable[..., Array]


def _measure(
    metric: _Metric, sol: Solution, signals: Patterns | None, *numbers: float | None
) -> Float[Array, "*batch"]:
    if signals is not None:
        return _apply(metric, as_patterns(signals), None, sol, numbers)
    present = tuple(i for i, name in enumerate(sol.machines) if name in sol)
    if not present or (is_known(sol.online) and not np.asarray(sol.online)[..., present].any()):
        raise ValueError(
            "This solution holds the speed of no online synchronous machine. Keep "
            "'gen_*.speed' among its outputs, or name frequencies in pu with `signals=`, "
            "such as signals='gen_*.frequency' for inverters."
        )
    return _apply(metric, tuple(sol.machines[i] for i in present), present, sol, numbers)


@jax.jit(static_argnums=(0, 1, 2), inline=True)
def _apply(
    metric: _Metric,
    signals: tuple[str, ...],
    machines: tuple[int, ...] | None,
    sol: Solution,
    numbers: tuple[float | None, ...],
) -> Float[Array, "*batch"]:
    """Apply a metric to each scenario. With `machines`, only those that stay online count."""
    speeds = sol[signals]
    used = jnp.ones(speeds.shape[:-1], bool)
    if machines is not None:
        used = sol.online[..., np.array(machines)]
    for _ in range(sol.ts.ndim - 1):
        metric = jax.vmap(metric, (0, 0, 0, 0, *[None] * len(numbers)))
    return metric(sol.ts, speeds, used[..., None], sol.event_times, *numbers)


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
    """Return the lowest sampled frequency, Hz.

    Args:
        sol: A solution.
        signals: Frequencies in pu. By default, the speeds in `sol` of the synchronous machines
            that stay online.
        smooth: In Hz. The result is then the mean of all samples `f` with the weights
            `exp(-f / smooth)`, whose gradient does not jump when another dip becomes the lowest.
    """
    check_positive(smooth=smooth)
    return _measure(_lowest, sol, signals, sol.frequency, smooth)


def _lowest(
    ts: _Times, speeds: _Speeds, used: _Used, events: Array, nominal: Array, smooth: Any
) -> Array:
    return jnp.where(used.any(), least(*_flat(nominal * speeds, used), smooth), 0)


def rocof(
    sol: Solution,
    signals: Patterns | None = None,
    *,
    window: float = 0.1,
    smooth: float | None = None,
) -> Float[Array, "*batch"]:
    """Return the steepest rate of change of frequency, Hz/s, with its sign.

    It is the largest `(f(t + window) - f(t)) / window` in magnitude, with `f` linear between the
    samples. `window` is in seconds. `signals` is as in `nadir`, and so is `smooth`, in Hz/s.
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
) -> Array:
    # The steepest window of a broken line starts or ends on a sample.
    starts = jnp.clip(jnp.concatenate([ts, ts - window]), ts[0], ts[-1] - window)
    change = jax.vmap(lambda f: jnp.interp(starts + window, ts, f) - jnp.interp(starts, ts, f))
    slopes, counted = _flat(jnp.where(used, change(speeds), 0) * (nominal / window), used)
    steepest = slopes[jnp.argmax(jnp.abs(slopes))]
    if smooth is None:
        return steepest
    return -jnp.sign(steepest) * least(-jnp.abs(slopes), counted, smooth)


def settling_time(
    sol: Solution,
    signals: Patterns | None = None,
    *,
    band: float = 0.000333,
    smooth: float | None = None,
) -> Float[Array, "*batch"]:
    """Return the time from the first event until the mean frequency has settled, s.

    That is the last sample more than `band` (pu; the default is 20 mHz at 60 Hz) from the final
    value. With no event it counts from the start. `signals` is as in `nadir`.

    It moves in jumps, so its gradient is zero. With `smooth`, such as 0.2, the edge of the band is
    blurred by that share of it: each moment counts by `1 / (1 + (band / e) ** (1 / smooth))`, where
    `e` is the largest distance still to come.
    """
    check_positive(band=band, smooth=smooth)
    return _measure(_settled, sol, signals, band, smooth)


def _settled(
    ts: _Times, speeds: _Speeds, used: _Used, events: Array, band: Array, smooth: Any
) -> Array:
    mean = jnp.sum(jnp.where(used, speeds, 0), axis=0) / jnp.maximum(used.sum(), 1)
    first = jnp.min(events, initial=jnp.inf)
    first = jnp.where(first < ts[-1], first, ts[0])
    distance = jnp.abs(mean - mean[-1])
    if smooth is None:
        return jnp.max(jnp.where((distance > band) & (ts > first), ts - first, 0))
    to_come = jax.lax.cummax(distance, reverse=True)
    unsettled = jax.nn.sigmoid(jnp.log(to_come / band + 1e-30) / smooth)
    return jnp.trapezoid(unsettled, jnp.maximum(ts, first))
