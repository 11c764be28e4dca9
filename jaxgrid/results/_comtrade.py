"""A solution as a COMTRADE record, in the ASCII form of IEEE C37.111-1999."""

import os
import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from ..common import Patterns, replacing
from ._export import is_bus_frequency, series_of

_LARGEST = 99_998  # The value after it marks a gap.
_LATEST = 9_999_999_999  # The largest time stamp.


def _unit(name: str) -> str:
    return "Hz" if is_bus_frequency(name) else "rad" if name.endswith("angle") else "pu"


def _stamp(seconds: float) -> str:
    """Return a time of the run as one on 1 January 2000, since the format needs a date."""
    return (datetime(2000, 1, 1) + timedelta(seconds=float(seconds))).strftime(
        "%d/%m/%Y,%H:%M:%S.%f"
    )


def write_comtrade(sol: Any, path: str | os.PathLike[str], outputs: Patterns) -> None:
    if sol.ok.ndim:
        raise ValueError("A COMTRADE file holds one run. Write the members of a batch one by one.")
    names, (ts,), (values,) = series_of(sol, outputs)
    offsets, ranges = (values.max(1) + values.min(1)) / 2, np.ptp(values, axis=1)
    scales = np.where(ranges > 0, ranges, 1) / (2 * _LARGEST)
    steps, multiple = np.diff(ts), max(1, int(np.ceil(1e6 * np.ptp(ts) / _LATEST)))
    even = len(steps) and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-6, atol=0)
    events = np.asarray(sol.event_times)
    lines = ["jaxgrid,simulation,1999", f"{len(names)},{len(names)}A,0D"]
    for k, (name, a, b) in enumerate(zip(names, scales, offsets, strict=True), 1):
        channel = re.sub(r"[^\x20-\x7e]|,", "?", name)
        numbers = f"{a:.12e},{b:.12e},0,{-_LARGEST},{_LARGEST}"
        lines.append(f"{k},{channel},,,{_unit(name)},{numbers},1,1,P")
    lines += [f"{sol.frequency:g}", str(int(even))]
    lines += [f"{len(steps) / np.ptp(ts) if even else 0:.12g},{len(ts)}"]
    lines += [_stamp(ts[0]), _stamp(min(events[events <= ts[-1]], default=ts[0]))]
    lines += ["ASCII", str(multiple)]
    rows = np.c_[
        1 + np.arange(len(ts)), 1e6 * (ts - ts[0]) / multiple, (values.T - offsets) / scales
    ]
    stem = re.sub(r"(?i)\.(cfg|dat)$", "", os.fspath(path))
    with replacing(Path(f"{stem}.cfg")) as header, replacing(Path(f"{stem}.dat")) as data:
        header.write("".join(f"{line}\r\n" for line in lines).encode("ascii"))
        np.savetxt(data, np.rint(rows).astype(np.int64), "%d", ",", "\r\n")
