"""A linear predictor of the next rows, regularised as far as validation says.

Its prior is the one that forecasters call Minnesota's: each output is a random walk, other
channels matter less than its own past, and old rows less than new ones.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ._data import Series, spread_out

Matrix = Float[np.ndarray, "rows columns"]

_MOST_WINDOWS, _MOST_PAST, _MOST_FUTURE = 30_000, 2_000, 900
_PENALTIES = (1e-3, 1e0, 3e1, 1e3, 3e4)
_OWN = 1e-3  # The penalty on a channel's own past, as a share of that on the others'.
_DRIFT = 3.0  # In standard deviations of the output.
_DRIFT_MAY_COST = 0.1  # In the logarithm of the squared validation error.


def gram(series: Series, anchors: Int[np.ndarray, " windows"], before: int, after: int) -> Matrix:
    """Return the mean outer product of the flattened windows, each with a 1 at its end."""
    total = 0.0
    for chunk in np.array_split(anchors, -(-len(anchors) // 2000)):
        rows = series.values[chunk[:, None] + np.arange(1 - before, after + 1)]
        rows = np.pad(rows.reshape(len(chunk), -1), ((0, 0), (0, 1)), constant_values=1)
        total = total + rows.T @ rows
    return np.asarray(total) / len(anchors)


class Moments(NamedTuple):
    """The `gram` of windows of `past` and `future` rows, and how many there are."""

    matrix: Matrix
    windows: int


class Forecast(NamedTuple):
    """A fitted predictor.

    Attributes:
        rows: For each future row, its outputs as a linear function of the flattened window.
        errors: Their mean squared errors in training.
        covariance: The training windows' second moments, drift included.
        drift: The standard deviation of the unknown offset that each output is taken to have.
    """

    past: int
    n_inputs: int
    rows: Float[np.ndarray, "future window outputs"]
    errors: Float[np.ndarray, "future outputs"]
    covariance: Matrix
    drift: float


class _Layout:
    """Positions in a flattened window."""

    def __init__(self, series: Series, history: int, horizon: int) -> None:
        self.nu, self.width = series.n_inputs, series.values.shape[1]
        self.past = max(1, min(history, _MOST_PAST // self.width))
        self.future = max(1, min(horizon, _MOST_FUTURE // self.width))
        self.index = np.arange((self.past + self.future) * self.width).reshape(-1, self.width)
        k = series.anchors(1, 1)
        self.roughness = np.mean((series.values[k + 1] - series.values[k]) ** 2, axis=0) + 1e-6

    def moments(self, series: Series, future: int, most: int) -> Moments:
        anchors = spread_out(series.anchors(self.past, future), most)
        return Moments(gram(series, anchors, self.past, future), len(anchors))

    def drifting(self, matrix: Matrix, drift: float) -> Matrix:
        """Return the moments as they would be with a random offset on each output."""
        channel = np.append(np.arange(len(matrix) - 1) % self.width, -1)
        return matrix + drift**2 * ((channel[:, None] == channel) & (channel >= self.nu))

    def fit(self, moments: Moments, penalty: float, drift: float) -> Float[np.ndarray, "f w y"]:
        """Fit the next row, and iterate that over the future."""
        past, n = self.index[: self.past], self.past * self.width
        x, matrix = np.append(past, -1), self.drifting(moments.matrix, drift)
        age = np.arange(self.past, 0, -1)[:, None]
        ridge = np.append(penalty / moments.windows * age * self.roughness, 0) + 1e-11
        inverse = np.linalg.inv(matrix[np.ix_(x, x)] + np.diag(ridge))
        last = past[-1, self.nu :]
        target = matrix[np.ix_(x, last + self.width)]
        target[last, np.arange(len(last))] += _OWN * ridge[last]
        weights = inverse @ target
        for column, own in zip(weights.T, past.T[self.nu :], strict=True):
            # Woodbury's identity lifts the penalty from one channel.
            core = np.diag(1 / ((1 - _OWN) * ridge[own])) - inverse[np.ix_(own, own)]
            column += inverse[:, own] @ np.linalg.solve(core, column[own])

        rows = np.zeros((self.future, self.index.size + 1, len(last)))
        by_lag = weights[:n].reshape(self.past, self.width, -1)
        for j, row in enumerate(rows):
            row[j * self.width :][:n], row[-1] = weights[:n], weights[-1]
            for i in range(max(0, j - self.past), j):
                row[self.index[self.past + i, self.nu :]] = 0
                row += rows[i] @ by_lag[i - j, self.nu :]
        return rows

    def errors(self, rows: Float[np.ndarray, "f w y"], matrix: Matrix) -> Matrix:
        residual = np.hstack(list(rows))
        targets = self.index[self.past :, self.nu :].ravel()
        residual[targets, np.arange(len(targets))] -= 1
        return np.sum(residual * (matrix @ residual), axis=0).reshape(len(rows), -1).clip(0) + 1e-9


def fit_forecasts(
    wanted: Sequence[Series], folds: Sequence[tuple[Series, Series]], history: int, horizon: int
) -> list[Forecast]:
    """Fit to each of `wanted`, with the prior that predicts the held-out rows of `folds` best.

    Without inputs, nothing in a record explains its slow changes of level. The predictor is then
    made blind to each output's level, unless that clearly costs accuracy.
    """
    layout = _Layout(wanted[0], history, horizon)
    seen = {id(s): s for s in (*wanted, *(train for train, _ in folds))}
    seen = {key: layout.moments(series, 1, _MOST_WINDOWS) for key, series in seen.items()}
    unseen = [layout.moments(held, layout.future, _MOST_WINDOWS // 6).matrix for _, held in folds]

    @cache
    def score(penalty: float, drift: float) -> float:
        errors = sum(
            layout.errors(layout.fit(seen[id(train)], penalty, drift), held)
            for (train, _), held in zip(folds, unseen, strict=True)
        )
        return float(np.nan_to_num(np.log(errors).mean(), nan=np.inf))

    drift = 0.0 if layout.nu else _DRIFT
    penalty = min(_PENALTIES, key=lambda penalty: score(penalty, drift))
    if drift and score(penalty, 0.0) < score(penalty, drift) - _DRIFT_MAY_COST:
        drift = 0.0
    forecasts = []
    for series in wanted:
        rows = layout.fit(seen[id(series)], penalty, drift)
        moments = layout.drifting(
            layout.moments(series, layout.future, _MOST_WINDOWS // 2).matrix, drift
        )
        forecasts.append(
            Forecast(layout.past, layout.nu, rows, layout.errors(rows, moments), moments, drift)
        )
    return forecasts
