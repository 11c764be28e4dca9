"""Work and precision beside SUNDIALS IDA and ANDES, in one run on one core.

Prints tables, and writes peers.json and peers.png. It needs the extra "peers".
"""

import os

# Before any library starts its threads.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import argparse
import json
import logging
import math
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import peer_andes
import peer_ida
from matplotlib.figure import Figure
from timing import warm_time
from tqdm import tqdm

import jaxgrid as jg

POINT, STUDY_ERROR_MHZ = {"cig": 0.5, "gfm": 0.25}, 0.2
# IDA's error is erratic, so near the study's limit both programs get many tries.
STUDY_TOLERANCES = (
    1e-4,
    3e-5,
    2e-5,
    1.5e-5,
    1e-5,
    7e-6,
    5e-6,
    3e-6,
    2e-6,
    1.5e-6,
    1e-6,
    5e-7,
    1e-7,
)
CASE_TOLERANCES = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 5e-7)
ROUNDS = 3
Row = dict[str, Any]
Run = Callable[[], tuple[float, Any]]  # Returns its time, s, and the speeds or `None`.


def error_mhz(speeds: Any, reference: np.ndarray) -> float:
    """Return the largest error in any machine's frequency, over the times that both have."""
    if speeds is None:
        return math.inf
    return 6e4 * float(np.abs(speeds - reference[:, -speeds.shape[1] :]).max())


def measure(runs: dict[tuple[str, str], Run], reference: np.ndarray) -> list[Row]:
    """Take each setting's best time of several rounds, so that a busy spell spoils none alone."""
    rows = {
        key: {"program": key[0], "setting": key[1], "seconds": math.inf, "error_mhz": math.inf}
        for key in runs
    }
    for _ in range(ROUNDS):
        for key, run in runs.items():
            row, best = rows[key], min(r["seconds"] for k, r in rows.items() if k[0] == key[0])
            if 8 * best < row["seconds"] < math.inf and key[1] != "defaults":
                continue
            seconds, speeds = run()
            row.update(seconds=min(seconds, row["seconds"]), error_mhz=error_mhz(speeds, reference))
    return list(rows.values())


def timed(call: Callable[[], Any]) -> Run:
    return lambda: warm_time(call, at_least=1, enough=0.15)


def ours(system: jg.System, ts: Any, events: Any, speeds: list[str]) -> Callable[[float], Any]:
    """Return a whole call of `simulate`, with its power flow and initialisation."""

    def run(tolerance: float) -> np.ndarray | None:
        options = {"rtol": tolerance, "atol": tolerance, "throw": False}
        sol = jg.simulate(system, ts, events, outputs=speeds, **options)
        return np.asarray(sol[speeds]) if sol.ok else None

    return run


def at_tolerances(program: str, run: Any, tolerances: Any) -> dict[tuple[str, str], Run]:
    return {(program, f"tolerance {t:g}"): timed(partial(run, t)) for t in tolerances}


def against_ida(buses: int) -> list[Row]:
    study = jg.cases.frequency_study(buses)
    speeds = [name for name in study.outputs if name.endswith(".speed")]
    run = ours(study.system(POINT), study.ts, study.events, speeds)
    runs = at_tolerances("jaxgrid", run, STUDY_TOLERANCES)
    ida = peer_ida.Solver(study, POINT)
    rows = measure(runs | at_tolerances("IDA", ida.run, STUDY_TOLERANCES), run(1e-9))
    best = fastest(pd.DataFrame(rows), "IDA", STUDY_ERROR_MHZ)
    rows[best.name]["python_share"] = ida.python_share(float(best.setting.split()[-1]))
    return rows


def against_andes(name: str) -> list[Row]:
    """The two differ a little in their models, so each is judged by a fine run of its own."""
    shipped = peer_andes.CASES[name]
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*differ in X''")
        case = jg.read(*peer_andes.files(shipped, Path(scratch)))
    units = sorted((g for g in case.generators if g.in_service), key=lambda g: g.bus)
    trip = jg.TripGenerator(
        next(g.name for g in units if g.bus == shipped.bus), peer_andes.TRIP_TIME
    )
    speeds = [f"{g.name}.speed" for g in units if g.name != trip.name]
    run = ours(case.build(), peer_andes.TS, [trip], speeds)
    own, (_, reference) = run(1e-9), peer_andes.run(shipped, peer_andes.REFERENCE, math.inf)
    assert reference is not None
    limit = 3 * peer_andes.run(shipped, {}, math.inf)[0]
    settings = peer_andes.SETTINGS.items()
    runs = {("ANDES", key): partial(peer_andes.run, shipped, x, limit) for key, x in settings}
    apart = {"apart_mhz": error_mhz(reference, own), "swing_mhz": 6e4 * np.ptp(reference)}
    rows = measure(at_tolerances("jaxgrid", run, CASE_TOLERANCES), own)
    return rows + [row | apart for row in measure(runs, reference)]


