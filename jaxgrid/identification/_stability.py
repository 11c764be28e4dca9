"""Which members of an ensemble stay bounded, and come to rest, where the data does."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ._data import Series, spread_out
from ._network import Network

_STARTS, _ROWS = 48, 2000  # Free runs for each member, and the rows of each.
_NUDGE = 0.25  # Of each channel's range: how far a history is moved off the data.
_RUNAWAY = 3.0  # Of each output's range: how far beyond the data a run has run away.
_STILL = 0.05  # Of each output's range: how far its mean moves over a window in which it rests.
_GROWTH = 10.0  # How much a disturbance of a resting point may grow over a free run.


class Trials(NamedTuple):
    """Histories from the data and near it, each with an input to hold, in standardised signals.

    Attributes:
        resting: The histories at which the data rests.
        bounds: The lowest and the highest value of each output that is no runaway.
    """

    histories: Float[np.ndarray, "starts history channels"]
    inputs: Float[np.ndarray, "starts inputs"]
    resting: Bool[np.ndarray, " starts"]
    bounds: Float[np.ndarray, "2 outputs"]

    @staticmethod
    def of(series: Series, history: int, horizon: int) -> "Trials":
        rng, nu, rows = np.random.default_rng(0), series.n_inputs, series.values[series.usable]
        low, high, span = rows.min(axis=0), rows.max(axis=0), np.ptp(rows, axis=0)
        anchors = np.resize(spread_out(series.anchors(history, horizon), _STARTS), _STARTS)
        windows = series.values[anchors[:, None] + np.arange(1 - history, horizon + 1)]
        means = [piece.mean(axis=1) for piece in np.array_split(windows, min(8, history), axis=1)]
        calm = np.maximum(np.ptp(means, axis=0), np.ptp(windows, axis=1) / 4) <= _STILL * span
        # An output that is mostly noise never looks calm, so half of them suffice.
        still = calm[:, :nu].all(axis=1) & (calm[:, nu:].mean(axis=1) >= 0.5)
        histories, inputs = windows[:, :history], windows[:, history - 1, :nu]
        # A third stay as they are. The rest start off the data, and half of those are driven too.
        kind = np.arange(_STARTS)[:, None] % 3
        shifts = (kind > 0) * _NUDGE * span * rng.uniform(-1, 1, (_STARTS, len(span)))
        others = rows[rng.integers(len(rows), size=_STARTS), :nu]
        extremes = np.where(rng.random((_STARTS, nu)) < 1 / max(nu, 1), high[:nu], others)
        extremes = np.where(rng.random((_STARTS, nu)) < 0.5 / max(nu, 1), low[:nu], extremes)
        inputs = np.where(kind == 2, extremes, inputs) + shifts[:, :nu]
        margin = _RUNAWAY * np.maximum(span[nu:], 1)
        bounds = np.array([low[nu:] - margin, high[nu:] + margin])
        return Trials(histories + shifts[:, None], inputs, still & (kind[:, 0] == 0), bounds)


@partial(jax.vmap, in_axes=(0, None))
def _tried(network: Network, trials: Trials) -> tuple[Array, Array]:
    """Return how far each run passes the bounds, and how much a disturbance of it grows."""
    start, inputs = network.encode(jnp.asarray(trials.histories)), jnp.asarray(trials.inputs)
    low, high = trials.bounds

    def advance(state: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, ...], None]:
        z, disturbance, worst = state
        z, disturbance = jax.jvp(lambda z: network.step(z, inputs), (z,), (disturbance,))
        y = network.decode(z, inputs)
        return (z, disturbance, jnp.maximum(worst, jnp.maximum(y - high, low - y).max(-1))), None

    def run(state: tuple[Array, Array, Array], rows: int) -> tuple[Array, ...]:
        return jax.lax.scan(advance, state, length=rows)[0]  # pyright: ignore[reportArgumentType]

    def unit(x: Array) -> Array:
        return x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-30)

    # The first stretch turns the disturbance towards the mode that grows most.
    z, disturbance, worst = run(
        (start, unit(jnp.ones_like(start)), -jnp.ones_like(start[:, 0])), 200
    )
    _, disturbance, worst = run((z, unit(disturbance), worst), _ROWS)
    return worst, jnp.linalg.norm(disturbance, axis=-1)


_all_tried = jax.jit(_tried)


def stable(networks: Network, trials: Trials) -> Bool[np.ndarray, " members"]:
    """Return which networks keep within bounds, and do not grow where the data rests."""
    single = jax.tree.map(lambda x: x if x.dtype == bool else x.astype(np.float32), trials)
    passed, growth = jax.device_get(_all_tried(networks, single))
    return ((passed <= 0) & (~trials.resting | (growth < _GROWTH))).all(axis=1)
