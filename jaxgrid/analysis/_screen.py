"""Every single trip or fault of a system, as a ranked table."""

import math
import os
from functools import partial
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..common import Patterns, check_positive, converting, require_float64, select
from ..grid.assembly import Layout, System, start
from ..grid.case import is_star_point
from ..grid.run import (
    COLLAPSED,
    TOLERANCE,
    AbstractEvent,
    BusFault,
    TripBranch,
    TripGenerator,
    frequency_signals,
    islands_of,
    load_power,
    resolve,
    simulate,
)
from ..results import Cause, Solution, nadir, rocof
from ..sweeps import SweepResult, sweep_quietly

if TYPE_CHECKING:
    import pandas as pd

_MAX_SAMPLES = 100_000


class _Contingency(eqx.Module):
    """One run and its metrics. A target of -1 disables its event, so one program serves all."""

    system: System
    ts: Float[Array, " times"]
    settings: dict[str, Any]

    def _events(self, targets: dict[str, Array]) -> list[AbstractEvent]:
        def aim(kind: str, index: Array) -> tuple[Array, Array]:
            some = next(iter(self.system._layout.targets[kind].values()))
            return jnp.where(index < 0, some, index), jnp.where(index < 0, jnp.inf, 0.0)

        clear, r, x = (self.settings[name] for name in ("clear", "r", "x"))
        events: list[AbstractEvent] = [BusFault(*aim("bus", targets["bus"]), clear, r=r, x=x)]
        if self.system._layout.targets["branch"]:
            events.append(TripBranch(*aim("branch", targets["branch"])))
        return events + [TripGenerator(*aim("generator", i)) for i in targets["generator"]]

    def __call__(self, targets: dict[str, Array]) -> dict[str, Array]:
        layout = self.system._layout
        signals = frequency_signals(layout, "machine") or frequency_signals(layout, "forming")
        voltages = [f"{bus}.voltage_magnitude" for bus in layout.topology.buses]
        sol = simulate(
            self.system,
            self.ts,
            self._events(targets),
            outputs=signals + voltages,
            throw=False,
            **{name: self.settings[name] for name in ("rtol", "atol", "max_angle")},
        )
        failed = sol._causes() > Cause.VOLTAGE_COLLAPSE
        # An unstable run's metrics hold up to its end.
        speeds = Solution(sol.ts, sol._table, ok=~failed, frequency=sol.frequency)
        cleared = (targets["bus"] < 0) | (sol.ts > self.settings["clear"] + 1e-9)
        lowest = jnp.where(cleared & targets["watched"][:, None], sol[voltages], jnp.inf).min(1)
        first, last = sol[voltages][:, 0], sol[voltages][:, -1]
        collapsed = sol.ok & (targets["watched"] & (last < COLLAPSED * first)).any()
        assert sol.step_times is not None and sol.shed is not None
        tripped = {"shed": sol.shed, "relays": jnp.isfinite(sol.fired).sum()}
        return (tripped if sol.fired.size else {}) | {
            "nadir": nadir(speeds, signals),
            "rocof": rocof(speeds, signals),
            "lowest_voltage": jnp.where(failed, 0, lowest.min()),
            "voltage_collapse": collapsed | (sol._causes() == Cause.VOLTAGE_COLLAPSE),
            "lowest_bus": lowest.argmin(),
            "lost_synchronism": sol.lost_synchronism,
            "failed": failed,
            "end": sol.step_times[-1],
        }


def _cut_off(system: System, branch: int) -> Bool[np.ndarray, " buses"]:
    """Return the buses that a trip parts from the side with the most generating capacity."""
    layout = system._layout
    before, after = islands_of(layout), islands_of(layout, layout.windings[:, branch].tolist())
    ratings = system._values()[
        layout.values.fixed.indices[layout.values.rating][: layout.n_generators]
    ]
    capacity = np.bincount(after[layout.bus[: layout.n_generators]], ratings, after.max() + 1)
    affected = before == before[layout.bus[branch]]
    kept = max(set(after[affected]), key=lambda island: (capacity[island], sum(after == island)))
    return affected & (after != kept)


def _candidates(layout: Layout, patterns: Patterns) -> dict[str, tuple[str, int]]:
    """Return the kind and index of each name. Three windings are one transformer."""
    every = {
        name: (kind, index)
        for kind, indices in layout.targets.items()
        for name, index in indices.items()
        if not (kind == "bus" and is_star_point(name))
        and not (kind == "branch" and layout.windings[0, index] != index)
    }
    return {name: every[name] for name in select(patterns, every, "generator, branch or bus")}


def _targets(system: System, candidates: dict[str, tuple[str, int]]) -> dict[str, np.ndarray]:
    layout, count = system._layout, len(candidates)
    targets = {kind: np.full(count, -1) for kind in ("bus", "branch")}
    targets["watched"] = np.tile([not is_star_point(b) for b in layout.topology.buses], (count, 1))
    tripped: list[list[int]] = []
    for row, (kind, index) in enumerate(candidates.values()):
        tripped.append([index] if kind == "generator" else [])
        if kind != "generator":
            targets[kind][row] = index
        if kind == "branch":
            dead = _cut_off(system, index)
            targets["watched"][row] &= ~dead
            tripped[row] = np.flatnonzero(dead[layout.bus[: layout.n_generators]]).tolist()
    most = max(1, *map(len, tripped))
    return targets | {"generator": np.array([row + [-1] * (most - len(row)) for row in tripped])}


