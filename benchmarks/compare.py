"""Time the working tree beside any commit, in turns on one core, at equal error.

    python benchmarks/compare.py 1a5f1bb study:18 faults files:FOLDER --modes run batch gradient

`study:BUSES` is the frequency study, `faults` is Kundur's system, and `files:FOLDER` trips the
largest unit of a `case.raw` and `case.dyr`. A `run` is one scenario, a `batch` is 32 under `vmap`,
a `loop` is the same 32 one by one, and a `gradient` is that of the nadir in the scenario.

The commit runs at the workload's tolerance. The working tree's is tightened until its error is no
larger, both being judged by a run of the working tree at a hundredth of the tolerance. Each side
is a process of its own. It needs Linux.
"""

import argparse
import io
import multiprocessing
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

ROOT = Path(__file__).resolve().parents[1]
MODES = ("run", "loop", "batch", "gradient")
_SAME_ERROR = 1.02
_calls: dict[str, Callable[[float], Any]] = {}  # of the process of one side


def _pin(core: int) -> None:
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), {core})


def _prepare(tree: Path, name: str, modes: list[str], cores: tuple[int, int]) -> Any:
    """Compile on one core and move to the other. Return the tolerance, and each mode's costs."""
    _pin(cores[0])
    sys.path.insert(0, str(tree))
    import equinox as eqx
    import jax
    from workloads import BATCH, WORKLOADS, jg

    assert Path(jg.__file__).is_relative_to(tree)
    jax.config.update("jax_enable_x64", True)
    jg.speed_up_compiles(cache=None)
    kind, _, argument = name.partition(":")
    run, scenarios, tolerance = WORKLOADS[kind](argument)
    each = [jax.tree.map(lambda x, i=i: np.asarray(x[i]), scenarios) for i in range(BATCH)]
    programs = {
        "run": (run, each[0]),
        "batch": (jax.vmap(run, (0, None)), scenarios),
        "gradient": (lambda *x: eqx.filter_grad(lambda *x: run(*x).min())(*x), each[0]),
    }
    costs = {}
    for mode, (function, given) in programs.items():
        if mode == "run" or mode in modes:
            started = time.perf_counter()
            compiled = jax.jit(function).lower(given, tolerance).compile()
            sizes: Any = compiled.memory_analysis()
            size = sizes.temp_size_in_bytes + sizes.output_size_in_bytes
            costs[mode] = time.perf_counter() - started, size / 1e6
            _calls[mode] = lambda tolerance, f=compiled, x=given: jax.device_get(f(x, tolerance))
            if mode == "run":
                _calls["loop"] = lambda t, f=compiled: jax.device_get([f(x, t) for x in each])
    _pin(cores[1])
    return tolerance, {**costs, "loop": costs["run"]}


def _time(mode: str, tolerance: float) -> tuple[float, Any]:
    from timing import warm_time  # It imports JAX, which must start on one core.

    return warm_time(lambda: _calls[mode](tolerance), at_least=1, enough=0.5)


@contextmanager
def checkout(commit: str) -> Iterator[Path]:
    archive = subprocess.run(
        ["git", "archive", commit, "jaxgrid"], cwd=ROOT, stdout=subprocess.PIPE
    )
    if archive.returncode:
        sys.exit(f"git cannot read the commit {commit!r}.")
    files = io.BytesIO(archive.stdout)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=files) as tar:
        tar.extractall(folder, filter="data")
        yield Path(folder)


def compare(old: Path, name: str, modes: list[str], rounds: int) -> Iterator[str]:
    """Yield a row of the table for each mode."""
    cores, spawn = sorted(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as theirs, ProcessPoolExecutor(1, spawn) as ours:
        sides = (theirs, ours)
        jobs = [
            side.submit(_prepare, tree, name, modes, (core, cores[0]))
            for side, tree, core in zip(sides, (old, ROOT), (cores[0], cores[-1]), strict=True)
        ]
        (tolerance, their_costs), (_, our_costs) = (job.result() for job in jobs)
        checks = [(theirs, tolerance), (ours, tolerance / 100), (ours, tolerance)]
        theirs_found, exact, found = (s.submit(_time, "run", t).result()[1] for s, t in checks)
        if not np.isfinite([theirs_found, exact, found]).all():
            sys.exit(f"A run of {name} failed.")
        tolerances, allowed = [tolerance, tolerance], np.abs(theirs_found - exact).max()
        while (error := np.abs(found - exact).max()) > _SAME_ERROR * allowed:
            tolerances[1] /= 1.25
            found = ours.submit(_time, "run", tolerances[1]).result()[1]

        turns = [(m, s, t) for m in modes for s, t in zip(sides, tolerances, strict=True)] * rounds
        bar = tqdm(turns, name, disable=None, leave=False)
        times = np.reshape([s.submit(_time, m, t).result()[0] for m, s, t in bar], (rounds, -1, 2))
    for mode, seconds in zip(modes, times.swapaxes(0, 1), strict=True):
        ratios, costs = (
            seconds[:, 0] / seconds[:, 1],
            np.array([their_costs[mode], our_costs[mode]]),
        )
        cells = [
            "{:.3g} / {:.3g}".format(*np.median(seconds, axis=0)),
            f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})",
            f"{1e3 * allowed:.2g} / {1e3 * error:.2g}",
            "{:.0f} / {:.0f}".format(*costs[:, 0]),
            "{:.3g} / {:.3g}".format(*costs[:, 1]),
        ]
        yield f"| {name} | {mode} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("commit")
    parser.add_argument("workloads", nargs="*", default=["study:18", "study:144", "faults"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["run"])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    for name in args.workloads:
        if name.partition(":")[0] not in ("study", "faults", "files"):
            parser.error(f"{name!r} is not one of study:BUSES, faults and files:FOLDER")
    with checkout(args.commit) as old:
        print(f"Each pair is {args.commit} / the working tree.\n")
        print("| Workload | Mode | Time, s | Speed-up | Error, mHz | Compile, s | Memory, MB |")
        print("|---" * 7 + "|", flush=True)
        for name in args.workloads:
            for row in compare(old, name, args.modes, args.rounds):
                print(row, flush=True)


if __name__ == "__main__":
    main()
