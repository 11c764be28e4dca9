"""The identified model as users hold it: in physical units, and at any time."""

import warnings
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..common import is_known
from ..results import check_times
from ._data import Channels
from ._network import Network
from ._predictor import AbstractPredictor
from ._record import Record

_DISAGREEMENT = 1.0  # Of an output's standard deviation in training, between the members.


class NeuralODE(AbstractPredictor):
    """A learned differential equation, or the mean of several. Make one with `jg.identify`.

    Its right-hand side is a neural network, and its state includes unmeasured variables.

    Attributes:
        losses: The validation loss before training and after each epoch.
    """

    _channels: Channels
    _networks: Network  # The members, stacked on a first axis.
    losses: Float[np.ndarray, " epochs+1"]

    @property
    def history(self) -> int:
        return self._networks.architecture.history

    def _predict(self, history: Array, inputs: Array) -> Array:
        return self._mean(_at_samples(self._networks, history, inputs))

    def _mean(self, each: Float[Array, "members time outputs"]) -> Float[Array, "time outputs"]:
        """Return the members' mean, with a warning if they are known to disagree."""
        if is_known(each):
            with np.errstate(all="ignore"):
                apart = np.asarray(each).std(axis=0)
            for row, column in np.argwhere(~(apart <= _DISAGREEMENT))[:1]:
                warnings.warn(
                    f"From row {row} on, the model's members disagree on "
                    f"{self.output_names[column]!r} by more than it varied in training, or have "
                    "diverged. The prediction is far from the data, and not to be trusted.",
                    stacklevel=4,
                )
        return each.mean(axis=0)

    def predict_at(
        self,
        history: Record,
        inputs: ArrayLike,
        ts: ArrayLike,
        *,
        solver: diffrax.AbstractSolver[Any] | None = None,
        rtol: float = 1e-6,
        atol: float = 1e-6,
    ) -> Float[Array, "times outputs"]:
        """Return the outputs at any times, by integrating the model with a diffrax solver.

        Args:
            history: As in `predict`.
            inputs: As in `predict`. Row `k` applies from the time `(k + 1) dt` on.
            ts: Seconds after the history's last row, up to `len(inputs) dt`.
            solver: `diffrax.Tsit5()` by default. A solver without an error estimate takes fixed
                steps of `dt`.
            rtol: Relative tolerance, in standardised signals.
            atol: Absolute tolerance, in standardised signals.
        """
        rows, u = self._standardise(history, inputs)
        times, dt = check_times(ts), self._channels.dt
        known = np.asarray(ts) if is_known(ts) else np.zeros(1)
        if not 0 <= known.min() <= known.max() <= len(u) * dt * (1 + 1e-9):
            raise ValueError(
                f"`ts` runs from {known.min():g} to {known.max():g} s, but the inputs cover 0 to "
                f"{len(u) * dt:g} s after the history."
            )
        solver, controller = solver or diffrax.Tsit5(), diffrax.ConstantStepSize()
        if isinstance(solver, diffrax.AbstractAdaptiveSolver):
            switches = jnp.arange(1.0, max(len(u), 2))
            controller = diffrax.ClipStepSizeController(
                diffrax.PIDController(rtol=rtol, atol=atol), jump_ts=switches
            )
        return self._channels.restore(
            self._mean(_at_times(self._networks, rows, u, times / dt, solver, controller))
        )

    def __repr__(self) -> str:
        a, members = self._networks.architecture, len(self._networks.field.layers[0])
        return (
            f"NeuralODE({self._channels.describe()}, history of {a.history}, {a.states} states, "
            f"{a.encoder.upper()} encoder" + (f", mean of {members})" if members > 1 else ")")
        )


def _in_precision_of(x: Array, networks: Network) -> Network:
    """Training is in single precision, which is too coarse for finite differences and solvers."""
    return jax.tree.map(lambda w: w.astype(x.dtype), networks)


@jax.jit
def _at_samples(networks: Network, history: Array, inputs: Array) -> Array:
    return jax.vmap(lambda net: net(history, inputs))(_in_precision_of(history, networks))


@eqx.filter_jit
def _at_times(
    networks: Network, history: Any, inputs: Any, ts: Array, solver: Any, controller: Any
) -> Array:
    held = jnp.vstack([history[-1, : inputs.shape[1]], inputs])
    end = float(len(inputs))

    def input_at(t: Any) -> Array:
        return held[jnp.floor(t).astype(int).clip(0, len(inputs))]

    def member(network: Network) -> Array:
        solution: Any = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, z, _: network.rate(z, input_at(t))),
            solver,
            0.0,
            end,
            1.0,
            network.encode(history),
            saveat=diffrax.SaveAt(ts=jnp.where(ts <= end * (1 + 1e-6), jnp.minimum(ts, end), ts)),
            stepsize_controller=controller,
            max_steps=100 * len(held),
        )
        # A time that only rounding puts before a sample is still meant to be that sample's.
        return network.decode(solution.ys, input_at(ts + 1e-6))

    with jax.default_matmul_precision("highest"):
        return jax.vmap(member)(_in_precision_of(history, networks))
