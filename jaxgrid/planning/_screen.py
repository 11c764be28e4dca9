"""Many contingencies, run with one compiled program and judged, as a ranked table."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..common import Patterns, as_patterns, check_positive, converting, require_float64
from ..grid.assembly import System, start
from ..grid.run import (
    COLLAPSED,
    TOLERANCE,
    AbstractRelay,
    BusFault,
    check_system,
    fitted,
    frequency_signals,
    resolve,
    simulate,
)
from ..results import Cause, Solution, nadir, rocof
from ..sweeps import sweep_quietly
from ._contingencies import Named, events_of, named, singles
from ._criterion import AbstractCriterion, OwnCriterion, disturbance
from ._system_criteria import Synchronism

if TYPE_CHECKING:
    from ._table import ScreenTable

_MAX_SAMPLES = 100_000
_NAMED = 3  # How many of its worst signals a criterion keeps for the report.


def _evidence(criterion: AbstractCriterion, sol: Solution) -> dict[str, Array]:
    """Return a criterion's findings, with its worst signals and then the range of all."""
    found = criterion._findings(sol)
    worst = jnp.argsort(found.rank)[:_NAMED]
    ends = jnp.stack([jnp.nanmin(found.curves, axis=0), jnp.nanmax(found.curves, axis=0)])
    curves = jnp.concatenate([found.curves[worst], ends])
    # A sweep takes a NaN for a failure, so a sample that is left out is kept as infinity.
    curves = jnp.where(jnp.isnan(curves), jnp.inf, curves).astype(jnp.float32)
    kept = {"margin": found.value, "time": found.time, "decided": found.decided}
    return kept | {"worst": worst, "curves": curves}


class _Contingency(eqx.Module):
    """One run, its metrics and its margins."""

    system: System
    ts: Float[Array, " times"]
    settings: dict[str, Any]
    criteria: tuple[AbstractCriterion, ...]
    relays: tuple[AbstractRelay, ...]
    outputs: tuple[str, ...] = eqx.field(static=True)

    def _frequencies(self) -> list[str]:
        layout = self.system._layout
        return frequency_signals(layout, "machine") or frequency_signals(layout, "forming")

    def solution(self, row: dict[str, Array]) -> Solution:
        layout, fault = self.system._layout, [self.settings[k] for k in ("clear", "r", "x")]
        outputs = [*self._frequencies(), "bus_*.voltage_magnitude", *self.outputs]
        outputs += [x for criterion in self.criteria for x in criterion._outputs()]
        if self.criteria and (layout.with_role("machine") or layout.with_role("source")):
            outputs.append("gen_*.rotor_angle")
        return simulate(
            self.system,
            self.ts,
            [*events_of(layout, row, fault), *self.relays],
            outputs=outputs,
            throw=False,
            **{name: self.settings[name] for name in ("rtol", "atol", "max_angle")},
        )

    def __call__(self, row: dict[str, Array]) -> dict[str, Any]:
        sol, signals = self.solution(row), self._frequencies()
        voltages, times = sol["bus_*.voltage_magnitude"], disturbance(sol)
        failed = sol._causes() > Cause.VOLTAGE_COLLAPSE
        # An unstable run's metrics hold up to its end.
        speeds = Solution(sol.ts, sol._table, ok=~failed, frequency=sol.frequency)
        cleared = ((times[1] == times[0]) | (sol.ts > times[1] + 1e-9)).at[-1].set(True)
        lowest = jnp.where(cleared & row["watched"][:, None], voltages, jnp.inf).min(1)
        collapsed = sol.ok & (row["watched"] & (voltages[:, -1] < COLLAPSED * voltages[:, 0])).any()
        assert sol.step_times is not None and sol.shed is not None
        found: dict[str, Any] = {
            "nadir": nadir(speeds, signals),
            "rocof": rocof(speeds, signals),
            "lowest_voltage": jnp.where(failed, 0, lowest.min()),
            "voltage_collapse": collapsed | (sol._causes() == Cause.VOLTAGE_COLLAPSE),
            "lowest_bus": lowest.argmin(),
            "lost_synchronism": sol.lost_synchronism,
            "failed": failed,
            "end": sol.step_times[-1],
        }
        if sol.fired.size or "at" in row:
            found["shed"] = sol.shed
        if sol.fired.size:
            found["relays"] = jnp.isfinite(sol.fired).sum()
        if self.criteria:
            found |= {"cause": sol._causes(), "times": times}
            found["criteria"] = [_evidence(criterion, sol) for criterion in self.criteria]
        return found


def _with_collapse(safe: float, row: dict[str, np.ndarray]) -> dict[str, np.ndarray] | None:
    """Complete a saved row that has no `voltage_collapse`, unless it must be run again."""
    if row["['failed']"] or not (row["['lost_synchronism']"] or row["['lowest_voltage']"] >= safe):
        return None
    return row | {"['voltage_collapse']": np.array([False])}


