"""The measurements of `scaling.py` for one size. Each is yielded as soon as it is made."""

import platform
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import diffrax
import jax
import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.stats import qmc
from stock import compare_with_stock
from timing import compile_and_time, compile_timed, warm_time
from workloads import POINT, SPEEDS

import jaxgrid as jg
from jaxgrid.sweeps._schedule import _cores
from jaxgrid.sweeps._size import free_bytes

Row = dict[str, Any]
CHECKED = 16  # Scenarios whose results are compared with the CPU's.
_LONGEST_BATCH = 45  # s


def describe_device() -> dict[str, Any]:
    device = jax.devices()[0]
    name = device.device_kind
    if device.platform == "cpu":
        cpuinfo = Path("/proc/cpuinfo")
        lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
        models = [line.partition(":")[2].strip() for line in lines if "model name" in line]
        name = f"{models[0] if models else platform.machine()}, {_cores()} cores"
    versions = {package.__name__: package.__version__ for package in (jax, diffrax, jg)}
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


def _runner(study: Any) -> Callable[..., jg.Solution]:
    speeds = [name for name in study.outputs if name.endswith(".speed")]

    def run(system: jg.System, tolerance: float = 5e-7) -> jg.Solution:
        options = {"rtol": tolerance, "atol": tolerance, "outputs": speeds, "throw": False}
        return jg.simulate(system, study.ts, study.events, **options)

    return run


def _frequencies(solution: jg.Solution) -> jax.Array:
    """Return the machines' frequencies, Hz, or NaN after a failure."""
    return jax.numpy.where(solution.ok, solution.frequency * solution[SPEEDS], np.nan)


def _one_by_one(study: Any, compiled: Any, workers: int) -> tuple[float, np.ndarray]:
    """Return the runs a minute of some threads, and the frequencies of the checked scenarios."""
    count = max(CHECKED, 4 * workers)
    points = sobol(study, count)
    systems = [study.system({name: x[i] for name, x in points.items()}) for i in range(count)]

    def run(system: jg.System) -> jg.Solution:
        return jax.block_until_ready(compiled(system, 5e-7))

    with ThreadPoolExecutor(workers) as pool:
        seconds, solutions = warm_time(lambda: list(pool.map(run, systems)), at_least=1)
    return 60 * count / seconds, np.array([_frequencies(x) for x in solutions[:CHECKED]])


def on_the_cpu(buses: int) -> Iterator[Row]:
    """Yield what an accelerator is compared with: the CPU's rate on all cores, and its results."""
    study = jg.cases.frequency_study(buses)
    _, compiled = compile_timed(_runner(study), study.system(POINT), 5e-7)
    rate, reference = _one_by_one(study, compiled, _cores())
    yield {"cpu": describe_device(), "cpu_runs_a_minute": rate, "reference": reference}


def _batches(study: Any, sizes: list[int], to_memory: bool, reference: Any) -> Iterator[Row]:
    """Time each size, and then the largest power of two that the memory and the time allow."""
    run, row = _runner(study), {}
    batched = jax.vmap(lambda params: _frequencies(run(study.system(params))))
    for size in [*sizes, None] if to_memory else sizes:
        if row:
            fitting = 0.8 * free_bytes(jax.devices()[0]) * row["batch"] / (1e6 * row["memory_mb"])
            in_time = _LONGEST_BATCH / row["run_s"]
            if size is None:
                size = 2 ** int(np.log2(min(fitting, in_time)))
                limit = "the memory" if fitting < in_time else f"{_LONGEST_BATCH} s for a batch"
                yield {"note": f"the batch size is limited by {limit}."}
                if size <= row["batch"]:
                    return
            elif to_memory and size > fitting:
                continue
        points = sobol(study, size)
        try:
            compile_s, compiled = compile_timed(batched, points)
            seconds, found = warm_time(lambda f=compiled, x=points: f(x), at_least=2)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            yield {"note": f"a batch of {size} does not fit the memory."}
            return
        sizes_of: Any = compiled.memory_analysis()
        count, failed = min(size, CHECKED), bool(jax.numpy.isnan(found).any())
        apart = 1e3 * float(np.abs(np.asarray(found[:count]) - reference[:count]).max())
        row = {"batch": size, "compile_s": compile_s, "run_s": seconds / size}
        row["memory_mb"] = (sizes_of.temp_size_in_bytes + sizes_of.output_size_in_bytes) / 1e6
        row |= {"runs_a_minute": 60 * size / seconds, "apart_mhz": np.inf if failed else apart}
        del found
        yield row


def on_the_device(
    buses: int, batches: list[int] | None, quick: bool, stock: bool, reference: Any
) -> Iterator[Row]:
    """Yield every figure of the default device. `reference` is the CPU's, unless it is the CPU."""
    study, device = jg.cases.frequency_study(buses), describe_device()
    run, system, cpu = _runner(study), study.system(POINT), device["platform"] == "cpu"
    compile_s, compiled = compile_timed(run, system, 5e-7)
    run_s, solution = warm_time(lambda: compiled(system, 5e-7))
    error = np.abs(_frequencies(solution) - _frequencies(compiled(system, 1e-9))).max()
    yield {
        "device": device,
        "unknowns": len(system.unknowns),
        "parameters": len(system.get()),
        "steps": int(solution.stats["steps"]),
        "compile_s": compile_s,
        "run_s": run_s,
        "error_mhz": 1e3 * float(error),
    }
    if reference is None:
        rate, reference = _one_by_one(study, compiled, _cores())
        yield {"cpu_runs_a_minute": rate, "reference": reference}
    yield {"batch": 1, "compile_s": compile_s, "run_s": run_s, "runs_a_minute": 60 / run_s}

    ladder = [32] if cpu else [128, 4096] if quick else [16, 128, 1024, 8192]
    sizes, best_s = [size for size in batches or ladder if size > 1], run_s
    for row in _batches(study, sizes, not (cpu or batches), reference):
        best_s = min(best_s, row.get("run_s", best_s))
        yield row
    compile_s, gradient_s, _ = compile_and_time(jax.grad(lambda x: jg.nadir(run(x))), system)
    yield {
        "gradient_compile_s": compile_s,
        "gradient_s": gradient_s,
        "gradient_runs": gradient_s / run_s,
    }
    yield time_surrogate(study, compiled, 8 if quick else 16, best_s) | {
        "peak_memory_mb": peak_memory()
    }
    if stock:
        yield {"stock": compare_with_stock(study, POINT)}


def time_surrogate(study: Any, run: Any, held_out: int, run_s: float) -> dict[str, Any]:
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
    truth = np.array([jg.nadir(run(study.system(point), 1e-8)) for point in each])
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
