"""Time from the start of a process to its first result, beside any commit.

    python benchmarks/first_result.py 1a5f1bb study:14 files:FOLDER --tasks run gradient

`study:BUSES` is the frequency study, and `files:FOLDER` trips the largest unit of a `case.raw` and
`case.dyr`. A `run` gives the nadir, and a `gradient` its derivative. Each is timed with nothing
cached, and in a second process with `speed_up_compiles`. `build` times `case.build()` alone. The
two sides take turns, with all cores. With `none` for the commit, only the working tree is timed.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

TASKS = ("run", "gradient", "build")


def _job(workload: str, task: str, cache: str) -> tuple[float, float]:
    """Return the result, and the seconds of `build`."""
    import jax
    import numpy as np

    import jaxgrid as jg

    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    if cache:
        jg.speed_up_compiles(cache)
    kind, _, argument = workload.partition(":")
    if kind == "study":
        started, study = time.perf_counter(), jg.cases.frequency_study(int(argument))
        params = {"cig": 0.5, "gfm": 0.25}
    else:
        case = jg.read(Path(argument) / "case.raw", Path(argument) / "case.dyr")
        started = time.perf_counter()
        system = case.build(unmodelled="load", limits="widen", reactive_limits=True)
        unit = max((g for g in case.generators if g.in_service and g.model), key=lambda g: g.p)
        params = dict(list(system.get("gen_*.H").items())[:1])

        def study(params: Any) -> Any:
            trip = jg.TripGenerator(unit.name, at=1.0)
            return jg.simulate(
                system.set(params), np.arange(201) / 10, [trip], outputs="gen_*.speed"
            )

    built = time.perf_counter() - started
    if task == "build":
        return 0.0, built
    nadir = (jax.grad if task == "gradient" else lambda f: f)(lambda p: jg.nadir(study(p)))
    return float(sum(jax.tree.leaves(nadir(params)))), built


def _timed(tree: Path, workload: str, task: str, cache: str) -> tuple[float, float]:
    command = [sys.executable, __file__, "--job", workload, task, cache]
    started = time.time()
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tree)})
    result, built, finished = json.loads(printed)
    return built if task == "build" else finished - started, result


def main() -> None:
    if sys.argv[1:2] == ["--job"]:
        return print(json.dumps([*_job(*sys.argv[2:]), time.time()]))
    import numpy as np
    from compare import ROOT, checkout
    from timing import print_row
    from tqdm import trange

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("commit")
    parser.add_argument("workloads", nargs="*", default=["study:14"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS[:2])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    alone = args.commit == "none"
    headings = ["Workload", "Task", "Cache", "Time, s", *["Share", "Result"] * (not alone)]
    print(f"Each pair is {args.commit} / the working tree." * (not alone))
    print_row(*headings, heading=True)
    other = nullcontext(ROOT) if alone else checkout(args.commit)
    with other as old, tempfile.TemporaryDirectory() as folder:
        trees = {old: f"{folder}/old", ROOT: f"{folder}/new"}
        for tree in trees:
            compileall.compile_dir(tree / "jaxgrid", quiet=1)
        for workload, task in ((w, t) for w in args.workloads for t in args.tasks):
            for cached in (False,) if task == "build" else (False, True):
                jobs = [(tree, workload, task, cache * cached) for tree, cache in trees.items()]
                for job in jobs * cached:
                    _timed(*job)
                rounds = trange(args.rounds, disable=None, leave=False)
                seconds, results = np.array([[_timed(*job) for job in jobs] for _ in rounds]).T
                cells = [
                    " / ".join(f"{x:.1f}" for x in np.median(seconds, axis=1)),
                    f"{np.median(seconds[-1] / seconds[0]):.2f}",
                    " / ".join(f"{x:.6g}" for x in results[:, 0]) * (task != "build"),
                ]
                row = [Path(workload).name, task, "full" if cached else "none", *cells]
                print_row(*row[: len(headings)])


if __name__ == "__main__":
    main()
