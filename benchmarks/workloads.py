"""The runs that `compare.py` times. They use only names that every release has."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxgrid as jg

POINT, SPEEDS = {"cig": 0.5, "gfm": 0.25}, "gen_*.speed"
BATCH = 32


class Workload(NamedTuple):
    """A function from a scenario and a tolerance to the machines' frequencies, Hz.

    Attributes:
        scenarios: A pytree with a row for each. The first is the one of a single run.
    """

    run: Callable[[Any, Any], jax.Array]
    scenarios: Any
    tolerance: float = 5e-7


def _frequencies(system: jg.System, ts: Any, events: Any, tolerance: Any, outputs: Any) -> Any:
    options = {"rtol": tolerance, "atol": tolerance, "outputs": outputs, "throw": False}
    solution = jg.simulate(system, ts, events, **options)
    return jax.numpy.where(solution.ok, solution.frequency * solution[SPEEDS], np.nan)


def study(buses: str) -> Workload:
    """The frequency study, at points all over its box."""
    built = jg.cases.frequency_study(int(buses))
    speeds = [name for name in built.outputs if name.endswith(".speed")]
    rng = np.random.default_rng(0)
    points = {
        k: np.append(POINT[k], rng.uniform(*ends, BATCH - 1)) for k, ends in built.bounds.items()
    }

    def run(point: dict[str, jax.Array], tolerance: Any) -> jax.Array:
        return _frequencies(built.system(point), built.ts, built.events, tolerance, speeds)

    return Workload(run, points)


def faults(_: str) -> Workload:
    """10 s of Kundur's system, with faults of 30 to 100 ms at seven of its buses."""
    system, ts, rng = jg.cases.kundur().build(), np.arange(201) / 20, np.random.default_rng(0)
    buses = np.array([system.index(f"bus_{n}") for n in (7, 8, 9, 1, 2, 3, 4)])

    def run(fault: tuple[jax.Array, jax.Array], tolerance: Any) -> jax.Array:
        events = [jg.BusFault(fault[0], at=1.0, clear=fault[1])]
        return _frequencies(system, ts, events, tolerance, SPEEDS)

    return Workload(run, (np.resize(buses, BATCH), rng.uniform(1.03, 1.1, BATCH)), 1e-5)


def files(folder: str) -> Workload:
    """20 s of a folder's `case.raw` and `case.dyr`, in which the largest unit trips."""
    with warnings.catch_warnings(action="ignore"):
        case = jg.read(Path(folder) / "case.raw", Path(folder) / "case.dyr")
        system = case.build(unmodelled="load", limits="widen", reactive_limits=True)
    unit = max((g for g in case.generators if g.in_service and g.model), key=lambda g: g.p)

    def run(at: jax.Array, tolerance: Any) -> jax.Array:
        events = [jg.TripGenerator(unit.name, at=at)]
        return _frequencies(system, np.arange(201) / 10, events, tolerance, SPEEDS)

    return Workload(run, np.ones(BATCH))


WORKLOADS = {"study": study, "faults": faults, "files": files}
