"""The linear baseline."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ._autoregression import gram
from ._data import Channels, Records, Series, as_records, check_count
from ._layers import affine
from ._predictor import AbstractPredictor

_MOST_REGRESSORS = 8000  # Their Gram matrix then takes 0.5 GB.


class ARX(AbstractPredictor):
    r"""A linear autoregressive model with inputs, for use as a baseline.

    $y_k = \sum_{j=1}^{L} (A_j y_{k-j} + B_j u_{k-j}) + c$, fitted by least squares.
    """

    _channels: Channels
    weights: Float[Array, "lags*channels+1 outputs"]

    @staticmethod
    def fit(records: Records, lags: int = 25, *, ridge: float = 0.0, coupled: bool = True) -> "ARX":
        """Fit the coefficients by minimising the error in predicting one sample ahead.

        Args:
            records: One record or several.
            lags: The number of past samples that the model uses, $L$.
            ridge: The penalty on large coefficients: the weight of their squares relative to the
                sum of squared errors, with the signals standardised.
            coupled: If false, each output depends on the inputs and its own past, but on no other
                output.
        """
        found = as_records(records, "The record")
        channels = Channels.of(found)
        series, nu, width = Series.of(found, channels), channels.n_inputs, len(channels.mean)
        check_count("lags", lags, _MOST_REGRESSORS // width)
        if not 0 <= ridge < np.inf:
            raise ValueError(f"`ridge` is {ridge}, but must be zero or more.")
        anchors = series.anchors(lags, 1)
        needed = 1 if ridge else lags * (width if coupled else nu + 1) + 1
        if len(anchors) < needed:
            raise ValueError(
                f"The record is too short: it has {len(anchors)} windows, and needs {needed}. "
                "Use fewer `lags`, or a `ridge`."
            )
        moments = gram(series, anchors, lags, 1)
        past = np.arange(lags * width)
        weights = np.zeros((len(past) + 1, width - nu))
        outputs = np.arange(nu, width)
        for group in outputs[None] if coupled else outputs[:, None]:
            used = past[(past % width < nu) | np.isin(past % width, group)]
            x = np.append(used, -1)
            penalty = np.diag(ridge / len(anchors) * (x >= 0) + 1e-12)
            weights[np.ix_(x, group - nu)] = np.linalg.solve(
                moments[np.ix_(x, x)] + penalty, moments[np.ix_(x, len(past) + group)]
            )
        return ARX(channels, jnp.asarray(weights))

    @property
    def history(self) -> int:
        return (len(self.weights) - 1) // len(self._channels.mean)

    def _predict(self, history: Array, inputs: Array) -> Array:
        return _free_run(self.weights, history, inputs)

    def __repr__(self) -> str:
        return f"ARX({self._channels.describe()}, {self.history} lags)"


@jax.jit
def _free_run(weights: Array, history: Array, inputs: Array) -> Array:
    def step(past: Array, u: Array) -> tuple[Array, Array]:
        y = affine(weights, past.ravel())
        return jnp.vstack([past[1:], jnp.concatenate([u, y])]), y

    return jax.lax.scan(step, history, inputs)[1]
