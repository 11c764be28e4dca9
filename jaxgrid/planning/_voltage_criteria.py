"""Criteria on the buses' voltages. V0 is a bus's voltage at the first sample.

A bus that is dead at the end of the run has been cut off, and is not judged.
"""

from math import inf
from typing import Any, ClassVar, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from ..common import Patterns, as_patterns, matches, select
from ..grid.assembly import OUTPUT_OF
from ..grid.case import is_star_point
from ..grid.run import DEAD, Curve, steps_of
from ..results import Solution, held_room, least, margins
from ._criterion import (
    FAR,
    AbstractCriterion,
    Judged,
    Limits,
    Signals,
    check_numbers,
    disturbance,
    least_room,
)

_RELATIVE = "Voltage, share of its\nvalue at the start"
_ROUNDING = 1e-9  # s


class AbstractVoltageCriterion(AbstractCriterion):
    """It judges the `buses` that some patterns name, and by default those that serve a load."""

    buses: tuple[str, ...] | None = eqx.field(
        static=True, kw_only=True, default=None, converter=lambda x: x and as_patterns(x)
    )

    unit: ClassVar = "pu"
    _scale: ClassVar = 0.1

    def _signals(self, sol: Solution) -> tuple[str, ...]:
        kept = [x.partition(".")[0] for x in matches("bus_*.voltage_magnitude", sol.names)]
        buses = [bus for bus in kept if not is_star_point(bus)]
        if self.buses:
            buses = select(self.buses, kept, "bus whose voltage the run has kept")
        elif sol._history is not None:
            buses = sol._history.sites().load_buses or buses
        if not buses or not set(buses) <= set(kept):
            raise ValueError(
                f"{type(self).__name__} needs the voltages of the buses that serve a load. Keep "
                "'bus_*.voltage_magnitude' among the run's outputs, or choose some `buses`."
            )
        return tuple(f"{bus}.voltage_magnitude" for bus in buses)


def _relative(sol: Solution, signals: tuple[str, ...]) -> tuple[Signals, Bool[Array, "signals 1"]]:
    """Return V / V0, and which buses are live at the end. If none is, all are judged."""
    v = sol[signals]
    live = v[:, -1:] > DEAD
    return v / jnp.maximum(v[:, :1], DEAD), live | ~live.any()


class VoltageRecovery(AbstractVoltageCriterion):
    """Once the fault is cleared, each bus reaches `level` times V0, `within` seconds of its start.

    The margin is the highest V / V0 in that time, less `level`.
    """

    level: ArrayLike = 0.8
    within: ArrayLike = 20.0

    def __check_init__(self) -> None:
        check_numbers(self, level=self.level, within=self.within)

    @property
    def name(self) -> str:
        return "voltage recovery"

    def _judge(self, sol: Solution, signals: tuple[str, ...], smooth: Any) -> Judged:
        (v, live), (start, cleared, _) = _relative(sol, signals), disturbance(sol)
        deadline = jnp.minimum(start + self.within, sol.ts[-1])
        inside = (sol.ts > cleared + _ROUNDING) & (sol.ts <= deadline)
        last = jnp.vectorize(lambda y: jnp.interp(deadline, sol.ts, y), signature="(n)->()")(v)
        reached = jnp.c_[jnp.where(inside, v, 0), last]
        each = jnp.where(live[:, 0], reached.max(axis=1) - self.level, FAR)
        time = jnp.append(sol.ts, deadline)[reached[each.argmin()].argmax()]
        decided = (each.min() >= 0) | (start + self.within <= sol.ts[-1] + _ROUNDING)
        value = least(each, live[:, 0], smooth)
        return Judged(value, time, each, jnp.where(live, v, jnp.nan), decided)

    def _axis(self, start: float, cleared: float) -> tuple[str, Limits]:
        level, within = float(np.asarray(self.level)), float(np.asarray(self.within))
        return _RELATIVE, [(level, f"{level:.0%} within {within:g} s", cleared, start + within)]


class VoltageDip(AbstractVoltageCriterion):
    """No bus stays below `level` times V0 for more than `duration` seconds.

    After a fault, this holds from the time at which the bus has come back to `recovered` times
    V0. The margin is the level that the longest allowed dip stays below, less `level`.
    """

    level: ArrayLike = 0.7
    duration: ArrayLike = 0.5
    recovered: ArrayLike = 0.8

    def __check_init__(self) -> None:
        check_numbers(self, level=self.level, duration=self.duration, recovered=self.recovered)

    @property
    def name(self) -> str:
        return f"voltage dip {float(np.asarray(self.level)):.0%}"

    def _judge(self, sol: Solution, signals: tuple[str, ...], smooth: Any) -> Judged:
        (v, live), (start, cleared, _) = _relative(sol, signals), disturbance(sol)
        after = sol.ts > cleared + _ROUNDING
        back = jnp.cumsum(after & ((v >= self.recovered) | (cleared == start)), axis=1) > 0
        seen = jnp.where(back[:, -1:], back, after.at[-1].set(True))
        delay = jnp.full(len(v), self.duration, float)
        room, whole = held_room(sol.ts, v - self.level, seen, delay, smooth)
        return least_room(sol, room, whole & live & seen, v, smooth)

    def _axis(self, start: float, cleared: float) -> tuple[str, Limits]:
        level, duration = float(np.asarray(self.level)), float(np.asarray(self.duration))
        return _RELATIVE, [(level, f"{level:.0%} for {duration:g} s at most", cleared, inf)]


