"""From a recorder's rows to a fixed step: jitter, lost rows, dropouts and wrapped angles."""

import re

import numpy as np
from jaxtyping import Bool, Int

from ._cells import CellError, Column

_JITTER = 0.35  # How far from its place a stamp may lie, as a share of the step.
_MOST_LOST = 10  # The grid may have this many times as many rows as the file.
_ANGLE = re.compile(r"(?<![a-z])(ang(les?)?|theta|phi)(?![a-z])|[a-z]ang(le)?$", re.IGNORECASE)


def unit_in_seconds(unit: str) -> float | None:
    """Return the length of a unit of time, or `None` if it is none."""
    import pandas as pd

    name = re.sub(r"^([mun]?s)ecs?$", r"\1", re.sub("[µμ]", "u", unit.lower()))
    try:  # An "m" could be minutes or months.
        length = pd.Timedelta("1" + {"d": "D"}.get(name, name)) if name.isalpha() else None
    except ValueError:
        return None
    return None if length is None or name == "m" else int(length.value) / 1e9  # pyright: ignore[reportAttributeAccessIssue]


def in_seconds(times: Column, unit: str, dt: float | None) -> Column:
    """Return a column of times in seconds. Without a unit it is in them, unless it tells a date."""
    if (length := unit_in_seconds(unit)) or len(times) < 2:
        return times * (length or 1)
    first, step = times[0], np.median(np.diff(times))
    for ticks in (1, 1e3, 1e6, 1e9):
        if 1e9 < first / ticks < 4e9:  # Unix time, from 2001 to 2096.
            return (times - first) / ticks
    as_date = 30_000 < first < 70_000 and 0 < step < (np.inf if "date" in unit else 1e-3)
    if as_date or (0.01 < first < 1 and 0 < step < 1.2e-5):
        if dt is None:
            raise CellError(
                0,
                f"the time {first:g} may be in seconds, or in a spreadsheet's days. Pass "
                f"`time_unit='s'` for seconds, or `time_unit='days'` or `dt={86400 * step:.3g}` "
                "for days",
            )
        return times * (86400 if dt > 300 * step else 1)
    if unit and dt is None:
        advice = "Name it, as in `time_unit='ms'`, or give a tick's length in seconds there"
        raise CellError(0, f"{unit!r} is no unit of time that the reader knows. {advice}")
    return times


def place_rows(times: Column, dt: float | None) -> tuple[float, Int[np.ndarray, " rows"]]:
    """Return the step, and the place of each row on a grid of that step."""
    for i in np.flatnonzero(~np.isfinite(times))[:1]:
        raise CellError(i, "the time is missing")
    steps = np.diff(times)
    for i in np.flatnonzero(steps <= 0)[:1]:
        advice = "Sort the rows and remove repeats; if the stamps are too coarse, pass `time=False`"
        raise CellError(i + 1, f"the time does not increase. {advice} and `dt=`")
    if not len(steps):
        raise CellError(0, "one row is too short a record")
    median = np.quantile(steps, 0.5, method="lower")
    step = steps[np.abs(steps / median - 1) < 0.75].mean()
    counts = np.maximum(np.rint(steps / step), 1)
    # A long gap magnifies the error of the step, so it is counted with the step of all the rest.
    step = steps[counts == 1].mean()
    places = np.append(0, np.cumsum(np.maximum(np.rint(steps / step), 1)))
    if places[-1] > _MOST_LOST * len(times):
        i = steps.argmax()
        raise CellError(i + 1, f"the time jumps by {steps[i]:g} s. Split the file there")
    step, first = np.polyfit(places, times - times[0], 1)
    off = np.abs((times - times[0] - first) / step - places)
    if off.max() > _JITTER:
        uneven = np.abs(steps / step - np.diff(places))
        i = uneven.argmax() + 1 if uneven.max() > _JITTER else off.argmax()
        raise CellError(i, f"the time is off the regular step of {step:.6g} s. Resample the data")
    if dt is not None and abs(dt / step - 1) > 0.02:
        advice = "Name its `time_unit=`, or to use `dt` all the same, pass `time=False`"
        raise CellError(1, f"the time steps by {step:.6g} s, not `dt` = {dt:g}. {advice}")
    # The stamps cannot tell a step from one that drifts less than their jitter over the record.
    slack = 2 * step * max(off.max(), 1e-9) / places[-1]
    rounded = (
        x for n in range(9) for x in (float(f"{step:.{n}e}"), 1 / float(f"{1 / step:.{n}e}"))
    )
    simplest = next((x for x in rounded if abs(x - step) <= slack), float(step))
    return dt or simplest, places.astype(int)


def zero_dropouts(values: Column) -> Bool[np.ndarray, " rows"]:
    """Return where a channel that varies in a narrow band far from zero reads exactly zero."""
    zero, rest = values == 0, values[np.isfinite(values) & (values != 0)]
    narrow = len(np.unique(rest)) > 3 and np.abs(rest).min() > 4 * np.ptp(rest)
    return zero & narrow


def unwrapped(values: Column, name: str, unit: str, is_angle: bool) -> Column | None:
    """Return an angle without its jumps of a full turn, and any other channel as it is.

    Return `None` for a channel that jumps like an angle, but may be something else.
    """
    known = np.isfinite(values)
    x, unit = values[known], unit.lower()
    declared = re.fullmatch(r"deg(rees?)?|°|rad(ians?)?", unit) is not None
    if len(x) < 2 or (unit and not (declared or is_angle)):
        return values
    radians = unit.startswith("rad") if declared else np.abs(x).max() <= 2 * np.pi + 1e-3
    turn = 2 * np.pi if radians else 360.0
    jumps = np.abs(np.diff(x)) / turn
    wraps = jumps > 0.5
    if not wraps.any() or np.ptp(x) > 1.001 * turn:
        return values
    if not (declared or is_angle):
        centred, named = np.abs(x).max() <= 0.501 * turn, bool(_ANGLE.search(name))
        if not (centred or (x.min() >= 0 and x.max() <= 1.001 * turn)):
            return values
        # No magnitude leaps from the top of half a turn to the bottom of the other half.
        leaps = jumps[wraps].min() > (0.75 if named else 0.9) and np.median(jumps) > 0
        if not (leaps and (named or (centred and np.median(jumps) < 0.05))):
            return None if leaps or named else values
    result = values.copy()
    result[known] = np.unwrap(x, period=turn)
    return result
