"""A neural ODE as one part of a unit, or as a whole unit."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, PRNGKeyArray

from ..common import converting
from ..devices._model import AbstractModel, Named, Signals, Start
from ..devices._phasor import Phasor, Scalar
from ..identification._record import Record
from ._data import Scales, as_records, resting_rows, standardised
from ._network import Network
from ._training import train

_MEASURING = 0.04  # s; the lag through which a device sees its bus's frequency.


class LearnedState(NamedTuple):
    z: Float[Array, " states"]


class TrackedState(NamedTuple):
    z: Float[Array, " states"]
    angle: Scalar  # rad; it lags that of the bus.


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
    def _trained(cls, signals: Sequence[Any], dt: float, sizes: tuple, **names: Any) -> Self:
        data, scales = standardised(signals)
        model = partial(cls._of, scales=scales, dt=dt, **names)
        with converting("the best model so far", model):
            return model(train(data, *sizes))

    def _start(self, state: Any, inputs: Array, outputs: Array) -> Start[Any]:
        return Start(state, {"starting_inputs": inputs, "starting_outputs": outputs})

    def _read_out(self, z: Array) -> Array:
        return self.starting_outputs + self.scales.outputs * (self.network.readout @ z)

    def _rate(self, z: Array, inputs: Array) -> Array:
        return self.network.target(z, (inputs - self.starting_inputs) / self.scales.inputs) - z

    def mass(self) -> Mapping[str, Any]:
        return {"z": self.dt * self.network.time_constants}


class NeuralPart(AbstractLearned):
    """A learned part, such as a governor or an exciter, for a slot of an assembly.

    Attributes:
        input_names: The real signals that it reads, such as `speed`; or `voltage_magnitude`.
        output_names: The signals that it gives, such as `mechanical_power`.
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
        """Learn a part from recordings of disturbances, each of which starts at rest.

        Args:
            records: Their channels are named as the signals, and are linear between samples.
            states: The order of the model.
            width: The number of hidden units. With 0 the model is linear.
            steps: The most iterations, for the linear model and again for the whole.
            steady: For how long each record is at rest, s. Its start is averaged over that time.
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


def _terminal_signals(record: Record, frequency: float, steady: float) -> tuple[Any, Any, int]:
    """Return the magnitude and the measured frequency, the two currents, and the rows at rest."""
    if record.inputs.shape[1] != 2 or record.outputs.shape[1] != 2:
        raise ValueError(
            "A device's record has two inputs, the voltage's magnitude and angle, and two outputs, "
            f"the active and reactive power. This is {record}."
        )
    magnitude, angle = np.asarray(record.inputs).T
    if not (0.5 < magnitude[0] < 1.5 and magnitude.min() > 0.01):
        raise ValueError(
            f"The voltage starts at {magnitude[0]:g} and falls to {magnitude.min():g}. Give it in "
            "pu, and above 0.01 so that the powers tell the current."
        )
    rows, kept = resting_rows(record, steady), np.exp(-record.dt / _MEASURING)
    slip = np.diff(np.unwrap(angle)) / (2 * np.pi * frequency * record.dt)
    first = slip[: rows - 1].mean() if rows > 1 else 0.0
    lagged = first + np.append(0, scipy.signal.lfilter([1 - kept], [1, -kept], slip - first))
    return np.stack([magnitude, lagged], axis=1), record.outputs / magnitude[:, None], rows


class NeuralDevice(AbstractLearned):
    """A learned grid-following unit: a current source that follows the angle of its bus.

    Its inputs are the voltage's magnitude and frequency, and its outputs the active and the
    reactive current. It has no set-point that an event can move.
    """

    rotating: ClassVar = ("angle",)

    @staticmethod
    def fit(
        records: Record | Sequence[Record],
        *,
        key: PRNGKeyArray,
        frequency: float = 60.0,
        states: int = 6,
        width: int = 8,
        steps: int = 60,
        steady: float = 0.0,
    ) -> "NeuralDevice":
        """Learn a unit from its terminal measurements. The options are those of `NeuralPart.fit`.

        Args:
            records: The inputs are the voltage's magnitude, pu, and angle, rad. The outputs are
                the active and the reactive power, pu of the unit's rating.
            frequency: The nominal frequency, Hz.
        """
        found = as_records(records, states=states, width=width, steps=steps)
        signals = [_terminal_signals(r, frequency, steady) for r in found]
        return NeuralDevice._trained(signals, found[0].dt, (states, width, steps, key))

    def initialize(self, s: Signals) -> Start[TrackedState]:
        current = s.voltage * s.injection.conj() / abs(s.voltage)
        state = TrackedState(jnp.zeros_like(self.network.lags), s.voltage.angle())
        inputs = jnp.stack([abs(s.voltage), s.frame_speed])
        return self._start(state, inputs, jnp.stack([current.real, current.imag]))

    def outputs(self, x: TrackedState, s: Signals) -> Named:
        active, reactive = self._read_out(x.z)
        along = s.voltage / jnp.maximum(abs(s.voltage), 0.01)
        return {"injection": Phasor(active, -reactive) * along}

    def dynamics(self, x: TrackedState, s: Signals) -> TrackedState:
        ahead = (s.voltage * Phasor.unit(x.angle).conj()).angle()
        speed = self.starting_inputs[1] + ahead / (_MEASURING * s.base_speed)
        inputs = jnp.stack([abs(s.voltage), speed])
        return TrackedState(self._rate(x.z, inputs), s.base_speed * (speed - s.frame_speed))