class SettledVoltage(AbstractVoltageCriterion):
    """Over the run's last second, each bus's mean voltage is from `low` to `high`, pu.

    With `change`, that mean is also within this share of V0.
    """

    low: ArrayLike = 0.9
    high: ArrayLike = 1.1
    change: ArrayLike | None = None

    def __check_init__(self) -> None:
        check_numbers(self, low=self.low, high=self.high, change=self.change)

    @property
    def name(self) -> str:
        return "settled voltage"

    def _judge(self, sol: Solution, signals: tuple[str, ...], smooth: Any) -> Judged:
        v, live, late = sol[signals], _relative(sol, signals)[1], sol.ts >= sol.ts[-1] - 1
        mean = jnp.mean(v, axis=1, where=late, keepdims=True)
        room = jnp.minimum(mean - self.low, self.high - mean)
        if self.change is not None:
            room = jnp.minimum(room, self.change * v[:, :1] - jnp.abs(mean - v[:, :1]))
        decided = disturbance(sol)[2] < sol.ts[-1] - 1
        return least_room(sol, room, live, v, smooth, decided)._replace(time=sol.ts[-1])

    def _axis(self, start: float, cleared: float) -> tuple[str, Limits]:
        levels = float(np.asarray(self.low)), float(np.asarray(self.high))
        return "Voltage, pu", [(x, f"{x:g} pu at the end", cleared, inf) for x in levels if x < inf]


class WithinRideThrough(AbstractCriterion):
    """The buses of some generators stay inside the no-trip zone of a ride-through curve.

    The margin is how far the nearest threshold is from tripping a unit, in pu or in Hz. The
    criterion trips nothing. For that, put a `RideThrough` among the events.

    Args:
        units: Names or patterns.
        curve: A standard's name, or your own curve, as in `RideThrough`.
        on: Which part of the curve to judge: `"voltage"` or `"frequency"`.
    """

    units: tuple[str, ...] = eqx.field(static=True)
    on: str = eqx.field(static=True)
    steps: Any  # A row for each threshold: 1 above or -1 below, its level, its time, if it sums.
    standard: str | None = eqx.field(static=True)

    _scale: ClassVar = 0.1

    def __init__(
        self,
        units: Patterns,
        curve: str | Curve = "PRC-029",
        *,
        on: Literal["voltage", "frequency"] = "voltage",
    ) -> None:
        sides: Any = steps_of(curve)
        rows = [
            (sense, *row[:2], len(row) > 2)
            for sense, side in ((-1, "below"), (1, "above"))
            for row in sides.get(f"{on}_{side}", ())
        ]
        if not rows:
            raise ValueError(f"The curve has no threshold on {on!r}. Use 'voltage' or 'frequency'.")
        self.units, self.on, self.standard = as_patterns(units), on, None
        if isinstance(curve, str):
            self.standard = curve
        self.steps = jnp.array(rows, float)

    @property
    def unit(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return "pu" if self.on == "voltage" else "Hz"

    @property
    def name(self) -> str:
        return f"{self.on} ride-through"

    def _outputs(self) -> tuple[str, ...]:
        return (f"bus_*.{OUTPUT_OF[self.on]}",)

    def _owners(self, sol: Solution) -> tuple[str, ...]:
        if sol._history is None:
            raise ValueError("WithinRideThrough needs a simulation, which knows each unit's bus.")
        return select(self.units, dict(sol._history.sites().generators), "generator in service")

    def _signals(self, sol: Solution) -> tuple[str, ...]:
        if self.standard and self.on == "frequency" and sol.frequency != 60:
            raise ValueError("The standards' curves are for 60 Hz. Give your own `curve`.")
        units, buses = self._owners(sol), dict(sol._history.sites().generators)  # pyright: ignore[reportOptionalMemberAccess]
        return tuple(f"{buses[unit]}.{OUTPUT_OF[self.on]}" for unit in units)

    def _judge(self, sol: Solution, signals: tuple[str, ...], smooth: Any) -> Judged:
        y = jnp.stack([sol[name] for name in signals])
        sense, level, delay, sums = jnp.tile(self.steps, (len(y), 1)).T
        values, live = y.repeat(len(self.steps), axis=0), y[:, -1] > DEAD
        room = sense[:, None] * (level[:, None] - values)
        # A time that is longer than the run cannot be exceeded in it.
        counted = live.repeat(len(self.steps)) & (delay < sol.ts[-1] - sol.ts[0])
        rows = jnp.where(counted, margins(sol.ts, room, values != 0, delay, sums > 0, smooth), FAR)
        worst = rows.argmin()
        time = sol.ts[jnp.where(values[worst] != 0, room[worst], FAR).argmin()]
        each, shown = rows.reshape(len(y), -1).min(axis=1), jnp.where(y != 0, y, jnp.nan)
        return Judged(least(rows, counted | ~counted.any(), smooth), time, each, shown)

    def _axis(self, start: float, cleared: float) -> tuple[str, Limits]:
        rows, lines = np.asarray(self.steps).tolist(), []
        for sense, level, time, _ in rows:
            later = [t for s, x, t, _ in rows if s == sense and sense * x < sense * level]
            lines.append((level, "no-trip zone", start + time, start + min(later, default=inf)))
        return f"{self.on.capitalize()}, {self.unit}", lines
