"""Recordings that are given as a `Solution`, and how wrong they may be."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..results import Solution

Series = Float[np.ndarray, " times"]

# A jump may lie anywhere between two samples. Moving each sample by this share of its second
# difference, at random, changes the area under the curve by as much.
_BETWEEN_SAMPLES = 0.2


def measured_series(measured: Solution, names: Sequence[str]) -> tuple[Any, Any]:
    """Return the times, and a copy of each named series as a row."""
    if not isinstance(measured, Solution) or measured.ts.ndim != 1:
        raise ValueError("Give the measurements as one `jg.Solution(ts, {name: values})`.")
    ts, series = np.asarray(measured.ts), np.array(measured[list(names)])
    if len(ts) < 2:
        raise ValueError("A recording needs at least two samples.")
    for row in np.flatnonzero(~(np.diff(ts) > 0) | ~np.isfinite(ts[1:]))[:1] + 1:
        raise ValueError(f"The measured times must rise, but row {row} is at {ts[row]} s.")
    for i, row in np.argwhere(~np.isfinite(series))[:1]:
        raise ValueError(
            f"The measured {names[i]!r} is {series[i, row]} at {ts[row]:g} s. Leave that row out; "
            "the times need not be evenly spaced."
        )
    return ts, series


class Terminal(NamedTuple):
    """A unit's voltage and powers, of which the first `rest` samples are in steady state.

    Attributes:
        jumps: The time of each event, by the sample before it.
    """

    ts: Series
    magnitude: Series
    angle: Series
    p: Series
    q: Series
    rest: int
    jumps: dict[int, float]

    @staticmethod
    def of(measured: Solution, names: Sequence[str], steady: float) -> "Terminal":
        ts, (magnitude, angle, p, q) = measured_series(measured, names)
        if not 0 <= steady < ts[-1] - ts[0]:
            raise ValueError(
                f"`steady` is {steady} s, but must be from 0 to the recording's length."
            )
        if not 0.5 < magnitude[0] < 1.5 or np.abs(np.diff(angle)).max() > 2.1 * np.pi:
            raise ValueError(
                f"The voltage starts at {magnitude[0]:g}, and its angle reaches "
                f"{np.abs(angle).max():g}. Give them in pu and in radians."
            )
        rest = int(np.sum(ts <= ts[0] + steady + 1e-9))
        events = [
            t for t in np.asarray(measured.event_times).tolist() if ts[0] <= t < ts[-1] - 1e-9
        ]
        jumps = {int(np.searchsorted(ts, t + 1e-9)) - 1: t for t in events}
        return Terminal(ts, magnitude, np.unwrap(angle), p, q, rest, jumps)

    def with_jumps(self, x: Series) -> tuple[Series, Series]:
        """Return the corners of a broken line through `x` that is almost upright at each event."""
        ts, corners = self.ts, []
        slopes = np.append(np.diff(x) / np.diff(ts), 0)
        slopes[list(self.jumps)] = 0
        for k, t in self.jumps.items():
            instant = 1e-4 * (ts[k + 1] - ts[k])
            t = np.clip(t, ts[k] + instant, ts[k + 1] - 2 * instant)
            corners.append((k + 1, t, x[k] + slopes[k - 1] * (t - ts[k])))
            corners.append((k + 1, t + instant, x[k + 1] - slopes[k + 1] * (ts[k + 1] - t)))
        rows, times, values = np.reshape(corners, (-1, 3)).T
        return np.insert(ts, rows.astype(int), times), np.insert(x, rows.astype(int), values)

    def perturbed(self, random: np.random.Generator) -> "Terminal":
        """Add noise like that at rest, both white and as a random walk, and errors of sampling."""

        def error(x: Series, walks: bool) -> Series:
            sampling, white, walk = random.standard_normal((3, len(x)))
            found = _BETWEEN_SAMPLES * np.pad(np.diff(x, 2), 1) * sampling
            found[[k + side for k in self.jumps for side in (0, 1)]] = 0
            if self.rest < 8:
                return found
            if not walks:
                return found + x[: self.rest].std() * white
            steps = np.diff(x[: self.rest]) - np.diff(x[: self.rest]).mean()
            variance = np.clip(-np.mean(steps[1:] * steps[:-1]), 0, steps.var() / 2)
            walked = np.sqrt(steps.var() - 2 * variance) * np.cumsum(walk)
            return found + np.sqrt(variance) * white + walked

        series = {name: getattr(self, name) for name in ("magnitude", "angle", "p", "q")}
        return self._replace(**{k: x + error(x, k == "angle") for k, x in series.items()})
