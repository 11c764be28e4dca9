"""A solution as a table, a CSV file, a figure or a summary. pandas and Matplotlib load on use.

`sol` is the `Solution` whose method calls the function.
"""

import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common import Patterns, is_known, new_figure, select

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_PANELS, _MOST_LABELS = 12, 12


def is_bus_frequency(name: str) -> bool:
    """Return whether an output is a frequency in Hz. Those of units are in pu."""
    return name.startswith("bus_") and name.endswith(".frequency")


def _series(sol: Any, outputs: Patterns) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """Return the names, the times by scenario, and the values by scenario and name."""
    if not is_known(sol):
        raise ValueError("Export a solution outside `jit`, `vmap` and `grad`.")
    if failed := np.flatnonzero(~np.asarray(sol.ok)).tolist():
        which = f"The scenarios {failed[:20]} are" if sol.ok.ndim else "The solution is"
        warnings.warn(f"{which} not ok, so those values are not to be trusted.", stacklevel=4)
    names, count = select(outputs, sol.names, "output"), sol.ts.shape[-1]
    values = np.asarray(sol[names]).reshape(-1, len(names), count)
    return names, np.asarray(sol.ts).reshape(-1, count), values


def dataframe(sol: Any, outputs: Patterns) -> "pd.DataFrame":
    import pandas as pd

    names, ts, values = _series(sol, outputs)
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


def write_csv(table: "pd.DataFrame", path: str | os.PathLike[str]) -> None:
    """An apostrophe goes before a name that a spreadsheet would take for a formula."""
    names = [str(name) for name in table.columns]
    header = ["'" * name.lstrip().startswith(tuple("=+-@")) + name for name in names]
    table.to_csv(path, header=header)


def _mark(axes: Any, log: "pd.DataFrame") -> None:
    """Draw a line at each time of the log: grey for the clock's events, and red for the others."""
    times = [rows for _, rows in log[log.event != "pick-up"].groupby("time")]
    at = [rows.time.iloc[0] for rows in times]
    colours = ["0.6" if (rows.cause == "scheduled").all() else "C3" for rows in times]
    for ax in axes if times else ():
        limits = ax.get_xlim(), ax.get_ylim()
        ax.vlines(at, 0, 1, colours, ":", lw=0.8, transform=ax.get_xaxis_transform())
        ax.set(xlim=limits[0], ylim=limits[1])
    (left, right), last = axes[0].get_xlim(), -np.inf
    for t, rows, colour in zip(at, times, colours, strict=True):
        if max(left, last + (right - left) / 70) <= t <= right:  # Labels must not overlap.
            text = f" {rows.event.iloc[0]} {rows.target.iloc[0]}" + ", ..." * (len(rows) > 1)
            style = {"rotation": 90, "fontsize": 7, "ha": "right", "parse_math": False}
            axes[0].text(t, 0, text, color=colour, transform=axes[0].get_xaxis_transform(), **style)
            last = t


def figure(sol: Any, outputs: Patterns | None) -> "Figure":
    if outputs is None:
        usual = (".speed", ".frequency", ".voltage_magnitude")
        outputs = [name for name in sol.names if name.endswith(usual)] or "*"
    names, ts, values = _series(sol, outputs)
    panels: dict[str, list[int]] = {}
    for i, name in enumerate(names):
        quantity = "frequency, Hz" if is_bus_frequency(name) else name.partition(".")[2] or name
        panels.setdefault(quantity, []).append(i)
    if len(panels) > _MOST_PANELS:
        raise ValueError(
            f"These outputs need {len(panels)} panels, and the limit is {_MOST_PANELS}. Choose "
            f"some, as in plot({names[0]!r})."
        )
    result = new_figure(9, 1 + 2.4 * len(panels))
    axes: Any = result.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for ax, (quantity, rows) in zip(axes, panels.items(), strict=True):
        curves = values[:, rows].transpose(1, 2, 0)
        if quantity in (
            "speed",
            "frequency",
            "frequency, Hz",
        ):  # Zero is a trip, far off the scale.
            curves = np.ma.masked_equal(curves, 0)
        lines = [ax.plot(ts.T, y, color=f"C{k}", lw=1)[0] for k, y in enumerate(curves)]
        ax.set_ylabel(quantity, parse_math=False)
        ax.ticklabel_format(axis="y", useOffset=False)
        if len(rows) <= _MOST_LABELS:
            units = [names[i].partition(".")[0] for i in rows]
            legend = ax.legend(lines, units, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
            for text in legend.get_texts():
                text.set_parse_math(False)
    axes[-1].set_xlabel("Time, s")
    if sol.ok.ndim == 0 and sol._history is not None:
        _mark(axes, sol.log())
    return result
