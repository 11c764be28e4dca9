"""Time the frequency study and its surrogate from 18 to 144 buses, on a GPU if there is one.

Prints tables, and writes them as JSON and as a plot. Each size runs in a process of its own, so
that its compile time and its peak memory are its own. All times but compile times are warm.
"""

import argparse
import json
import multiprocessing
import os
import platform
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from report import draw, tables
from scipy.interpolate import RBFInterpolator
from scipy.stats import qmc
from stock import compare_with_stock
from timing import compile_and_time
from tqdm import tqdm

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

POINT = {"cig": 0.5, "gfm": 0.25}
SPEEDS = "gen_*.speed"
STOCK_BUSES = 36


def describe_device() -> dict[str, Any]:
    device = jax.devices()[0]
    name = device.device_kind
    if device.platform == "cpu":
        cpuinfo = Path("/proc/cpuinfo")
        lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
        models = [line.partition(":")[2].strip() for line in lines if "model name" in line]
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        name = f"{models[0] if models else platform.machine()}, {cores} cores"
    versions = {package: version(package) for package in ("jax", "diffrax", "jaxgrid")}
    return {"platform": device.platform, "name": name, **versions}


def peak_memory() -> float | None:
    """Return the accelerator's peak use, or on a CPU the whole process's, in MB."""
    stats = jax.devices()[0].memory_stats()
    if stats and "peak_bytes_in_use" in stats:
        return stats["peak_bytes_in_use"] / 1e6
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def sobol(study: jg.Study, count: int) -> dict[str, np.ndarray]:
    unit = qmc.Sobol(2, rng=0).random_base2((count - 1).bit_length())[:count]
    points = qmc.scale(unit, *np.transpose(list(study.bounds.values())))
    return dict(zip(study.bounds, points.T, strict=True))


def time_simulation(study: Any, batches: list[int], tick: Callable[[], Any]) -> dict[str, Any]:
    """Time runs that return the machines' frequencies, and the nadir's gradient in every value."""

    def run(system: jg.System, **tolerances: Any) -> jg.Solution:
        speeds = [name for name in study.outputs if name.endswith(".speed")]
        return jg.simulate(system, study.ts, study.events, outputs=speeds, **tolerances)

    system = study.system(POINT)
    compile_s, run_s, solution = compile_and_time(run, system)
    reference = study(POINT, rtol=1e-9, atol=1e-9)[SPEEDS]
    tick()
    gradient_compile_s, gradient_s, _ = compile_and_time(
        jax.grad(lambda system: jg.nadir(run(system))), system
    )
    tick()
    rows = [{"batch": 1, "compile_s": compile_s, "run_s": run_s}]
    for size in batches:
        batched = jax.vmap(lambda params: run(study.system(params)))
        batch_compile_s, batch_s, _ = compile_and_time(batched, sobol(study, size))
        rows.append({"batch": size, "compile_s": batch_compile_s, "run_s": batch_s / size})
        tick()
    return {
        "unknowns": len(system.unknowns),
        "parameters": len(system.get()),
        "steps": int(solution.stats["steps"]),
        "compile_s": compile_s,
        "run_s": run_s,
        "error_mhz": 1e3 * solution.frequency * float(abs(solution[SPEEDS] - reference).max()),
        "gradient_compile_s": gradient_compile_s,
        "gradient_s": gradient_s,
        "gradient_runs": gradient_s / run_s,
        "batches": rows,
    }


def time_surrogate(study: Any, held_out: int, run_s: float) -> dict[str, Any]:
    """Time training and prediction. `run_s` is the simulator's best time for a scenario."""

    def fit(samples: int) -> tuple[float, jg.CTESN]:
        started = time.perf_counter()
        surrogate = jax.block_until_ready(jg.CTESN.fit(study, samples, key=jax.random.key(0)))
        return time.perf_counter() - started, surrogate

    first_s, again_s = fit(4)[0], fit(4)[0]
    training_s, surrogate = fit(20)
    row = {"outputs": len(surrogate.names), "training_s": training_s}
    row["training_compile_s"] = max(first_s - again_s, 0)

    def predict(outputs: str) -> Callable:
        def one(surrogate: jg.CTESN, params: dict) -> jg.Solution:
            return surrogate(params, outputs=outputs)

        return jax.vmap(one, (None, 0))

    for name, outputs, size in (("frequencies", SPEEDS, 256), ("all", "*", 64)):
        _, batch_s, _ = compile_and_time(predict(outputs), surrogate, sobol(study, size))
        row[f"{name}_s"], row[f"{name}_speedup"] = batch_s / size, run_s * size / batch_s

    points = sobol(study, held_out)
    each = ({name: values[i] for name, values in points.items()} for i in range(held_out))
    truth = np.array([jg.nadir(study(point, rtol=1e-8, atol=1e-8)) for point in each])
    trained = jg.nadir(predict(SPEEDS)(surrogate, surrogate.points))
    known, wanted = (
        np.stack([x[name] / (high - low) for name, (low, high) in study.bounds.items()], axis=1)
        for x in (surrogate.points, points)
    )
    estimates = {
        "nadir": jg.nadir(predict(SPEEDS)(surrogate, points)),
        "baseline": RBFInterpolator(known, trained, kernel="cubic")(wanted),
    }
    for name, estimate in estimates.items():
        row[f"{name}_error_mhz"] = 1e3 * float(np.median(np.abs(estimate - truth)))
    return row


def measure(buses: int, batches: list[int] | None, quick: bool, stock: bool) -> dict[str, Any]:
    """Return every figure for one size."""
    device = describe_device()
    if batches is None:
        batches = [4] if quick else [4, 16] if device["platform"] == "cpu" else [16, 256]
    batches = [size for size in batches if size > 1]
    stages = 4 + len(batches) + stock
    with tqdm(desc=f"{buses} buses", total=stages, unit="stage", disable=None, leave=False) as bar:
        study = jg.cases.frequency_study(buses)
        bar.update()
        row = {"buses": buses, **time_simulation(study, batches, bar.update)}
        best_s = min(batch["run_s"] for batch in row["batches"])
        row |= time_surrogate(study, 8 if quick else 16, best_s)
        row["peak_memory_mb"] = peak_memory()
        bar.update()
        if stock:
            row["stock"] = compare_with_stock(study, POINT)
    return {"device": device, **row}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="18 buses only, in under 5 minutes")
    parser.add_argument("--buses", type=int, nargs="+", choices=(14, 18, 36, 72, 144, 288, 576))
    parser.add_argument("--batches", type=int, nargs="+", help="batch sizes besides 1")
    parser.add_argument("--no-stock", action="store_true", help="skip diffrax's own solver")
    parser.add_argument("--output", type=Path, default=Path("results"), help="folder for files")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    results: dict[str, Any] = {"sizes": []}
    for buses in args.buses or ([18] if args.quick else [18, 36, 72, 144]):
        stock = buses == STOCK_BUSES and not args.no_stock
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            row = pool.submit(measure, buses, args.batches, args.quick, stock).result()
        results["device"] = row.pop("device")
        results["sizes"].append(row)
        # Written after each size, so that a run cut short keeps what it has measured.
        (args.output / "scaling.json").write_text(json.dumps(results, indent=2) + "\n")
    draw(results).savefig(args.output / "scaling.png", dpi=110)
    print(tables(results))
    print(f"Wrote scaling.json and scaling.png to {args.output}")


if __name__ == "__main__":
    main()
