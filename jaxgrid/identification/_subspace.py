"""A linear state-space model and its state estimator, by regression. The networks start from it.

The next outputs are regressed on the history and the next inputs. The few combinations of the
history that carry that prediction are the state, as in canonical variate analysis, and two more
regressions give its dynamics and its outputs.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float, Int

from ._data import Series, spread_out

Matrix = Float[np.ndarray, "rows columns"]

_MOST_WINDOWS, _MOST_PAST, _MOST_FUTURE = 30_000, 2_000, 600
_MOST_STATES, _FEWEST_STATES = 48, 4
_FASTEST = 2.0  # The largest eigenvalue times the step. RK4 is stable up to about 2.8.
_RIDGES = np.logspace(-8, 0, 17)


class LinearModel(NamedTuple):
    """In standardised signals, with time in samples. The last row of each matrix is a bias.

    Attributes:
        projection: From the flattened end of a history to features, the first of which are `z`.
        field: From `[z, u]` to the derivative of `z`.
        output: From `[z, u]` to the outputs.
    """

    projection: Matrix
    field: Matrix
    output: Matrix


def gram(series: Series, anchors: Int[np.ndarray, " windows"], before: int, after: int) -> Matrix:
    """Return the mean outer product of the flattened windows, each with a 1 at its end."""
    total = 0.0
    for chunk in np.array_split(anchors, -(-len(anchors) // 2000)):
        rows = series.values[chunk[:, None] + np.arange(1 - before, after + 1)]
        rows = np.pad(rows.reshape(len(chunk), -1), ((0, 0), (0, 1)), constant_values=1)
        total = total + rows.T @ rows
    return np.asarray(total) / len(anchors)


class Regression:
    """The regression of the next outputs on the history, with the ridge that validates best.

    Attributes:
        strengths: For each direction of the history, the variance that it predicts over the
            variance that nothing predicts.
        order: How many of them are worth a state.
    """

    def __init__(self, train: Series, validation: Series, history: int, horizon: int) -> None:
        self.train, nu, width = train, train.n_inputs, train.values.shape[1]
        self.past = past = max(1, min(history, _MOST_PAST // width))
        future = max(1, min(max(history // 2, 4), horizon, _MOST_FUTURE // width))
        grams = [
            gram(s, spread_out(s.anchors(history, future), most), past, future)
            for s, most in ((train, _MOST_WINDOWS), (validation, _MOST_WINDOWS // 4))
        ]
        index = np.arange((past + future) * width).reshape(-1, width)
        # The anchor's input acts only from then on, so it counts among the next inputs.
        known = np.append(index[past - 1 :, :nu], index.size)
        self.seen = np.setdiff1d(index[:past], known)
        regressors, targets = np.append(self.seen, known), index[past:, nu:].ravel()
        (xx, xy, yy), held = (
            [g[np.ix_(a, b)] for a, b in ((regressors,) * 2, (regressors, targets), (targets,) * 2)]
            for g in grams
        )

        def errors(weights: Matrix, xx: Matrix, xy: Matrix, yy: Matrix) -> Matrix:
            return np.diag(yy) + np.sum(weights * (xx @ weights - 2 * xy), axis=0) + 1e-8

        values, vectors = np.linalg.eigh(xx)
        turned = vectors.T @ xy
        fits = (vectors @ (turned / (values + ridge)[:, None]) for ridge in _RIDGES)
        weights = min(fits, key=lambda w: np.log(errors(w, *held)).mean())

        n = len(self.seen)
        cross = xx[:n, n:]
        explained = cross @ np.linalg.solve(xx[n:, n:] + 1e-8 * np.eye(len(known)), cross.T)
        scaled = weights[:n] / np.sqrt(errors(weights, xx, xy, yy))
        strengths, directions = np.linalg.eigh(scaled.T @ (xx[:n, :n] - explained) @ scaled)
        self.strengths = strengths[::-1]
        self.directions = scaled @ directions[:, ::-1]
        self.mean, self.covariance = cross[:, -1], xx[:n, :n] - np.outer(*[cross[:, -1]] * 2)
        self.order = int(np.clip(np.sum(self.strengths > 0.5), _FEWEST_STATES, _MOST_STATES))

    def model(self, order: int) -> LinearModel:
        """Return the linear model of an order. States that the data cannot fill decay to zero."""
        nu, width = self.train.n_inputs, self.train.values.shape[1]
        count = min(2 * order, int(np.sum(self.strengths > 1e-6 * max(self.strengths[0], 1e-6))))
        basis = self.directions[:, :count]
        covariance = basis.T @ self.covariance @ basis
        root = np.linalg.cholesky(covariance + 1e-10 * np.diag(np.diag(covariance)))
        basis = np.linalg.solve(root, basis.T).T
        projection = np.zeros((self.past * width + 1, 2 * order))
        projection[self.seen, :count], projection[-1, :count] = basis, -self.mean @ basis

        anchors = spread_out(self.train.anchors(self.past, 1), _MOST_WINDOWS)
        values = self.train.values

        def states(anchors: Int[np.ndarray, " windows"]) -> Matrix:
            rows = projection[:-1, :order].reshape(self.past, width, order)
            terms = (values[anchors - lag] @ matrix for lag, matrix in enumerate(rows[::-1]))
            return sum(terms) + projection[-1, :order]

        now = np.hstack([states(anchors), values[anchors, :nu], np.ones((len(anchors), 1))])
        targets = np.hstack([states(anchors + 1), values[anchors, nu:]])
        fitted = np.linalg.solve(now.T @ now + 1e-6 * np.eye(now.shape[1]), now.T @ targets)
        return LinearModel(projection, _continuous(fitted[:, :order]), fitted[:, order:])


def _continuous(step: Matrix) -> Matrix:
    """Return the stable continuous-time model that is nearest to `z' = [z, u, 1] @ step`."""
    n = step.shape[1]
    poles, shapes = np.linalg.eig(step[:n])
    poles = poles.astype(complex)
    rates = np.log(np.where((poles.imag == 0) & (poles.real < 1e-3), 1e-3, poles))
    rates = -np.maximum(np.abs(rates.real), 1e-4) + 1j * rates.imag
    rates *= np.minimum(1, _FASTEST / np.abs(rates))
    A = (shapes * rates @ np.linalg.pinv(shapes)).real
    integral = scipy.linalg.expm(np.block([[A, np.eye(n)], [np.zeros((n, 2 * n))]]))[:n, n:]
    return np.vstack([A, step[n:] @ np.linalg.inv(integral)])
