"""A solution as a table, a CSV file or a summary. pandas loads on use.

`sol` is the `Solution` whose method calls the function.
"""

import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common import Patterns, is_known, select

if TYPE_CHECKING:
    import pandas as pd

_MOST_LABELS = 12


def is_bus_frequency(name: str) -> bool:
    """Return whether an output is a frequency in Hz. Those of units are in pu."""
    return name.startswith("bus_") and name.endswith(".frequency")


def series_of(sol: Any, outputs: Patterns) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """Return the names, the times by scenario, and the values by scenario and name."""
    if not is_known(sol):
        raise ValueError("Export a solution outside `jit`, `vmap` and `grad`.")
    if failed := np.flatnonzero(~np.asarray(sol.ok)).tolist():
        which = f"The scenarios {failed[:20]} are" if sol.ok.ndim else "The solution is"
        warnings.warn(f"{which} not ok, so the exported values are unreliable.", stacklevel=4)
    names, count = select(outputs, sol.names, "output"), sol.ts.shape[-1]
    values = np.asarray(sol[names]).reshape(-1, len(names), count)
    return names, np.asarray(sol.ts).reshape(-1, count), values


def dataframe(sol: Any, outputs: Patterns) -> "pd.DataFrame":
    import pandas as pd

    names, ts, values = series_of(sol, outputs)
    index = pd.Index(ts.ravel(), name="t")
    if sol.ts.ndim > 1:
        scenario = pd.Index(np.arange(len(ts)).repeat(ts.shape[1]), name="scenario")
        index = pd.MultiIndex.from_arrays([scenario, index])
    return pd.DataFrame(values.mT.reshape(-1, len(names)), index, pd.Index(names))


def _extremes(sol: Any, names: Sequence[str], scale: float, unit: str) -> str:
    values, ts = scale * np.asarray(sol[names]), np.asarray(sol.ts)
    places = (np.unravel_index(i, values.shape) for i in (values.argmin(), values.argmax()))
    low, high = (
        f"{values[row, k]:.3f} {unit} ({names[int(row)].partition('.')[0]} at {ts[k]:g} s)"
        for row, k in places
    )
    return f"{low} to {high}; at the end {values[:, -1].min():.3f} to {values[:, -1].max():.3f}"


def _why_not_ok(sol: Any) -> list[str]:
    if sol.ok.ndim:
        reasons = np.ravel(sol.reason)
        found = {r: np.flatnonzero(reasons == r).tolist() for r in dict.fromkeys(reasons) if r}
        return [f"{len(i)} not ok, first scenario {i[0]}: {reason}" for reason, i in found.items()]
    lines = [f"not ok: {sol.reason}"]
    if sol.step_times is not None:
        lines.append(f"ended at: {sol.step_times[-1]:g} s; with `throw=True` the error says more")
    return lines


def summary(sol: Any) -> str:
    lines = [repr(sol)]
    if not is_known(sol):
        return lines[0]
    if sol.ok.ndim or not sol.ok:
        return "\n".join(lines + _why_not_ok(sol))
    if due := sorted({t for t in np.asarray(sol.event_times).tolist() if t <= sol.ts[-1]}):
        times = ", ".join(f"{t:g}" for t in due[:_MOST_LABELS])
        lines.append(f"events at: {times}{', ...' * (len(due) > _MOST_LABELS)} s")
    online = dict(zip(sol.machines, np.asarray(sol.online), strict=True))
    if tripped := [name.partition(".")[0] for name in online if not online[name]]:
        lines.append(f"machines tripped: {', '.join(tripped)}")
    if sol.shed:
        lines.append(f"load lost: {sol.shed:,.1f} MW")
    if sol.fired.size:
        early = int((sol.log().event == "pick-up").sum())
        line = f"relays: {np.isfinite(sol.fired).sum()} of {sol.fired.size} fired"
        lines.append(line + f", {early} picked up at the start" * bool(early))
    if speeds := [name for name in online if online[name] and name in sol]:
        lines.append(f"frequency: {_extremes(sol, speeds, sol.frequency, 'Hz')}")
    if buses := [n for n in sol.names if n.startswith("bus_") and n.endswith(".voltage_magnitude")]:
        lines.append(f"voltage: {_extremes(sol, buses, 1, 'pu')}")
    if sol.stats:
        lines.append("solver: " + ", ".join(f"{int(n)} {what}" for what, n in sol.stats.items()))
    return "\n".join(lines)


def _as_text(x: Any) -> Any:
    return f"'{x}" if isinstance(x, str) and x.lstrip().startswith(tuple("=+-@")) else x


def write_csv(table: "pd.DataFrame", path: str | os.PathLike[str]) -> None:
    """An apostrophe goes before any text that a spreadsheet would take for a formula."""
    texts = {
        name: table[name].map(_as_text) for name in table.select_dtypes(exclude=["number", bool])
    }
    table = table.assign(**texts).rename(columns=_as_text)
    (table.rename(index=_as_text) if table.index.inferred_type == "string" else table).to_csv(path)
