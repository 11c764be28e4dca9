"""ANDES on the `.raw` and `.dyr` cases that its package ships, through its public interface."""

import math
import signal
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import andes
import numpy as np
from scipy.interpolate import CubicSpline

TRIP_TIME, END = 1.0, 20.0
TS = np.arange(round(10 * END) + 1) / 10


class Shipped(NamedTuple):
    raw: str
    dyr: str
    bus: int  # Its first unit trips.


CASES = {
    "Kundur": Shipped("kundur/kundur.raw", "kundur/kundur_full.dyr", 4),
    "IEEE 14": Shipped("ieee14/ieee14.raw", "ieee14/ieee14.dyr", 2),
    "NPCC": Shipped("npcc/npcc.raw", "npcc/npcc_full.dyr", 21),
    "WECC": Shipped("wecc/wecc.raw", "wecc/wecc_full.dyr", 3),
}
_TUNED = {"numba": 1, "linesearch": 0, "check_conn": 0}
SETTINGS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "Numba": _TUNED,
    "Numba, step 1/15 s": {**_TUNED, "tstep": 1 / 15},
    "Numba, step 0.1 s": {**_TUNED, "tstep": 0.1},
    "Numba, step 0.2 s": {**_TUNED, "tstep": 0.2},
    "Numba, adaptive trapezoid": {**_TUNED, "method": "trap_adapt"},
    "Numba, QNDF": {**_TUNED, "method": "qndf"},
}
REFERENCE = {**_TUNED, "tstep": 1 / 240, "tol": 1e-8}


def files(case: Shipped, folder: Path) -> tuple[str, str]:
    """Return the case's files, without the line switchings that ANDES keeps in a `.dyr`."""
    lines = Path(andes.get_case(case.dyr)).read_text().splitlines()
    (dyr := folder / "case.dyr").write_text("".join(f"{x}\n" for x in lines if "Toggle" not in x))
    return andes.get_case(case.raw), str(dyr)


def _out_of_time(*_: Any) -> None:
    raise TimeoutError


def run(case: Shipped, setting: dict[str, Any], limit: float) -> tuple[float, np.ndarray | None]:
    """Return the time of the integration alone, s, and the surviving machines' speeds, by bus.

    A run that fails, or is stopped after `limit` seconds, has no speeds.
    """
    options = dict(setting)
    runtime = [f"Runtime.numba={options.pop('numba', 0)}"]
    with tempfile.TemporaryDirectory() as scratch:
        raw, dyr = files(case, Path(scratch))
        system = andes.load(
            raw,
            addfile=dyr,
            setup=False,
            no_output=True,
            default_config=True,
            config_option=runtime,
        )
    tripped = system.GENROU.bus.v.index(case.bus)
    system.add("Toggle", model="SynGen", dev=system.GENROU.idx.v[tripped], t=TRIP_TIME)
    system.setup()
    system.PFlow.run()
    # Its test of stability counts the tripped machine, and would end the run.
    for name, value in {"tf": END, "no_tqdm": 1, "criteria": 0, **options}.items():
        setattr(system.TDS.config, name, value)
    system.TDS.init()
    started = time.perf_counter()
    signal.signal(signal.SIGALRM, _out_of_time)
    signal.alarm(math.ceil(min(limit, 3600)))
    try:
        ok = system.TDS.run()
    except TimeoutError:
        ok = False
    signal.alarm(0)
    seconds = time.perf_counter() - started
    if not ok:
        return seconds, None
    machines = [
        (bus, address)
        for model in (system.GENROU, system.GENCLS)
        for bus, address in zip(model.bus.v, model.omega.a, strict=True)
    ]
    del machines[tripped]
    series = system.dae.ts
    after = series.t >= TRIP_TIME
    speeds = series.x[after][:, [address for _, address in sorted(machines)]]
    return seconds, CubicSpline(series.t[after], speeds)(TS[TS >= TRIP_TIME]).T
