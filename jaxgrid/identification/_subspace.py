"""A linear state-space model and its state estimator, from which the networks start.

The few combinations of a history that carry a linear forecast are the state, as in canonical
variate analysis. Regressions on the forecast's own next row give their dynamics and the outputs.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ._autoregression import Forecast, Matrix

_MOST_STATES, _FEWEST_STATES = 48, 6
_WORTH_A_STATE = 0.02  # The variance that it predicts in a row, over what is left in one output.
_FASTEST = 2.0  # The largest eigenvalue times the step. RK4 is stable up to about 2.8.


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


def reduce(forecast: Forecast, order: int | None) -> LinearModel:
    """Return a model of some order, by default the one that the forecast can fill."""
    past, nu, rows, errors, moments, _ = forecast
    width = nu + rows.shape[-1]
    index = np.arange(len(moments) - 1).reshape(-1, width)
    # The last input of a history acts only from then on, so it counts among the next inputs.
    known = np.append(index[past - 1 :, :nu], -1)
    seen = np.setdiff1d(index[:past], known)

    def regress(on: Matrix, what: Matrix) -> Matrix:
        """Both are linear functions of the window."""
        weighted = on.T @ moments
        return np.linalg.solve(weighted @ on + 1e-9 * np.eye(on.shape[1]), weighted @ what)

    everything = np.eye(len(moments))
    scaled = np.zeros((len(moments), errors.size))
    scaled[seen] = np.hstack(list(rows / np.sqrt(len(rows) * errors[:, None])))[seen]
    unexplained = scaled - everything[:, known] @ regress(everything[:, known], scaled)
    strengths, directions = np.linalg.eigh(unexplained.T @ moments @ unexplained)
    if order is None:
        # Without inputs, the state is all that a forecast has to go on.
        worth = _WORTH_A_STATE if nu else _WORTH_A_STATE / 20
        order = int(np.clip(np.sum(strengths > worth), _FEWEST_STATES, _MOST_STATES))

    # Features of unit variance. Those that the data cannot fill stay zero. An output without noise
    # is far stronger than the rest, and must not push them under the floor.
    floor = max(np.clip(1e-8 * strengths[-1], 1e-11, 1e-3), 1e-14 * strengths[-1])
    count = min(2 * order, int(np.sum(strengths > floor)))
    basis = scaled @ directions[:, ::-1][:, :count]
    basis[-1] = -moments[-1] @ basis
    covariance = basis.T @ moments @ basis
    root = np.linalg.cholesky(covariance + 1e-9 * np.diag(np.diag(covariance)))
    features = np.pad(np.linalg.solve(root, basis.T).T, ((0, 0), (0, 2 * order - count)))

    state, latest = features[:, :order], index[past - 1]
    later = np.vstack([np.zeros((width, order)), state[: -1 - width], state[-1:]])
    later[index[past, nu:]] = 0
    later += rows[0] @ state[latest[nu:]]
    now = np.hstack([state, everything[:, latest[:nu]], everything[:, -1:]])
    following = np.hstack([later, everything[:, index[past, :nu]], everything[:, -1:]])
    projection = features[np.append(index[:past], -1)]
    return LinearModel(projection, _continuous(regress(now, later)), regress(following, rows[0]))


def _continuous(step: Matrix) -> Matrix:
    """Return the stable continuous-time model that is nearest to `z' = [z, u, 1] @ step`."""
    n = step.shape[1]
    poles, shapes = np.linalg.eig(step[:n])
    poles = poles.astype(complex)
    rates = np.log(np.where(np.isreal(poles) & (np.real(poles) < 1e-3), 1e-3, poles))
    rates = np.minimum(np.real(rates), 0) + 1j * np.imag(rates)
    rates *= _FASTEST / np.maximum(np.abs(rates), _FASTEST)
    A = (shapes * rates @ np.linalg.pinv(shapes)).real
    integral = scipy.linalg.expm(np.block([[A, np.eye(n)], [np.zeros((n, 2 * n))]]))[:n, n:]
    return np.vstack([A, step[n:] @ np.linalg.inv(integral)])