def fastest(rows: pd.DataFrame, program: str, error: float) -> Any:
    """Return a program's fastest row whose error is no larger."""
    enough = rows[(rows.program == program) & (rows.error_mhz <= error)]
    return enough.loc[enough.seconds.idxmin()]


def comparison(results: pd.DataFrame) -> str:
    heads = ["Case", "Peer", "Time, s", "Error, mHz", "jaxgrid", "Time, s", "Error, mHz", "Ratio"]
    heads += ["Peer's time in Python", "Ratio without it"]
    lines = [heads, ["---"] * len(heads)]
    for name, rows in results.groupby("case", sort=False):
        if "IDA" in rows.program.values:
            pairs = [(fastest(rows, "IDA", STUDY_ERROR_MHZ), STUDY_ERROR_MHZ)]
        else:
            peers = rows[rows.setting == "defaults"].iloc[0], fastest(rows, "ANDES", 1e9)
            pairs = [(peer, peer.error_mhz) for peer in peers]
        for peer, error in pairs:
            own = fastest(rows, "jaxgrid", error)
            cells = [name, f"{peer.program}, {peer.setting}", f"{peer.seconds:.3f}"]
            cells += [f"{peer.error_mhz:.2g}", own.setting, f"{own.seconds:.3f}"]
            ratio, share = peer.seconds / own.seconds, peer.get("python_share", math.nan)
            net = ["", ""] if math.isnan(share) else [f"{share:.0%}", f"{ratio * (1 - share):.1f}"]
            lines.append([*cells, f"{own.error_mhz:.2g}", f"{ratio:.1f}", *net])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def draw(results: pd.DataFrame) -> Figure:
    cases = results.groupby("case", sort=False)
    columns = min(3, len(cases))
    height = math.ceil(len(cases) / columns)
    figure = Figure(figsize=(4.5 * columns, 3.3 * height), layout="constrained")
    for place, (name, rows) in enumerate(cases, 1):
        axes = figure.add_subplot(height, columns, place)
        for program, points in rows.groupby("program", sort=False):
            style = "o-" if program == "jaxgrid" else "s"
            axes.loglog(points.error_mhz, points.seconds, style, label=program, markersize=4)
        axes.set(title=name, xlabel="Error, mHz", ylabel="Time, s")
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes, names = [14, 18, 36, 72, 144], list(peer_andes.CASES)
    parser.add_argument("--buses", type=int, nargs="*", default=sizes, help="studies for IDA")
    parser.add_argument("--cases", nargs="*", default=names, choices=names, help="for ANDES")
    parser.add_argument("--output", type=Path, default=Path("results"), help="folder for files")
    args = parser.parse_args()
    jobs = [(f"{n} buses", against_ida, n) for n in args.buses]
    jobs += [(name, against_andes, name) for name in args.cases]
    if not jobs:
        parser.error("Give at least one of --buses and --cases a value.")
    args.output.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # Halves the cost of IDA's calls.
    warnings.filterwarnings("ignore", "Custom sparse Jacobian")
    logging.getLogger("andes").setLevel(logging.CRITICAL)

    rows: list[Row] = []
    for name, compare, argument in tqdm(jobs, unit="case", disable=None):
        rows += [{"case": name, **row} for row in compare(argument)]
        (args.output / "peers.json").write_text(json.dumps(rows, indent=1) + "\n")
    results = pd.DataFrame(rows)
    draw(results).savefig(args.output / "peers.png", dpi=110)
    print(results.to_string(index=False, na_rep="", float_format="{:.3g}".format))
    print(f"\nAt equal error:\n\n{comparison(results)}")


if __name__ == "__main__":
    main()