def _as_criteria(criteria: Any) -> tuple[AbstractCriterion, ...]:
    criteria = criteria if isinstance(criteria, list | tuple) else [criteria]
    for x in criteria:
        if not callable(x) or isinstance(x, type):
            raise ValueError(
                f"{x!r} is no criterion. Give an object such as `jg.Damping(0.03)`, or a function "
                "from a Solution to a margin."
            )
    return tuple(x if isinstance(x, AbstractCriterion) else OwnCriterion(x) for x in criteria)


def screen(
    system: System,
    contingencies: Patterns | Named = "*",
    *,
    criteria: Sequence[AbstractCriterion | Callable[[Solution], Any]] | None = None,
    relays: Sequence[AbstractRelay] = (),
    outputs: Patterns | None = None,
    until: float | None = None,
    dt: float = 0.02,
    clear: float = 0.1,
    r: float = 0.0,
    x: float = 1e-4,
    max_angle: float = 2 * math.pi,
    rtol: float = TOLERANCE,
    atol: float = TOLERANCE,
    folder: str | os.PathLike[str] | None = None,
) -> "ScreenTable":
    """Run each contingency from t = 0, with one compilation and on all cores, and rank them.

    Opened branches may cut buses off. Those are then lost, and their generators trip with them.

    Args:
        system: From `Case.build`.
        contingencies: A dict from names to lists of events, in which a trip may name a pattern.
            Or names and patterns alone: at t = 0, a generator or a branch then trips, and a bus
            has a fault.
        criteria: Objects such as `Damping(0.03)`, or functions from a `Solution` to a margin that
            is negative for a failure. A dict of contingencies has `Synchronism()` by default.
        relays: They act in every run, beside the system's own.
        outputs: Any that your own criteria need and `"*"` lacks, such as `"bus_*.frequency"`.
        until: The end of each run, s. By default it is 10, and with criteria 21 past the last
            contingency's start.
        dt: The time between samples, s.
        clear: When the fault at a bus that is only named is gone, s. `r` and `x` are its impedance.
        max_angle: With `rtol` and `atol`, as in `simulate`.
        folder: It keeps finished rows. The same call resumes from it.

    Returns:
        A DataFrame with a row for each contingency and the worst first, whose `report` writes a
        page. The manual's page on planning studies lists its columns.
    """
    from ._table import ranked

    require_float64("A screen")
    check_system(system, "A screen")
    steady, listed = np.asarray(start(system).y), isinstance(contingencies, Mapping)
    layout, machines = system._layout, bool(system._layout.with_role("machine"))
    if not (machines or layout.with_role("forming")):
        raise ValueError("A screen needs a machine or a grid-forming unit, to give a frequency.")
    judges = _as_criteria([Synchronism()] * (listed and machines) if criteria is None else criteria)
    relays = (relays,) if isinstance(relays, AbstractRelay) else tuple(relays)
    if not all(isinstance(relay, AbstractRelay) for relay in relays):
        raise ValueError("`relays` takes relays only. Put timed events in the contingencies.")
    check_positive(until=until, dt=dt, clear=clear, max_angle=max_angle, atol=atol)
    system, relays = fitted(system, relays)
    if isinstance(contingencies, Mapping):
        system, names, rows = named(system, contingencies, until or math.inf)
        starts = rows["at"].min(axis=1)
        latest = np.max(starts, where=np.isfinite(starts), initial=0.0)
    else:
        (names, rows), latest = singles(system, contingencies), 0.0
        for bus in rows["bus"][rows["bus"] >= 0][:1]:
            resolve(layout, [BusFault(bus, 0.0, clear, r=r, x=x)], 0.0)
    if until is None:
        until = float(latest + (21 if criteria else 10))
        if (
            isinstance(contingencies, Mapping)
            and (rows["at"][np.isfinite(rows["at"])] >= until).any()
        ):
            raise ValueError(f"An event is due after {until:g} s. Say with `until` when runs end.")
    if not (max(clear, 0.1, dt) < until <= _MAX_SAMPLES * dt):
        raise ValueError(
            f"`until` is {until} s, but must be after `clear`, `dt` and 0.1 s, and within "
            f"{_MAX_SAMPLES} samples."
        )
    settings = {"clear": clear, "r": r, "x": x, "max_angle": max_angle, "rtol": rtol, "atol": atol}
    ts: Any = np.arange(round(until / dt) + 1) * dt
    numbers = {k: np.asarray(v, float) for k, v in settings.items()}
    more = () if outputs is None else as_patterns(outputs)
    run = _Contingency(system, ts, numbers, judges, tuple(relays), more)
    table = partial(ranked, run, names, rows)
    highest = np.hypot(*jax.tree.leaves(layout.voltage(steady))).max()
    completed = None if listed or judges else partial(_with_collapse, COLLAPSED * highest)
    with converting("the table of the finished contingencies", table):
        return table(sweep_quietly(run, rows, folder, None, None, "Screen", completed))
