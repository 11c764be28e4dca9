"""Frequency metrics of a `Solution`, or of a batch of them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ._errors import is_known
from ._names import Patterns, as_patterns
from ._solution import Solution

_Speeds = Float[Array, "signals times"]
_Used = Bool[Array, "signals 1"]
_Times = Float[Array, " times"]
# Of the times, the speeds, which of them count, the events' times, and the metric's own numbers.
_Metric = Callable[..., Array]


def _measure(
    metric: _Metric, sol: Solution, signals: Patterns | None, *numbers: float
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
    numbers: tuple[float, ...],
) -> Float[Array, "*batch"]:
    """Apply a metric to each scenario. With `machines`, only those that stay online count."""
    speeds = sol[signals]
    used = jnp.ones(speeds.shape[:-1], bool)
    if machines is not None:
        used = sol.online[..., np.array(machines)]
    for _ in range(sol.ts.ndim - 1):
        metric = jax.vmap(metric, (0, 0, 0, 0, *[None] * len(numbers)))
    return metric(sol.ts, speeds, used[..., None], sol.event_times, *numbers)


def nadir(sol: Solution, signals: Patterns | None = None) -> Float[Array, "*batch"]:
    """Return the lowest sampled frequency, Hz.

    Args:
        sol: A solution.
        signals: Frequencies in pu. By default, the speeds in `sol` of the synchronous machines
            that stay online.
    """
    return _measure(_lowest, sol, signals, sol.frequency)


def _lowest(ts: _Times, speeds: _Speeds, used: _Used, events: Array, nominal: Array) -> Array:
    return nominal * jnp.where(used.any(), jnp.min(jnp.where(used, speeds, jnp.inf)), 0)


def rocof(
    sol: Solution, signals: Patterns | None = None, *, window: float = 0.1
) -> Float[Array, "*batch"]:
    """Return the steepest rate of change of frequency, Hz/s, with its sign.

    It is the largest `(f(t + window) - f(t)) / window` in magnitude, with `f` linear between the
    samples. `signals` is as in `nadir`, and `window` is in seconds.
    """
    if is_known(window, sol.ts):
        span = np.min(np.ptp(np.asarray(sol.ts), axis=-1))
        if not 0 < float(window) <= span * (1 + 1e-9):
            raise ValueError(
                f"`window` is {window} s, but must be positive and within the run's {span:g} s."
            )
    return _measure(_steepest, sol, signals, sol.frequency, window)


def _steepest(
    ts: _Times, speeds: _Speeds, used: _Used, events: Array, nominal: Array, window: Array
) -> Array:
    # The steepest window of a broken line starts or ends on a sample.
    starts = jnp.clip(jnp.concatenate([ts, ts - window]), ts[0], ts[-1] - window)
    change = jax.vmap(lambda f: jnp.interp(starts + window, ts, f) - jnp.interp(starts, ts, f))
    slopes = jnp.where(used, change(speeds), 0).ravel() * (nominal / window)
    return slopes[jnp.argmax(jnp.abs(slopes))]


def settling_time(
    sol: Solution, signals: Patterns | None = None, *, band: float = 0.000333
) -> Float[Array, "*batch"]:
    """Return the time from the first event until the mean frequency has settled, s.

    That is the last sample more than `band` (pu; the default is 20 mHz at 60 Hz) from the final
    value. It moves in jumps, so its gradient in the grid's parameters is zero. With no event it
    counts from the start. `signals` is as in `nadir`.
    """
    if is_known(band) and not float(band) > 0:
        raise ValueError(f"`band` is {band} pu, but must be positive.")
    return _measure(_settled, sol, signals, band)


def _settled(ts: _Times, speeds: _Speeds, used: _Used, events: Array, band: Array) -> Array:
    mean = jnp.sum(jnp.where(used, speeds, 0), axis=0) / jnp.maximum(used.sum(), 1)
    first = jnp.min(events, initial=jnp.inf)
    first = jnp.where(first < ts[-1], first, ts[0])
    outside = jnp.abs(mean - mean[-1]) > band
    return jnp.max(jnp.where(outside & (ts > first), ts - first, 0))
