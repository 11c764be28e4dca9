"""The result of a screen: a DataFrame that keeps what its report needs. It imports pandas."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import numpy as np
import pandas as pd

from ..common import write
from ..grid.assembly import start
from ..grid.case import is_star_point
from ..grid.run import load_power
from ..results import REASONS, write_csv
from ..sweeps import SweepResult
from ._criterion import OwnCriterion, verdicts
from ._report import Evidence, write_report
from ._system_criteria import LoadLoss

_METRICS = ["nadir", "rocof", "lowest_voltage", "lowest_bus", "lost_synchronism", "islanded"]
_METRICS += ["failed", "end", "voltage_collapse", "shed", "relays"]


class ScreenTable(pd.DataFrame):
    """A DataFrame with a row for each contingency. A selection of its rows is one too."""

    _metadata: ClassVar = ["_evidence"]  # pyright: ignore[reportIncompatibleVariableOverride]
    _evidence: Evidence | None = None

    @property
    def _constructor(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return ScreenTable

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str = "Contingency study",
        before: "ScreenTable | None" = None,
    ) -> None:
        """Write one HTML file that needs no other: the table, and a plot for each failure.

        It holds the plots of the first 200 failures at most, and says so if there are more.

        Args:
            before: The same screen of another system, such as the grid without a new plant. Its
                margins are then shown beside these, and its worst signals are drawn dashed.
        """
        write_report(path, self, title, before)

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the table, with an apostrophe before text that a spreadsheet would evaluate."""
        write_csv(pd.DataFrame(self), path)


def _unique(names: list[str]) -> list[str]:
    seen, found = Counter[str](["passed", "failures", *_METRICS]), []
    for name in names:
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} {seen[name]}")
    return found


def _judged(run: Any, names: list[str], rows: Any, values: Any) -> tuple[dict, Any, Evidence]:
    """Return the criteria's columns, a key that is least for the worst row, and the evidence."""
    sol = jax.eval_shape(run.solution, jax.tree.map(lambda x: x[0], rows))
    headings, columns = _unique([x.name for x in run.criteria]), {}
    broken, reasons = values["cause"] > 0, [REASONS[cause] for cause in values["cause"]]
    criteria, arrays, least = [], {"ts": np.asarray(run.ts), "times": values["times"]}, []
    for k, (name, criterion) in enumerate(zip(headings, run.criteria, strict=True)):
        found, owners = values["criteria"][k], np.array(criterion._owners(sol), object)
        unplaced = isinstance(criterion, LoadLoss | OwnCriterion)
        columns[name] = verdicts(found["margin"], found["decided"] | np.isnan(found["margin"]))
        columns[f"{name} margin"] = found["margin"]
        where = "" if unplaced else owners[found["worst"][:, 0]]
        columns[f"{name} where"] = np.where(broken, np.array(reasons, object), where)
        columns[f"{name} time"] = np.where(broken, values["end"], found["time"])
        axes = [criterion._axis(*times[:2]) for times in values["times"].tolist()]
        criteria.append(
            {
                "name": name,
                "unit": criterion.unit,
                "settings": criterion._settings(),
                "signals": list(owners),
                "axes": axes,
            }
        )
        curves = np.where(np.isnan(found["curves"]), np.inf, found["curves"])  # Of unfinished rows.
        arrays |= {f"curves {k}": curves, f"worst {k}": found["worst"]}
        least.append(np.nan_to_num(found["margin"] / criterion._scale, nan=-np.inf))
    unmet = np.array([columns[name] != "pass" for name in headings])
    failures = [", ".join(np.array(headings)[row]) for row in unmet.T]
    fails = sum(columns[name] == "fail" for name in headings)
    keys = [np.min(least, axis=0), -unmet.sum(axis=0), -fails, ~broken]
    columns = {"passed": ~unmet.any(axis=0), "failures": failures} | columns
    about = {"names": names, "criteria": criteria, "reasons": reasons}
    return columns, keys, Evidence(about, arrays)


def ranked(run: Any, names: list[str], rows: Mapping[str, Any], result: SweepResult) -> ScreenTable:
    """Return the finished rows of a screen, worst first."""
    layout, values, watched = run.system._layout, result.values, rows["watched"]
    buses = np.array(layout.topology.buses)
    cut_off = ~watched[:, layout.bus[[*layout.loads.values()]]]
    metrics = {"shed": cut_off @ np.asarray(load_power(layout, start(run.system)))} | values
    metrics |= {
        "lowest_bus": buses[values["lowest_bus"]],
        "islanded": sum(not is_star_point(b) for b in buses) - watched.sum(1),
    }
    for position in np.flatnonzero(result.status == "raised")[:1]:
        raise ValueError(f"Contingency {names[position]!r}: {result.errors[position]}")
    depth = np.where(values["voltage_collapse"], values["lowest_voltage"], np.inf)
    keys = [values["nadir"], depth, ~values["failed"], ~values["lost_synchronism"]]
    columns, evidence = {}, None
    if run.criteria:
        columns, own, evidence = _judged(run, names, rows, values)
        keys = [keys[0], *own, keys[3]]
    columns |= {name: metrics[name] for name in _METRICS if name in metrics}
    table = ScreenTable(columns, pd.Index(names, name="contingency"))
    table._evidence, ranks = evidence, np.lexsort(keys)
    return table.iloc[ranks[result.status[ranks] != "pending"]]


def write_table(path: str | os.PathLike[str], table: ScreenTable) -> None:
    header: dict[str, Any] = {"kind": "ScreenTable", "index": table.index.tolist(), "text": {}}
    header["columns"], arrays = table.columns.tolist(), {}
    for k, (_, column) in enumerate(table.items()):
        if pd.api.types.is_numeric_dtype(column):
            arrays[f"column {k}"] = column.to_numpy()
        else:
            header["text"][k] = column.tolist()
    if table._evidence is not None:
        header["about"], arrays = table._evidence.about, arrays | table._evidence.arrays
    write(path, header, arrays)


def read_table(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> ScreenTable:
    columns = {
        name: header["text"][str(k)] if str(k) in header["text"] else arrays[f"column {k}"]
        for k, name in enumerate(header["columns"])
    }
    table = ScreenTable(columns, pd.Index(header["index"], name="contingency"))
    if "about" in header:
        own = {key: arrays[key] for key in arrays if not key.startswith(("column", "jaxgrid"))}
        for key in (key for key in own if key.startswith("curves")):
            runs, _, times = own[key].shape if own[key].ndim == 3 else (0, 0, 0)
            if (runs, times) != (len(own["times"]), len(own["ts"])) or np.isnan(own[key]).any():
                raise TypeError(f"{key} has the shape {own[key].shape}, or holds NaN")
        table._evidence = Evidence(header["about"], own)
    return table
