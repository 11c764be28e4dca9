"""Ride-through curves: thresholds, the seconds allowed beyond each, and the window of a sum."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import ArrayLike

from ...common import unknown

Curve: TypeAlias = Mapping[str, ArrayLike | Sequence[Sequence[ArrayLike]]]

SIDES = ("voltage_below", "voltage_above", "frequency_below", "frequency_above")
_VOLTAGE, _FREQUENCY, _HOUR = 10, 600, 3600  # s over which excursions are summed


def _curve(*sides: Mapping[float, float]) -> Curve:
    def window(side: str, seconds: float) -> float:
        if side.startswith("frequency"):
            return _FREQUENCY
        return _HOUR if seconds > _VOLTAGE else _VOLTAGE

    return {
        side: [(level, seconds, window(side, seconds)) for level, seconds in steps.items()]
        for side, steps in zip(SIDES, sides, strict=True)
    }


def _prc_024(low: Mapping[float, float], high: Mapping[float, float]) -> Curve:
    below, above = {0.45: 0.15, 0.65: 0.3, 0.75: 2, 0.9: 3}, {1.2: 0, 1.175: 0.2, 1.15: 0.5, 1.1: 1}
    return _curve(below, above, low, high)


def _prc_029(*seconds: float) -> Curve:
    below = dict(zip((0.1, 0.25, 0.5, 0.7, 0.9), seconds, strict=True))
    return _curve(below, {1.2: 0, 1.1: 1, 1.05: 1800}, {57: 0, 58.8: 299}, {61.8: 0, 61.2: 299})


# The East's smooth curves are taken in steps of 0.1 Hz, on the side that trips later.
STANDARDS = {
    "PRC-024": _prc_024(
        {57: 0, 57.3: 0.75, 57.8: 7.5, 58.4: 30, 59.4: 180}, {61.7: 0, 61.6: 30, 60.6: 180}
    ),
    "PRC-024 ERCOT": _prc_024(
        {57.5: 0, 58: 2, 58.4: 30, 59.4: 540}, {61.8: 0, 61.6: 30, 60.6: 540}
    ),
    "PRC-024 East": _prc_024(
        {57.8: 0} | {f / 10: 10 ** (0.17373 * f - 100.116) for f in range(579, 596)},
        {61.8: 0} | {f / 10: 10 ** (90.935 - 0.145713 * f) for f in range(605, 618)},
    ),
    "PRC-029": _prc_029(0.32, 0.32, 1.2, 3, 6),
    "PRC-029 wind": _prc_029(0.16, 0.16, 1.2, 2.5, 3),
}
STANDARDS["PRC-024 West"] = STANDARDS["PRC-024"]


def steps_of(curve: Any) -> Curve:
    """Return a standard's curve, or a user's once its form has been checked."""
    if not isinstance(curve, Mapping):
        if curve not in list(STANDARDS):
            raise unknown(str(curve), STANDARDS, "ride-through curve")
        return STANDARDS[curve]
    if not curve:
        raise ValueError(f"The curve is empty. Give it rows for any of {SIDES}.")
    for side, rows in curve.items():
        if side not in SIDES:
            raise unknown(str(side), SIDES, "side of a curve")
        shape = np.shape(np.array(jax.tree.map(lambda x: np.zeros(np.shape(x)), rows), object))
        if len(shape) != 2 or shape[1] not in (2, 3) or not shape[0]:
            raise ValueError(
                f"The curve's {side!r} must be rows of equal length, each a threshold and its "
                "seconds, as in [(0.45, 0.15), (0.9, 3.0)]."
            )
    return curve
