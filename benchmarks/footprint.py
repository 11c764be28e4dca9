"""Growth with the grid, a large case, and the throughput and memory of a sweep.

Each measurement is a process of its own, pinned to the cores that it names. It needs Linux, and
packages that were installed with their bytecode, as pip does and uv by default does not.
"""

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from timing import print_row, warm_time

import jaxgrid as jg

POINT, SPEEDS = {"cig": 0.5, "gfm": 0.25}, "gen_*.speed"
ROUNDS = 7
Figures = dict[str, float]


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _largest_trip(folder: str) -> Any:
    warnings.simplefilter("ignore")
    case = jg.read(Path(folder) / "case.raw", Path(folder) / "case.dyr")
    system = case.build(unmodelled="load", limits="widen", reactive_limits=True)
    unit = max((g for g in case.generators if g.in_service and g.model), key=lambda g: g.p)

    def run(tolerance: float) -> np.ndarray:
        events, options = (
            [jg.TripGenerator(unit.name, at=1.0)],
            {"rtol": tolerance, "atol": tolerance},
        )
        return np.asarray(
            jg.simulate(system, np.arange(201) / 10, events, outputs=SPEEDS, **options)[SPEEDS]
        )

    run(1e-3)
    return run


def large_cases(folders: list[str]) -> Figures:
    """Trip each case's largest unit and run to 20 s. The cases take turns."""
    runs, tolerances = [*map(_largest_trip, folders)], (5e-7, 1e-5)
    rounds = [
        [[warm_time(partial(run, x), 1, 0) for x in tolerances] for run in runs] for _ in range(3)
    ]
    figures = {}
    for folder, own in zip(folders, zip(*rounds, strict=True), strict=True):
        name, seconds = Path(folder).name, np.median([[x[0] for x in both] for both in own], axis=0)
        figures[f"{name}: run at the default tolerance, s"] = seconds[0]
        figures[f"{name}: run at 1e-5, s"] = seconds[1]
        figures[f"{name}: largest difference of the two, mHz"] = (
            6e4 * abs(own[0][0][1] - own[0][1][1]).max()
        )
    return figures


def _study_run(buses: int) -> tuple[Any, jg.System]:
    study = jg.cases.frequency_study(buses)
    speeds = [name for name in study.outputs if name.endswith(".speed")]

    def run(system: jg.System) -> jg.Solution:
        return jg.simulate(system, study.ts, study.events, outputs=speeds, throw=False)

    system = study.system(POINT)
    return jax.jit(run).lower(system).compile(), system


def growth(sizes: list[int]) -> Figures:
    """Time the sizes in turn, so that a host whose speed drifts treats them alike."""
    runs = [_study_run(buses) for buses in sizes]
    times = np.array(
        [[warm_time(partial(*run), 1, enough=2)[0] for run in runs] for _ in range(ROUNDS)]
    )
    buffers: Any = [compiled.memory_analysis() for compiled, _ in runs]
    small, large = (
        x.temp_size_in_bytes + x.argument_size_in_bytes + x.output_size_in_bytes for x in buffers
    )
    ratio = f"{sizes[1]} buses over {sizes[0]}"
    return _spread(f"{ratio}, in time", times[:, 1] / times[:, 0]) | {
        f"{ratio}, in memory": large / small
    }


def _spread(name: str, values: np.ndarray) -> Figures:
    return {name: np.median(values), "least of the rounds": values.min(), "most": values.max()}


def _sweep_rate() -> Callable[[int], float]:
    system, ts = jg.cases.kundur().build(), np.arange(101) / 10

    def nadir(inertia: jax.Array) -> tuple[jax.Array, jax.Array]:
        trip = jg.TripGenerator("gen_2_1", at=1.0)
        changed = system.set({"gen_1_1.H": inertia})
        sol = jg.simulate(changed, ts, [trip], outputs=SPEEDS, throw=False, rtol=1e-4, atol=1e-4)
        return jg.nadir(sol), sol.ok

    def rate(count: int) -> float:
        started = time.perf_counter()
        assert jg.sweep(nadir, np.linspace(4, 8, count)).values[1].all()
        return count / (time.perf_counter() - started)

    rate(1)
    return rate


def sweep(count: int) -> Figures:
    _sweep_rate()(count)
    return {}


def sweep_speed_up(count: int) -> Figures:
    """Pin every thread to the first core, to both, and to the second, in turn."""
    rate, (first, second) = _sweep_rate(), os.sched_getaffinity(0)

    def on(*cores: int) -> float:
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)
        return rate(count * len(cores))

    rates = np.array([(on(first), on(first, second), on(second)) for _ in range(2 * ROUNDS)])
    one, two = rates[:, ::2].mean(axis=1), rates[:, 1]
    return {"on one core": np.median(one), "on two": np.median(two)} | _spread("ratio", two / one)


def in_process(title: str, cores: int, cache: str | bool, job: Any, *arguments: Any) -> None:
    """Print a job's figures. `cache` is a folder; or whether to call `speed_up_compiles` at all."""
    chosen = set(sorted(os.sched_getaffinity(0))[:cores])
    printed = subprocess.check_output(
        [sys.executable, __file__, "--job", json.dumps([job.__name__, cache, arguments])],
        preexec_fn=lambda: os.sched_setaffinity(0, chosen),
    )
    for k, (name, value) in enumerate(json.loads(printed).items()):
        print_row("" if k else title, name, f"{value:,.0f}" if value >= 100 else f"{value:.3g}")


def main() -> None:
    parts = ["growth", "sweep", "large"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--large", metavar="FOLDER", nargs="+", help="each holds a large case.raw and case.dyr"
    )
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        name, cache, arguments = json.loads(args.job)
        jax.config.update("jax_enable_x64", True)
        if cache:
            jg.speed_up_compiles(None if cache is True else cache)
        figures = globals()[name](*arguments)
        print(json.dumps({**figures, "peak memory of the process, MB": peak_mb()}))
        return

    print_row("Measurement", "Quantity", "Value", heading=True)
    with tempfile.TemporaryDirectory() as cache:
        if "growth" in args.only:
            in_process("Growth", 1, True, growth, [144, 1152])
        if "sweep" in args.only:
            in_process("Scenarios a second", 2, cache, sweep_speed_up, 75)
            for count in (1000, 10_000):
                in_process(f"Sweep of {count}", 2, cache, sweep, count)
        if "large" in args.only and args.large:
            in_process("20 s with the largest trip", 1, True, large_cases, args.large)


if __name__ == "__main__":
    main()
