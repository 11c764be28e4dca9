"""A solution as a figure, in the units that an engineer reads. Matplotlib loads on use."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common import Patterns, new_figure
from ._export import is_bus_frequency, series_of
from ._panels import Panel, draw, panel_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS = 12
_FREQUENCIES = ("speed", "frequency", "pll_frequency")
_ANGLES = {"rotor_angle": "Rotor", "voltage_angle": "Voltage", "control_angle": "Control"}
_LABELS = {
    "voltage_magnitude": "Voltage, pu",
    "active_power": "Active power,\npu of system base",
    "reactive_power": "Reactive power,\npu of system base",
}
_PER_UNIT = ("_voltage", "_torque", "_power", "_order", "_command", "_magnitude", "_real", "_imag")


def _centre(sol: Any) -> tuple[Any, str]:
    """Return the angle that others are drawn from, for each scenario and time, and its name."""
    angles = [name.replace(".speed", ".rotor_angle") for name in sol.machines]
    sources = [x for x in sol.names if x.endswith(".rotor_angle") and x not in angles]
    if sources or len(angles) < 2 or sol._history is None or not all(x in sol for x in angles):
        return 0.0, ""
    weights = np.asarray(sol._history.inertia * sol.online).reshape(-1, len(angles), 1)
    values = np.asarray(sol[angles]).reshape(len(weights), len(angles), -1)
    return (weights * values).sum(1) / weights.sum(1).clip(1e-30), " from\ncentre of inertia"


def _shown(sol: Any, name: str, y: np.ndarray, centre: tuple[Any, str]) -> tuple[str, np.ndarray]:
    """Return the label of an output's panel, and its values there."""
    quantity = name.partition(".")[2] or name
    running = np.where(y == 0, np.nan, y)  # A unit that has tripped reads zero.
    if is_bus_frequency(name):
        return "Bus frequency, Hz", running
    if name.startswith("gen_") and quantity in _FREQUENCIES:
        return "Frequency, Hz", sol.frequency * running
    if quantity in _ANGLES:
        y = np.where(np.arange(y.shape[-1]) > 0, running, y)
        y = np.where(y[:, :1] == 0, np.nan_to_num(y), y)  # Unless it is the reference.
        if quantity == "voltage_angle":
            y = np.unwrap(np.nan_to_num(y))
        return f"{_ANGLES[quantity]} angle{centre[1]}, degrees", np.degrees(y - centre[0])
    if quantity.endswith(_PER_UNIT) and quantity not in _LABELS:
        return f"{quantity.replace('_', ' ').capitalize()}, pu", y
    return _LABELS.get(quantity, quantity), y


def _panels(sol: Any, outputs: Patterns, worst: int) -> dict[str, Panel]:
    (names, ts, values), centre = series_of(sol, outputs), _centre(sol)
    groups: dict[str, dict[str, np.ndarray]] = {}
    for i, name in enumerate(names):
        label, y = _shown(sol, name, values[:, i], centre)
        unit, own = name.partition(".")[0], groups.setdefault(label, {})
        own[name if unit in own else unit] = y
    if len(groups) > _MOST_PANELS:
        raise ValueError(
            f"These outputs need {len(groups)} panels, and the limit is {_MOST_PANELS}. Choose "
            f"some, as in plot({names[0]!r})."
        )
    return {
        label: panel_of(label, ts, list(own), np.array([*own.values()]), worst)
        for label, own in groups.items()
    }


def events_of(log: Any) -> list[tuple[float, str, bool]]:
    """Return each time of a log, with its text and whether all that happens then was scheduled."""
    return [
        (
            float(t),
            f"{rows.event.iloc[0]} {rows.target.iloc[0]}" + ", ..." * (rows.target.nunique() > 1),
            bool((rows.cause == "scheduled").all()),
        )
        for t, rows in log[log.event != "pick-up"].groupby("time")
    ]


def figure(
    sol: Any,
    outputs: Patterns | None,
    criteria: Sequence[Any],
    against: Any,
    labels: Sequence[str],
    worst: int,
) -> "Figure":
    criteria = list(criteria) if isinstance(criteria, Sequence) else [criteria]
    if odd := [x for x in criteria if not hasattr(x, "_panel")]:
        raise ValueError(f"`plot` draws criteria such as `jg.VoltageDip()`, and not {odd[0]!r}.")
    if not isinstance(worst, int | np.integer) or worst < 1:
        raise ValueError(f"`worst` is {worst!r}, but must be a whole number, 1 or more.")
    if outputs is None and not criteria:
        usual = (".speed", ".frequency", ".voltage_magnitude")
        outputs = [name for name in sol.names if name.endswith(usual)] or "*"
    own = {} if outputs is None else _panels(sol, outputs, worst)
    panels, others = [*own.values(), *(x._panel(sol, worst) for x in criteria)], []
    if against is not None:
        every = len(against.names)
        shared = [x for x in series_of(sol, outputs)[0] if x in against] if outputs else []
        if outputs and not shared:
            raise ValueError("The run given as `against` has none of the outputs that are drawn.")
        theirs = _panels(against, shared, every) if shared else {}
        others = [*map(theirs.get, own), *(x._panel(against, every) for x in criteria)]
    result = new_figure(9, 1 + 2.4 * len(panels))
    logged = sol.ok.ndim == 0 and sol._history is not None
    draw(result, panels, events_of(sol.log()) if logged else (), others, labels)
    return result
