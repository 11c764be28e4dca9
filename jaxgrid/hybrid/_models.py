"""A neural ODE as one part of a unit, and what it shares with one that is a whole unit."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..common import converting
from ..devices._model import AbstractModel, Named, Signals, Start
from ..devices._phasor import Scalar
from ..identification._record import Record
from ._data import Scales, as_records, resting_rows, standardised
from ._network import Network
from ._training import train


class LearnedState(NamedTuple):
    z: Float[Array, " states"]


class AbstractLearned(AbstractModel[Any]):
    """A `Network` between signals' deviations from where the run starts.

    Attributes:
        network: The weights, which are parameters like any other.
        dt: The sampling step of the training records, s.
        starting_inputs: With `starting_outputs`, set-points.
    """

    network: Network
    scales: Scales
    dt: Scalar
    starting_inputs: Float[Array, " inputs"] = eqx.field(metadata={"kind": "set_point"})
    starting_outputs: Float[Array, " outputs"] = eqx.field(metadata={"kind": "set_point"})

    @classmethod
    def _of(cls, network: Network, scales: Scales, dt: Any, **names: Any) -> Self:
        blank: Any = [np.zeros(x.shape) for x in scales]
        return cls(network, scales, dt, *blank, **names)

    @classmethod
    def _trained(
        cls, signals: Sequence[Any], dt: float, sizes: tuple, least: Any = 1e-6, **names: Any
    ) -> Self:
        data, scales = standardised(signals, least)
        model = partial(cls._of, scales=scales, dt=dt, **names)
        with converting("the best model so far", model):
            return model(train(data, *sizes))

    def _start(self, state: Any, inputs: Array, outputs: Array) -> Start[Any]:
        return Start(state, {"starting_inputs": inputs, "starting_outputs": outputs})

    def _read_out(self, z: Array) -> Array:
        return self.starting_outputs + self.scales.outputs * self.network.read_out(z)

    def _rate(self, z: Array, inputs: Array) -> Array:
        return self.network.target(z, (inputs - self.starting_inputs) / self.scales.inputs) - z

    def mass(self) -> Mapping[str, Any]:
        return {"z": self.dt * self.network.time_constants}


class NeuralPart(AbstractLearned):
    """A part of a unit, such as a governor or an exciter, learned from measurements.

    Attributes:
        input_names: The signals that it reads: real-valued ones such as `speed`, or
            `voltage_magnitude`.
        output_names: The signals that it produces, such as `mechanical_power`.
    """

    input_names: tuple[str, ...] = eqx.field(static=True)
    output_names: tuple[str, ...] = eqx.field(static=True)

    @staticmethod
    def fit(
        records: Record | Sequence[Record],
        *,
        key: PRNGKeyArray,
        states: int = 6,
        width: int = 8,
        steps: int = 60,
        steady: float = 0.0,
    ) -> "NeuralPart":
        """Learn a part from recordings of disturbances, each of which starts in steady state.

        Args:
            records: The recordings. Each channel must have the name of its signal. Values are
                interpolated linearly between samples.
            states: The order of the model.
            width: The number of hidden units. With 0 the model is linear.
            steps: The maximum number of iterations, first for the linear model and again for the
                full model.
            steady: How long each record stays in steady state at its start, s. The initial values
                are averaged over that time.
        """
        found = as_records(records, states=states, width=width, steps=steps)
        pairs = [(r.inputs, r.outputs, resting_rows(r, steady)) for r in found]
        names = {name: getattr(found[0], name) for name in ("input_names", "output_names")}
        return NeuralPart._trained(pairs, found[0].dt, (states, width, steps, key), **names)

    def _read(self, s: Signals, names: tuple[str, ...]) -> Array:
        read = [abs(s.voltage) if k == "voltage_magnitude" else getattr(s, k) for k in names]
        return jnp.stack(read)

    def initialize(self, s: Signals) -> Start[LearnedState]:
        state = LearnedState(jnp.zeros_like(self.network.lags))
        return self._start(state, self._read(s, self.input_names), self._read(s, self.output_names))

    def outputs(self, x: LearnedState, s: Signals) -> Named:
        return dict(zip(self.output_names, self._read_out(x.z), strict=True))

    def dynamics(self, x: LearnedState, s: Signals) -> LearnedState:
        return LearnedState(self._rate(x.z, self._read(s, self.input_names)))
