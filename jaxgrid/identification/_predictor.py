"""What every identified model has in common: `predict`, and the checks on its arguments."""

import abc

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..common import is_known, numpy_for, raise_unless
from ._data import Channels
from ._record import Record, as_table


class AbstractPredictor(eqx.Module):
    """A model identified from records."""

    _channels: eqx.AbstractVar[Channels]

    @property
    @abc.abstractmethod
    def history(self) -> int:
        """The number of measured rows that a prediction needs as its history."""

    @property
    def input_names(self) -> tuple[str, ...]:
        """The inputs, in the order of their columns."""
        return self._channels.input_names

    @property
    def output_names(self) -> tuple[str, ...]:
        """The outputs, in the order of their columns."""
        return self._channels.output_names

    @property
    def dt(self) -> float:
        """The time between rows, s."""
        return self._channels.dt

    @abc.abstractmethod
    def _predict(
        self, history: Float[Array, "history channels"], inputs: Float[Array, "time inputs"]
    ) -> Float[Array, "time outputs"]:
        """Predict in standardised signals."""

    def predict(self, history: Record, inputs: ArrayLike) -> Float[Array, "time outputs"]:
        """Predict the outputs that follow `history`. It works under `jit`, `vmap` and `grad`.

        Args:
            history: The measurements so far. Only the last `self.history` rows are used.
            inputs: The inputs of the rows to predict, `(time, channel)`; with no inputs, of shape
                `(time, 0)`. Row `k` of the result is at the instant of `inputs[k]`, and the first
                interval uses the last input of the history.
        """
        with jax.default_matmul_precision("highest"):  # Accelerators round products by default.
            return self._channels.restore(self._predict(*self._standardise(history, inputs)))

    def _standardise(self, history: Record, inputs: ArrayLike) -> tuple[Array, Array]:
        channels = self._channels
        if not isinstance(history, Record):
            raise ValueError("The history must be a `jg.Record`, such as record[:50].")
        channels.check(history, "The history")
        if len(history) < self.history:
            raise ValueError(
                f"The history is too short: it has {len(history)} rows, and needs {self.history}."
            )
        u = as_table("inputs", inputs)
        if u.shape[1] != channels.n_inputs:
            raise ValueError(
                f"`inputs` has shape {np.shape(inputs)}, but needs (time, {channels.n_inputs}): a "
                f"column for each of {channels.input_names}."
            )
        if is_known(u):
            for row, column in np.argwhere(~np.isfinite(u))[:1]:
                name = channels.input_names[column]
                raise ValueError(f"The input {name!r} is {u[row, column]} in row {row}.")
        tail = slice(-self.history, None)
        rows = numpy_for(history).hstack([history.inputs[tail], history.outputs[tail]])
        valid = history.valid[tail]
        rows = raise_unless(
            valid.all(),
            valid.argmin() + len(history) - self.history,
            lambda row: ValueError(
                f"Row {row} of the history is in a gap. Predict from elsewhere."
            ),
            rows,
        )
        return channels.standardise(rows), channels.standardise(u, slice(channels.n_inputs))  # pyright: ignore[reportArgumentType]
