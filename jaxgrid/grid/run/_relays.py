"""Relays: events that the grid's own state triggers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from ...common import Patterns, as_patterns, is_known, is_pattern, numpy_for, select
from ..assembly import OUTPUT_OF, Layout
from ._changes import resolve
from ._curves import Curve, steps_of
from ._events import AbstractEvent, AbstractRelay, TripGenerator, TripLoad
from ._relay_rows import Rows, flags_of

MOST_TURNS = 20  # Of a relay that rearms.


def _numbers(value: Any) -> Any:
    """Return a copy that cannot change, as NumPy unless it is traced."""
    return np.array(value, float) if is_known(value) else jnp.asarray(value, float)


def _sound(relay: str, **values: tuple[Any, float, float]) -> Any:
    """Return whether each value lies in its range. One that is known not to is refused."""
    sound: Any = True
    for name, (value, low, high) in values.items():
        within = numpy_for(value).all((value >= low) & (value <= high))
        if is_known(value) and not within:
            span = "a number" if low < 0 else "zero or more" if high > 1 else "from 0 to 1"
            raise ValueError(f"{relay} has `{name}={value}`, which must be {span}.")
        sound &= within
    return sound


_ANY, _TIME, _SHARE = (-math.inf, math.inf), (0, math.inf), (0, 1)


def _own_buses(layout: Layout, units: Sequence[str], bus: str | None) -> list[str]:
    if bus is not None and is_pattern(bus):
        raise ValueError(f"`bus` is one bus, not a pattern such as {bus!r}.")
    return [bus or layout.topology.buses[layout.bus[layout.position[unit]]] for unit in units]


class Relay(AbstractRelay):
    """Fire events once an output has been strictly beyond a threshold for some time.

    The timer resets whenever the output recovers. A relay whose output belongs to a unit that is
    out of service does not pick up.

    Args:
        signal: The name of any output, such as `"bus_7.frequency"`.
        below: The threshold, in the output's unit; or give `above`.
        delay: How long it must stay picked up, s.
        then: An event or several. Their times are counted from the moment that the relay fires, and
            a later recovery does not cancel them. Without events, the relay is only an alarm.
        rearm: Whether it can fire again once the output has recovered. A 21st firing counts as
            chatter, and ends the run.
    """

    signal: str = eqx.field(static=True)
    below: Any
    above: Any
    delay: Any
    then: tuple[AbstractEvent, ...]
    rearm: bool = eqx.field(static=True)

    def __init__(
        self,
        signal: str,
        *,
        below: ArrayLike | None = None,
        above: ArrayLike | None = None,
        delay: ArrayLike = 0.0,
        then: AbstractEvent | Sequence[AbstractEvent] = (),
        rearm: bool = False,
    ) -> None:
        if not isinstance(signal, str) or is_pattern(signal):
            raise ValueError(f"A Relay watches one output, by its name, and not {signal!r}.")
        if (below is None) == (above is None):
            raise ValueError(f"The relay on {signal!r} needs exactly one of `below=` and `above=`.")
        self.signal, self.rearm, self.delay = signal, rearm, _numbers(delay)
        self.below, self.above = (x if x is None else _numbers(x) for x in (below, above))
        self.then = tuple(then) if isinstance(then, Sequence) else (then,)
        if not all(isinstance(event, AbstractEvent) for event in self.then):
            raise ValueError(f"The relay on {signal!r} can fire timed events only, not {then!r}.")

    def _rows(self, layout: Layout) -> Rows:
        name = f"The relay on {self.signal!r}"
        level = self.above if self.below is None else self.below
        if np.ndim(level) or np.ndim(self.delay):
            raise ValueError(f"{name} takes single numbers. Use `jax.vmap` for a batch.")
        valid = _sound(name, threshold=(level, *_ANY), delay=(self.delay, *_TIME))
        for event in self.then:
            valid &= _sound(f"{name} fires an event that", at=(_numbers(event.at), *_TIME))
        changes, turns = resolve(layout, self.then, 0.0), 1 + MOST_TURNS * self.rearm
        xp, count = numpy_for(changes), len(changes.at)
        trips = len(self.then) == 1 and isinstance(self.then[0], TripGenerator | TripLoad)
        columns = changes.at, changes.target, changes.amount, changes.replaces
        return Rows(
            [self.signal] * turns,
            1 if self.below is None else -1,
            level,
            self.delay,
            changes.target[0] if trips else -1,
            np.arange(turns).repeat(count),
            *(xp.tile(x, turns) for x in columns),
            repeats=turns - 1,
            valid=valid & xp.all(changes.valid & xp.isfinite(changes.amount)),
            switching=changes.switches,
            opens=changes.opens,
        )


class ShedLoad(AbstractRelay):
    """Under-frequency or under-voltage load shedding, with a relay for each load and stage.

    `below`, `share`, `delay` and `breaker` each take one number, one for each stage, or an array
    of loads by stages.

    Args:
        loads: Names or patterns. Each load's relays measure at the load's own bus, unless you give
            `bus`.
        below: The thresholds, Hz or pu.
        share: The fraction of the initial load that each stage sheds, as in `TripLoad`.
        delay: How long a stage must stay picked up, s.
        on: `"frequency"` or `"voltage"`.
        breaker: The breaker time, from a stage's firing to the shedding, s.
    """

    loads: tuple[str, ...] = eqx.field(static=True)
    below: Any
    share: Any
    delay: Any
    breaker: Any
    on: str = eqx.field(static=True)
    bus: str | None = eqx.field(static=True)

    def __init__(
        self,
        loads: Patterns,
        *,
        below: ArrayLike | Sequence[ArrayLike],
        share: ArrayLike | Sequence[ArrayLike],
        delay: ArrayLike | Sequence[ArrayLike] = 0.1,
        on: Literal["frequency", "voltage"] = "frequency",
        breaker: ArrayLike | Sequence[ArrayLike] = 0.0,
        bus: str | None = None,
    ) -> None:
        if on not in OUTPUT_OF:
            raise ValueError(f"`on` is {on!r}, but must be 'frequency' or 'voltage'.")
        self.loads, self.on, self.bus = as_patterns(loads), on, bus
        self.below, self.share = _numbers(below), _numbers(share)
        self.delay, self.breaker = _numbers(delay), _numbers(breaker)

    def _rows(self, layout: Layout) -> Rows:
        loads = select(self.loads, layout.loads, "load in service")
        given = {name: getattr(self, name) for name in ("below", "share", "delay", "breaker")}
        shape = len(loads), max(np.shape(x)[-1] if np.ndim(x) else 1 for x in given.values())
        for name, x in given.items():
            if np.shape(x) not in ((), shape[1:], shape):
                raise ValueError(
                    f"ShedLoad has {shape[0]} loads and {shape[1]} stages, but its `{name}` has "
                    f"the shape {np.shape(x)}. Give one number, one for each stage, or {shape}."
                )
        ranges = zip(given.items(), (_ANY, _SHARE, _TIME, _TIME), strict=True)
        valid = _sound("ShedLoad", **{name: (x, a, b) for (name, x), (a, b) in ranges})
        below, share, delay, breaker = (
            numpy_for(x).broadcast_to(x, shape).ravel() for x in given.values()
        )
        buses = _own_buses(layout, loads, self.bus)
        signals = [f"{bus}.{OUTPUT_OF[self.on]}" for bus in buses for _ in range(shape[1])]
        flags, owner = flags_of(layout, loads).repeat(shape[1]), np.arange(len(signals))
        return Rows(
            signals, -1, below, delay, flags, owner, breaker, flags, -share, False, valid=valid
        )


class RideThrough(AbstractRelay):
    """Trip generators that stay outside a ride-through curve for longer than it allows.

    The standards' curves are from second-hand tables, and do not prove compliance.

    Args:
        units: Names or patterns. Each unit's relays measure at the unit's own bus, unless you give
            `bus`.
        curve: `"PRC-029"`, or `"PRC-029 wind"` for turbines that are AC-connected; `"PRC-024"` with
            the frequencies of the Western Interconnection, `"PRC-024 East"` or `"PRC-024 ERCOT"`.
            For your own curve, give a dict with any of the keys `"voltage_below"`,
            `"voltage_above"`, `"frequency_below"` and `"frequency_above"`. Each holds rows of a
            threshold and the seconds allowed beyond it. If a row has a third number, the timer adds
            up excursions that are at most that many seconds apart.
        breaker: The breaker time, from the end of the allowed time to the trip, s.
    """

    units: tuple[str, ...] = eqx.field(static=True)
    curve: dict[str, Any]
    breaker: Any
    bus: str | None = eqx.field(static=True)
    standard: str | None = eqx.field(static=True)

    def __init__(
        self,
        units: Patterns,
        curve: str | Curve = "PRC-029",
        *,
        breaker: ArrayLike = 0.0,
        bus: str | None = None,
    ) -> None:
        self.units, self.bus, self.breaker = as_patterns(units), bus, _numbers(breaker)
        self.standard = None if isinstance(curve, Mapping) else curve
        self.curve = {side: _numbers(rows) for side, rows in steps_of(curve).items()}

    def _rows(self, layout: Layout) -> Rows:
        if self.standard is not None and layout.blueprint.frequency != 60:
            raise ValueError(f"The curves of {self.standard} are for 60 Hz. Give your own `curve`.")
        if np.ndim(self.breaker):
            raise ValueError("RideThrough takes one `breaker` time. Use `jax.vmap` for a batch.")
        units = select(self.units, layout.targets["generator"], "generator in service")
        xp, tables = numpy_for(self.curve), [self.curve[side] for side in sorted(self.curve)]
        steps = xp.concatenate([xp.pad(x, ((0, 0), (0, 3 - x.shape[1]))) for x in tables])
        sides = [side.split("_") for side in sorted(self.curve) for _ in self.curve[side]]
        level, delay, memory = xp.tile(steps, (len(units), 1)).T
        times = {"time": (steps[:, 1:], *_TIME), "breaker": (self.breaker, *_TIME)}
        buses, flags = (
            _own_buses(layout, units, self.bus),
            flags_of(layout, units).repeat(len(sides)),
        )
        return Rows(
            [f"{bus}.{OUTPUT_OF[on]}" for bus in buses for on, _ in sides],
            np.tile([1 if side == "above" else -1 for _, side in sides], len(units)),
            level,
            delay,
            unit=flags,
            owner=np.arange(len(flags)),
            lag=self.breaker,
            target=flags,
            amount=0.0,
            replaces=True,
            memory=memory if any(x.shape[1] == 3 for x in tables) else None,
            valid=_sound("RideThrough", threshold=(steps[:, 0], *_ANY), **times),
            switching=False,
        )
