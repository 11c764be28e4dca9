"""Criteria on frequency, synchronism and lost load. A unit that trips is not judged."""

from math import inf
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from ..common import as_patterns, check_positive, matches, select
from ..results import Solution, counted, held_room, is_bus_frequency
from ._criterion import (
    AbstractCriterion,
    Judged,
    Limits,
    Signals,
    check_numbers,
    disturbance,
    least_room,
)

_INFINITE_BUS = 1e12  # MW s; its weight in the centre of inertia.


class AbstractFrequencyCriterion(AbstractCriterion):
    """It judges the frequencies that `signals` names, such as `"bus_*.frequency"`.

    By default those are the machines' speeds, or else the frequencies of the grid-forming units.
    """

    signals: tuple[str, ...] | None = eqx.field(
        static=True, kw_only=True, default=None, converter=lambda x: x and as_patterns(x)
    )

    def _outputs(self) -> tuple[str, ...]:
        return self.signals or ()

    def _signals(self, sol: Solution) -> tuple[str, ...]:
        if self.signals:
            sol[self.signals[0]]  # Its error says how to have a bus's frequency measured.
            return select(self.signals, sol.names, "output")
        found = [x for x in sol.machines if x in sol] or matches("gen_*.frequency", sol.names)
        if not found:
            raise ValueError(
                f"{type(self).__name__} needs frequencies. Keep 'gen_*.speed' among the run's "
                "outputs, or name others with `signals=`."
            )
        return tuple(found)


def in_hertz(sol: Solution, signals: tuple[str, ...]) -> tuple[Signals, Bool[Array, "signals 1"]]:
    """Return some frequencies, and which of them count."""
    values, scale = sol[signals], [[1 if is_bus_frequency(x) else sol.frequency] for x in signals]
    return values * np.array(scale), counted(sol, signals, values[:, -1])[:, None]


class FrequencyLimit(AbstractFrequencyCriterion):
    """No frequency stays below `low` or above `high`, Hz, for more than `duration` seconds."""

    low: ArrayLike = 0.0
    high: ArrayLike = inf
    duration: ArrayLike = 0.0

    unit: ClassVar = "Hz"
    _scale: ClassVar = 0.5

    def __check_init__(self) -> None:
        check_numbers(self, low=self.low, high=self.high, duration=self.duration)

    @property
    def name(self) -> str:
        return "frequency"

    def _judge(self, sol: Solution, signals: tuple[str, ...], smooth: Any) -> Judged:
        f, used = in_hertz(sol, signals)
        room, delay = (
            jnp.minimum(f - self.low, self.high - f),
            jnp.full(len(f), self.duration, float),
        )
        room, whole = held_room(sol.ts, room, f != 0, delay, smooth)
        return least_room(sol, room, whole & used, jnp.where(f != 0, f, jnp.nan), smooth)

    def _axis(self, start: float, cleared: float) -> tuple[str, Limits]:
        *levels, duration = (float(np.asarray(x)) for x in (self.low, self.high, self.duration))
        time = f" for {duration:g} s at most" * bool(duration)
        return "Frequency, Hz", [(x, f"{x:g} Hz{time}", -inf, inf) for x in levels if 0 < x < inf]


class RocofLimit(AbstractFrequencyCriterion):
    """No frequency changes faster than `limit`, Hz/s, on average over `window` seconds."""

    limit: ArrayLike
    window: ArrayLike = 0.5

    unit: ClassVar = "Hz/s"

    def __check_init__(self) -> None:
        check_numbers(self, limit=self.limit)
        check_positive(window=self.window)

    @property
    def name(self) -> str:
        return "RoCoF"

    def _judge(self, sol: Solution, signals: tuple[str, ...], smooth: Any) -> Judged:
        f, used = in_hertz(sol, signals)
        before = jax.vmap(lambda y: jnp.interp(sol.ts - self.window, sol.ts, y))(f)
        slope, live = (f - before) / self.window, used & (f != 0) & (before > f / 2)
        room = jnp.asarray(self.limit) - jnp.abs(slope)
        return least_room(sol, room, live, jnp.where(live, slope, jnp.nan), smooth)

    def _axis(self, start: float, cleared: float) -> tuple[str, Limits]:
        limit, window = float(np.asarray(self.limit)), float(np.asarray(self.window))
        lines = [(x, f"{x:+g} Hz/s", -inf, inf) for x in (-limit, limit)]
        return f"RoCoF over {window:g} s, Hz/s", lines


class LoadLoss(AbstractFrequencyCriterion):
    """No more than `mw` of load is shed, or left without a source. Its panel shows frequencies."""

    mw: ArrayLike = 0.0

    unit: ClassVar = "MW"
    _scale: ClassVar = 100.0

    def __check_init__(self) -> None:
        check_numbers(self, mw=self.mw)

    @property
    def name(self) -> str:
        return "load loss"

    def _judge(self, sol: Solution, signals: tuple[str, ...], smooth: Any) -> Judged:
        if sol.shed is None:
            raise ValueError("LoadLoss needs a simulation, which knows the load that it has lost.")
        f, used = in_hertz(sol, signals)
        found = least_room(sol, f, used, f, None)
        return found._replace(value=self.mw - sol.shed, time=disturbance(sol)[2])

    def _axis(self, start: float, cleared: float) -> tuple[str, Limits]:
        return "Frequency, Hz", []


class Synchronism(AbstractCriterion):
    """The rotor angles of no two machines move more than `degrees` apart from where they started.

    The worst machine is the one that has moved furthest from the centre of inertia. All machines
    that stay online are compared, so this is no criterion for a grid that splits into islands.
    """

    degrees: ArrayLike = 180.0

    unit: ClassVar = "degrees"
    _scale: ClassVar = 90.0

    def __check_init__(self) -> None:
        check_numbers(self, degrees=self.degrees)

    @property
    def name(self) -> str:
        return "synchronism"

    def _signals(self, sol: Solution) -> tuple[str, ...]:
        if not (found := matches("gen_*.rotor_angle", sol.names)):
            raise ValueError("Synchronism needs 'gen_*.rotor_angle' among the run's outputs.")
        return tuple(found)

    def _judge(self, sol: Solution, signals: tuple[str, ...], smooth: Any) -> Judged:
        angles, place = jnp.degrees(sol[signals]), {x: i for i, x in enumerate(sol.machines)}
        rows = np.array([place.get(x.replace(".rotor_angle", ".speed"), -1) for x in signals])
        inertia = jnp.ones(len(place)) if sol._history is None else sol._history.inertia
        weights = jnp.append(inertia * sol.online, _INFINITE_BUS)[rows, None]
        moved, used = angles - angles[:, :1], (weights > 0) | ~weights.any()
        moved -= (weights * moved).sum(axis=0) / jnp.maximum(weights.sum(), 1e-30)
        spread = jnp.where(used, moved, -inf).max(axis=0) - jnp.where(used, moved, inf).min(axis=0)
        found = least_room(
            sol, jnp.asarray(self.degrees) - spread[None], True, spread[None], smooth
        )
        rank = jnp.where(used[:, 0], -jnp.abs(moved[:, spread.argmax()]), 1)
        return found._replace(rank=rank, curves=jnp.where(used, moved, jnp.nan))

    def _axis(self, start: float, cleared: float) -> tuple[str, Limits]:
        return "Change of rotor angle from\ncentre of inertia, degrees", []
