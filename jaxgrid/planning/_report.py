"""A screen's table and its failures as one HTML page, with the plots embedded."""

import base64
import io
import os
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from .._version import __version__
from ..common import progress, replacing
from ..results import Panel, draw

_MOST_PLOTS = 200
_METRICS = {
    "nadir": ("Nadir, Hz", ".3f"),
    "rocof": ("RoCoF, Hz/s", ".3f"),
    "lowest_voltage": ("Lowest voltage, pu", ".3f"),
    "lowest_bus": ("At bus", ""),
    "shed": ("Load lost, MW", ".1f"),
}
_ENDINGS = {
    "lost_synchronism": "synchronism was lost",
    "voltage_collapse": "the voltage collapsed",
    "failed": "the solver failed",
}


class Evidence(NamedTuple):
    """What a screen keeps for its plots, in the order in which the contingencies were given.

    Attributes:
        about: The contingencies' `names`, the `reasons` why runs ended early, and the `criteria`:
            each with its `name`, `unit`, `settings` and `signals`, and each run's `axes`.
        arrays: `ts`; each run's `times` of disturbance; and for criterion `k`, the positions of
            its `worst k` signals, and as `curves k` those signals and then the range of all.
    """

    about: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def panel(self, name: str, heading: str, row: Any) -> Panel | None:
        headings = [x["name"] for x in self.about["criteria"]]
        if name not in self.about["names"] or heading not in headings:
            return None
        i, k, ts = self.about["names"].index(name), headings.index(heading), self.arrays["ts"]
        criterion, curves = self.about["criteria"][k], self.arrays[f"curves {k}"][i]
        ts, curves = ts[ts <= row["end"] + 1e-9], curves[:, ts <= row["end"] + 1e-9]
        curves, count = np.where(np.isinf(curves), np.nan, curves), len(criterion["signals"])
        names = [criterion["signals"][j] for j in self.arrays[f"worst {k}"][i]]
        (label, limits), time = criterion["axes"][i], row.get(f"{heading} time", 0.0)
        point = (
            (time, np.interp(time, ts, curves[0]))
            if limits and not self.about["reasons"][i]
            else None
        )
        envelope = curves[-2:] if count > len(names) else None
        return Panel(label, ts[None], names, curves[:-2, None], envelope, count, limits, point)

    def events(self, name: str) -> list[tuple[float, str, bool]]:
        first, cleared, last = self.arrays["times"][self.about["names"].index(name)].tolist()
        words = {
            last: "last event",
            cleared: "cleared",
            first: "fault" if cleared > first else "event",
        }
        return [(t, text, True) for t, text in sorted(words.items())]


def _picture(table: Any, name: str, heading: str, before: Any) -> str:
    from matplotlib.figure import Figure

    figure, other = Figure((8.5, 3.2), layout="constrained"), None
    panel = table._evidence.panel(name, heading, table.loc[name])
    if before is not None and before._evidence is not None and name in before.index:
        other = before._evidence.panel(name, heading, before.loc[name])
    others = [other] if other and set(other.names) & set(panel.names) else []
    draw(figure, [panel], table._evidence.events(name), others, ("now", "before"))
    figure.savefig(image := io.BytesIO(), format="png", dpi=110)
    return base64.b64encode(image.getvalue()).decode()


def _cell(row: Any, criterion: dict[str, Any], old: Any, ended: bool) -> dict[str, Any]:
    heading = criterion["name"]
    cell = {"heading": heading, "verdict": row[heading], "unit": criterion["unit"], "ended": ended}
    cell |= {key: row[f"{heading} {key}"] for key in ("margin", "where", "time")}
    if old is not None and heading in old:
        broke = (
            old["lost_synchronism"] or old["failed"] or old[f"{heading} where"] in _ENDINGS.values()
        )
        cell["before"] = old[heading] + ("" if broke else f" {old[f'{heading} margin']:+.3g}")
    return cell


def _rows(table: Any, criteria: list[Any], before: Any) -> list[dict[str, Any]]:
    about, rows = table._evidence and table._evidence.about, []
    reasons = dict(zip(about["names"], about["reasons"], strict=True)) if about else {}
    for name, row in table.iterrows():
        old = before.loc[name] if before is not None and name in before.index else None
        ending = reasons.get(name) or ", ".join(text for k, text in _ENDINGS.items() if row[k])
        cells = [_cell(row, x, old, bool(reasons.get(name))) for x in criteria]
        unmet = [cell for cell in cells if cell["verdict"] != "pass"]
        if reasons.get(name):  # All criteria fail for one reason, which two plots can show.
            unmet = [x for x in unmet if x["heading"] == "synchronism" or x is unmet[0]]
        metrics = [format(row[key], style) for key, (_, style) in _METRICS.items()]
        passed = bool(row["passed"]) if criteria else not ending
        rows.append(
            {"name": name, "passed": passed, "ending": ending, "end": row["end"], "cells": cells}
            | {"metrics": metrics, "unmet": unmet}
        )
    return rows


def write_report(path: str | os.PathLike[str], table: Any, title: str, before: Any) -> None:
    import jinja2

    criteria = table._evidence.about["criteria"] if table._evidence else []
    needed = [x["name"] + end for x in criteria for end in ("", " margin", " where", " time")]
    if lacking := [x for x in (*_METRICS, *_ENDINGS, "end", *needed) if x not in table]:
        raise ValueError(f"A report needs the column {lacking[0]!r}. Select rows, not columns.")
    with replacing(path) as file:
        rows = _rows(table, criteria, before)
        failures = [(row["name"], cell) for row in rows for cell in row["unmet"]]
        with progress("Report", min(len(failures), _MOST_PLOTS), "plot") as bar:
            for name, cell in failures[:_MOST_PLOTS]:
                cell["picture"] = _picture(table, name, cell["heading"], before)
                bar.update()
        template = (files("jaxgrid.planning") / "report.html").read_text("utf-8")
        page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        text = page.render(
            title=title,
            rows=rows,
            criteria=criteria,
            metrics=[heading for heading, _ in _METRICS.values()],
            left_out=max(len(failures) - _MOST_PLOTS, 0),
            version=__version__,
        )
        file.write(text.encode())