def _ranked(
    system: System, names: list[str], watched: np.ndarray, result: SweepResult
) -> "pd.DataFrame":
    import pandas as pd

    layout, buses = system._layout, np.array(system._layout.topology.buses)
    cut_off = ~watched[:, layout.bus[[*layout.loads.values()]]]
    columns = {"shed": cut_off @ np.asarray(load_power(layout, start(system)))} | result.values
    columns |= {
        "lowest_bus": buses[result.values["lowest_bus"]],
        "islanded": sum(not is_star_point(b) for b in buses) - watched.sum(1),
    }
    order = ["nadir", "rocof", "lowest_voltage", "lowest_bus"]
    order += ["lost_synchronism", "islanded", "failed", "end", "voltage_collapse", "shed"]
    order += ["relays"] * ("relays" in columns)
    table = pd.DataFrame({k: columns[k] for k in order}, pd.Index(names, name="contingency"))
    depth = np.where(columns["voltage_collapse"], columns["lowest_voltage"], np.inf)
    ranks = np.lexsort([columns["nadir"], depth, ~columns["failed"], ~columns["lost_synchronism"]])
    return table.iloc[ranks[result.status[ranks] != "pending"]]


def _with_collapse(safe: float, row: dict[str, np.ndarray]) -> dict[str, np.ndarray] | None:
    """Complete a saved row that has no `voltage_collapse`, unless it must be run again."""
    if row["['failed']"] or not (row["['lost_synchronism']"] or row["['lowest_voltage']"] >= safe):
        return None
    return row | {"['voltage_collapse']": np.array([False])}


def screen(
    system: System,
    contingencies: Patterns = "*",
    *,
    until: float = 10.0,
    dt: float = 0.02,
    clear: float = 0.1,
    r: float = 0.0,
    x: float = 1e-4,
    max_angle: float = 2 * math.pi,
    rtol: float = TOLERANCE,
    atol: float = TOLERANCE,
    folder: str | os.PathLike[str] | None = None,
) -> "pd.DataFrame":
    """Run each contingency from t = 0, with one compilation and on all cores, and rank them.

    A branch's trip may cut buses off. They are then lost, and their generators trip with it.

    Args:
        system: From `Case.build`.
        contingencies: Names or patterns. A generator or a branch trips, and a bus has a fault.
        until: The end of each run, s.
        dt: The time between samples, s.
        clear: When a fault is gone, s. `r` and `x` are its impedance, as in `BusFault`.
        max_angle: With `rtol` and `atol`, as in `simulate`.
        folder: It keeps finished rows. The same call resumes from it.

    Returns:
        A row for each name: runs that `lost_synchronism`, `failed` or end in a `voltage_collapse`
        come first, and then the lowest `nadir`, Hz. In a collapse, a bus ends below 80% of its
        starting voltage. `rocof` is in Hz/s. `lowest_voltage`, pu, is at `lowest_bus`, and for a
        fault after it clears. `islanded` counts the buses cut off, and `shed` is the load lost,
        MW. If the system has relays, `relays` counts those that fired. All hold up to `end`, s, but
        a run that failed has the worst values possible.
    """
    require_float64("A screen")
    system._check_single("A screen")
    steady = np.asarray(start(system).y)
    check_positive(until=until, dt=dt, clear=clear, max_angle=max_angle, atol=atol)
    if not (max(clear, 0.1, dt) < until <= _MAX_SAMPLES * dt):
        raise ValueError(
            f"`until` is {until} s, but must be after `clear`, `dt` and 0.1 s, and within "
            f"{_MAX_SAMPLES} samples."
        )
    layout = system._layout
    if not frequency_signals(layout, "machine") + frequency_signals(layout, "forming"):
        raise ValueError("A screen needs a machine or a grid-forming unit, to give a frequency.")
    candidates = _candidates(layout, contingencies)
    for bus in [index for kind, index in candidates.values() if kind == "bus"][:1]:
        resolve(layout, [BusFault(bus, 0.0, clear, r=r, x=x)], 0.0)
    targets = _targets(system, candidates)
    settings = {"clear": clear, "r": r, "x": x, "max_angle": max_angle, "rtol": rtol, "atol": atol}
    ts: Any = np.arange(round(until / dt) + 1) * dt
    run = _Contingency(system, ts, {k: np.asarray(v, float) for k, v in settings.items()})
    ranked = partial(_ranked, system, list(candidates), targets["watched"])
    highest = np.hypot(*jax.tree.leaves(layout.voltage(steady))).max()
    completed = partial(_with_collapse, COLLAPSED * highest)
    with converting("the table of the finished contingencies", ranked):
        return ranked(sweep_quietly(run, targets, folder, None, None, "Screen", completed))
